"""From a model that fails to the submodule at fault and a finding."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from fuzzer.capture.isolation import deepest_failing
from fuzzer.capture.narrowing import Narrowing, is_cause, submodule_of
from fuzzer.capture.recorder import Capture, Gap, capture
from fuzzer.identity.trigger import symptom_of
from fuzzer.jobs import MAX_CASE_BYTES, Finding, Known, Result
from fuzzer.run.runner import Runner
from fuzzer.search.steering import Steering
from fuzzer.shrink.job import Shrinking
from fuzzer.subject import Subject
from fuzzer.verdict import Outcome, Verdict
from strategies.program.model import Program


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
    if diagnosis := _shrunk(runner, captured, verdict, known, watch):
        return diagnosis

    def fails(part: Subject) -> bool:
        return is_cause(symptom_of(runner.judge(part)), symptom_of(verdict))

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
    for program in Narrowing(runner, captured, verdict).steps():
        follow(program)
    if program is None:
        return None
    result = Result()
    Shrinking(runner, Steering({}, known), result, watch=follow).run(program)
    found = Diagnosis(captured.gaps, submodule, captured.classes.get(submodule))
    if result.recurred:
        return replace(found, known=next(iter(result.recurred)))
    if result.finding is None:
        return replace(found, problem="the shrunk program does not fail in a fresh process")
    if len(result.finding.case) > MAX_CASE_BYTES:
        return replace(found, problem=f"its case stays over {MAX_CASE_BYTES >> 20} MiB")
    return replace(found, finding=result.finding)
