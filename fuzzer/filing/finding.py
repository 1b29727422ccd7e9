"""Assembles everything that is stored and shown of a shrunk failure."""

import hashlib
import json
from dataclasses import replace

from fuzzer.backends import registry
from fuzzer.case import Case
from fuzzer.findings import Finding, Sighting
from fuzzer.identity.evidence import Evidence
from fuzzer.reproducer.verification import scripts
from fuzzer.run.packing import subject_of
from fuzzer.run.runner import Runner
from fuzzer.sandbox.messages import Watch
from fuzzer.subject import Subject
from fuzzer.triggers.assessment import Assessment, assess
from fuzzer.triggers.signature import signature
from fuzzer.triggers.symptom import symptom_of
from fuzzer.triggers.title import needs, title
from fuzzer.triggers.trigger import CallPattern, Group, Origin, Trigger
from fuzzer.verdict import Frame, Kind, Verdict
from strategies.catalogue.declarations import catalogue
from strategies.dtypes import BY_NAME, name_of
from strategies.eager.facts import is_notable
from strategies.eager.inspection import program_facts
from strategies.eager.trace import Trace
from strategies.program.model import Program


def finding(
    evidence: Evidence, trigger: Trigger, frames: tuple[Frame, ...], rate: float
) -> Finding:
    """Return the whole description of a failure. This runs its scripts."""
    runner, verdict = evidence.runner, evidence.verdict
    plain = _finding(runner, evidence.trace.program, verdict, trigger, rate)
    subject = subject_of(evidence.trace.program)
    # On a translator, the profiler would show how it traces, and none of the kernels that it makes.
    traces = runner.captures or not runner.traits.writes_back
    runs_in_torch = not traces or registry.loads_users_code(plain.backend)
    has_kernels = verdict.is_wrong_result and runs_in_torch
    return replace(
        with_scripts(runner, subject, plain),
        stage=evidence.blame.stage.name or None,
        locations=tuple(map(str, frames)),
        kernels=runner.run(subject, watch=Watch(kernels=True)).seen.kernels if has_kernels else (),
    )


def with_scripts(runner: Runner, subject: Subject, plain: Finding) -> Finding:
    written = scripts(runner, subject, plain.verdict, plain.title, plain.rate)
    return replace(
        plain,
        verdict=replace(plain.verdict, log=plain.verdict.log or written.output),
        script=written.script,
        script_status=written.script_status,
        short=written.short,
        system=written.system,
        rate=written.rate,
        case=json.dumps(json.loads(plain.case) | {"rate": written.rate}) + "\n",
    )


def undescribed(runner: Runner, trace: Trace, verdict: Verdict, rate: float) -> Finding:
    """Return the finding of a confirmed failure as it stands, with no further run.

    Nothing has been ruled out, so the trigger asks for every call with all its notable facts. The
    script is only the model, until a retest writes one.
    """
    program, symptom = trace.program, symptom_of(verdict)
    assert symptom
    patterns = (
        CallPattern(call.op, tuple(sorted(filter(is_notable, trace.facts[call.id]))))
        for call in program.calls
    )
    trigger = Trigger(symptom, tuple(patterns), tuple(sorted(program_facts(program))), Origin())
    return _finding(runner, program, verdict, trigger, rate)


def _finding(
    runner: Runner, program: Program, verdict: Verdict, trigger: Trigger, rate: float
) -> Finding:
    source, build = subject_of(program).source, runner.build
    target = replace(runner.target, backend=build.filed_under)
    # Wrong values say the most about a bug, and an error says the least.
    vagueness = int(verdict.kind is Kind.NONFINITE) if verdict.is_wrong_result else 2
    assessment = assessed(trigger, verdict)
    return Finding(
        backend=build.filed_under,
        version=build.version,
        title=title(trigger, program, verdict),
        trigger=trigger.to_json(),
        identity=signature(build.filed_under, trigger).digest,
        needs=tuple(needs(trigger)),
        verdict=verdict,
        case=Case(program, target, verdict.kind or Kind.VALUE, build.environment, rate).to_json(),
        source=source,
        script=f"{source}\n\nraise SystemExit(125)  # `dissent retest` writes the whole script.\n",
        digest=hashlib.sha256(source.encode()).hexdigest()[:32],
        ops=tuple(dict.fromkeys(call.op for call in program.calls)),
        dtypes=tuple(dict.fromkeys(name_of(leaf.dtype) for leaf in program.leaves)),
        nodes=len(program.calls),
        size=10_000 * len(program.calls) + 3000 * vagueness + min(len(source), 2999),
        minimized=True,
        rate=rate,
        environment=build.environment,
        priority=assessment.priority,
        priority_reason=assessment.reason,
    )


def sighting(runner: Runner, trace: Trace, trigger: Trigger, verdict: Verdict) -> Sighting:
    return Sighting(
        trigger=trigger.to_json(),
        identity=signature(runner.build.filed_under, trigger).digest,
        title=title(trigger, trace.program, verdict),
        source=subject_of(trace.program).source,
        ops=tuple(call.op for call in trace.program.calls),
    )


def assessed(trigger: Trigger, verdict: Verdict) -> Assessment:
    """Rate a failure by what its trigger needs."""
    calls = trigger.calls
    operators = (catalogue()[call.op] for call in calls if not isinstance(call.op, Group))
    return assess(
        verdict.kind or Kind.VALUE,
        facts=(*trigger.facts, *(fact for call in calls for fact in call.facts)),
        dtypes=[call.dtypes or tuple(BY_NAME) for call in calls],
        uncommon_ops=(operator.name for operator in operators if not operator.common),
        is_minor=verdict.minor,
    )
