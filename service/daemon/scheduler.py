"""Divides a campaign's workers, time and programs among its backends.

Starting a backend is slow, so a worker stays with one backend for a turn of several minutes. A
backend whose jobs keep ending in errors is paused, with exponential backoff.
"""

import logging
import math
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from random import Random
from threading import RLock

from fuzzer.jobs import Target
from fuzzer.results import SweepProgress
from fuzzer.yields import Yields
from service.daemon.balance import Balance
from service.daemon.plan import Plan

LONGEST_TURN = 300.0  # Seconds. This is ten times the slowest start-up of a main translator.
SHORTEST_TURN = 90.0  # A shorter turn is not worth starting a default backend for.
MAX_ERRORS = 3  # A backend is paused after this many consecutive errors.
FIRST_BACKOFF = 15.0  # Seconds. Each later pause is twice as long as the one before.
LONGEST_BACKOFF = 3600.0
# A backend that may never recover is abandoned after this many. See `_is_abandoned`.
MAX_BACKOFFS = 3

log = logging.getLogger(__name__)


@dataclass
class Health:
    """The recent errors of one backend on one host."""

    has_worked: bool = False
    errors: int = 0  # Consecutive jobs that could not run or judged no program.
    backoffs: int = 0  # Consecutive pauses.
    paused_until: float = 0.0
    last_error: str | None = None
    # Whether the last error was a lost worker or sandbox, which may not be the backend's fault.
    lost_worker: bool = False


@dataclass
class Lane:
    """One backend's state within a campaign. Hold the scheduler's lock to change it."""

    target: Target
    seeds: Random
    health: defaultdict[str, Health] = field(default_factory=lambda: defaultdict(Health))
    workers: int = 0
    turns: int = 0
    cases: int = 0  # Programs that have been drawn, or are reserved for a running job.
    sweep: SweepProgress = field(default_factory=SweepProgress)  # As of the latest fuzz job.
    balance: Balance = field(default_factory=Balance)
    filed: Counter[str] = field(default_factory=Counter)  # Suspects, by their hint.
    hints: Counter[str] = field(default_factory=Counter)  # Of the suspects that the search found.
    yields: Yields = field(default_factory=dict)  # Older finds count less. Never changed in place.
    retested: set[tuple[int, str]] = field(default_factory=set)  # Pairs of failure id and version.
    busy: int = 0  # Workers that are choosing or running a job.
    jobs: int = 0  # Jobs that have finished.
    idle_at: int = -1  # The value of `jobs` when a worker last found nothing to do.

    @property
    def unavailable(self) -> str | None:
        """The reason why the backend cannot run, or None if it runs on some host."""
        healths = list(self.health.values())
        if any(health.has_worked and not health.backoffs for health in healths):
            return None
        return next((health.last_error for health in healths if health.last_error), None)


@dataclass(frozen=True)
class Turn:
    """A period during which one worker runs the jobs of one backend."""

    lane: Lane
    seconds: float
    started: float
    is_last: bool  # The campaign will end before this backend gets another.

    @property
    def left(self) -> float:
        return self.started + self.seconds - time.monotonic()


class Scheduler:
    def __init__(self, plan: Plan) -> None:
        self.lock = RLock()
        self.lanes = [Lane(each, Random(f"{plan.seed} {each.backend}")) for each in plan.targets]
        self.hosts: list[str] = []  # One entry for each worker.
        self._plan = plan

    @contextmanager
    def turn(self, host: str) -> Iterator[Turn | None]:
        """Give a worker on `host` its next turn, taking the backends round-robin.

        Yields None if no backend has work that this host can run.
        """
        with self.lock:
            ready = [
                lane
                for lane in self.lanes
                if lane.health[host].paused_until <= time.monotonic() and self._has_work(lane)
            ]
            lane = min(ready, key=lambda lane: (lane.turns, lane.workers), default=None)
            if lane:
                seconds = self._length(ready)
                turns_a_round = math.ceil(len(ready) / max(1, len(self.hosts)))
                is_last = self._plan.left < seconds * (turns_a_round + 0.5)
                turn = Turn(lane, seconds, time.monotonic(), is_last)
                lane.workers += 1
                # A backend that was paused does not make up for the turns that it missed.
                lane.turns = max(lane.turns + 1, *(each.turns for each in self.lanes))
        if lane is None:
            yield None
            return
        try:
            yield turn
        finally:
            with self.lock:
                lane.workers -= 1

    def cases_left(self, lane: Lane) -> float:
        """Return how many more programs this backend may draw.

        `--cases` is split evenly among the backends that have not been abandoned.
        """
        if self._plan.cases is None:
            return math.inf
        with self.lock:
            active = [each for each in self.lanes if each is lane or not self._is_abandoned(each)]
            spent = sum(each.cases for each in self.lanes)
            # The active backends divide all the cases that abandoned ones did not use.
            total = sum(each.cases for each in active) + self._plan.cases - spent
            share, remainder = divmod(total, len(active))
            share += active.index(lane) < remainder
            return max(0, min(share - lane.cases, self._plan.cases - spent))

    def record_success(self, lane: Lane, host: str) -> None:
        with self.lock:
            lane.health[host] = Health(has_worked=True)

    def record_error(self, lane: Lane, host: str, cause: str, lost_worker: bool = False) -> None:
        """Count a job that could not run, and pause the backend on this host after several.

        A single error may be an accident, such as a process that was killed as it started.
        """
        with self.lock:
            health = lane.health[host]
            if health.paused_until > time.monotonic():
                return  # Another worker has already paused the backend.
            health.last_error, health.lost_worker = cause, lost_worker
            health.errors += 1
            if health.errors < MAX_ERRORS:
                return
            seconds = min(FIRST_BACKOFF * 2 ** min(health.backoffs, 20), LONGEST_BACKOFF)
            health.backoffs += 1
            health.paused_until, health.errors = time.monotonic() + seconds, 0
        where = f" on {host}" if host else ""
        log.warning(
            "%s cannot run%s, and is paused for %g s: %s",
            lane.target.backend,
            where,
            seconds,
            cause,
        )

    def is_done(self) -> bool:
        with self.lock:
            return all(
                self._is_abandoned(lane) or not (lane.busy or self._has_work(lane))
                for lane in self.lanes
            )

    def _has_work(self, lane: Lane) -> bool:
        return self.cases_left(lane) > 0 or lane.idle_at != lane.jobs

    def _is_abandoned(self, lane: Lane) -> bool:
        """Return whether the campaign has given up on this backend on every host.

        A backend that has never worked is abandoned at its first pause, or after `MAX_BACKOFFS`
        pauses if its workers were lost. One that has worked is waited for, because it may be in the
        middle of a rebuild or a device reset. The exception is a campaign that is limited only by
        `--cases`, which would then never end.
        """
        can_wait = self._plan.cases is None or self._plan.seconds < math.inf

        def max_backoffs(health: Health) -> float:
            if health.has_worked:
                return math.inf if can_wait else MAX_BACKOFFS
            return MAX_BACKOFFS if health.lost_worker else 1

        healths = [lane.health[host] for host in set(self.hosts)]
        return bool(healths) and all(health.backoffs >= max_backoffs(health) for health in healths)

    def _length(self, ready: list[Lane]) -> float:
        """Return the length of the next turn in seconds.

        The remaining time is divided evenly, so that the backends still waiting get a first turn.
        """
        left = self._plan.left
        if left == math.inf:
            return LONGEST_TURN
        turns = math.ceil(sum(not lane.turns for lane in ready) / max(1, len(self.hosts)))
        if not self._plan.named:
            # Even a short campaign with one worker shows two backends.
            is_alone = len(self.hosts) == 1 and not any(lane.turns for lane in self.lanes)
            turns = min(turns, max(int(left / SHORTEST_TURN), 2 * is_alone))
        return left / max(1, turns, round(left / LONGEST_TURN))
