"""One worker's part in a campaign: choose a job, run it, store its result, and again."""

import math
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from sqlalchemy.orm import Session

from fuzzer.jobs import BuildInfo, Fuzz, Known, Probe, Result, Shrink, Suspect
from service.daemon.coverage_cache import CoverageCache
from service.daemon.database_writer import DatabaseWriter
from service.daemon.plan import Plan
from service.daemon.progress import Progress
from service.daemon.retest import retest
from service.daemon.scheduler import Scheduler, Turn
from service.daemon.worker import LostError, Worker
from service.store import ledger, suspects
from service.store.models import Evidence, Failure, Status

FUZZ_SECONDS = 8.0
SHRINK_SECONDS = 30.0
EAGERNESS = 3  # seconds of shrinking for each of finding, while an urgent suspect is queued
WRONG_SHARE = 0.75  # of shrinking time, when errors and crashes wait too
CLOSING = 0.25  # the last part of a turn, which goes to shrinking what it found

T = TypeVar("T")


@dataclass(frozen=True)
class CampaignContext:
    """What the workers of a campaign share."""

    campaign_id: int
    plan: Plan
    scheduler: Scheduler
    writer: DatabaseWriter
    coverage: CoverageCache
    progress: Progress


def work(context: CampaignContext, worker: Worker) -> None:
    while not worker.is_gone:
        with context.scheduler.turn(worker.host) as turn:
            if turn:
                WorkerLoop(context, worker, turn).run()
            else:
                time.sleep(0.1)


class WorkerLoop:
    """A worker's turn with one backend."""

    build: BuildInfo

    def __init__(self, context: CampaignContext, worker: Worker, turn: Turn) -> None:
        self.context, self.worker, self.turn = context, worker, turn
        self.lane = turn.lane
        self.backend = turn.lane.target.backend
        self.lock = context.scheduler.lock

    def run(self) -> None:
        # Each turn asks anew, since the backend may have been rebuilt or lost its device.
        while not self._probe():
            if not self._may_go_on():
                return
        while self._may_go_on() and self._step() and self.turn.left > 0:
            pass

    def _may_go_on(self) -> bool:
        is_resting = self.lane.health[self.worker.host].until > time.monotonic()
        return not (self.worker.is_gone or is_resting)

    def _probe(self) -> bool:
        result = self._attempt(self.worker.run, Probe(self.lane.target))
        if not (result.build or result.unavailable):
            self._mishap("a fault in torchdissent kept it from starting")
        return bool(result.build and not result.unavailable)

    def _step(self) -> bool:
        """Do one job. False if there is none."""
        lane = self.lane
        with self.lock:
            lane.busy += 1
            jobs = lane.jobs
            is_closing = lane.finding > 0 and self.turn.left < CLOSING * self.turn.seconds
            is_due = is_closing or lane.shrinking < lane.finding
            has_leeway = is_due or lane.shrinking < EAGERNESS * lane.finding
        worked = (
            (has_leeway and (self._shrink(urgent=True) or self._retest()))
            or (is_due and self._shrink())
            or self._fuzz()
            or self._shrink()
            or self._retest()
        )
        with self.lock:
            lane.busy -= 1
            lane.jobs += worked
            lane.dry_at = lane.dry_at if worked else jobs
        return worked

    def _fuzz(self) -> bool:
        context, lane = self.context, self.lane
        with self.lock:
            allowance = context.scheduler.allowance(lane)
            if not allowance:
                return False
            promised = 0 if allowance == math.inf else math.ceil(allowance / lane.workers)
            lane.cases += promised
            seed = lane.seeds.getrandbits(63)
        job = Fuzz(
            lane.target,
            seed,
            seconds=max(0.5, min(FUZZ_SECONDS, self.turn.seconds / 10, self.turn.left / 2)),
            cases=promised or sys.maxsize,
            ops=context.plan.ops,
            dtypes=context.plan.dtypes,
            modes=context.plan.modes,
            coverage=context.coverage.snapshot((self.backend, self.build.version)),
            known=self._known(),
        )
        started = time.monotonic()
        result = self._attempt(self.worker.run, job)
        with self.lock:
            lane.finding += time.monotonic() - started
            lane.cases += result.verdicts.total() - promised
        if result.verdicts.total():
            context.scheduler.worked(lane, self.worker.host)
        elif not result.unavailable:
            self._mishap("its jobs judge no program")
        context.writer.do(self._store, result)
        return True

    def _shrink(self, *, urgent: bool = False) -> bool:
        context, lane = self.context, self.lane
        with self.lock:
            shrunk = dict(lane.shrunk)
            wrong_first = lane.shrinking_wrong <= WRONG_SHARE * lane.shrinking
        claimed = context.writer.do(
            suspects.claim,
            context.campaign_id,
            self.backend,
            shrunk=shrunk,
            urgent=urgent,
            wrong_first=wrong_first,
        )
        if claimed is None:
            return False
        suspect_id, suspect = claimed
        seconds = min(SHRINK_SECONDS, max(self.turn.left, 5))
        job = Shrink(lane.target, suspect, seconds, self._known())
        started = time.monotonic()
        result = self._attempt(self.worker.run, job)
        with self.lock:
            lane.shrinking += (spent := time.monotonic() - started)
            lane.shrinking_wrong += spent * suspect.kind.is_wrong_result
            if not (result.unfinished or result.unavailable):
                lane.shrunk[suspect.hint] += 1
            if not context.scheduler.allowance(lane):  # so that the queue is sure to drain
                result.suspects = [each for each in result.suspects if each.hint not in lane.shrunk]
        if news := context.writer.do(self._settle, suspect_id, suspect, result):
            context.progress.announce(news, is_new=news.status != Status.REGRESSED)
        return True

    def _retest(self) -> bool:
        context, lane, version = self.context, self.lane, self.build.version
        outdated = context.writer.do(ledger.outdated, self.backend, version)
        with self.lock:
            # Each is tried once, or hosts with different versions would take turns for ever.
            failure_id = next((id for id in outdated if (id, version) not in lane.retested), None)
            if failure_id is None:
                return False
            lane.retested.add((failure_id, version))
        evidence = context.writer.do(lambda session: session.get_one(Evidence, failure_id))
        started = time.monotonic()
        result = self._attempt(lambda each: retest(self.worker, lane.target, each), evidence)
        with self.lock:
            lane.shrinking += time.monotonic() - started
        if result.verdict:
            version = self.build.version
            failure, moved = context.writer.do(ledger.retested, failure_id, result.verdict, version)
            if moved:
                context.progress.announce(failure)
        return True

    def _attempt(self, run: Callable[[T], Result], job: T) -> Result:
        """Run a job, and see to all that any job may bring."""
        try:
            result = run(job)
        except LostError as error:
            cause = f"its worker {str(error).splitlines()[0]}"
            if not self.worker.is_gone:
                self.context.progress.fault(self.backend, f"a worker {error}")
            if isinstance(job, Probe | Fuzz):  # or else the case may be to blame
                self._mishap(cause, lost_worker=True)
            return Result(unavailable=cause)
        self.context.progress.add(self.backend, result)
        if result.unavailable:
            self._mishap(result.unavailable)
        if result.build:
            self.build = result.build
        if result.coverage:
            self.context.coverage.learn((self.backend, self.build.version), result.coverage)
        return result

    def _mishap(self, cause: str, *, lost_worker: bool = False) -> None:
        if not self.worker.is_gone:
            self.context.scheduler.mishap(self.lane, self.worker.host, cause, lost_worker)

    def _known(self) -> tuple[Known, ...]:
        return self.context.writer.do(ledger.known, self.build.filed_under)

    def _store(self, session: Session, result: Result) -> None:
        ledger.recur(session, result.recurred)
        suspects.add(session, self.backend, result.suspects)

    def _settle(
        self, session: Session, suspect_id: int, suspect: Suspect, result: Result
    ) -> Failure | None:
        """Store a shrink's result with its suspect's fate. Returns a new or regressed failure."""
        if result.unfinished:
            suspects.put_back(session, suspect_id, result.unfinished)
        elif result.finding or result.recurred:
            suspects.drop(session, suspect_id)
        elif self.worker.is_gone:
            suspects.put_back(session, suspect_id, suspect)
        elif result.unavailable:
            suspects.blame(session, suspect_id)
        else:  # it does not fail again
            suspects.drop(session, suspect_id)
        self._store(session, result)
        if result.finding is None:
            return None
        was_fixed = ledger.is_fixed(session, result.finding)
        failure_id, is_new = ledger.record(session, result.finding, self.context.campaign_id)
        return session.get_one(Failure, failure_id) if is_new or was_fixed else None
