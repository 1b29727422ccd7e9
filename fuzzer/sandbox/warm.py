"""Keeps one backend ready to run: loaded, past its canary, and restarted whenever it dies."""

import re
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TypeVar

from fuzzer.backends import registry
from fuzzer.backends.base import KilledError, UnavailableError
from fuzzer.jobs import Target
from fuzzer.sandbox import probes, stacks, tasks, variables
from fuzzer.sandbox.canaries import CANARIES
from fuzzer.sandbox.errors import Died, Fault
from fuzzer.sandbox.messages import Attempt, Description, Options, Request
from fuzzer.sandbox.preflight import Preflight
from fuzzer.sandbox.processes import Limits, Sandbox, Usage
from fuzzer.verdict import Kind, Outcome, Verdict

T = TypeVar("T")

SETUP_SECONDS = 240.0  # for loading, and for a canary, unless the target allows more
GROWTH = Usage(memory=512 << 20, files=256 << 20, processes=32)  # an executor's limits
_QUICKEST_START = 2.5  # seconds; a host that was started early may seem to take no time
_DISK_FULL = 16 << 20  # free bytes
_DEBUGGER = Limits(seconds=60, memory=2 << 30)  # added for a run under gdb
# These deaths need not be the subject's fault: a kill from outside, or what earlier runs left.
_SENT = {"SIGKILL", "SIGTERM", "SIGINT", "SIGHUP"}
_USED_UP = {"memory", "disk"}
CORRUPT_HEAP = "corrupted the heap, as a write out of bounds does"
_GLIBC_ERROR = re.compile(r"^((free|malloc|realloc|munmap_chunk)\w*(\(\))?: |.*corrupt).*", re.M)


class WarmSandbox:
    def __init__(self, target: Target, stop: Callable[[], bool], started: Sandbox | None) -> None:
        self._target = target
        self._stop = stop
        self._setup = Limits(max(target.timeout, SETUP_SECONDS), max(target.memory, Target.memory))
        self._sandbox = started or Sandbox(stop)
        self._description: Description | None = None  # set once the backend has passed its canary
        self._canaries = list(CANARIES)  # the last one to pass comes first
        self._host_is_warm = False  # if not, each executor warms up on a canary
        self._late_imports: list[str] = []  # what the first executor imported, and the host has not
        self._set_up_for: set[Options] = set()
        self._host_speedups: set[str] = set()  # those whose caches the host has filled
        self._host_probes: tuple[str, ...] = ()  # the files that the host has prepared
        self._preflights: dict[str, Preflight] = {}  # by the version of the build
        self._executor_runs = 0
        self._idle_memory = 0
        self.runs = 0  # how many subjects have run, counting repeats
        self.start_seconds = SETUP_SECONDS  # how long the last start took
        self.variables = variables.changing(registry.manifest(target.backend))
        self._described = variables.described(self.variables)

    @property
    def description(self) -> Description:
        if self._description is None:
            self._ready()
        assert self._description
        return self._description

    @property
    def preflight(self) -> Preflight:
        version, search_path = self.description.build.version, self.description.search_path
        return self._preflights.setdefault(version, Preflight(self._why_failing, search_path))

    def attempt(
        self, task: Callable[[Request], Attempt], request: Request, seconds: float, fresh: bool
    ) -> Attempt:
        """Run a subject. A death that may have another cause counts only if it happens again."""
        attempt = self._attempt(task, request, seconds, fresh)
        if isinstance(verdict := attempt.result, Verdict):
            may_be_inherited = verdict.site in _USED_UP or CORRUPT_HEAP in verdict.explanation
            if verdict.site in _SENT or (may_be_inherited and self._executor_runs > 1):
                return self._attempt(task, request, seconds, fresh=True)
        return attempt

    def ask(self, task: Callable[[], T]) -> T:
        """Run a task of our own beside the backend."""
        self._ready()
        return self._set_up(self._sandbox.call, task)

    def call_alone(self, task: Callable[[], T], seconds: float) -> tuple[T | Died, str]:
        """Run a task in a new executor that runs nothing else, not even a canary.

        Return its value or its death, and the end of what it printed.
        """
        if self._description is None or not self._sandbox.alive:
            self._ready()
        self._retire()
        try:
            value = self._sandbox.call(task, Limits(seconds, self._target.memory))
            return value, self._sandbox.output()
        except Died as death:
            return death, self._sandbox.output()
        finally:
            self._retire()

    def canary(self) -> None:
        self._ready(canary=True)

    def close(self) -> None:
        self._sandbox.close()

    def _attempt(
        self, task: Callable[[Request], Attempt], request: Request, seconds: float, fresh: bool
    ) -> Attempt:
        self._set_up_options(request.subject.options)
        self._set_up_speedups(request)
        self._set_up_probes(request.watch.probed)
        self._ready(fresh)
        self._executor_runs += 1
        self.runs += 1
        limits = Limits(seconds, self._target.memory)
        if request.watch.native_stack:
            limits = Limits(limits.seconds + _DEBUGGER.seconds, limits.memory + _DEBUGGER.memory)
        started = time.monotonic()
        try:
            attempt = self._sandbox.call(partial(task, request), limits)
        except Died as death:
            skipped = (f"{self._sandbox.scratch.path}/", request.subject.path or "<")
            frames = stacks.frames(death.dump, self.description.search_path, skipped)
            attempt = Attempt(replace(death.verdict, frames=frames), time.monotonic() - started)
        if isinstance(attempt.result, Verdict) and attempt.result.outcome is Outcome.FAIL:
            self._require_disk_space()
            attempt = replace(attempt, result=_with_output(attempt.result, self._sandbox.output()))
            if not self.description.survives_errors:
                self._sandbox.retire()
        if request.watch.native_stack or self._has_grown():
            self._sandbox.retire()
        return attempt

    def _set_up_options(self, options: Options) -> None:
        """Run a canary with options that build something slow, and keep what it builds."""
        slow = {option.name for option in self.description.options if option.needs_set_up}
        options = tuple((name, value) for name, value in options if name in slow)
        if not options or options in self._set_up_for:
            return
        self._ready(fresh=True)
        scratch = self._sandbox.scratch
        key = f"{self._target.backend} {options} {self.description.build}"
        scratch.restore(key)
        subject = replace(CANARIES[self._canaries[0]], options=options)
        with suppress(Died):  # the subject will die likewise, and is then reported
            self._sandbox.call(partial(tasks.canary, Request(self._target, subject)), self._setup)
            scratch.keep()
            scratch.save(key)
        self._set_up_for.add(options)

    def _set_up_speedups(self, request: Request) -> None:
        """Fill the speed-ups' caches in the host, or each new executor would have to."""
        if self._host_speedups.issuperset(request.speedups):
            return
        self._ready()
        self._host_speedups.update(request.speedups)
        if self._host_is_warm and not self._warm_up_host(request.speedups):
            self._start(warm_host=False)

    def _set_up_probes(self, sources: tuple[str, ...]) -> None:
        if sources and (sources != self._host_probes or not self._sandbox.alive):
            self._ready()
            self._retire()
            if self._late_imports:
                self._ready()  # this imports them in the host
                self._retire()
            self._set_up(self._sandbox.call_host, partial(probes.prepare_host, sources))
            self._host_probes = sources

    def _why_failing(self, request: Request) -> str | None:
        """Return why no canary passes when it is run as the request says, or None if one does."""
        problems = []
        for expression in self._canaries:
            self._set_up_probes(request.watch.probed)
            self._ready()
            subject = replace(CANARIES[expression], options=request.subject.options)
            task = partial(tasks.canary, replace(request, subject=subject))
            try:
                verdict = self._sandbox.call(task, self._setup)
            except Died as death:
                if death.verdict.site not in _SENT:
                    return f"it {death}"
                problems.append(f"it {death}")
                continue
            except Fault as fault:
                return str(fault).strip().splitlines()[-1]
            if verdict.outcome is Outcome.PASS:
                return None
            problems.append(verdict.explanation)
        return problems[0]

    def _has_grown(self) -> bool:
        usage = self._sandbox.usage()
        room = min(GROWTH.memory, (self._target.memory - self._idle_memory) // 2)
        return (
            usage.memory - self._idle_memory > room
            or usage.files > GROWTH.files
            or usage.processes > GROWTH.processes
        )

    def _require_disk_space(self) -> None:
        """A compiler fails in many ways without room for its files, and none of them is its bug."""
        folder = self._sandbox.scratch.path.parent
        if not (self._sandbox.scratch.path if self._sandbox.alive else folder).is_dir():
            raise KilledError(f"Its temporary files in {folder} have been removed.")
        if shutil.disk_usage(folder).free < _DISK_FULL:
            raise UnavailableError(f"The disk that holds {folder} is full. Free it, or set TMPDIR.")

    def _ready(self, fresh: bool = False, canary: bool = False) -> None:
        """Start whatever has died. A `fresh` executor is one that has run no subject."""
        try:
            if self._description is None or not self._sandbox.alive:
                self._start()
            elif canary or not self._sandbox.has_executor or (fresh and self._executor_runs):
                self._retire()
                if self._late_imports and not self._catch_up():
                    self._start(warm_host=False)
                elif canary or not self._host_is_warm:
                    self._pass_canary()
        except KilledError:
            self._start()

    def _catch_up(self) -> bool:
        """Import in the host what the first executor imported. Return whether it can still fork."""
        modules, self._late_imports = self._late_imports, []
        try:
            return self._sandbox.call_host(partial(tasks.catch_up, modules), self._setup)
        except Died:
            return False

    def _retire(self) -> None:
        self._sandbox.retire()
        self._executor_runs = 0

    def _start(self, warm_host: bool = True) -> None:
        started = time.monotonic()
        if self._description is not None or not self._sandbox.alive:
            self._replace_sandbox()
        self._description, self._late_imports, self._set_up_for = None, [], set()
        self._host_speedups, self._host_probes = set(), ()
        description = self._load()
        key = f"{self._target.backend} {description.build}"
        self._sandbox.scratch.restore(key)
        self._host_is_warm = description.forks and warm_host
        if self._host_is_warm and not self._warm_up_host():
            self._replace_sandbox()
            self._start(warm_host=False)
            return
        self._pass_canary()
        if warm_host and not description.forks:
            self._late_imports = self._set_up(self._sandbox.call, tasks.imported)
        self._idle_memory = self._sandbox.usage().memory
        if self._idle_memory > self._target.memory:
            raise UnavailableError(
                f"{self._target.backend} holds {self._idle_memory >> 20} MiB when idle."
                " Raise --memory."
            )
        self._sandbox.scratch.keep()
        self._sandbox.scratch.save(key)
        self._description = description
        self.start_seconds = max(time.monotonic() - started, _QUICKEST_START)

    def _load(self) -> Description:
        if not self._set_up(self._sandbox.call_host, partial(tasks.load, self._target)):
            self._replace_sandbox()  # each executor must load the backend for itself
            self._set_up(self._sandbox.call_host, tasks.preload)
        description = self._set_up(self._sandbox.call, partial(tasks.describe, self._target))
        self._retire()
        recorded = {**description.build.environment, **self._described}
        return replace(description, build=replace(description.build, environment=recorded))

    def _warm_up_host(self, speedups: tuple[str, ...] = ()) -> bool:
        """Run a canary in the host, for all executors to inherit. Return whether it can fork."""
        request = Request(self._target, CANARIES[self._canaries[0]], speedups, in_host=True)
        call = partial(self._sandbox.call_host, limits=self._setup)
        try:
            threads = call(tasks.thread_count)
            call(partial(tasks.canary, request))
            return self._target.threads == 1 or call(tasks.thread_count) <= threads
        except Died:
            return False

    def _replace_sandbox(self) -> None:
        self._sandbox.close()
        self._sandbox = Sandbox(self._stop)

    def _set_up(self, call: Callable[[Callable[[], T], Limits], T], task: Callable[[], T]) -> T:
        try:
            return call(task, self._setup)
        except Died as death:
            cause = f"Loading {self._target.backend}, it {death}."
            raise self._unavailable(cause, last=death.verdict) from death

    def _pass_canary(self) -> None:
        """Raise UnavailableError if no canary passes and one fails. Refusing them all is fine."""
        failures: dict[str, Verdict] = {}
        for expression in self._canaries:
            task = partial(tasks.canary, Request(self._target, CANARIES[expression]))
            try:
                verdict = self._sandbox.call(task, self._setup)
            except Died as death:
                verdict = death.verdict
            if verdict.outcome is Outcome.PASS:
                self._canaries.sort(key=lambda other: other != expression)
                return
            if verdict.outcome is Outcome.FAIL:
                failures[expression] = verdict
            if verdict.kind is Kind.ERROR:
                self._retire()  # a device may be unusable after an error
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
        return KilledError(cause) if last.site in _SENT else UnavailableError(cause)


def _with_output(verdict: Verdict, output: str) -> Verdict:
    """Add what the backend printed to a failure's log, and explain an abort by glibc."""
    if not output:
        return verdict
    log = f"{verdict.log}\nThe end of the backend's output:\n{output}".lstrip()
    if verdict.site == "SIGABRT" and _GLIBC_ERROR.match(output.strip().rpartition("\n")[2]):
        return replace(verdict, log=log, explanation=f"{CORRUPT_HEAP}, and {verdict.explanation}")
    return replace(verdict, log=log)
