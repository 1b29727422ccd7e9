"""Runs a campaign from start to end.

Each worker is driven by a thread of its own. One more thread adds workers as they join, and another
saves the campaign's progress to the database.
"""

import time
from collections.abc import Callable, Iterable
from threading import Event, Thread

from sqlalchemy import Engine
from sqlalchemy.orm import Session

from service.daemon import worker_loop
from service.daemon.context import CampaignContext
from service.daemon.coverage_cache import CoverageCache
from service.daemon.database_writer import DatabaseWriter
from service.daemon.guide import Guide
from service.daemon.old_build import OldBuild
from service.daemon.plan import Plan
from service.daemon.progress import Progress
from service.daemon.scheduler import Scheduler
from service.daemon.worker import HaltError, Worker
from service.store import campaigns, suspects

HEARTBEAT_SECONDS = 5.0
SAVE_COVERAGE_SECONDS = 30.0
SHUTDOWN_SECONDS = 7.0  # A campaign ends at most this long after a signal.
FINAL_SAVE_SECONDS = 60.0  # How long to wait for an unreachable database when the campaign ends.


class Campaign:
    def __init__(
        self, plan: Plan, engine: Engine, new_workers: Callable[[], Iterable[Worker]]
    ) -> None:
        """`new_workers` is called every second, and returns the workers that have just joined."""
        self.plan = plan
        self.backends = [target.backend for target in plan.targets]
        self.progress = Progress(self.backends)
        self.scheduler = Scheduler(plan)
        self.id: int | None = None
        self.queued = 0  # The number of suspects that are waiting to be shrunk.
        self.halt: str | None = None  # The reason why the campaign had to stop early, if it did.
        self.guides: dict[tuple[str, str], Guide] = {}
        self._old = OldBuild(plan.old) if plan.old else None
        self._writer = DatabaseWriter(engine)
        self._new_workers = new_workers
        self._threads: list[tuple[Worker, Thread]] = []
        self._interrupted_at: float | None = None
        self._finished = Event()
        self._error: Exception | None = None

    def interrupt(self) -> None:
        """Ask the campaign to stop. This takes no lock, so a signal handler may call it."""
        self._interrupted_at = self._interrupted_at or time.monotonic()

    def run(self, tick: Callable[[], None] = lambda: None) -> None:
        """Run until a limit is reached or the campaign is interrupted, calling `tick` meanwhile.

        The calling thread never blocks on a worker or on the database, so it can stop on time.
        """
        reporter = self._spawn(self._record_progress)
        try:
            while not (self._interrupted_at or self._finished.wait(0.05)):
                if self.plan.left <= 0 or self.scheduler.is_done():
                    break
                tick()
        finally:
            self._stop(reporter)
        if self._error:
            raise self._error

    def backend_runs(self) -> dict[str, campaigns.BackendRun]:
        """Return what each backend has done so far."""
        runs = {}
        for lane in self.scheduler.lanes:
            score = self.progress.scores[lane.target.backend]
            runs[lane.target.backend] = campaigns.BackendRun(
                score.cases,
                score.operators,
                len(score.compared_ops),
                lane.unavailable,
                {name: each._asdict() for name, each in score.yields.items()},
                {str(reason): count for reason, count in score.dropped.items()},
            )
        return runs

    def _stop(self, reporter: Thread) -> None:
        """Stop the workers, and wait a limited time for the final results to be saved."""
        with self.scheduler.lock:
            self._finished.set()
        for worker, _ in self._threads:
            worker.stop()
        if self._old:
            self._old.worker.close()
        deadline = time.monotonic() + FINAL_SAVE_SECONDS
        while reporter.is_alive():
            if self._interrupted_at:
                deadline = min(deadline, self._interrupted_at + SHUTDOWN_SECONDS)
            if time.monotonic() > deadline:
                self.halt = (
                    self.halt or "The database is unavailable. The last results were not saved."
                )
                return
            reporter.join(0.05)

    def _record_progress(self) -> None:
        """Create the campaign's row, start the workers, and save progress until the end."""
        writer = self._writer
        self.id = writer.do(campaigns.begin, self.backends, self.plan.seed)
        coverage = CoverageCache(writer)
        context = CampaignContext(
            self.id,
            self.plan,
            self.scheduler,
            writer,
            coverage,
            self.progress,
            self.guides,
            self._old,
        )
        self._spawn(lambda: self._add_workers(context))
        saved = time.monotonic()
        while not self._finished.wait(HEARTBEAT_SECONDS):
            writer.do(self._report, context.campaign_id)
            if time.monotonic() - saved > SAVE_COVERAGE_SECONDS:
                coverage.save()
                saved = time.monotonic()
        self._join_workers()
        coverage.save()
        writer.do(self._report, context.campaign_id, last=True)

    def _report(self, session: Session, campaign_id: int, *, last: bool = False) -> None:
        """Write the heartbeat and the totals, and mark dead campaigns as interrupted."""
        verdicts, faults = self.progress.total.verdicts, self.progress.faults
        campaigns.report(session, campaign_id, verdicts, self.backend_runs(), faults)
        campaigns.sweep(session)
        self.queued = suspects.count(session, self.backends)
        if last:
            self.progress.reload_failures(session)
            campaigns.end(session, campaign_id, "interrupted" if self.halt else "finished")

    def _add_workers(self, context: CampaignContext) -> None:
        while not self._finished.is_set():
            workers = list(self._new_workers())
            # The length of a turn depends on the number of workers. Holding the lock keeps the
            # first worker from starting its turn before the others are counted.
            with self.scheduler.lock:
                if self._finished.is_set():
                    return
                self.scheduler.hosts += [worker.host for worker in workers]
                self._threads = [each for each in self._threads if each[1].is_alive()]
                self._threads += [
                    (worker, self._start_worker(context, worker)) for worker in workers
                ]
            self._finished.wait(1)

    def _start_worker(self, context: CampaignContext, worker: Worker) -> Thread:
        def work() -> None:
            try:
                worker_loop.work(context, worker)
            finally:
                worker.close()
                if not self._finished.is_set():
                    with self.scheduler.lock:
                        self.scheduler.hosts.remove(worker.host)

        return self._spawn(work)

    def _join_workers(self) -> None:
        """Wait for the workers' last results, but give up on workers that do not respond."""
        deadline = time.monotonic() + SHUTDOWN_SECONDS - 2
        for _, thread in self._threads:
            while thread.is_alive() and time.monotonic() < deadline:
                thread.join(0.05)
                if self._writer.is_busy:  # A slow database is no reason to give up on them.
                    deadline = max(deadline, time.monotonic() + 1)

    def _spawn(self, task: Callable[[], None]) -> Thread:
        """Run `task` in a new thread. An exception in it ends the campaign."""

        def guarded() -> None:
            try:
                task()
            except HaltError as error:
                self.halt = self.halt or str(error)
                self._finished.set()
            except Exception as error:
                self._error = self._error or error
                self._finished.set()

        thread = Thread(target=guarded, daemon=True)
        thread.start()
        return thread
