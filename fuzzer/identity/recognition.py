"""Tells whether a failing program is a known failure, before any time goes into polishing it.

A resemblance is not enough. The suspect is reduced to what the known failure needs, and must
still fail. It is also run without what the known failure needs: if it fails then too, it holds a
second bug, which would otherwise be lost.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from fuzzer.identity.evidence import Evidence
from fuzzer.run.packing import is_packable
from fuzzer.shrink.phases import CALLS
from fuzzer.shrink.shrinker import shrink
from fuzzer.triggers.known import KnownTrigger, resembled
from fuzzer.triggers.signature import signature
from fuzzer.triggers.symptom import Symptom, symptom_of
from fuzzer.triggers.trigger import CallPattern, Group, Trigger
from fuzzer.verdict import Kind, Outcome, Verdict
from strategies.dtypes import BY_NAME
from strategies.eager.facts import Facts, Property, value_of
from strategies.eager.trace import Trace
from strategies.edits import variants
from strategies.edits.edit import edit
from strategies.edits.shapes import cast

_MAX_INTERVENTIONS = 2  # for one suspect


@dataclass(frozen=True)
class Recognition:
    failure: int
    trigger: Trigger
    trace: Trace  # the suspect, reduced to what the trigger needs
    rest: tuple[Trace, Verdict] | None = None  # what still fails without that
    is_new_trigger: bool = False  # as it is if the suspect is of another operator


def recognise(evidence: Evidence, known: Sequence[KnownTrigger]) -> Recognition | None:
    """Return the known failure that a program shows, trying the cheapest evidence first."""
    if found := _by_trigger(evidence, known) or _by_signature(evidence, known):
        return found
    # The failure of another operator may arise in the same code.
    found = _first_confirmed(evidence, _borrowed(evidence, known))
    return found and replace(found, is_new_trigger=True)


def _by_trigger(evidence: Evidence, known: Sequence[KnownTrigger]) -> Recognition | None:
    """Look among the failures whose triggers the program meets as they stand."""
    similar = resembled(known, evidence.trace, evidence.verdict)
    if evidence.verdict.kind is Kind.ERROR and (first := next(similar, None)):
        # It has what the known error needs, and is raised at the same site.
        return Recognition(*first, evidence.trace)
    return _first_confirmed(evidence, similar)


def _by_signature(evidence: Evidence, known: Sequence[KnownTrigger]) -> Recognition | None:
    """Look for the failure that a program of several calls would be filed under in any case.

    Some signatures depend only on the origin and the symptom, which polishing does not change.
    """
    trace, symptom = evidence.trace, symptom_of(evidence.verdict)
    if symptom is None or len(trace.program.calls) < 2:
        return None  # A single call is cheap to polish, and steering needs its trigger.
    for failure, theirs in known:
        if _is_enough_to_share_origin(theirs, trace, symptom) and evidence.origin == theirs.origin:
            return Recognition(failure, theirs, trace)
    return None


def _is_enough_to_share_origin(theirs: Trigger, trace: Trace, symptom: Symptom) -> bool:
    if not (theirs.origin and theirs.origin.code):
        return False
    if theirs.symptom == symptom:
        return theirs.origin.is_proven or symptom.kind is Kind.ERROR
    # The error of a group of operators has no site, so the program must have the same groups.
    groups = replace(
        theirs, calls=tuple(replace(x, facts=(), spellings=(), dtypes=()) for x in theirs.calls)
    )
    return symptom.kind is Kind.ERROR and groups.explains(trace, symptom)


def _borrowed(evidence: Evidence, known: Sequence[KnownTrigger]) -> Iterator[KnownTrigger]:
    """Yield the triggers that the suspect would share a signature with, recast for its operator."""
    trace, symptom = evidence.trace, symptom_of(evidence.verdict)
    if len(trace.program.calls) != 1:
        return
    (call,) = trace.program.calls
    facts = trace.facts[call.id]
    for failure, theirs in known:
        if len(theirs.calls) != 1 or isinstance(theirs.calls[0].op, Group) or not theirs.origin:
            continue
        if not _explains_numbers(theirs.calls[0], facts):
            continue
        # Nothing is known of this operator's other spellings.
        spellings = (value_of(facts, Property.SPELLING) or "",) if theirs.calls[0].spellings else ()
        ours = replace(theirs, calls=(replace(theirs.calls[0], op=call.op, spellings=spellings),))
        is_alike = ours.explains(trace, symptom) and signature("", ours) == signature("", theirs)
        is_same_code = is_alike and theirs.origin.code and evidence.origin == theirs.origin
        if is_same_code and _fails_on_plainest_dtype(evidence, ours):
            yield KnownTrigger(failure, ours)


def _fails_on_plainest_dtype(evidence: Evidence, trigger: Trigger) -> bool:
    """Whether a single call also fails on the dtype that stands in the trigger's signature.

    A division that is wrong only on integers is not the bug of a product that is wrong on float64.
    """
    (facts,) = evidence.trace.facts.values()
    own, plainest = value_of(facts, Property.DTYPE), trigger.calls[0].plainest_dtype
    if not (own and plainest) or own == plainest:
        return True
    others = variants.applied(evidence.trace, [edit(cast, BY_NAME[own], BY_NAME[plainest])])
    return all(evidence.packs.alone(other.program).outcome is Outcome.FAIL for other in others)


def _explains_numbers(pattern: CallPattern, facts: Facts) -> bool:
    """Whether the pattern names each argument in which the call has a number for a tensor.

    A number takes a path of its own through most converters, and reducing a suspect keeps it.
    """
    numbers = {f.argument for f in facts if f.property is Property.TYPE and f.value != "tensor"}
    return numbers <= {fact.argument for fact in pattern.facts}


def _first_confirmed(evidence: Evidence, similar: Iterator[KnownTrigger]) -> Recognition | None:
    trace, verdict = evidence.trace, evidence.verdict
    tried: list[Trigger] = []
    for failure, trigger in similar:
        if verdict.kind is Kind.TIMEOUT:  # Each intervention would cost a wait.
            return Recognition(failure, trigger, trace)
        # A suspect has been cut, so if it has several calls, none of them fails alone.
        is_whole = len(trigger.calls) >= min(len(trace.program.calls), 2)
        if is_whole and trigger not in tried and len(tried) < _MAX_INTERVENTIONS:
            tried.append(trigger)
            if recognition := _intervene(evidence, failure, trigger):
                return recognition
    return None


def _intervene(evidence: Evidence, failure: int, trigger: Trigger) -> Recognition | None:
    trace, packs = evidence.trace, evidence.packs
    if not is_packable(trace.program) and trace.program.calls:
        return None  # Its variants are too large to build. It is asked about again once shrunk.
    *_, only = chain([trace], shrink(trace, _Meets(trigger), [CALLS]))
    if only is trace:
        return Recognition(failure, trigger, only)  # It has nothing that a second bug could need.
    without = next((new for new in variants.plainer(trace) if not trigger.matches(new)), None)
    asked = [only, without] if without else [only]
    shown, *rest = packs.packed([each.program for each in asked])
    if not trigger.symptom.covers(symptom_of(shown)):
        return None
    remains = (without, rest[0]) if without and symptom_of(rest[0]) else None
    return Recognition(failure, trigger, only, remains)


@dataclass(frozen=True)
class _Meets:
    """A predicate for the shrinker that costs no backend run.

    It only lets notable facts go. Other edits, such as a smaller kernel, could hide the failure.
    """

    trigger: Trigger

    def admits(self, candidate: Trace) -> bool:
        return self.trigger.matches(candidate)

    def batch_size(self, best: Trace, misses: int) -> int:
        return 64

    def holding(self, candidates: Sequence[Trace], best: Trace) -> list[Trace]:
        return [each for each in candidates if variants.loses_notable_fact(best, each)]
