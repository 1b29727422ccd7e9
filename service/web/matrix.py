"""Arranges coverage as a table: operators by backends or, for one backend, operators by dtypes."""

from collections import Counter
from dataclasses import dataclass
from enum import StrEnum

from sqlalchemy.orm import Session

from service.store import overview
from service.store.operator_names import operator_named
from strategies.coverage import Tally


class State(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    REFUSED = "refused"
    UNTRIED = "untried"


@dataclass(frozen=True)
class Square:
    """What is known of one operator in one column."""

    tally: Tally
    # A failure may have been found in a longer program or in another dtype, and then shrunk. So
    # a square can have one although none of its own calls failed.
    is_implicated: bool
    failures: int  # these two count the whole operator, so they are zero in a dtype's column
    suspects: int

    @property
    def failed_calls(self) -> int:
        return self.tally.failed + self.tally.raised

    @property
    def state(self) -> State:
        if self.failed_calls or self.is_implicated:
            return State.FAILED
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
        self.versions = {cell.backend: cell.version for cell in cells}
        self.ops = sorted({cell.op for cell in cells})
        self.dtypes = sorted({cell.dtype for cell in cells if cell.dtype})
        self._tallies = {(cell.backend, cell.op, cell.dtype): cell.tally for cell in cells}
        self._failures = overview.failures_by_op(session)
        self._failing_dtypes = overview.failing_dtypes(session)
        suspects = overview.waiting_suspects(session)
        self._suspects = Counter((each.backend, op) for each in suspects for op in each.ops)

    def columns(self, backend: str | None, dtype: str | None) -> list[Column]:
        backends = [backend] if backend else list(self.versions)
        dtypes = [None, *self.dtypes] if backend and not dtype else [dtype]
        return [
            Column(name, each, {op: self._square(name, op, each) for op in self.ops})
            for name in backends
            for each in dtypes
        ]

    def rows(self, columns: list[Column], search: str | None, state: State | None) -> list[str]:
        """Return the operators that match the search, and have the state on some backend shown."""
        ops = self.ops
        if search:
            named = operator_named(search, ops)
            ops = [op for op in ops if op == named or search.strip().lower() in op]
        if state:
            overall = [column for column in columns if column.dtype is None] or columns
            ops = [op for op in ops if any(each.squares[op].state is state for each in overall)]
        return ops

    def _square(self, backend: str, op: str, dtype: str | None) -> Square:
        tally = self._tallies.get((backend, op, dtype), Tally())
        if dtype:
            return Square(tally, (backend, op, dtype) in self._failing_dtypes, 0, 0)
        failures, suspects = self._failures[backend, op], self._suspects[backend, op]
        return Square(tally, bool(failures or suspects), failures, suspects)
