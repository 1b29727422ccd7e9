"""The triggers of the stored failures, and the lookup of those that a program meets."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from fuzzer.jobs import Known
from fuzzer.triggers.symptom import Symptom, symptom_of
from fuzzer.triggers.trigger import CallPattern, Group, Trigger, arranged
from fuzzer.verdict import Kind, Verdict
from strategies.eager.facts import is_notable
from strategies.eager.inspection import program_facts
from strategies.eager.trace import Trace

_decoded = lru_cache(maxsize=4096)(Trigger.from_json)


class KnownTrigger(NamedTuple):
    failure: int
    trigger: Trigger


def decode_known(known: Iterable[Known]) -> list[KnownTrigger]:
    return [KnownTrigger(each.failure, _decoded(each.trigger)) for each in known]


def resembled(
    known: Iterable[KnownTrigger], trace: Trace, verdict: Verdict
) -> Iterator[KnownTrigger]:
    """Yield the known failures that a failing program looks like. This takes no backend run."""
    symptom = symptom_of(verdict)
    return (each for each in known if each.trigger.explains(trace, symptom))


def echoed(known: Iterable[KnownTrigger], trace: Trace) -> list[KnownTrigger]:
    """Return the known failures that name several operators, all of which the program has.

    Two bugs seldom need the same several operators, even if the program does not meet the trigger.
    """
    ops = {call.op for call in trace.program.calls}
    named = (
        (each, {call.op for call in each.trigger.calls if not isinstance(call.op, Group)})
        for each in known
    )
    return [each for each, needed in named if len(needed) > 1 and needed <= ops]


def narrowest(trace: Trace, verdict: Verdict) -> Trigger:
    """Return the trigger of a program of which nothing has been ruled out."""
    patterns = (
        CallPattern(call.op, tuple(sorted(filter(is_notable, trace.facts[call.id]))))
        for call in trace.program.calls
    )
    symptom = symptom_of(verdict) or Symptom(Kind.VALUE)
    facts = tuple(sorted(program_facts(trace.program)))
    return Trigger(symptom, arranged(patterns, trace.program.calls), facts)
