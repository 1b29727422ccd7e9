"""A campaign from start to end: a thread for each worker, and one that keeps the books."""

import time
from collections.abc import Callable, Iterable
from threading import Event, Thread

from sqlalchemy import Engine
from sqlalchemy.orm import Session

from service.daemon import worker_loop
from service.daemon.coverage_cache import CoverageCache
from service.daemon.database_writer import DatabaseWriter
from service.daemon.plan import Plan
from service.daemon.progress import Progress
from service.daemon.scheduler import Scheduler
from service.daemon.worker import HaltError, Worker
from service.store import campaigns, suspects

HEARTBEAT = 5.0  # seconds
SAVE_STEERING = 30.0
STOPPING = 7.0  # seconds from a signal to the end
LAST_WAIT = 60.0  # for a database that is away when the time is up


class Campaign:
    def __init__(self, plan: Plan, engine: Engine, recruit: Callable[[], Iterable[Worker]]) -> None:
        """`recruit` is asked now and then for the workers that have not been given before."""
        self.plan = plan
        self.backends = [target.backend for target in plan.targets]
        self.progress = Progress(self.backends)
        self.scheduler = Scheduler(plan)
        self.id: int | None = None
        self.queued = 0  # suspects that wait to be shrunk
        self.halt: str | None = None  # why it could not go on
        self._writer = DatabaseWriter(engine)
        self._recruit = recruit
        self._shifts: list[tuple[Worker, Thread]] = []
        self._interrupted: float | None = None
        self._over = Event()
        self._error: Exception | None = None

    def interrupt(self) -> None:
        """Takes no lock, so a signal handler may call it."""
        self._interrupted = self._interrupted or time.monotonic()

    def run(self, tick: Callable[[], None] = lambda: None) -> None:
        """This thread waits for neither a worker nor the database, so it ends on time."""
        books = self._spawn(self._keep_books)
        try:
            while not (self._interrupted or self._over.wait(0.05)):
                if self.plan.left <= 0 or self.scheduler.is_done():
                    break
                tick()
        finally:
            self._stop(books)
        if self._error:
            raise self._error

    def _stop(self, books: Thread) -> None:
        with self.scheduler.lock:
            self._over.set()
        for worker, _ in self._shifts:
            worker.stop()
        deadline = time.monotonic() + LAST_WAIT
        while books.is_alive():
            if self._interrupted:
                deadline = min(deadline, self._interrupted + STOPPING)
            if time.monotonic() > deadline:
                self.halt = self.halt or "The database is away, so the last results are not saved."
                return
            books.join(0.05)

    def _keep_books(self) -> None:
        writer = self._writer
        self.id = writer.do(campaigns.begin, self.backends, self.plan.seed)
        coverage = CoverageCache(writer)
        context = worker_loop.CampaignContext(
            self.id, self.plan, self.scheduler, writer, coverage, self.progress
        )
        self._spawn(lambda: self._keep_recruiting(context))
        saved = time.monotonic()
        while not self._over.wait(HEARTBEAT):
            writer.do(self._report, context.campaign_id)
            if time.monotonic() - saved > SAVE_STEERING:
                coverage.save()
                saved = time.monotonic()
        self._dismiss()
        coverage.save()
        writer.do(self._report, context.campaign_id, last=True)

    def _report(self, session: Session, campaign_id: int, *, last: bool = False) -> None:
        total = self.progress.total
        campaigns.report(
            session, campaign_id, total.verdicts, total.operators, self.progress.faults
        )
        campaigns.sweep(session)
        self.queued = suspects.count(session, self.backends)
        if last:
            campaigns.end(session, campaign_id, "interrupted" if self.halt else "finished")

    def _keep_recruiting(self, context: worker_loop.CampaignContext) -> None:
        while not self._over.is_set():
            workers = list(self._recruit())
            with (
                self.scheduler.lock
            ):  # the first turns' lengths depend on how many workers there are
                if self._over.is_set():
                    return
                self.scheduler.hosts += [worker.host for worker in workers]
                self._shifts = [each for each in self._shifts if each[1].is_alive()]
                self._shifts += [(worker, self._employ(context, worker)) for worker in workers]
            self._over.wait(1)

    def _employ(self, context: worker_loop.CampaignContext, worker: Worker) -> Thread:
        def work() -> None:
            try:
                worker_loop.work(context, worker)
            finally:
                worker.close()
                if not self._over.is_set():
                    with self.scheduler.lock:
                        self.scheduler.hosts.remove(worker.host)

        return self._spawn(work)

    def _dismiss(self) -> None:
        """Wait for the last results, unless their workers are out of reach."""
        deadline = time.monotonic() + STOPPING - 2
        for _, thread in self._shifts:
            while thread.is_alive() and time.monotonic() < deadline:
                thread.join(0.05)
                if self._writer.is_busy:  # then it is the database that they wait for
                    deadline = max(deadline, time.monotonic() + 1)

    def _spawn(self, task: Callable[[], None]) -> Thread:
        def guarded() -> None:
            try:
                task()
            except HaltError as error:
                self.halt = self.halt or str(error)
                self._over.set()
            except Exception as error:
                self._error = self._error or error
                self._over.set()

        thread = Thread(target=guarded, daemon=True)
        thread.start()
        return thread
