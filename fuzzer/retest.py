"""The retest job: run a stored case again, and locate its failure on the current build."""

from dataclasses import replace

from fuzzer.identity.evidence import Evidence
from fuzzer.identity.symptom import symptom_of
from fuzzer.identity.trigger import Origin, Trigger
from fuzzer.jobs import Relocation, Result, Retest
from fuzzer.reproducer.verification import scripts
from fuzzer.run.packing import subject_of
from fuzzer.run.runner import Runner
from fuzzer.shrink.finding import assessed, sighting
from fuzzer.verdict import Kind
from strategies.eager.trace import trace
from strategies.program.model import Program


def run_retest(
    job: Retest, program: Program, recorded: Kind, runner: Runner, result: Result
) -> None:
    verdict, rate = runner.confirm(subject_of(program), runs=3)
    result.verdict = verdict
    if (symptom := symptom_of(verdict)) is None:
        return
    if job.title and verdict.kind is recorded:
        result.scripts = scripts(runner, subject_of(program), verdict, job.title, rate)
    case = trace(program)
    triggers = map(Trigger.from_json, reversed(job.triggers))
    # A trigger with an empty origin is that of a whole backend's limit, which has no location.
    own = next((each for each in triggers if each.matches(case) and each.origin != Origin()), None)
    if own is None or own.symptom.kind.is_wrong_result != symptom.kind.is_wrong_result:
        return
    evidence = Evidence(runner, case, verdict)
    trigger = replace(own, symptom=symptom, origin=evidence.origin)
    assessment = assessed(trigger, verdict)
    result.relocation = Relocation(
        sighting(runner, case, trigger, verdict, None),
        stage=evidence.origin.stage,
        locations=tuple(map(str, evidence.frames(None))),
        priority=assessment.priority,
        priority_reason=assessment.reason,
    )
