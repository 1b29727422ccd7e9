"""Gathers all that is ever shown of a shrunk failure."""

import hashlib
from dataclasses import replace

from fuzzer.backends import registry
from fuzzer.case import Case
from fuzzer.identity.title import needs, title
from fuzzer.identity.trigger import Trigger
from fuzzer.jobs import Finding
from fuzzer.run.runner import Runner
from fuzzer.subject import Subject
from fuzzer.verdict import Kind, Verdict
from strategies.dtypes import name_of
from strategies.program.model import Program
from strategies.program.render import source


def finding(
    runner: Runner, program: Program, trigger: Trigger, verdict: Verdict, rate: float
) -> Finding:
    """Minimized and new, until the caller says otherwise."""
    subject, build = Subject(source(program)), runner.build
    heading = title(trigger, verdict)
    target = replace(runner.target, backend=build.filed_under)
    returns = verdict.is_wrong_result
    # The profiler would show only how a translator traces, and none of the kernels that it makes.
    runs_in_torch = runner.traits.writes_back or registry.is_users(target.backend)
    # Wrong values say the most, and an error the least.
    vagueness = 2 if not returns else int(verdict.kind is Kind.NONFINITE)
    return Finding(
        backend=build.filed_under,
        version=build.version,
        title=heading,
        trigger=trigger.to_json(),
        identity=trigger.identity,
        needs=tuple(needs(trigger)),
        verdict=verdict,
        case=Case(program, target, verdict.kind or Kind.VALUE, build.environment, rate).to_json(),
        source=subject.source,
        script=runner.script(subject, verdict, heading, rate),
        digest=hashlib.sha256(subject.source.encode()).hexdigest()[:32],
        ops=tuple(dict.fromkeys(call.op for call in program.calls)),
        dtypes=tuple(dict.fromkeys(name_of(leaf.dtype) for leaf in program.leaves)),
        nodes=len(program.calls),
        size=10_000 * len(program.calls) + 3000 * vagueness + min(len(subject.source), 2999),
        minimized=True,
        rate=rate,
        environment=build.environment,
        stage=None if verdict.kind is Kind.TIMEOUT else runner.stage_at_fault(subject),
        kernels=runner.kernels(subject) if returns and runs_in_torch else (),
    )
