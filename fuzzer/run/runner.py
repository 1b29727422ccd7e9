"""Runs subjects on a backend in a sandbox, and judges them against eager."""

import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Self, TypeVar

from fuzzer.backends import registry
from fuzzer.backends.base import Option, Stage, Traits
from fuzzer.jobs import BuildInfo, Target
from fuzzer.run.tracing import Execution
from fuzzer.sandbox import debugger, scripts, tasks, variables
from fuzzer.sandbox.eager import verdict_on
from fuzzer.sandbox.errors import Died, Fault, Stopped
from fuzzer.sandbox.host import default_threads
from fuzzer.sandbox.processes import Sandbox
from fuzzer.sandbox.scripts import Ending
from fuzzer.sandbox.tasks import Attempt, Options, Pipeline, Request
from fuzzer.sandbox.warm import CORRUPT_HEAP, SETUP_SECONDS, WarmSandbox
from fuzzer.subject import Subject
from fuzzer.verdict import Frame, Kind, Outcome, Verdict

if TYPE_CHECKING:
    from fuzzer.oracle.reference import Reference
    from fuzzer.reproducer.adapter import Adapter

__all__ = ["Fault", "Runner", "Stopped", "default_threads"]

T = TypeVar("T")

_NATIVE_CRASHES = ("SIGSEGV", "SIGBUS", "SIGILL", "SIGFPE", "SIGABRT")
_SYSTEMS: dict[str, str] = {}  # the output of `collect_env`, which takes seconds, by build


class Runner:
    """Starts its sandbox in the background, so make it before importing torch.

    Any use may raise `UnavailableError`, `Fault`, or `Stopped` once `stop()` is true. The runner
    can still be used after each of them.
    """

    def __init__(
        self,
        target: Target,
        stop: Callable[[], bool] = lambda: False,
        started: Sandbox | None = None,
    ) -> None:
        """`started` is an unused sandbox, which was started before the target was known."""
        self.target = target
        self.seconds = 0.0  # inside the backend
        self.culprits: frozenset[int] = frozenset()  # as in the last `Attempt`
        self.uses_speedups = False
        self._canonical = replace(target, backend=registry.canonical(target.backend))
        self._stop = stop
        self._pinned = registry.pinned(target.backend)
        self._sandbox = WarmSandbox(self._canonical, stop, started)
        self._slowest = 0.0  # of the runs that ended
        self._mean = {True: 0.0, False: 0.0}  # seconds of the latest runs, by whether they returned
        self._last: tuple[Subject, Reference] | None = None
        self._pipelines: dict[Options, Pipeline] = {}
        self._adapters: dict[Options, Adapter] = {}

    def __enter__(self) -> Self:
        try:
            self._sandbox.description  # noqa: B018  (waits for the canary)
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def runs(self) -> int:
        """How often the backend or one of its stages has run a subject, for whatever purpose."""
        return self._sandbox.runs

    @property
    def build(self) -> BuildInfo:
        return self._sandbox.description.build

    @property
    def traits(self) -> Traits:
        return self._sandbox.description.traits

    @property
    def stages(self) -> tuple[Stage, ...]:
        """The stages with the default options, as the backend declares them."""
        return self._sandbox.description.pipeline.stages

    @property
    def left_out(self) -> Mapping[str, str]:
        """The speed-ups, stages and source paths that do not work here, each with the reason."""
        return self._sandbox.preflight.left_out

    @property
    def captures(self) -> bool:
        """Whether the backend starts from a graph that PyTorch has captured."""
        return any(stage.is_shared for stage in self.stages)

    @property
    def dynamic(self) -> bool:
        return self._sandbox.description.dynamic

    @property
    def options(self) -> tuple[Option, ...]:
        """The options that may be drawn: all that the target's backend text does not pin."""
        declared = self._sandbox.description.options
        return tuple(each for each in declared if each.name not in self._pinned and each.values[1:])

    @property
    def variables(self) -> Mapping[str, str]:
        """The user's environment variables that change the backend."""
        return self._sandbox.variables

    @property
    def environment(self) -> Mapping[str, str]:
        """The variables that a script must be started with in order to run as the sandbox does."""
        return {**self.variables, **variables.heap_check()}

    @property
    def patience(self) -> float:
        """Seconds after which a run has very likely hung, judging by this backend's runs so far."""
        return min(self.target.timeout, max(2 * self._sandbox.start_seconds, 10 * self._slowest))

    @property
    def waste(self) -> float:
        """The cost of a run that raises, as a share of the cost of one that returns."""
        returned, raised = self._mean[True], self._mean[False]
        return raised / returned if raised and returned else 1

    @contextmanager
    def speedups(self, enabled: bool) -> Iterator[None]:
        """Choose whether the runs in a block use our speed-ups. Outside any block, none does."""
        before, self.uses_speedups = self.uses_speedups, enabled
        try:
            yield
        finally:
            self.uses_speedups = before

    def canary(self) -> None:
        """Raise `UnavailableError` unless the backend still works."""
        self._sandbox.canary()

    def judge(
        self,
        subject: Subject,
        *,
        fresh: bool = False,
        timeout: float | None = None,
        quick: bool = False,
        stage: str | None = None,
    ) -> Verdict:
        """Run a subject with its options, and compare the results with eager's.

        A `fresh` run is made in a process that has run no other subject, and never uses our
        speed-ups. `quick` is passed to the oracle.
        """
        # An earlier stage does not run the backend's kernels.
        is_whole = not stage or stage in [s.name for s in self.stages[-1:]]
        expected = self.target.expect_kernel if is_whole else None
        self._run_eager(subject)
        request = self._request(subject, stage=stage, record=bool(expected))
        attempt = self._attempt(request, fresh, timeout)
        verdict = self._verdict(subject, attempt, quick)
        if verdict.outcome is not Outcome.PASS or not expected:
            return verdict
        if any(expected in kernel for kernel in attempt.kernels):
            return verdict
        log = "\n".join(["These ran:", *attempt.kernels])
        explanation = f"the kernel {expected} did not run"
        return Verdict(Outcome.FAIL, Kind.ERROR, explanation, site="missing kernel", log=log)

    def confirm(
        self, subject: Subject, runs: int = 8, first: Verdict | None = None
    ) -> tuple[Verdict, float]:
        """Return a verdict from fresh runs of the backend as shipped, and the share that failed.

        The verdict is a failure if any run failed. `first` is such a run that was already made.
        Two failures in the first two runs end it early. A crash takes one more run, under gdb.
        """
        verdicts = [first or self.judge(subject, fresh=True)]
        while True:
            failures = [verdict for verdict in verdicts if verdict.outcome is Outcome.FAIL]
            if len(verdicts) >= runs or len(failures) == len(verdicts) == 2:
                verdict = self._with_native_frames(subject, (failures or verdicts)[0])
                return verdict, len(failures) / len(verdicts)
            verdicts.append(self.judge(subject, fresh=True))

    def trace(
        self, subject: Subject, stage: str | None, sources: tuple[str, ...]
    ) -> tuple[Verdict, Execution]:
        """Judge a subject, and record the backend's code that runs in the files of `sources`."""
        self._run_eager(subject)
        request = self._request(subject, stage=stage, sources=sources)
        attempt = self._attempt(request)
        return self._verdict(subject, attempt), attempt.execution

    def rewrites(
        self, subject: Subject, stage: str, skipped: Frame | None = None
    ) -> tuple[Verdict, tuple[Frame, ...]]:
        """Judge a subject at a stage with one rewrite skipped, and list the rewrites that ran."""
        request = self._request(subject, stage=stage)
        attempt = self._attempt(replace(request, watches_rewrites=True, skipped_rewrite=skipped))
        return self._verdict(subject, attempt), tuple(dict.fromkeys(attempt.rewrites))

    def stages_of(self, subject: Subject) -> tuple[Stage, ...]:
        """Return the stages with a subject's options, some of which add or replace a stage."""
        options = self._request(subject).subject.options
        stages, usual = self._pipeline(options).stages, {stage.name for stage in self.stages}

        def checked(stage: Stage) -> Stage:
            canary = Subject("", options=() if stage.name in usual else options)
            request = self._sped_up(Request(self._canonical, canary, stage=stage.name))
            return self._sandbox.preflight.stage(stage, request, stage is stages[-1])

        return tuple(map(checked, stages))

    def quick_stage(self) -> Stage | None:
        """Return a stage that works, and after which it pays to stop."""
        if not any(stage.is_quick for stage in self.stages):
            return None
        return next(
            (s for s in self.stages_of(Subject("")) if s.is_quick and not s.is_broken), None
        )

    def stage_at_fault(self, subject: Subject) -> str | None:
        """Return the first stage that is wrong on a failing subject, or None if that is unknown."""
        stages = self.stages_of(subject)
        for stage in stages[:-1]:
            if stage.is_broken:
                return None
            outcome = self.judge(subject, stage=stage.name).outcome
            if outcome is not Outcome.PASS:
                return stage.name if outcome is Outcome.FAIL else None
        return (stages[-1].name or None) if stages else None

    def kernels(self, subject: Subject) -> tuple[str, ...]:
        return self._attempt(self._request(subject, record=True)).kernels

    def lowered(self, subject: Subject) -> tuple[str, ...]:
        """Return the translator's own operators that the subject becomes, if it can name them."""
        if not self._sandbox.description.lowers:
            return ()
        request = self._sped_up(self._request(subject))
        return self._sandbox.attempt(tasks.lowered, request, self.target.timeout, False).kernels

    def script(
        self, subject: Subject, verdict: Verdict, title: str, tries: int = 1, warm_up: bool = False
    ) -> str:
        from fuzzer.reproducer.script import standalone

        return standalone(
            self.reference(subject),
            self.adapter(subject),
            verdict,
            title=title,
            timeout=self.target.timeout,
            memory=self.target.memory,
            expect_kernel=self.target.expect_kernel,
            tries=tries,
            warm_up=warm_up,
        )

    def adapter(self, subject: Subject) -> "Adapter":
        """Return the backend as a script prints it, with the subject's options and the threads."""
        options = self._request(subject).subject.options
        if options not in self._adapters:
            adapter, threads = self._sandbox.ask(partial(tasks.adapter, self._canonical, options))
            declared = registry.manifest(self.target.backend).environment
            self._adapters[options] = replace(
                adapter,
                threads=threads,
                variables=self._sandbox.variables,
                environment={k: v.format(threads=self.target.threads) for k, v in declared.items()},
            )
        return self._adapters[options]

    def run_script(self, text: str, seconds: float, threads: int = 1) -> Ending:
        """Run a script in a process that has loaded the backend, and has run no subject."""
        ending, output = self._sandbox.call_alone(partial(scripts.run, text, threads), seconds)
        if isinstance(ending, Died):
            return Ending(death=ending.verdict.site, output=output)
        return replace(ending, output=output)

    def system(self) -> str:
        """Return the output of `collect_env`, if the backend is PyTorch's and so needs it."""
        if not registry.manifest(self.target.backend).entry_point.startswith("torch."):
            return ""
        if self.build.version not in _SYSTEMS:
            found, _ = self._sandbox.call_alone(scripts.system, SETUP_SECONDS)
            _SYSTEMS[self.build.version] = "" if isinstance(found, Died) else found
        return _SYSTEMS[self.build.version]

    def reference(self, subject: Subject) -> "Reference":
        """Return what eager gives. The last one is kept."""
        import torch

        from fuzzer.oracle.reference import Reference
        from fuzzer.oracle.rejection import Rejection

        subject = replace(subject, options=())  # they are the backend's alone
        if self._last is None or self._last[0] != subject:
            default_threads()  # remembers the count before it is changed
            torch.set_num_threads(1)
            if subject.is_invalid:
                self._last = subject, Rejection(subject)
            else:
                self._last = subject, Reference(subject, self.target.rtol, self.target.atol)
        return self._last[1]

    def in_eager(self, subject: Subject, task: Callable[[Subject], T]) -> T:
        """Run a task that runs the subject's code, in the process where eager runs it."""
        return task(subject)

    def for_backend(self, name: str) -> "Runner":
        """Return a new runner like this one, for another backend."""
        return Runner(replace(self.target, backend=name), self._stop)

    def close(self) -> None:
        self._sandbox.close()

    def _request(
        self,
        subject: Subject,
        *,
        stage: str | None = None,
        record: bool = False,
        sources: tuple[str, ...] = (),
    ) -> Request:
        drawn = tuple(option for option in subject.options if option[0] not in self._pinned)
        subject = replace(subject, options=drawn, excerpt=None)
        return Request(self._canonical, subject, stage=stage, record=record, sources=sources)

    def _pipeline(self, options: Options) -> Pipeline:
        if options and options not in self._pipelines:
            task = partial(tasks.pipeline, self._canonical, options)
            self._pipelines[options] = self._sandbox.ask(task)
        return self._pipelines[options] if options else self._sandbox.description.pipeline

    def _sped_up(self, request: Request) -> Request:
        """Return the request with the speed-ups that work, if any are to be used."""
        options = request.subject.options
        if not (self.uses_speedups and (names := self._pipeline(options).speedups)):
            return request
        canary = Subject("", options=() if names == self._pipeline(()).speedups else options)
        working = self._sandbox.preflight.speedups(Request(self._canonical, canary, names))
        return replace(request, speedups=working)

    def _attempt(
        self, request: Request, fresh: bool = False, timeout: float | None = None
    ) -> Attempt:
        seconds = timeout or self.target.timeout
        request = request if fresh else self._sped_up(request)
        attempt = self._sandbox.attempt(tasks.attempt, request, seconds, fresh)
        self.seconds += attempt.seconds
        self.culprits = attempt.culprits
        if getattr(attempt.result, "kind", None) is not Kind.TIMEOUT and not request.debug:
            self._slowest = max(self._slowest, attempt.seconds)
            returned = not isinstance(attempt.result, Verdict)
            self._mean[returned] = 0.95 * (self._mean[returned] or attempt.seconds)
            self._mean[returned] += 0.05 * attempt.seconds
        return attempt

    def _with_native_frames(self, subject: Subject, verdict: Verdict) -> Verdict:
        # A corrupted heap is noticed long after the bad write, so no frame would show the cause.
        is_heap = CORRUPT_HEAP in verdict.explanation
        if is_heap or verdict.site not in _NATIVE_CRASHES or not debugger.is_installed():
            return verdict
        request = replace(self._request(subject), debug=True)
        again = self._attempt(request, fresh=True).result
        if isinstance(again, Verdict) and again.site == verdict.site:
            return replace(verdict, frames=again.frames)
        return verdict

    def _run_eager(self, subject: Subject) -> None:
        """Raise InputError if eager fails, before any time is spent on the backend."""
        self.reference(subject)

    def _verdict(self, subject: Subject, attempt: Attempt, quick: bool = False) -> Verdict:
        reference, traits = self.reference(subject), self.traits
        try:
            return verdict_on(reference, attempt.result, traits, quick)
        except Exception as error:
            raise Fault(traceback.format_exc()) from error
