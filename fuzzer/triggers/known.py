"""The triggers of the stored failures, and the lookup of those that a program meets."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from fuzzer.jobs import Known
from fuzzer.triggers.symptom import symptom_of
from fuzzer.triggers.trigger import Trigger
from fuzzer.verdict import Verdict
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
