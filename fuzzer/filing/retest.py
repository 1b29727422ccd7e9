"""The retest job: run a stored case again, and locate its failure on the current build."""

import json
from dataclasses import replace

from fuzzer.backends.user import DEFAULTS
from fuzzer.case import Case
from fuzzer.filing.finding import sighting
from fuzzer.findings import Relocation
from fuzzer.identity.evidence import Evidence
from fuzzer.jobs import Retest
from fuzzer.reproducer.verification import scripts
from fuzzer.results import Retested
from fuzzer.run.confirmation import confirm
from fuzzer.run.packing import PackRunner, subject_of
from fuzzer.run.runner import Runner
from fuzzer.triggers.assessment import assess
from fuzzer.triggers.symptom import symptom_of
from fuzzer.triggers.trigger import Origin, Trigger
from fuzzer.verdict import Outcome, Verdict
from strategies.eager.trace import trace


def retest(job: Retest, case: Case, runner: Runner) -> Retested:
    program, offered = case.program, {(x.name, value) for x in runner.options for value in x.values}
    if case.target.backend != job.target.backend:  # Another backend may lack some options.
        program = replace(program, options=tuple(o for o in program.options if o in offered))
    elif program.has_later_calls and not runner.traits.dynamic:
        return Retested(Verdict(Outcome.UNSUPPORTED, explanation="it has no dynamic shapes now"))
    elif (old := case.environment.get(DEFAULTS)) != runner.build.environment.get(DEFAULTS):
        pinned = dict(offered & json.loads(old or "{}").items()) | dict(program.options)
        program = replace(program, options=tuple(sorted(pinned.items())))
    subject = subject_of(program)
    verdict, rate = confirm(runner, subject, runs=job.runs)
    if verdict.outcome is not Outcome.FAIL:
        return Retested(verdict)
    title = job.title if verdict.kind is case.kind else None
    written = scripts(runner, subject, verdict, title, rate) if title else None
    evidence = Evidence(PackRunner(runner), trace(program), verdict)
    return Retested(verdict, _relocation(evidence, job.triggers), written)


def _relocation(evidence: Evidence, stored: tuple[str, ...]) -> Relocation | None:
    case, verdict, symptom = evidence.trace, evidence.verdict, symptom_of(evidence.verdict)
    triggers = map(Trigger.from_json, reversed(stored))
    # A trigger with an empty origin is that of a whole backend's limit, which has no location.
    own = next((each for each in triggers if each.matches(case) and each.origin != Origin()), None)
    if not (own and symptom) or own.symptom.kind.is_wrong_result != verdict.is_wrong_result:
        return None
    trigger = replace(own, symptom=symptom, origin=evidence.origin)
    assessment = assess(trigger, verdict)
    return Relocation(
        sighting(evidence.runner, case, trigger, verdict),
        stage=evidence.origin.stage,
        locations=tuple(map(str, evidence.frames(None))),
        priority=assessment.priority,
        priority_reason=assessment.reason,
        weight=assessment.weight,
    )
