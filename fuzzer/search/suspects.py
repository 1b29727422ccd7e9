"""A failing program, made ready for the queue of those that wait to be shrunk."""

from fuzzer.case import Case
from fuzzer.identity.trigger import symptom_of
from fuzzer.jobs import Suspect, Target
from fuzzer.search.steering import Steering
from fuzzer.verdict import Kind, Verdict
from strategies.program.model import Program


def suspect(
    program: Program, verdict: Verdict, target: Target, steering: Steering, runs: int = 0
) -> Suspect:
    kind = verdict.kind or Kind.VALUE
    ops = tuple(dict.fromkeys(call.op for call in program.calls))
    # What no known trigger of its operator explains is news again, however many there are.
    about = (
        f"{ops[0]} {steering.triggers_of(ops[0])}" if len(ops) == 1 else " ".join(sorted(ops)[:3])
    )
    hint = f"{symptom_of(verdict)} {about}"
    return Suspect(Case(program, target, kind).to_json(), kind, ops, len(program.calls), hint, runs)
