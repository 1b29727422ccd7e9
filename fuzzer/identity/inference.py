"""Infers a trigger, by varying a shrunk program and seeing which variants still fail."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain

from fuzzer.identity.groups import groups_of, stand_ins
from fuzzer.shrink.predicate import FailurePredicate
from fuzzer.triggers.symptom import Symptom, symptom_of
from fuzzer.triggers.trigger import CallPattern, Group, Trigger, arranged
from fuzzer.verdict import Kind, Verdict
from strategies.catalogue.declarations import written
from strategies.eager.facts import Fact, Facts, Property, is_notable, value_of
from strategies.eager.inspection import program_facts
from strategies.eager.interpreter import shares_storage
from strategies.eager.trace import Trace
from strategies.edits import variants
from strategies.edits.edit import Edit
from strategies.program.model import Call, Ref

_MAX_CALLS = 4  # A longer program is not varied. Its trigger holds all its notable facts.
# Two unlike spellings or dtypes that both fail stand for all the others.
_SAMPLE = 2
_PLAIN = Fact(Property.DTYPE, value="float32")
_RETURNS_OPERAND = Fact(Property.RETURNS_OPERAND)
# Some calls cannot be written without these, and then it is the call that matters.
_FORMS = frozenset({Fact(Property.NO_INPUTS), Fact(Property.RETURNS_INPUT)})


def infer(failing: Sequence[Trace], predicate: FailurePredicate, verdict: Verdict) -> Trigger:
    """`failing` holds the programs that the shrinker went through, the final one last."""
    trace, symptom = failing[-1], symptom_of(verdict)
    assert symptom
    program = trace.program
    facts = program_facts(program) - (_FORMS if program.calls else set())
    # A fact that any failing program lacked is not needed, whatever happens without it now.
    common = {
        id: held.intersection(*(each.facts.get(id, held) for each in failing))
        for id, held in trace.facts.items()
    }
    if len(program.calls) > _MAX_CALLS:
        patterns = [CallPattern(call.op, _notable(trace.facts[call.id])) for call in program.calls]
    else:
        plainer = variants.plainer(trace)
        calls = [
            _variants(call, common[call.id], trace, plainer, predicate) for call in program.calls
        ]
        # Most answers come from one pack, which the predicate remembers.
        predicate.answers([each for call in calls for each in call.first()], trace, likely=True)
        patterns = [_pattern(call, trace, predicate) for call in calls]
        if _has_no_one_site(patterns, facts, calls, predicate):
            symptom = Symptom(symptom.kind)
    return Trigger(symptom, arranged(patterns, program.calls), tuple(sorted(facts)))


@dataclass
class _Variants:
    """The programs in which one call is varied."""

    call: Call
    spellings: list[Trace]
    dtypes: list[Trace]
    lacking: dict[Fact, Trace] = field(default_factory=dict)
    stand_ins: dict[Group, list[Trace]] = field(default_factory=dict)

    def first(self) -> Iterator[Trace]:
        """Yield those that are always asked about. The rest depend on the answers."""
        yield from chain(self.spellings[:_SAMPLE], self.dtypes[:_SAMPLE], self.lacking.values())
        yield from (members[0] for members in self.stand_ins.values())


def _variants(
    call: Call, common: Facts, trace: Trace, plainer: list[Trace], predicate: FailurePredicate
) -> _Variants:
    facts = trace.facts[call.id]

    def built(edits: Iterable[Edit]) -> list[Trace]:
        return [new for new in variants.applied(trace, edits) if not predicate.is_avoided(new)]

    def isolated(edits: Iterable[Edit]) -> list[Trace]:
        """Leave out variants that lose a notable fact too, since that could be why they pass."""
        return [
            new
            for new in built(edits)
            if not any(is_notable(x) and x not in _FORMS for _, x in variants.lost(trace, new))
        ]

    def lacking(fact: Fact, candidates: list[Trace]) -> Iterator[Trace]:
        return (new for new in candidates if fact not in new.facts.get(call.id, facts))

    dtypes = isolated(variants.other_dtypes(facts))
    if predicate.verdict.kind is Kind.TIMEOUT:  # Each variant that hangs costs a wait.
        return _Variants(call, [], dtypes[:_SAMPLE])
    found = _Variants(call, built(variants.other_spellings(call, facts)), dtypes)
    for fact in sorted(common):
        if is_notable(fact):
            candidates = plainer
        elif not _leaf_operands(call, trace):
            continue  # It follows from the calls before, and is reported with them.
        else:
            candidates = isolated(variants.without(fact, call, trace))
        if variant := next(lacking(fact, candidates), None):
            found.lacking[fact] = variant
    for group in groups_of(call, facts, trace.program):
        if len(members := built(stand_ins(call, group))) >= _SAMPLE:
            found.stand_ins[group] = members
    return found


def _pattern(varied: _Variants, trace: Trace, predicate: FailurePredicate) -> CallPattern:
    call = varied.call

    def failing(property: Property, others: list[Trace]) -> tuple[str, ...]:
        """Return the values of a property with which it fails, or none if it never passed."""

        def answers(traces: list[Trace]) -> list[bool | None]:
            found = predicate.answers(traces, trace, likely=True)
            if property is not Property.SPELLING:
                # A title that names no dtype says that float32 fails, so that must have been seen.
                return [
                    bool(fails) if _PLAIN in each.facts[call.id] else fails
                    for each, fails in zip(traces, found, strict=True)
                ]
            # A spelling that gives another wrong result for the same call has another bug.
            pairs = zip(traces, found, strict=True)
            return [fails and predicate.gives_same_result(each, trace) for each, fails in pairs]

        if all(answers(others[:_SAMPLE])) or False not in (found := answers(others)):
            return ()
        shown = [trace, *(other for other, fails in zip(others, found, strict=True) if fails)]
        return tuple(sorted({value_of(each.facts[call.id], property) or "" for each in shown}))

    needed = {fact for fact in trace.facts[call.id] if _is_needed(fact, varied, trace, predicate)}
    dtypes = failing(Property.DTYPE, varied.dtypes)
    for group, members in varied.stand_ins.items():
        if _stands_for(group, members, trace, predicate):
            shared = needed.intersection(*(member.facts[call.id] for member in members))
            return CallPattern(group, tuple(sorted(shared)), (), dtypes)
    if _passes_on_a_write(call, trace):
        # Its arguments and its spelling are only ways to make it return its operand.
        return CallPattern(call.op, (_RETURNS_OPERAND,), (), dtypes)
    spellings = failing(Property.SPELLING, varied.spellings)
    return CallPattern(call.op, tuple(sorted(needed)), spellings, dtypes)


def _stands_for(
    group: Group, members: list[Trace], trace: Trace, predicate: FailurePredicate
) -> bool:
    """Whether the stand-ins fail alike. A group can hide other bugs, so each runs outside a pack.

    For a single call, or for "any operator", all of them must. Otherwise the other calls keep the
    trigger narrow, so it is enough that more fail alike than pass. The first one must not pass.
    """
    if predicate.answers(members[:1], trace) == [False]:
        return False
    answers = map(predicate.answer_alone, members)
    if group is Group.OPERATOR or len(trace.program.calls) == 1:
        return all(answers)
    votes = Counter(answers)
    return votes[True] > votes[False]


def _has_no_one_site(
    patterns: list[CallPattern], facts: Facts, calls: list[_Variants], predicate: FailurePredicate
) -> bool:
    """Whether every call stands for a group, whose members may raise at sites of their own.

    If the program as a whole needs something, that is the mistake, and a call only notices it.
    """
    groups = [pattern.op for pattern in patterns if isinstance(pattern.op, Group)]
    if not groups or len(groups) < len(calls):
        return False
    members = (x for group, call in zip(groups, calls, strict=True) for x in call.stand_ins[group])
    failing = filter(predicate.answer_alone, members)
    return bool(facts) or not all(map(predicate.holds_alone, failing))


def _passes_on_a_write(call: Call, trace: Trace) -> bool:
    """Whether the call returns its operand, and a later call writes to that."""
    if _RETURNS_OPERAND not in trace.facts[call.id]:
        return False
    values, calls = trace.interpreter, trace.program.calls
    targets = (values[ref] for later in calls[calls.index(call) :] for ref in written(later))
    return any(shares_storage(target, values[Ref(call.id)]) for target in targets)


def _is_needed(fact: Fact, varied: _Variants, trace: Trace, predicate: FailurePredicate) -> bool:
    if fact in varied.lacking:
        (fails,) = predicate.answers([varied.lacking[fact]], trace)
        # A refusal, or another failure, says nothing about this one.
        return is_notable(fact) if fails is None else not fails
    # The fact could not be removed, so it is kept, to be safe. The exception is a property of
    # another call's result, which comes with that call.
    reads_leaves = _leaf_operands(varied.call, trace) == varied.call.operands
    return is_notable(fact) and (reads_leaves or _is_of_call(fact))


def _leaf_operands(call: Call, trace: Trace) -> tuple[Ref, ...]:
    return tuple(ref for ref in call.operands if ref.id in trace.interpreter.leaves)


def _is_of_call(fact: Fact) -> bool:
    return bool(fact.argument) or fact.property is Property.IN_PLACE


def _notable(facts: Facts) -> tuple[Fact, ...]:
    return tuple(sorted(filter(is_notable, facts)))
