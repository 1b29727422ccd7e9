"""Gathers the evidence about one failing program. Each piece costs backend runs, so it is lazy."""

from functools import cached_property, partial

from fuzzer.identity import location
from fuzzer.identity.baseline import Baseline, baseline_for
from fuzzer.identity.location import Location
from fuzzer.identity.stage import TORCH_FUNCTION, Blame, first_wrong_stage
from fuzzer.identity.trigger import Origin
from fuzzer.run.packing import subject_of
from fuzzer.run.runner import Runner
from fuzzer.run.tracing import Execution
from fuzzer.verdict import Frame, Kind, Outcome, Verdict
from strategies.eager.trace import Trace
from strategies.program.model import Program


class Evidence:
    def __init__(self, runner: Runner, trace: Trace, verdict: Verdict) -> None:
        """`verdict` is the whole backend's."""
        self.runner, self.trace, self.verdict = runner, trace, verdict

    @cached_property
    def blame(self) -> Blame:
        return first_wrong_stage(self.runner, subject_of(self.trace.program), self.verdict)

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
        if self.blame.execution is not None:
            return self.blame.execution
        ends = self.blame.verdict.kind not in (Kind.CRASH, Kind.TIMEOUT)
        return self._traced(self.trace.program) if ends and self.blame.stage.sources else {}

    @cached_property
    def lowered(self) -> tuple[str, ...]:
        """The native operators that a single call becomes, if the stage has no Python to watch."""
        if self.blame.stage.sources or len(self.trace.program.calls) != 1:
            return ()
        is_compared = self.verdict.is_wrong_result
        return self.runner.lowered(subject_of(self.trace.program)) if is_compared else ()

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
        run = partial(self.runner.rewrites, subject_of(self.trace.program), self.blame.stage.name)
        verdict, applied = run()
        if verdict.outcome is not Outcome.FAIL:
            return []
        return [each for each in applied if run(each)[0].outcome is Outcome.PASS]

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
        blame = self.blame
        return self.runner.trace(subject_of(program), blame.stop_after, blame.stage.sources)[1]
