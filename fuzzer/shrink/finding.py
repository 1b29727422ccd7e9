"""Assembles everything that is stored and shown of a shrunk failure."""

import hashlib
from dataclasses import replace

from fuzzer.backends import registry
from fuzzer.case import Case
from fuzzer.identity.evidence import Evidence
from fuzzer.identity.priority import Assessment, assess
from fuzzer.identity.signature import signature
from fuzzer.identity.title import needs, title
from fuzzer.identity.trigger import Group, Trigger
from fuzzer.jobs import Finding, Sighting
from fuzzer.reproducer.verification import scripts
from fuzzer.run.packing import subject_of
from fuzzer.run.runner import Runner
from fuzzer.verdict import Frame, Kind, Verdict
from strategies.catalogue.declarations import catalogue
from strategies.dtypes import BY_NAME, name_of
from strategies.eager.trace import Trace


def finding(
    evidence: Evidence, trigger: Trigger, frames: tuple[Frame, ...], rate: float
) -> Finding:
    runner, program, verdict = evidence.runner, evidence.trace.program, evidence.verdict
    subject, build = subject_of(program), runner.build
    heading = title(trigger, program, verdict)
    target = replace(runner.target, backend=build.filed_under)
    # On a translator, the profiler would show how it traces, and none of the kernels that it makes.
    traces = runner.captures or not runner.traits.writes_back
    runs_in_torch = not traces or registry.loads_users_code(target.backend)
    # Wrong values say the most about a bug, and an error says the least.
    vagueness = int(verdict.kind is Kind.NONFINITE) if verdict.is_wrong_result else 2
    assessment = assessed(trigger, verdict)
    kernels = runner.kernels(subject) if verdict.is_wrong_result and runs_in_torch else ()
    written = scripts(runner, subject, verdict, heading, rate)
    return Finding(
        backend=build.filed_under,
        version=build.version,
        title=heading,
        trigger=trigger.to_json(),
        identity=signature(build.filed_under, trigger).digest,
        needs=tuple(needs(trigger)),
        verdict=replace(verdict, log=verdict.log or written.output),
        case=Case(program, target, verdict.kind or Kind.VALUE, build.environment, rate).to_json(),
        source=subject.source,
        script=written.script,
        script_status=written.script_status,
        short=written.short,
        system=written.system,
        digest=hashlib.sha256(subject.source.encode()).hexdigest()[:32],
        ops=tuple(dict.fromkeys(call.op for call in program.calls)),
        dtypes=tuple(dict.fromkeys(name_of(leaf.dtype) for leaf in program.leaves)),
        nodes=len(program.calls),
        size=10_000 * len(program.calls) + 3000 * vagueness + min(len(subject.source), 2999),
        minimized=True,
        rate=rate,
        environment=build.environment,
        stage=evidence.blame.stage.name or None,
        locations=tuple(map(str, frames)),
        priority=assessment.priority,
        priority_reason=assessment.reason,
        kernels=kernels,
    )


def sighting(
    runner: Runner, trace: Trace, trigger: Trigger, verdict: Verdict, failure: int | None
) -> Sighting:
    return Sighting(
        failure,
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
