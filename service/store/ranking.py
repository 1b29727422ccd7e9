"""Sets a failure's place in the list, from its assessment and the user's own models."""

from pathlib import PurePath

from pydantic import TypeAdapter

from fuzzer.priority import Priority
from fuzzer.verdict import Verdict
from service.store.models import Evidence, Failure

USED = "used"  # the event of a user's model that makes the failing call
_USED_WEIGHT = 1_000_000  # more than all architectures give
_VERDICT = TypeAdapter(Verdict)


def verdict_of(evidence: Evidence) -> Verdict:
    return _VERDICT.validate_python(evidence.verdict)


def update(failure: Failure) -> None:
    evidence = failure.evidence
    use = next((event.detail for event in failure.history if event.what == USED), None)
    if use and failure.weight < _USED_WEIGHT:
        failure.weight += _USED_WEIGHT
        if (priority := Priority.at_most(verdict_of(evidence))) is not Priority.LOW:
            model = PurePath(use.removeprefix("by ").partition(" at ")[0]).name
            evidence.priority = priority
            evidence.priority_reason = f"Your model makes this call: {model}."
    if not failure.priority_is_set:
        failure.priority = Priority(evidence.priority).rank
