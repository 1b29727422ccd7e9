"""Varies a shrunk program to learn which of its traits the failure needs."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from functools import partial

import torch

from fuzzer.identity.trigger import (
    ANY_BINARY,
    ANY_OPERATOR,
    ANY_OUT,
    ANY_VIEW,
    ANY_WRITE,
    Need,
    Trigger,
)
from fuzzer.shrink.calls import exchanged, omitting, passing, respelled
from fuzzer.shrink.crash_guard import CrashGuard
from fuzzer.shrink.edits import Edit, edit
from fuzzer.shrink.predicate import FailurePredicate
from fuzzer.shrink.shapes import cast
from fuzzer.verdict import Outcome
from strategies.catalogue.declarations import catalogue, written
from strategies.catalogue.spelling import Module
from strategies.coverage import DTYPE
from strategies.dtypes import ALL, BY_NAME, name_of
from strategies.eager import facts
from strategies.eager.facts import (
    Facts,
    argument_of,
    is_about_argument,
    is_about_number,
    is_notable,
    whole_facts,
)
from strategies.eager.trace import Trace
from strategies.program.model import Argument, Call, Leaf, Program, Ref

Question = tuple[int, str, str]  # a call, what is varied, and to what
Answers = dict[str, dict[str, bool]]  # of one call: whether it still fails, by what and to what

_MAX_CALLS = 4  # a longer program has a trigger of its plain facts
_UNLIKE_FIRST = tuple(dict.fromkeys((torch.float32, torch.int64, torch.float16, *ALL)))
_OF_A_HANG = {("dtype", "float32"), ("dtype", "int64"), ("fact", facts.KEYWORD)}

# Unrelated members of each class. The failure belongs to the class if it stays with all of them.
_STAND_INS: Mapping[str, Mapping[str, Mapping[str, Argument]]] = {
    ANY_OPERATOR: {"torch.add": {"other": 1}, "torch.flip": {"dims": (0,)}, "torch.neg": {}},
    ANY_WRITE: {
        "Tensor.add_": {"other": 1},
        "Tensor.mul_": {"other": 2},
        "Tensor.fill_": {"value": 7},
    },
    ANY_VIEW: {
        "torch.unsqueeze": {"dim": 0},
        "torch.transpose": {"dim0": 0, "dim1": -1},
        "torch.narrow": {"dim": 0, "start": 0, "length": 1},
    },
    ANY_OUT: {"torch.add": {"other": 1}, "torch.mul": {"other": 2}, "torch.neg": {}},
    ANY_BINARY: {"torch.add": {}, "torch.mul": {}, "torch.maximum": {}},
}


def infer(trace: Trace, predicate: FailurePredicate) -> Trigger:
    program = trace.program
    answers: dict[int, Answers] = {call.id: defaultdict(dict) for call in program.calls}

    def ask(variants: dict[Question, Trace]) -> None:
        verdicts = predicate.verdicts(list(variants.values()), trace, likely=True)
        for (id, what, to), verdict in zip(variants, verdicts, strict=True):
            if what in _STAND_INS and predicate.shows(verdict):
                # A whole class would hide many other bugs, so a pack's word is not enough.
                verdict = predicate.alone(variants[id, what, to].program)
            # A refusal, or another failure, says nothing of this one.
            if predicate.shows(verdict) or verdict.outcome is Outcome.PASS:
                answers[id][what][to] = predicate.shows(verdict)

    first, rest = _variants(trace, predicate)
    ask(first)
    ask({(id, what, to): v for (id, what, to), v in rest.items() if _is_open(what, answers[id])})
    needs = tuple(_need(call, trace, answers[call.id]) for call in program.calls)
    # These two come with some calls by necessity, and then the calls are what is needed.
    implied = {facts.NO_INPUTS, facts.RETURNS_INPUT} if needs else set()
    return Trigger(predicate.symptom, needs, tuple(sorted(whole_facts(program) - implied)))


def _variants(trace: Trace, predicate: FailurePredicate) -> tuple[dict[Question, Trace], ...]:
    """The few that mostly settle each matter, and the rest."""
    first: dict[Question, Trace] = {}
    rest: dict[Question, Trace] = {}
    program = trace.program
    changes = {
        question: change
        for call in (program.calls if len(program.calls) <= _MAX_CALLS else ())
        for question, change in _questions(call, trace)
        if not predicate.hangs or question[1:] in _OF_A_HANG
    }
    with closing(CrashGuard()) as guard:
        safe = guard.kept([*changes.items()], partial(_varied, program))
    for question, change in safe:
        if (variant := change(program)) and predicate.is_fair(variant):
            what, asked = question[1], sum(other[:2] == question[:2] for other in first)
            is_first = what == "fact" or asked < (1 if what in _STAND_INS else 2)
            (first if is_first else rest)[question] = variant
    return first, rest


def _varied(program: Program, variation: tuple[Question, Edit]) -> Trace | None:
    return variation[1](program)


def _is_open(what: str, answers: Answers) -> bool:
    """One stand-in that passes rules out its class. Two unlike variants that fail stand for all."""
    fails = list(answers[what].values())
    return all(fails) if what in _STAND_INS else fails != [True, True]


def _questions(call: Call, trace: Trace) -> Iterator[tuple[Question, Edit]]:
    held, operator = trace.facts[call.id], catalogue()[call.op]
    for spelling in sorted(operator.spellings.values(), key=lambda s: not isinstance(s, Module)):
        if spelling.name != call.spelling and spelling.writes == (facts.IN_PLACE in held):
            yield (call.id, "spelling", spelling.name), edit(respelled, call.id, spelling.name)
    if (dtype := _dtype(held)) and any(leaf.dtype == dtype for leaf in trace.program.leaves):
        for other in (other for other in _UNLIKE_FIRST if other != dtype):
            yield (call.id, "dtype", name_of(other)), edit(cast, dtype, other)
    if facts.KEYWORD in held:
        yield (call.id, "fact", facts.KEYWORD), edit(passing, call.id, 99)
    for fact in (fact for fact in held if fact.startswith(facts.RANK)):
        yield (call.id, "fact", fact), edit(_with_another_axis, call.id)
    for fact in filter(is_about_number, held):
        yield (call.id, "fact", fact), edit(exchanged, call.id, argument_of(fact), dtype)
    for group in _classes(call, trace):
        for name in _STAND_INS[group]:
            if name.partition(".")[2].removesuffix("_") != call.op:
                yield (call.id, group, name), edit(_standing_in, call.id, group, name)


def _classes(call: Call, trace: Trace) -> Iterator[str]:
    if "out" in call.arguments:
        yield ANY_OUT
        return
    if not isinstance(call.arguments.get("input"), Ref):
        return
    if facts.IN_PLACE in trace.facts[call.id]:
        yield ANY_WRITE
        return
    yield ANY_OPERATOR
    if catalogue()[call.op].view and len(trace.program.calls) > 1:
        yield ANY_VIEW
    if "other" in call.arguments and Need(ANY_BINARY).is_met(call.op, frozenset()):
        yield ANY_BINARY


def _need(call: Call, trace: Trace, answers: Answers) -> Need:
    held, varied = trace.facts[call.id], answers["fact"]
    kept = {fact for fact in held if not fact.startswith((facts.SPELLING, DTYPE))}
    # These stay only where the call passed without them.
    doubtful = (f for f in kept if f.startswith((facts.KEYWORD, facts.RANK)) or is_about_number(f))
    kept -= {fact for fact in doubtful if varied.get(fact, True)}
    if any(leaf.role != "input" for leaf in trace.program.leaves) and call.spelling[:3] == "nn.":
        kept.discard(facts.WEIGHT)
    operands = {ref.id for ref in call.operands}
    if all(leaf.is_compact for leaf in trace.program.leaves if leaf.id in operands):
        kept.discard(facts.STRIDED)  # it comes with the view before, which is a need itself
    dtypes = _failing(answers["dtype"], name_of(_dtype(held) or torch.float32))
    for group in _STAND_INS:
        stand_ins = answers[group]
        if len(stand_ins) >= 2 and all(stand_ins.values()):
            general = {f for f in kept if not is_about_argument(f) or group == ANY_BINARY}
            general -= {facts.KEYWORD}
            if group == ANY_OUT:  # its stand-ins shared nothing else with the call
                general = {facts.OUT} | (general & {facts.STRIDED, facts.SCALAR, facts.EMPTY})
            return Need(group, _sorted(general), _sorted(_key(general)), (), dtypes)
    key = _key(kept) - {f for f in kept if _is_unavoidable(f, held, call, trace.program)}
    if facts.KEYWORD in kept:
        # Whichever argument showed it, the fault is in how keywords are read.
        key = {facts.KEYWORD, *(fact for fact in key if not is_about_argument(fact))}
        key.discard(facts.NAMED)
    if facts.POSITIONAL in kept:  # and here in how positions are
        key = {fact for fact in key if not fact.endswith(facts.AS_DEFAULT)}
    spellings = _failing(answers["spelling"], call.spelling)
    return Need(call.op, _sorted(kept), _sorted(key), spellings, dtypes)


def _key(kept: set[str]) -> set[str]:
    return {fact for fact in kept if is_notable(fact) or is_about_number(fact)}


def _is_unavoidable(fact: str, held: Facts, call: Call, program: Program) -> bool:
    """An argument without which eager refuses the call was never shown to matter."""
    is_given = is_about_argument(fact) and f".{argument_of(fact)}=…" in held
    return is_given and edit(omitting, call.id, (argument_of(fact),))(program) is None


def _failing(answers: dict[str, bool], own: str) -> tuple[str, ...]:
    """The variants that fail; none, which means any, if no variant passed."""
    failing = {own, *(variant for variant, fails in answers.items() if fails)}
    return () if all(answers.values()) else _sorted(failing)


def _sorted(items: set[str]) -> tuple[str, ...]:
    return tuple(sorted(items))


def _dtype(held: Facts) -> torch.dtype | None:
    return next((BY_NAME.get(f.removeprefix(DTYPE)) for f in held if f.startswith(DTYPE)), None)


def _with_another_axis(program: Program, id: int) -> Program:
    """In front of the call's first operand, as a batch would be."""
    call = program.call(id)
    leaf = program.leaf(call.operands[0].id)
    if not leaf.is_compact or leaf.dynamic or any("dim" in key for key in call.arguments):
        raise KeyError(id)
    return program.with_leaves(leaf.holding(leaf.tensor()[None]))


def _standing_in(program: Program, id: int, group: str, spelling: str) -> Program:
    old = program.call(id)
    given = {"input": old.arguments.get("input"), **_STAND_INS[group][spelling]}
    if group == ANY_BINARY:
        given["other"] = old.arguments["other"]
    op = spelling.partition(".")[2].removesuffix("_")
    if group == ANY_OUT:
        # The operator may have no `input`, or one of another shape, so both are new.
        out = program.leaf(written(old)[0].id)
        source = Leaf.of(program.next_id, torch.full(out.shape, 3, dtype=out.dtype))
        call = Call(id, op, spelling, {**given, "input": Ref(source.id), "out": Ref(out.id)})
        return replace(program.with_leaves(source), outputs=(Ref(out.id),)).with_call(call)
    whole = program.rewired(lambda ref: Ref(id) if ref.id == id else ref)
    return whole.with_call(Call(id, op, spelling, given))
