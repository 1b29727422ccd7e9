"""The loop that drives one worker: choose a job, run it, and store its result."""

import math
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeVar

from fuzzer.jobs import BuildInfo, File, Fuzz, Known, Probe, Suspect
from fuzzer.priority import Priority
from fuzzer.reach import Aim
from fuzzer.results import Faulted, Filed, Mapped, Older, Result, Retested, Searched, Unfinished
from fuzzer.yields import Yield, following
from service.daemon import retests
from service.daemon.context import CampaignContext
from service.daemon.guide import Guide
from service.daemon.recorder import Recorder
from service.daemon.scheduler import Turn
from service.daemon.worker import LostError, Worker
from service.store import ledger, suspects
from strategies.errors import InputError

FUZZ_SECONDS = 15.0
FILING_SECONDS = 30.0
FINAL_FILING_SHARE = 0.25  # of a backend's last turn, which goes to whatever is still queued

T = TypeVar("T")


def work(context: CampaignContext, worker: Worker) -> None:
    """Run turns on this worker until it is stopped or lost."""
    while not worker.is_gone:
        with context.scheduler.turn(worker.host) as turn:
            if turn:
                WorkerLoop(context, worker, turn).run()
            else:
                time.sleep(0.1)


class WorkerLoop:
    """Runs the jobs of one turn, on one worker and one backend."""

    build: BuildInfo

    def __init__(self, context: CampaignContext, worker: Worker, turn: Turn) -> None:
        self.context, self.worker, self.turn = context, worker, turn
        self.lane = turn.lane
        self.backend = turn.lane.target.backend
        self.lock = context.scheduler.lock
        self._recorder = Recorder(context, self.backend)

    def run(self) -> None:
        # Probe at every turn, because the backend may have been rebuilt or lost its device.
        while not self._probe():
            if not self._can_continue():
                return
        # The turn also ends if a job finds that the backend has been rebuilt.
        while self._can_continue() and self._step() and self.turn.left > 0 and self._guide:
            pass

    @property
    def _guide(self) -> Guide | None:
        return self.context.guides.get((self.backend, self.build.version))

    def _can_continue(self) -> bool:
        is_paused = self.lane.health[self.worker.host].paused_until > time.monotonic()
        return not (self.worker.is_gone or is_paused)

    def _probe(self) -> bool:
        """Start the backend and run its canary program. Return whether the backend works."""
        context, scope = self.context, self.context.plan.scope
        result = self._attempt(self.worker.run, Probe(self.lane.target, True, scope.focus))
        if result.bad_input:
            raise InputError(result.bad_input)
        if result.build and isinstance(result.report, Mapped):
            if (key := (self.backend, result.build.version)) not in context.guides:
                context.guides.setdefault(key, Guide(context.writer, *key, result.report, scope))
            return True
        if not result.unavailable:
            self._record_error("a fault in torchdissent prevented it from starting")
        return False

    def _step(self) -> bool:
        """Choose one job and run it. Return False if there is nothing to do."""
        lane, turn = self.lane, self.turn
        with self.lock:
            lane.busy += 1
            jobs = lane.jobs
            is_ending = turn.is_last and turn.left < FINAL_FILING_SHARE * turn.seconds
            may_file = lane.balance.may_file or (is_ending and lane.balance.searching > 0)
            # With a focus, a failure of any priority is the answer that the user is waiting for.
            bar = 0 if is_ending or self.context.plan.scope.focus else lane.balance.bar
        worked = (
            (may_file and (self._file(bar) or self._retest()))
            or self._fuzz()
            or self._file()
            or self._retest()
        )
        with self.lock:
            lane.busy -= 1
            if worked:
                lane.jobs += 1
            else:
                lane.idle_at = jobs
        return worked

    def _fuzz(self) -> bool:
        """Run one fuzz job. Return False if the backend has used its share of `--cases`."""
        context, lane = self.context, self.lane
        with self.lock:
            cases_left = context.scheduler.cases_left(lane)
            if not cases_left:
                return False
            reserved = 0 if cases_left == math.inf else math.ceil(cases_left / lane.workers)
            lane.cases += reserved
            seed = lane.seeds.getrandbits(63)
        job = Fuzz(
            lane.target,
            seed,
            seconds=max(0.5, min(FUZZ_SECONDS, self.turn.seconds / 10, self.turn.left / 2)),
            cases=reserved or sys.maxsize,
            scope=context.plan.scope,
            coverage=context.coverage.snapshot((self.backend, self.build.version)),
            known=self._known(),
            as_shipped=context.plan.as_shipped,
            yields=lane.yields,
            hints=dict(lane.hints),
            parents=context.writer.do(ledger.parents, self.build.filed_under),
        )
        started, guide = time.monotonic(), self._guide
        assert guide
        result = self._attempt(self.worker.run, job := guide.guided(job))
        searched = result.report if isinstance(result.report, Searched) else Searched()
        guide.learn(job, searched if self._guide is guide else Searched())
        context.progress.add_search(self.backend, searched)
        if searched.coverage:
            context.coverage.update((self.backend, self.build.version), searched.coverage)
        with self.lock:
            lane.balance.add(searching=time.monotonic() - started)
            lane.cases += searched.verdicts.total() - reserved
            lane.sweep = searched.sweep or lane.sweep
            lane.yields = following(lane.yields, searched.yields)
            lane.hints.update(each.hint for each in searched.suspects)
        if searched.verdicts.total():
            context.scheduler.record_success(lane, self.worker.host)
        elif not result.unavailable:
            self._record_error("its fuzz jobs ended without judging any program")
        self._recorder.searched(searched, result.uses)
        return True

    def _file(self, bar: float = 0) -> bool:
        """Work for a while on a suspect that is worth at least `bar`. Return False if none is."""
        context, lane = self.context, self.lane
        with self.lock:
            before = dict(lane.filed)
        claimed = context.writer.do(suspects.claim, context.campaign_id, self.backend, before, bar)
        if claimed is None:
            return False
        suspect_id, suspect = claimed
        seconds = min(FILING_SECONDS, max(self.turn.left, 5))
        plan = context.plan
        aim = self._guide.aim if self._guide else Aim()
        job = File(
            lane.target, suspect, seconds, self._known(), plan.scope.like, plan.as_shipped, aim
        )
        started = time.monotonic()
        if context.old and not suspect.runs and context.old.is_also_wrong(suspect):
            result = Result(Filed(Older()))
        else:
            result = self._attempt(self.worker.run, job)
        filed = self._filed(suspect, result)
        is_finished = not (isinstance(filed.ending, Unfinished) or result.unavailable)
        with self.lock:
            lane.balance.add(filing=time.monotonic() - started, suspects=is_finished)
            if is_finished:
                lane.filed[suspect.hint] += 1
            # Shrinking can find more suspects. Once fuzzing is over, queue only those with a new
            # hint, so that the queue is sure to drain.
            if not context.scheduler.cases_left(lane):
                others = tuple(each for each in filed.suspects if each.hint not in lane.filed)
                filed = replace(filed, suspects=others)
        news = self._recorder.filed(suspect_id, suspect, filed, self.build, result.uses)
        worth = Priority.from_rank(news.priority).worth if news else 0
        with self.lock:
            lane.balance.add(worth=worth)
            if suspect.source and not isinstance(filed.ending, Unfinished | Faulted):
                # The search has credited its source in advance with the first suspect of each hint.
                was_credited = suspect.hint in lane.hints and suspect.hint not in before
                correction = Yield(gain=worth - suspect.worth * was_credited)
                lane.yields = following(lane.yields, {suspect.source: correction})
        return True

    def _filed(self, suspect: Suspect, result: Result) -> Filed:
        """Return a file job's report. A job that was cut off gets an ending too."""
        if isinstance(result.report, Filed):
            return result.report
        is_fault = (result.fault or result.unavailable) and not self.worker.is_gone
        return Filed(Faulted() if is_fault else Unfinished(suspect))

    def _retest(self) -> bool:
        """Rerun one failure that was last run on another version. Return False if there is none."""
        context, lane, version = self.context, self.lane, self.build.version
        if context.plan.scope.focus:  # Its time is for the focus.
            return False
        outdated = context.writer.do(ledger.outdated, self.backend, version)
        with self.lock:
            # Retest a failure only once for each version. Otherwise two hosts with different
            # versions would keep retesting it in turn.
            failure_id = next((id for id in outdated if (id, version) not in lane.retested), None)
            if failure_id is None:
                return False
            lane.retested.add((failure_id, version))
        stored = context.writer.do(retests.stored, failure_id)
        started = time.monotonic()
        result = self._attempt(partial(retests.run, self.worker, lane.target), stored)
        with self.lock:
            lane.balance.add(filing=time.monotonic() - started)
        if isinstance(result.report, Retested):
            failure, moved, _ = context.writer.do(
                ledger.retested, failure_id, result.report, self.build
            )
            if moved:
                context.progress.announce(failure)
        return True

    def _attempt(self, run: Callable[[T], Result], job: T) -> Result:
        """Run a job, and record its totals, build, coverage and errors.

        A lost worker is returned as a result that is `unavailable`.
        """
        try:
            result = run(job)
        except LostError as error:
            cause = f"its worker {str(error).splitlines()[0]}"
            if not self.worker.is_gone:
                self.context.progress.fault(self.backend, f"a worker {error}")
            # In other jobs the case may be at fault, rather than the backend.
            if isinstance(job, Probe | Fuzz):
                self._record_error(cause, lost_worker=True)
            return Result(unavailable=cause)
        self.context.progress.add(self.backend, result)
        if result.unavailable:
            self._record_error(result.unavailable, lost_worker=result.was_killed)
        if result.build:
            self.build = result.build
        return result

    def _record_error(self, cause: str, *, lost_worker: bool = False) -> None:
        if not self.worker.is_gone:
            self.context.scheduler.record_error(self.lane, self.worker.host, cause, lost_worker)

    def _known(self) -> tuple[Known, ...]:
        return self.context.writer.do(ledger.known, self.build.filed_under)
