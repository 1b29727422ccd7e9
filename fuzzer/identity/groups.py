"""Tests whether a failure belongs to a whole group of operators, by letting others stand in."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import torch

from fuzzer.triggers.trigger import Group
from strategies.catalogue.declarations import catalogue, written
from strategies.eager.facts import Fact, Facts, Property
from strategies.eager.inspection import spelling_facts
from strategies.edits.edit import Edit, edit
from strategies.program.model import Argument, Call, Leaf, Program, Ref

# Members of each group that have little in common, by spelling, with their other arguments.
_STAND_INS: Mapping[Group, Mapping[str, Mapping[str, Argument]]] = {
    Group.OPERATOR: {"torch.add": {"other": 1}, "torch.flip": {"dims": (0,)}, "torch.neg": {}},
    # Each of these changes a zero too, which is what a shrunk program often holds.
    Group.WRITE: {
        "Tensor.add_": {"other": 1},
        "Tensor.sub_": {"other": 3},
        "Tensor.fill_": {"value": 7},
    },
    Group.COMPARISON: {
        "Tensor.lt_": {"other": 1},
        "Tensor.ne_": {"other": 1},
        "Tensor.logical_not_": {},
    },
    Group.VIEW: {
        "torch.unsqueeze": {"dim": 0},
        "torch.transpose": {"dim0": 0, "dim1": -1},
        "torch.narrow": {"dim": 0, "start": 0, "length": 1},
    },
    Group.OUT: {"torch.add": {"other": 1}, "torch.mul": {"other": 2}, "torch.neg": {}},
    Group.BINARY: {"torch.add": {}, "torch.mul": {}, "torch.maximum": {}},
    Group.REDUCTION: {"torch.sum": {}, "torch.amax": {}, "torch.amin": {}},
}


def groups_of(call: Call, facts: Facts, program: Program) -> Iterator[Group]:
    """Yield the groups that this call could stand for, the widest first."""
    if "out" in call.arguments:
        yield Group.OUT
    elif not isinstance(call.arguments.get("input"), Ref):
        return
    elif Fact(Property.IN_PLACE) in facts:
        yield Group.WRITE
        if Group.COMPARISON.includes(call.op):  # Their results are cast as they are written.
            yield Group.COMPARISON
    else:
        yield Group.OPERATOR
        if len(program.calls) > 1:
            yield from (each for each in (Group.VIEW, Group.REDUCTION) if each.includes(call.op))
        if catalogue()[call.op].is_binary and "other" in call.arguments:
            yield Group.BINARY


def stand_ins(call: Call, group: Group) -> Iterator[Edit]:
    for spelling in _STAND_INS[group]:
        if _operator(spelling) != call.op:
            yield edit(_standing_in, call.id, group, spelling)


def _operator(spelling: str) -> str:
    return spelling.partition(".")[2].removesuffix("_")


def _standing_in(program: Program, id: int, group: Group, spelling: str) -> Program:
    old, op = program.call(id), _operator(spelling)
    given = {"input": old.arguments.get("input"), **_STAND_INS[group][spelling]}
    if group is Group.BINARY:
        given["other"] = old.arguments["other"]
    if group is Group.REDUCTION:
        given |= {key: old.arguments[key] for key in ("dim", "keepdim") if key in old.arguments}
    if group is Group.OUT:
        # The operator may have no `input`, or one of another shape, so the stand-in gets its own.
        out = program.leaf(written(old)[0].id)
        source = Leaf.of(program.next_id, torch.full(out.shape, 3, dtype=out.dtype))
        call = Call(id, op, spelling, {**given, "input": Ref(source.id), "out": Ref(out.id)})
        return replace(program.with_leaves(source), outputs=(Ref(out.id),)).with_call(call)
    single_result = program.rewired(lambda ref: Ref(id) if ref.id == id else ref)
    by_keyword = Fact(Property.REQUIRED_BY_KEYWORD) in set(spelling_facts(old))
    return single_result.with_call(Call(id, op, spelling, given, 0 if by_keyword else None))
