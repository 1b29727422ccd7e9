"""Counts a campaign's results, and logs its new failures and internal errors."""

import logging
from collections import Counter
from dataclasses import dataclass, field
from threading import Lock

from sqlalchemy.orm import Session

from fuzzer.results import Result, Searched
from fuzzer.verdict import Outcome
from fuzzer.yields import Yields, combined
from service.store.models import Failure, Status
from service.store.suspects import Dropped
from strategies.coverage import ANY

MAX_FAULTS_LOGGED = 20

log = logging.getLogger(__name__)


@dataclass
class Score:
    """The totals of one backend, or of the whole campaign."""

    verdicts: Counter[Outcome] = field(default_factory=Counter)
    operators: int = 0  # The number of calls that were compared with eager.
    seconds: float = 0.0  # The time spent in jobs.
    backend_seconds: float = 0.0  # The part of that time spent inside the backend.
    compared_ops: frozenset[str] = frozenset()  # The distinct operators of the compared calls.
    yields: Yields = field(default_factory=dict)
    dropped: Counter[Dropped] = field(default_factory=Counter)

    @property
    def cases(self) -> int:
        return self.verdicts.total()

    @property
    def compared(self) -> int:
        return self.verdicts[Outcome.PASS] + self.verdicts[Outcome.FAIL]

    def plus(self, more: "Score") -> "Score":
        return Score(
            self.verdicts + more.verdicts,
            self.operators + more.operators,
            self.seconds + more.seconds,
            self.backend_seconds + more.backend_seconds,
            self.compared_ops | more.compared_ops,
            combined(self.yields, more.yields),
            self.dropped + more.dropped,
        )

    @classmethod
    def of(cls, searched: Searched) -> "Score":
        calls = {op: tally for (op, fact), tally in searched.coverage.items() if fact == ANY}
        ops = frozenset(op for op, tally in calls.items() if tally.passed or tally.failed)
        return cls(searched.verdicts, searched.operators, compared_ops=ops, yields=searched.yields)


class Progress:
    """The running totals of a campaign.

    Any thread may read them without a lock, because scores are replaced whole and lists never
    shrink.
    """

    def __init__(self, backends: list[str]) -> None:
        self.scores = {backend: Score() for backend in backends}
        self.total = Score()
        self.new: list[Failure] = []
        self.regressed: list[Failure] = []
        self.fixed: list[Failure] = []
        # With `--like`, the title and the place of each failure whose calls the model makes.
        self.used: dict[int, tuple[str, str]] = {}
        self.faults = 0
        self._logged: set[str] = set()
        self._left_out: set[tuple[str, str]] = set()
        self._lock = Lock()

    def add(self, backend: str, result: Result) -> None:
        """Count a job's time, and log what went wrong in it."""
        self._count(backend, Score(seconds=result.seconds, backend_seconds=result.backend_seconds))
        with self._lock:
            news = [part for part in result.left_out if (backend, part) not in self._left_out]
            self._left_out.update((backend, part) for part in news)
        for part in news:
            log.warning("%s goes on without %s: %s", backend, part, result.left_out[part])
        if result.fault:
            self.fault(backend, result.fault)

    def add_search(self, backend: str, searched: Searched) -> None:
        self._count(backend, Score.of(searched))

    def drop(self, backend: str, dropped: Counter[Dropped]) -> None:
        self._count(backend, Score(dropped=dropped))

    def _count(self, backend: str, more: Score) -> None:
        with self._lock:
            self.scores[backend] = self.scores[backend].plus(more)
            self.total = self.total.plus(more)

    def fault(self, backend: str, text: str) -> None:
        """Count an error in torchdissent itself, and log it unless it has been logged before."""
        with self._lock:
            self.faults += 1
            if text in self._logged or len(self._logged) >= MAX_FAULTS_LOGGED:
                return
            self._logged.add(text)
        log.error("Fault in torchdissent itself (not stored as a bug of %s): %s", backend, text)

    def announce(self, failure: Failure, *, is_new: bool = False) -> None:
        """Record and log that a failure is new, has been fixed, or has regressed."""
        is_fixed = failure.status == Status.FIXED
        (self.new if is_new else self.fixed if is_fixed else self.regressed).append(failure)
        what = "new" if failure.status == Status.OPEN else failure.status
        log.info("#%d %s  %s  %s", failure.id, what, failure.backend, failure.title)

    def reload_failures(self, session: Session) -> None:
        """Read the announced failures again, as a smaller case or a user may have changed them."""
        for failures in (self.new, self.regressed, self.fixed):
            for index, failure in enumerate(failures):
                failures[index] = session.get_one(Failure, failure.id)
                session.expunge(failures[index])  # It must stay readable after a rollback.
