"""Assembles everything that is stored and shown of a shrunk failure."""

import hashlib
import json
import re
from dataclasses import replace

from fuzzer.backends import registry
from fuzzer.case import Case, program_of
from fuzzer.findings import Finding, Sighting
from fuzzer.identity.evidence import Evidence
from fuzzer.identity.location import MAX_FRAMES
from fuzzer.jobs import BuildInfo, Target
from fuzzer.reach import Aim, listed
from fuzzer.reproducer.verification import scripts
from fuzzer.run.packing import subject_of
from fuzzer.run.runner import Runner
from fuzzer.sandbox.messages import Watch
from fuzzer.subject import Subject
from fuzzer.triggers.assessment import assess
from fuzzer.triggers.known import narrowest
from fuzzer.triggers.signature import signature
from fuzzer.triggers.title import needs, title
from fuzzer.triggers.trigger import Trigger
from fuzzer.verdict import Frame, Kind, Verdict
from strategies.dtypes import name_of
from strategies.eager.trace import Trace
from strategies.program.model import Program


def finding(
    evidence: Evidence, trigger: Trigger, frames: tuple[Frame, ...], rate: float
) -> Finding:
    """Return the whole description of a failure. This runs its scripts."""
    runner, verdict = evidence.runner, evidence.verdict
    plain = _finding(runner.build, runner.target, evidence.trace.program, verdict, trigger, rate)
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


def with_changes_first(runner: Runner, found: Finding, aim: Aim) -> Finding:
    """Put the changed functions that a failure runs before its other locations."""
    run = runner.run(subject_of(program_of(found.case)), watch=runner.probes(aim.files))
    changed = [
        str(Frame(goal.path, lines[0], goal.name))
        for goal in aim.goals
        if (lines := listed(run.seen.reach.get(goal.path, 0) & goal.changed))
    ]

    def function(location: str) -> str:
        return re.sub(r":\d+ ", " ", location)

    usual = [*map(function, found.locations)]
    changed.sort(key=lambda each: function(each) not in usual)
    rest = (each for each in found.locations if function(each) not in map(function, changed))
    return replace(found, locations=(*changed, *rest)[:MAX_FRAMES])


def undescribed(
    build: BuildInfo, target: Target, trace: Trace, verdict: Verdict, rate: float
) -> Finding:
    """Return the finding of a failure as it stands, with no further run.

    The script is only the model, until a retest writes one.
    """
    return _finding(build, target, trace.program, verdict, narrowest(trace, verdict), rate)


def _finding(
    build: BuildInfo,
    target: Target,
    program: Program,
    verdict: Verdict,
    trigger: Trigger,
    rate: float,
) -> Finding:
    source, target = subject_of(program).source, replace(target, backend=build.filed_under)
    # Wrong values say the most about a bug, and an error says the least.
    vagueness = int(verdict.kind is Kind.NONFINITE) if verdict.is_wrong_result else 2
    assessment = assess(trigger, verdict)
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
        weight=assessment.weight,
    )


def sighting(runner: Runner, trace: Trace, trigger: Trigger, verdict: Verdict) -> Sighting:
    return Sighting(
        trigger=trigger.to_json(),
        identity=signature(runner.build.filed_under, trigger).digest,
        title=title(trigger, trace.program, verdict),
        source=subject_of(trace.program).source,
        ops=tuple(call.op for call in trace.program.calls),
    )
