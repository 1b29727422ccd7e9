"""A backend on the runner: it runs subjects in a sandbox, and judges them against eager."""

import math
import traceback
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Self

from fuzzer.backends import registry
from fuzzer.backends.base import Stage, Traits
from fuzzer.jobs import BuildInfo, Target
from fuzzer.run.tracing import Execution
from fuzzer.sandbox import tasks
from fuzzer.sandbox.errors import Fault, Stopped
from fuzzer.sandbox.warm import WarmSandbox
from fuzzer.subject import Subject
from fuzzer.verdict import Kind, Outcome, Verdict

if TYPE_CHECKING:
    from fuzzer.oracle.reference import Reference
    from fuzzer.reproducer.adapter import Adapter

__all__ = ["Fault", "Runner", "Stopped"]


class Runner:
    """Starts its sandbox in the background, so make it before importing torch.

    Any use may raise `UnavailableError`, `Fault`, or `Stopped` once `stop()` is true. None of
    them spoils the runner for later use.
    """

    def __init__(self, target: Target, stop: Callable[[], bool] = lambda: False) -> None:
        self.target = target
        self.runs = 0
        self.seconds = 0.0  # inside the backend
        self._name = registry.canonical(target.backend)
        self._sandbox = WarmSandbox(replace(target, backend=self._name), stop)
        self._slowest = 0.0  # of the runs that ended
        self._mean = {True: 0.0, False: 0.0}  # seconds of the latest runs, by whether they returned
        self._last: tuple[Subject, Reference] | None = None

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
    def build(self) -> BuildInfo:
        return self._sandbox.description.build

    @property
    def traits(self) -> Traits:
        return self._sandbox.description.traits

    @property
    def stages(self) -> tuple[Stage, ...]:
        return self._sandbox.description.stages

    @property
    def dynamic(self) -> bool:
        return self._sandbox.description.dynamic

    @property
    def patience(self) -> float:
        """Seconds after which a run has very likely hung, going by how this backend has been."""
        return min(self.target.timeout, max(2 * self._sandbox.start_seconds, 10 * self._slowest))

    @property
    def waste(self) -> float:
        """What a run that raises costs, beside one that returns. Most raise before they compile."""
        returned, raised = self._mean[True], self._mean[False]
        return raised / returned if raised and returned else 1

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
        """With `fresh`, in a process that has run no other subject. `quick` is the oracle's."""
        expected = self.target.expect_kernel
        reference = self.reference(subject)
        attempt = self._attempt(subject, fresh, timeout, stage, record=expected is not None)
        verdict = self._verdict(reference, attempt, quick)
        if verdict.outcome is not Outcome.PASS or expected is None:
            return verdict
        if any(expected in kernel for kernel in attempt.kernels):
            return verdict
        log = "\n".join(["These ran:", *attempt.kernels])
        explanation = f"the kernel {expected} did not run"
        return Verdict(Outcome.FAIL, Kind.ERROR, explanation, site="missing kernel", log=log)

    def confirm(
        self, subject: Subject, runs: int = 8, first: Verdict | None = None
    ) -> tuple[Verdict, float]:
        """A verdict from fresh runs, a failure if there is one, and the share that failed.

        `first` is a fresh run already made. Only a failure that comes and goes takes all the runs.
        """
        verdicts = [first or self.judge(subject, fresh=True)]
        while True:
            failures = [verdict for verdict in verdicts if verdict.outcome is Outcome.FAIL]
            if len(verdicts) >= runs or len(failures) == len(verdicts) == 2:
                return (failures or verdicts)[0], len(failures) / len(verdicts)
            verdicts.append(self.judge(subject, fresh=True))

    def trace(
        self, subject: Subject, stage: str | None, sources: tuple[str, ...]
    ) -> tuple[Verdict, Execution]:
        """Judge a subject, and record the backend's code that runs in the files of `sources`."""
        attempt = self._attempt(subject, stage=stage, sources=sources)
        return self._verdict(self.reference(subject), attempt), attempt.execution

    def stage_at_fault(self, subject: Subject) -> str | None:
        """The first stage that is wrong on a failing subject, or None if that cannot be told."""
        for stage in self.stages[:-1]:
            outcome = self.judge(subject, stage=stage.name).outcome
            if outcome is not Outcome.PASS:
                return stage.name if outcome is Outcome.FAIL else None
        # The stages ran with static shapes, so they may yet be wrong with dynamic ones.
        is_dynamic = self.dynamic and len(self.reference(subject).expected.outlines) > 1
        return self.stages[-1].name if self.stages and not is_dynamic else None

    def kernels(self, subject: Subject) -> tuple[str, ...]:
        return self._attempt(subject, record=True).kernels

    def lowered(self, subject: Subject) -> tuple[str, ...]:
        """The translator's own operators that the subject becomes, if it says."""
        if not self._sandbox.description.lowers:
            return ()
        task = partial(tasks.lowered, self._name, subject)
        return self._sandbox.attempt(task, self.target.timeout, fresh=False).kernels

    def script(self, subject: Subject, verdict: Verdict, title: str, rate: float = 1.0) -> str:
        from fuzzer.reproducer.script import standalone

        return standalone(
            self.reference(subject),
            self._adapter,
            verdict,
            title=title,
            timeout=self.target.timeout,
            memory=self.target.memory,
            expect_kernel=self.target.expect_kernel,
            tries=1 if rate == 1 else math.ceil(8 / rate),
        )

    def reference(self, subject: Subject) -> "Reference":
        """What eager gives. The last one is kept."""
        import torch

        from fuzzer.oracle.reference import Reference

        if self._last is None or self._last[0] != subject:
            torch.set_num_threads(1)
            self._last = subject, Reference(subject, self.target.rtol, self.target.atol)
        return self._last[1]

    def close(self) -> None:
        self._sandbox.close()

    @cached_property
    def _adapter(self) -> "Adapter":
        return self._sandbox.ask(partial(tasks.adapter, self._name))

    def _attempt(
        self,
        subject: Subject,
        fresh: bool = False,
        timeout: float | None = None,
        stage: str | None = None,
        record: bool = False,
        sources: tuple[str, ...] = (),
    ) -> tasks.Attempt:
        task = partial(tasks.attempt, self._name, subject, stage, record, sources)
        attempt = self._sandbox.attempt(task, timeout or self.target.timeout, fresh)
        self.runs += 1
        self.seconds += attempt.seconds
        if getattr(attempt.result, "kind", None) is not Kind.TIMEOUT:
            self._slowest = max(self._slowest, attempt.seconds)
            returned = not isinstance(attempt.result, Verdict)
            self._mean[returned] = 0.95 * (self._mean[returned] or attempt.seconds)
            self._mean[returned] += 0.05 * attempt.seconds
        return attempt

    def _verdict(
        self, reference: "Reference", attempt: tasks.Attempt, quick: bool = False
    ) -> Verdict:
        result, traits = attempt.result, self.traits
        try:
            if not isinstance(result, Verdict):
                return reference.judge(result, traits, quick=quick)
            excuse = result.kind in (Kind.ERROR, Kind.CRASH) and reference.excuses()
        except Exception as error:
            raise Fault(traceback.format_exc()) from error
        return Verdict(Outcome.UNDEFINED, None, excuse, log=result.log) if excuse else result
