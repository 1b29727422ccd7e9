"""Runs subjects on a backend in a sandbox, and judges them against eager."""

import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Self, TypeVar

from fuzzer.backends import registry
from fuzzer.backends.adapter import Adapter
from fuzzer.backends.base import Option, Stage, Traits
from fuzzer.jobs import BuildInfo, Target
from fuzzer.sandbox import tasks, variables
from fuzzer.sandbox.eager import verdict_on
from fuzzer.sandbox.errors import Died, Fault
from fuzzer.sandbox.host import default_threads
from fuzzer.sandbox.messages import NOTHING, Attempt, Options, Pipeline, Request, Seen, Watch
from fuzzer.sandbox.processes import Sandbox
from fuzzer.sandbox.warm import WarmSandbox
from fuzzer.subject import Subject
from fuzzer.verdict import Kind, Outcome, Verdict
from strategies.errors import InputError

if TYPE_CHECKING:
    from fuzzer.observation.observe import Observation
    from fuzzer.oracle.reference import Reference

_USUAL_WASTE = 0.3  # Most errors are raised early in a compile.

T = TypeVar("T")


@dataclass(frozen=True)
class Run:
    """What came of running a subject."""

    verdict: Verdict
    seen: Seen
    # The verdicts on the subject with other values. They end before the first that raised.
    others: tuple[Verdict, ...]
    observed: "Observation | bytes | Verdict"  # as in an `Attempt`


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
        self._owner: Runner | None = None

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
    def sources(self) -> tuple[str, ...]:
        """The Python code of those stages, as prefixes of paths."""
        return tuple(dict.fromkeys(prefix for stage in self.stages for prefix in stage.sources))

    @property
    def left_out(self) -> Mapping[str, str]:
        """The speed-ups, stages and source paths that do not work here, each with the reason."""
        return self._sandbox.preflight.left_out

    @property
    def captures(self) -> bool:
        """Whether the backend starts from a graph that PyTorch has captured."""
        return any(stage.is_shared for stage in self.stages)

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
        return raised / returned if raised and returned else _USUAL_WASTE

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

    def run(
        self,
        subject: Subject,
        *,
        stage: str | None = None,
        fresh: bool = False,
        timeout: float | None = None,
        quick: bool = False,
        watch: Watch = NOTHING,
        others: Sequence[Subject] = (),
    ) -> Run:
        """Run a subject with its options, and compare the results with eager's.

        The backend stops after `stage`. A `fresh` run is made in a process that has run no other
        subject, and never uses our speed-ups. `quick` is passed to the oracle. `others` differ from
        the subject only in their values, and share its compile.
        """
        # An earlier stage does not run the backend's kernels.
        is_whole = not stage or stage in [s.name for s in self.stages[-1:]]
        kernel = self.target.expect_kernel if is_whole else None
        self._run_eager(subject)
        request = replace(
            self._request(subject),
            stage=stage,
            watch=replace(watch, kernels=True) if kernel else watch,
            value_sets=tuple(other.values for other in others),
        )
        attempt = self._attempt(request, fresh, timeout)
        verdict = self._verdict(subject, attempt, quick)
        if kernel and verdict.outcome is Outcome.PASS:
            verdict = _missing(kernel, attempt.seen.kernels) or verdict
        observed = zip(others, getattr(attempt.result, "others", ()), strict=False)
        verdicts = tuple(self._other(*each, quick) for each in observed)
        return Run(verdict, attempt.seen, verdicts, attempt.result)

    def judge(self, subject: Subject, *, stage: str | None = None, fresh: bool = False) -> Verdict:
        """Return only the verdict of a run."""
        return self.run(subject, stage=stage, fresh=fresh).verdict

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

    def probes(self, more: Sequence[str] = ()) -> Watch:
        """Return what records the reach of a run, in the backend's sources and in `more` files."""
        watch = Watch(probed=tuple(dict.fromkeys((*self.sources, *more))))
        request = self._sped_up(Request(self._canonical, Subject(""), watch=watch))
        return watch if watch.probed and self._sandbox.preflight.probes(request) else NOTHING

    def ask(self, task: Callable[[], T]) -> T:
        """Run a task of our own in the process that has loaded the backend."""
        return self._sandbox.ask(task)

    def lowered(self, subject: Subject) -> tuple[str, ...]:
        """Return the translator's own operators that the subject becomes, if it can name them."""
        if not self._sandbox.description.lowers:
            return ()
        request = self._sped_up(self._request(subject))
        return self._sandbox.attempt(
            tasks.lowered, request, self.target.timeout, False
        ).seen.kernels

    def adapter(self, subject: Subject) -> Adapter:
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

    def call_alone(self, task: Callable[[], T], seconds: float) -> tuple[T | Died, str]:
        """Run a task in a process that has loaded the backend, and has run no subject.

        Return its value or its death, and the end of what it printed.
        """
        return self._sandbox.call_alone(task, seconds)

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

    def owner(self) -> "Runner":
        """Return the runner that failures are filed under. It is another one for a stand-in."""
        if self.build.filed_under == self._canonical.backend:
            return self
        self._owner = self._owner or self._for_backend(self.build.filed_under)
        return self._owner

    def close(self) -> None:
        self._sandbox.close()
        if self._owner:
            self._owner.close()

    def _for_backend(self, name: str) -> "Runner":
        return Runner(replace(self.target, backend=name), self._stop)

    def _request(self, subject: Subject) -> Request:
        drawn = tuple(option for option in subject.options if option[0] not in self._pinned)
        return Request(self._canonical, replace(subject, options=drawn, excerpt=None))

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
        is_hung = getattr(attempt.result, "kind", None) is Kind.TIMEOUT
        if not (is_hung or request.watch.native_stack):
            self._slowest = max(self._slowest, attempt.seconds)
            returned = not isinstance(attempt.result, Verdict)
            self._mean[returned] = 0.95 * (self._mean[returned] or attempt.seconds)
            self._mean[returned] += 0.05 * attempt.seconds
        return attempt

    def _other(self, subject: Subject, observation: "Observation", quick: bool) -> Verdict:
        try:
            return self._verdict(subject, Attempt(observation, 0), quick)
        except InputError as error:  # With these values, eager cannot run the backward pass.
            return Verdict(Outcome.UNDEFINED, explanation=str(error))

    def _run_eager(self, subject: Subject) -> None:
        """Raise InputError if eager fails, before any time is spent on the backend."""
        self.reference(subject)

    def _verdict(self, subject: Subject, attempt: Attempt, quick: bool = False) -> Verdict:
        reference, traits = self.reference(subject), self.traits
        try:
            return verdict_on(reference, attempt.result, traits, quick)
        except Exception as error:
            raise Fault(traceback.format_exc()) from error


def _missing(kernel: str, ran: Sequence[str]) -> Verdict | None:
    """Return the failure of a run in which the expected kernel did not take part."""
    if any(kernel in each for each in ran):
        return None
    explanation, log = f"the kernel {kernel} did not run", "\n".join(["These ran:", *ran])
    return Verdict(Outcome.FAIL, Kind.ERROR, explanation, site="missing kernel", log=log)
