"""One backend kept ready to run: loaded, past its canary, and started again whatever befalls it."""

import shutil
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeVar

from fuzzer.backends.base import UnavailableError
from fuzzer.jobs import Target
from fuzzer.sandbox import tasks
from fuzzer.sandbox.canaries import CANARIES
from fuzzer.sandbox.errors import Died
from fuzzer.sandbox.processes import Limits, Sandbox, Usage
from fuzzer.sandbox.tasks import Attempt, Description
from fuzzer.verdict import Kind, Outcome, Verdict

T = TypeVar("T")

SETUP_SECONDS = 240.0  # for loading, and for a canary, unless the target allows more
GROWTH = Usage(memory=512 << 20, files=256 << 20, processes=32)  # at which an executor is replaced
_QUICKEST_START = 2.5  # seconds; a host that was started early may seem to take none
_DISK_FULL = 16 << 20  # free bytes
# Deaths that need not be the subject's doing: a kill from outside, or what earlier runs used up.
_SENT = {"SIGKILL", "SIGTERM", "SIGINT", "SIGHUP"}
_USED_UP = {"memory", "disk"}


class _Killed(UnavailableError):
    """The sandbox was sent a signal as it got ready, which need not be the backend's doing."""


class WarmSandbox:
    def __init__(self, target: Target, stop: Callable[[], bool]) -> None:
        self._target = target
        self._stop = stop
        self._setup = Limits(max(target.timeout, SETUP_SECONDS), max(target.memory, Target.memory))
        self._sandbox = Sandbox(stop)
        self._description: Description | None = None  # set once the backend has passed its canary
        self._canaries = list(CANARIES)  # the last one to pass comes first
        self._host_is_warm = False  # if not, each executor warms up on a canary
        self._late_imports: list[str] = []  # of the first executor, which the host has yet to make
        self._runs = 0  # of this executor
        self._idle_memory = 0
        self.start_seconds = SETUP_SECONDS  # that the last start took

    @property
    def description(self) -> Description:
        if self._description is None:
            self._ready(fresh=False)
        assert self._description
        return self._description

    def attempt(self, task: Callable[[], Attempt], seconds: float, fresh: bool) -> Attempt:
        """Run a subject. A death that may have another cause counts only if it happens again."""
        attempt = self._attempt(task, seconds, fresh)
        site = attempt.result.site if isinstance(attempt.result, Verdict) else None
        if site in _SENT or (site in _USED_UP and self._runs > 1):
            return self._attempt(task, seconds, fresh=True)
        return attempt

    def ask(self, task: Callable[[], T]) -> T:
        """Run a task of our own beside the backend."""
        self._ready(fresh=False)
        return self._set_up(self._sandbox.call, task)

    def canary(self) -> None:
        self._ready(fresh=True, canary=True)

    def close(self) -> None:
        self._sandbox.close()

    def _attempt(self, task: Callable[[], Attempt], seconds: float, fresh: bool) -> Attempt:
        self._ready(fresh)
        self._runs += 1
        started = time.monotonic()
        try:
            attempt = self._sandbox.call(task, Limits(seconds, self._target.memory))
        except Died as death:
            attempt = Attempt(death.verdict, time.monotonic() - started)
        verdict = attempt.result
        if isinstance(verdict, Verdict) and verdict.outcome is Outcome.FAIL:
            self._require_disk_space()
            if output := self._sandbox.output():
                log = f"{verdict.log}\nThe end of the backend's output:\n{output}".lstrip()
                attempt = replace(attempt, result=replace(verdict, log=log))
            if not self.description.survives_errors:
                self._sandbox.retire()
        if self._has_grown():
            self._sandbox.retire()
        return attempt

    def _has_grown(self) -> bool:
        usage = self._sandbox.usage()
        room = min(GROWTH.memory, (self._target.memory - self._idle_memory) // 2)
        return (
            usage.memory - self._idle_memory > room
            or usage.files > GROWTH.files
            or usage.processes > GROWTH.processes
        )

    def _require_disk_space(self) -> None:
        """A compiler fails in many ways on a full disk, and none of them is its bug."""
        folder = self._sandbox.scratch.path.parent
        if shutil.disk_usage(folder).free < _DISK_FULL:
            raise UnavailableError(f"The disk that holds {folder} is full. Free it, or set TMPDIR.")

    def _ready(self, fresh: bool, canary: bool = False) -> None:
        try:
            if self._description is None or not self._sandbox.alive:
                self._start()
            elif canary or not self._sandbox.has_executor or (fresh and self._runs):
                self._retire()
                if self._late_imports and not self._catch_up():
                    self._start(warm_host=False)
                elif canary or not self._host_is_warm:
                    self._pass_canary()
        except _Killed:
            self._start()

    def _catch_up(self) -> bool:
        """Spare later executors the imports of the first. False if that has spoiled the host."""
        modules, self._late_imports = self._late_imports, []
        try:
            return self._sandbox.call_host(partial(tasks.catch_up, modules), self._setup)
        except Died:
            return False

    def _retire(self) -> None:
        self._sandbox.retire()
        self._runs = 0

    def _start(self, warm_host: bool = True) -> None:
        started = time.monotonic()
        if self._description is not None or not self._sandbox.alive:
            self._replace_sandbox()
        self._description, self._late_imports = None, []
        name = self._target.backend
        loading = self._set_up(self._sandbox.call_host, partial(tasks.load, name))
        if loading.started_threads and not loading.forks:
            self._replace_sandbox()  # each executor must load the backend for itself
            self._set_up(self._sandbox.call_host, tasks.preload)
        description = self._set_up(self._sandbox.call, partial(tasks.describe, name))
        self._retire()
        build = f"{name} {description.build}"
        self._sandbox.scratch.restore(build)
        self._host_is_warm = loading.forks and warm_host
        if self._host_is_warm:
            try:
                self._sandbox.call_host(self._canary_task(self._canaries[0]), self._setup)
            except Died:
                self._start(warm_host=False)
                return
        self._pass_canary()
        if warm_host and not loading.forks:
            self._late_imports = self._set_up(self._sandbox.call, tasks.imported)
        self._idle_memory = self._sandbox.usage().memory
        if self._idle_memory > self._target.memory:
            raise UnavailableError(
                f"{name} holds {self._idle_memory >> 20} MiB when idle. Raise --memory."
            )
        self._sandbox.scratch.keep()
        self._sandbox.scratch.save(build)
        self._description = description
        self.start_seconds = max(time.monotonic() - started, _QUICKEST_START)

    def _replace_sandbox(self) -> None:
        self._sandbox.close()
        self._sandbox = Sandbox(self._stop)

    def _set_up(self, call: Callable[[Callable[[], T], Limits], T], task: Callable[[], T]) -> T:
        try:
            return call(task, self._setup)
        except Died as death:
            cause = f"Loading {self._target.backend}, it {death}."
            raise self._unavailable(cause, last=death.verdict) from death

    def _canary_task(self, expression: str) -> Callable[[], Verdict]:
        return partial(tasks.canary, self._target, CANARIES[expression])

    def _pass_canary(self) -> None:
        """A backend that declines every canary cleanly is narrow, and not broken."""
        failures: dict[str, Verdict] = {}
        for expression in self._canaries:
            try:
                verdict = self._sandbox.call(self._canary_task(expression), self._setup)
            except Died as death:
                verdict = death.verdict
            if verdict.outcome is Outcome.PASS:
                self._canaries.sort(key=expression.__ne__)
                return
            if verdict.outcome is Outcome.FAIL:
                failures[expression] = verdict
            if verdict.kind is Kind.ERROR:
                self._retire()  # a device may be of no use after an error
            hangs = sum(failure.kind is Kind.TIMEOUT for failure in failures.values())
            if hangs > 1 or not self._sandbox.alive:
                break
        if failures:
            expression, first = next(iter(failures.items()))
            raise self._unavailable(
                f"{self._target.backend} fails on a trivial program, `{expression}`: "
                f"{first.explanation}",
                last=verdict,
            )

    def _unavailable(self, cause: str, last: Verdict) -> UnavailableError:
        self._sandbox.close()
        self._require_disk_space()
        return _Killed(cause) if last.site in _SENT else UnavailableError(cause)
