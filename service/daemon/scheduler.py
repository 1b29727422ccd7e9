"""Whose turn it is: how the backends share the workers, the time and the cases.

A worker keeps one backend warm and is slow to change it, so it takes one for a whole turn.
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
from service.daemon.plan import Plan

LONGEST_TURN = 300.0  # seconds; ten times the slowest start of a main translator
SHORTEST_TURN = 90.0  # that is worth a start, for a backend that the user did not name
MAX_MISHAPS = 3  # in a row, after which a backend rests
FIRST_REST = 15.0  # seconds; each is twice the last
LONGEST_REST = 3600.0
LAST_REST = 3  # of a campaign that only its cases can end, and that would wait for ever

log = logging.getLogger(__name__)


@dataclass
class Health:
    """How a backend has fared on one host."""

    has_worked: bool = False
    mishaps: int = 0  # jobs in a row that came to nothing
    rests: int = 0  # in a row
    until: float = 0.0
    cause: str | None = None  # of the last mishap
    lost_worker: bool = False  # that mishap was one, which says little of the backend


@dataclass
class Lane:
    """One backend's part of a campaign. Change it under the scheduler's lock."""

    target: Target
    seeds: Random
    health: defaultdict[str, Health] = field(default_factory=lambda: defaultdict(Health))
    workers: int = 0
    turns: int = 0
    cases: int = 0  # drawn, or promised to a job in hand
    finding: float = 0.0  # seconds
    shrinking: float = 0.0  # seconds, retests included
    shrinking_wrong: float = 0.0  # of which on wrong results
    shrunk: Counter[str] = field(default_factory=Counter)  # by hint
    retested: set[tuple[int, str]] = field(default_factory=set)  # failures, with the version
    busy: int = 0  # workers that are choosing or running a job
    jobs: int = 0  # done
    dry_at: int = -1  # the count of jobs when there was last nothing to shrink or retest

    @property
    def unavailable(self) -> str | None:
        """Why it cannot run, unless there is a host on which it does."""
        healths = list(self.health.values())
        if any(health.has_worked and not health.rests for health in healths):
            return None
        return next((health.cause for health in healths if health.cause), None)


@dataclass(frozen=True)
class Turn:
    lane: Lane
    seconds: float
    started: float

    @property
    def left(self) -> float:
        return self.started + self.seconds - time.monotonic()


class Scheduler:
    def __init__(self, plan: Plan) -> None:
        self.lock = RLock()
        self.lanes = [Lane(each, Random(f"{plan.seed} {each.backend}")) for each in plan.targets]
        self.hosts: list[str] = []  # of each worker
        self._plan = plan

    @contextmanager
    def turn(self, host: str) -> Iterator[Turn | None]:
        """Round the backends, in the plan's order. None if none has work for this host."""
        with self.lock:
            ready = [
                lane
                for lane in self.lanes
                if lane.health[host].until <= time.monotonic() and self._has_work(lane)
            ]
            lane = min(ready, key=lambda lane: (lane.turns, lane.workers), default=None)
            if lane:
                turn = Turn(lane, self._length(ready), time.monotonic())
                lane.workers += 1
                # One that has rested is not owed all the turns that it missed.
                lane.turns = max(lane.turns + 1, *(each.turns for each in self.lanes))
        if lane is None:
            yield None
            return
        try:
            yield turn
        finally:
            with self.lock:
                lane.workers -= 1

    def allowance(self, lane: Lane) -> float:
        """The cases that it may still draw: --cases is shared among the backends that run."""
        if self._plan.cases is None:
            return math.inf
        with self.lock:
            sharers = [each for each in self.lanes if each is lane or not self._is_hopeless(each)]
            spent = sum(each.cases for each in self.lanes)
            # What is left goes to those who have drawn the least.
            level = sum(each.cases for each in sharers) + self._plan.cases - spent
            share, odd = divmod(level, len(sharers))
            share += sharers.index(lane) < odd
            return max(0, min(share - lane.cases, self._plan.cases - spent))

    def worked(self, lane: Lane, host: str) -> None:
        with self.lock:
            lane.health[host] = Health(has_worked=True)

    def mishap(self, lane: Lane, host: str, cause: str, lost_worker: bool = False) -> None:
        """A job came to nothing. Once may be chance, such as a process killed as it started."""
        with self.lock:
            health = lane.health[host]
            if health.until > time.monotonic():
                return  # another worker has found the same
            health.cause, health.lost_worker = cause, lost_worker
            health.mishaps += 1
            if health.mishaps < MAX_MISHAPS:
                return
            seconds = min(FIRST_REST * 2 ** min(health.rests, 20), LONGEST_REST)
            health.rests += 1
            health.until, health.mishaps = time.monotonic() + seconds, 0
        where = f" on {host}" if host else ""
        log.warning(
            "%s cannot run%s, and rests %g s: %s", lane.target.backend, where, seconds, cause
        )

    def is_done(self) -> bool:
        with self.lock:
            return all(
                self._is_hopeless(lane) or not (lane.busy or self._has_work(lane))
                for lane in self.lanes
            )

    def _has_work(self, lane: Lane) -> bool:
        return self.allowance(lane) > 0 or lane.dry_at != lane.jobs

    def _is_hopeless(self, lane: Lane) -> bool:
        """It has never run on any host. One that has is waited for, as a rebuild or reset ends."""
        can_wait = self._plan.cases is None or self._plan.seconds < math.inf

        def last_rest(health: Health) -> float:
            if health.has_worked:
                return math.inf if can_wait else LAST_REST
            return LAST_REST if health.lost_worker else 1

        healths = [lane.health[host] for host in set(self.hosts)]
        return bool(healths) and all(health.rests >= last_rest(health) for health in healths)

    def _length(self, ready: list[Lane]) -> float:
        """An equal part of the time left, such that every backend gets its first turn."""
        left = self._plan.left
        if left == math.inf:
            return LONGEST_TURN
        turns = math.ceil(sum(not lane.turns for lane in ready) / max(1, len(self.hosts)))
        if not self._plan.named:
            turns = min(turns, int(left / SHORTEST_TURN))
        return left / max(1, turns, round(left / LONGEST_TURN))
