"""Gathers the evidence about one failing program. Each piece costs backend runs, so it is lazy."""

from functools import cached_property

from fuzzer.identity import location
from fuzzer.identity.baseline import Baseline, baseline_for
from fuzzer.identity.location import Location
from fuzzer.identity.torch_function import TORCH_FUNCTION, under_torch_function
from fuzzer.run.packing import PackRunner, subject_of
from fuzzer.run.runner import Run
from fuzzer.run.stages import Blame, first_wrong_stage
from fuzzer.sandbox.messages import Watch
from fuzzer.tracing import Execution
from fuzzer.triggers.trigger import Origin
from fuzzer.verdict import Frame, Kind, Outcome, Verdict
from strategies.eager.trace import Trace
from strategies.program.model import Program


class Evidence:
    def __init__(
        self, packs: PackRunner, trace: Trace, verdict: Verdict, likely: str | None = None
    ) -> None:
        """`verdict` is the whole backend's, and `likely` is the stage at fault in a like case."""
        self.packs, self.runner, self.trace, self.verdict = packs, packs.runner, trace, verdict
        self._subject, self._likely = subject_of(trace.program), likely

    @cached_property
    def blame(self) -> Blame:
        if self._in_torch_function is not None:
            return Blame(TORCH_FUNCTION, self.verdict)

        def judge(stage: str) -> Verdict:
            return self.packs.stopping_after(stage).alone(self.trace.program)

        return first_wrong_stage(self.runner, self._subject, self.verdict, self._likely, judge)

    @cached_property
    def origin(self) -> Origin:
        stage, found = self.blame.stage, self._location()
        code = found.code or self.lowered
        return Origin(stage.name or None, stage.is_shared, code, found.is_proven)

    def frames(self, passing: Program | None) -> tuple[Frame, ...]:
        """Return the likeliest places of the fault. `passing` is a similar program that passes."""
        return self._location(passing).frames or self.verdict.frames[: location.MAX_FRAMES]

    def runs_code_of(self, inner: "Evidence") -> bool:
        """Whether the backend handles this program with the code that fails on the inner one."""
        if self.runner.traits.is_eager:  # A device runs each ATen operator as it is called.
            return True
        if inner.lowered:
            return set(inner.lowered) <= set(self.lowered)
        if not inner.execution or inner.blame.stage is TORCH_FUNCTION:
            return False
        is_same_stage = inner.blame.stage == self.blame.stage
        outer = self.execution if is_same_stage else inner._traced(self.trace.program)
        return location.explains(inner.execution, outer, inner._baseline)

    @cached_property
    def execution(self) -> Execution:
        if self._in_torch_function is not None:
            return self._in_torch_function
        ends = self.blame.verdict.kind not in (Kind.CRASH, Kind.TIMEOUT)
        return self._traced(self.trace.program) if ends and self.blame.stage.sources else {}

    @cached_property
    def lowered(self) -> tuple[str, ...]:
        """The native operators that a single call becomes, if the stage has no Python to watch."""
        if self.blame.stage.sources or len(self.trace.program.calls) != 1:
            return ()
        is_compared = self.verdict.is_wrong_result
        return self.runner.lowered(self._subject) if is_compared else ()

    @cached_property
    def _in_torch_function(self) -> Execution | None:
        if not self.verdict.is_wrong_result:
            return None
        return under_torch_function(self.runner, self._subject, self.verdict)

    @cached_property
    def _baseline(self) -> Baseline:
        if self.blame.stage is TORCH_FUNCTION:  # Only the function that was called runs there.
            return Baseline(size=1)
        return baseline_for(self.runner, self.blame, self.trace.program)

    @cached_property
    def _needed_rewrites(self) -> list[Frame]:
        """The blamed stage's rewrites without each of which the program passes."""
        if not self.blame.stage.watch_rewrites:
            return []

        def without(skipped: Frame | None) -> Run:
            watch = Watch(rewrites=True, skipped_rewrite=skipped)
            return self.runner.run(self._subject, stage=self.blame.stage.name, watch=watch)

        whole = without(None)
        applied = dict.fromkeys(whole.seen.rewrites if whole.verdict.kind else ())
        return [each for each in applied if without(each).verdict.outcome is Outcome.PASS]

    def _location(self, passing: Program | None = None) -> Location:
        if found := location.of_error(self.blame.verdict.frames, self.blame.stage.sources):
            return found
        if self._needed_rewrites:
            return location.of_rewrites(self._needed_rewrites)
        if not self.execution:
            return Location()
        can_compare = passing and self.blame.stage is not TORCH_FUNCTION
        compared = self._traced(passing) if passing and can_compare else None
        return location.of_execution(self.execution, self._baseline, compared)

    def _traced(self, program: Program) -> Execution:
        stage, watch = self.blame.stop_after, Watch(sources=self.blame.stage.sources)
        return self.runner.run(subject_of(program), stage=stage, watch=watch).seen.execution
