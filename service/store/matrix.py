"""Arranges coverage as a table: operators by backends or, for one backend, operators by dtypes."""

from collections import Counter
from dataclasses import dataclass
from enum import StrEnum

from sqlalchemy.orm import Session

from service.store import overview
from service.store.operator_names import operators_named
from strategies.catalogue.aliases import DTYPES
from strategies.coverage import Tally

_RECENT = 20  # campaigns, whose backends are shown even if they did not run


class State(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    CLEARED = "cleared"  # calls failed, but their failures are fixed or did not show again
    REFUSED = "refused"
    UNTRIED = "untried"


@dataclass(frozen=True)
class Square:
    """What is known of one operator in one column."""

    tally: Tally
    # Whether a failure that is not fixed, or a suspect, has the operator. That may have been found
    # in a longer program or in another dtype, so none of the square's own calls need have failed.
    is_implicated: bool
    failures: int  # these two count the whole operator, so they are zero in a dtype's column
    suspects: int
    reason: str  # why it would be untried

    @property
    def failed_calls(self) -> int:
        return self.tally.failed + self.tally.raised

    @property
    def state(self) -> State:
        if self.is_implicated:
            return State.FAILED
        if self.failed_calls:
            return State.CLEARED
        if self.tally.passed:
            return State.PASSED
        return State.REFUSED if self.tally.refused else State.UNTRIED


@dataclass(frozen=True)
class Column:
    backend: str
    dtype: str | None  # None stands for all dtypes
    squares: dict[str, Square]  # by operator

    @property
    def totals(self) -> Counter[State]:
        return Counter(square.state for square in self.squares.values())


class Matrix:
    """The coverage of each backend's latest build, with its failures and its waiting suspects."""

    def __init__(self, session: Session) -> None:
        cells = overview.cells(session)
        self._failures = overview.failures_by_op(session)
        self._lacks = overview.lacking_features(session)
        self.versions = {cell.backend: cell.version for cell in cells}
        reasons: dict[str, str] = {}
        for campaign in overview.campaigns(session, before=None, limit=_RECENT):
            for backend, run in campaign.by_backend.items():
                reasons.setdefault(backend, run.unavailable or "no campaign had time for it")
        for backend, _ in self._failures:
            reasons.setdefault(backend, "its failures were found elsewhere")
        self._idle = [backend for backend in reasons if backend not in self.versions]
        self.versions |= {backend: f"did not run: {reasons[backend]}" for backend in self._idle}
        self.ops = sorted({cell.op for cell in cells} | {op for _, op in self._failures})
        self.dtypes = list(DTYPES)
        self._tallies = {(cell.backend, cell.op, cell.dtype): cell.tally for cell in cells}
        self._failing_dtypes = overview.failing_dtypes(session)
        suspects = overview.waiting_suspects(session)
        self._suspects = Counter((each.backend, op) for each in suspects for op in each.ops)

    def columns(self, backend: str | None, dtype: str | None) -> list[Column]:
        backends = [backend] if backend else list(self.versions)
        dtypes = [None, *self.dtypes] if backend and not dtype else [dtype]
        return [
            Column(name, each, {op: self.square(name, op, each) for op in self.ops})
            for name in backends
            for each in dtypes
        ]

    def rows(self, columns: list[Column], search: str | None, state: State | None) -> list[str]:
        """Return the operators that match the search, and have the state on some backend shown."""
        ops = self.ops
        if search:
            named = operators_named(search, ops)
            ops = [op for op in ops if op in named or search.strip().lower() in op]
        if state:
            overall = [column for column in columns if column.dtype is None] or columns
            ops = [op for op in ops if any(each.squares[op].state is state for each in overall)]
        return ops

    def square(self, backend: str, op: str, dtype: str | None = None) -> Square:
        tally = self._tallies.get((backend, op, dtype), Tally())
        failures, suspects = self._failures[backend, op], self._suspects[backend, op]
        is_implicated, reason = bool(failures or suspects), self._reason(backend, op, dtype)
        if dtype:
            is_shown = tally.failed or tally.raised or (backend, op, dtype) in self._failing_dtypes
            return Square(tally, is_implicated and bool(is_shown), 0, 0, reason)
        return Square(tally, is_implicated, failures, suspects, reason)

    def _reason(self, backend: str, op: str, dtype: str | None) -> str:
        is_tried = any(self._tallies.get((backend, op, None), ()))
        if backend in self._idle:
            return "the backend did not run"
        if (feature := self._lacks.get((backend, op))) and not is_tried:
            return f"needs the feature {feature}"
        return f"not drawn in {dtype}, or eager has none" if dtype and is_tried else "not drawn yet"
