"""From a model that fails to the submodule at fault and a finding."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from fuzzer.capture.isolation import deepest_failing
from fuzzer.capture.recorder import Capture, Gap, capture
from fuzzer.capture.submodules import part_of, submodule_cuts, submodule_of
from fuzzer.identity.symptom import symptom_of
from fuzzer.identity.trigger import decode_known
from fuzzer.jobs import MAX_CASE_BYTES, Finding, Known, Result
from fuzzer.run.packing import PackRunner
from fuzzer.run.runner import Runner
from fuzzer.shrink.job import Shrinking
from fuzzer.shrink.phases import SHAPES, VALUES
from fuzzer.shrink.predicate import FailurePredicate
from fuzzer.shrink.shrinker import Phase, shrink
from fuzzer.subject import Subject
from fuzzer.verdict import Outcome, Verdict
from strategies.eager.trace import trace, try_trace
from strategies.program.model import Program

_LIGHT = 1 << 12  # the elements of a program that is as small as a drawn one


@dataclass(frozen=True)
class Diagnosis:
    """Holds one of a finding, the known failure that explains the model, and a problem."""

    gaps: tuple[Gap, ...] = ()
    submodule: str | None = None  # its path; empty for the model itself
    cls: str | None = None  # the name of its class
    finding: Finding | None = None
    known: int | None = None
    problem: str | None = None


Watch = Callable[[Program, str], None]
"""Is shown the captured program and then each smaller one, with the submodule that holds it."""


def diagnose(
    runner: Runner, subject: Subject, verdict: Verdict, known: tuple[Known, ...], watch: Watch
) -> Diagnosis:
    if name := runner.traits.confirmed_on:
        with Runner(replace(runner.target, backend=name)) as blamed:
            verdict = blamed.judge(subject)
            if verdict.outcome is not Outcome.FAIL:
                return Diagnosis(problem=f"on {name}, which has the last word, it does not fail")
            return diagnose(blamed, subject, verdict, known, watch)
    try:
        captured = capture(subject)
    except Exception as error:  # the model's own code runs here
        cause = str(error).strip().partition("\n")[0]
        return Diagnosis(problem=f"it cannot be captured: {type(error).__name__}: {cause}")
    watch(captured.program, "")
    if try_trace(captured.program) and (
        diagnosis := _shrunk(runner, captured, verdict, known, watch)
    ):
        return diagnosis

    def fails(part: Subject) -> bool:
        return _may_cause(runner.judge(part), verdict)

    submodule, cls = deepest_failing(subject, fails) or (None, None)
    cause = "what is left out" if captured.gaps else "Python that a program cannot say"
    problem = f"the captured program does not fail in this way, so the failure may need {cause}"
    return Diagnosis(captured.gaps, submodule, cls, problem=problem)


def _shrunk(
    runner: Runner, captured: Capture, verdict: Verdict, known: tuple[Known, ...], watch: Watch
) -> Diagnosis | None:
    submodule = ""

    def follow(program: Program) -> None:
        nonlocal submodule
        calls = [call.id for call in program.calls]
        # An operator from inside one of the calls has an id of its own, and the same submodule.
        if calls and captured.submodules.keys() >= set(calls):
            submodule = submodule_of(calls, captured)
        watch(program, submodule)

    program = None
    for program in _narrowed(runner, captured, verdict):
        follow(program)
    if program is None:
        return None
    result = Result()
    Shrinking(runner, decode_known(known), result, watch=follow).run(program)
    found = Diagnosis(captured.gaps, submodule, captured.classes.get(submodule))
    if result.recurred:
        return replace(found, known=next(iter(result.recurred)))
    if result.finding is None:
        return replace(found, problem="the shrunk program does not fail in a fresh process")
    if len(result.finding.case) > MAX_CASE_BYTES:
        return replace(found, problem=f"its case stays over {MAX_CASE_BYTES >> 20} MiB")
    return replace(found, finding=result.finding)


def _may_cause(part: Verdict, whole: Verdict) -> bool:
    """Any wrong result of a part counts, since it may reach the outputs as something else."""
    return part.is_wrong_result or symptom_of(part) == symptom_of(whole)


class _CausePredicate(FailurePredicate):
    """Holds of any part of a model that may cause its failure. It runs one part at a time."""

    def shows(self, verdict: Verdict) -> bool:
        if is_cause := _may_cause(verdict, self.verdict):
            self.verdict = verdict
        return is_cause

    def batch_size(self, *_: object) -> int:
        return 1


def _narrowed(runner: Runner, captured: Capture, verdict: Verdict) -> Iterator[Program]:
    """Yield ever smaller programs that fail, down to the size of a drawn one.

    The whole capture is run only if no part of it fails, since its source holds every weight.
    """
    packs, sizes = PackRunner(runner), captured.varying if runner.dynamic else frozenset()
    best = whole = trace(captured.program)
    causes = _CausePredicate(packs, verdict)
    for best in shrink(whole, causes, [Phase((partial(submodule_cuts, captured, sizes),))]):
        yield best.program
    if best is whole:
        best = trace(part_of(whole.program, tuple(whole.facts), sizes))
        if not causes.holds_alone(best):
            return
        yield best.program
    lighter = shrink(best, FailurePredicate(packs, causes.verdict), [SHAPES, VALUES])
    while best.program.elements > _LIGHT and (smaller := next(lighter, None)):
        best = smaller
        yield best.program
