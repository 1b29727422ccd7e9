"""Describes a failing program as it stands, when there is no time left to shrink it."""

from dataclasses import replace

from fuzzer.backends.base import Stage
from fuzzer.identity.evidence import Evidence
from fuzzer.identity.stage import Blame
from fuzzer.identity.symptom import symptom_of
from fuzzer.identity.trigger import CallPattern, Origin, Trigger
from fuzzer.jobs import Finding
from fuzzer.run.packing import subject_of
from fuzzer.run.runner import Runner
from fuzzer.shrink.finding import finding
from strategies.eager.facts import is_notable
from strategies.eager.inspection import program_facts
from strategies.eager.trace import trace
from strategies.program.model import Program


def unfinished_finding(runner: Runner, program: Program) -> Finding | None:
    """Return its finding, or None if it does not fail in a fresh process.

    Nothing has been ruled out, so the trigger asks for every call with all its notable facts.
    """
    verdict, rate = runner.confirm(subject_of(program), runs=1)
    if (symptom := symptom_of(verdict)) is None:
        return None
    case = trace(program)
    patterns = (
        CallPattern(call.op, tuple(sorted(filter(is_notable, case.facts[call.id]))))
        for call in program.calls
    )
    trigger = Trigger(symptom, tuple(patterns), tuple(sorted(program_facts(program))), Origin())
    evidence = Evidence(runner, case, verdict)
    evidence.blame = Blame(Stage(""), verdict)  # Finding the stage would take more runs.
    return replace(finding(evidence, trigger, (), rate), minimized=False)
