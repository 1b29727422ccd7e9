from dataclasses import replace

import pytest
import torch

from strategies.catalogue.declarations import operators_with
from strategies.dtypes import ALL
from strategies.eager.guard import holding
from strategies.edits.mutation import is_light, mutants
from strategies.edits.value_sets import suits, with_values
from strategies.generate.menu import Menu
from strategies.generate.sampling import sample
from strategies.generate.strategy import Bias, menu_of, programs
from strategies.program.model import Slice
from tests.written import Writer


@pytest.fixture(scope="module")
def drawn():
    w = Writer()
    parent = w.program(w.call("sum", w.call("mul", w.input(2, 3), other=2), dim=0))
    return sample(mutants([parent], menu_of(operators_with(), Bias()), ALL), 200, 0)


def test_most_mutants_are_valid(drawn):
    assert len(holding(is_light, drawn)) > 0.7 * len(drawn)


def test_calls_are_inserted_and_replaced_and_leaves_are_changed(drawn):
    valid = holding(is_light, drawn)
    chains = {tuple(call.op for call in program.calls) for program in valid}
    assert any(ops[0] == "mul" and ops[2:] == ("sum",) for ops in chains)
    assert any(
        ops[0] == "mul" and ops[1:] not in ((), ("sum",)) and len(ops) == 2 for ops in chains
    )
    leaves = [leaf for program in valid for leaf in program.leaves]
    assert len({leaf.dtype for leaf in leaves}) > 4 and len({leaf.shape for leaf in leaves}) > 10
    assert any(not leaf.is_compact for leaf in leaves)


def test_constants_move_and_operands_change_places(drawn):
    calls = (call for program in holding(is_light, drawn) for call in program.calls)
    assert {call.arguments.get("dim") for call in calls if call.op == "sum"} >= {-1, 0, 1}
    w = Writer()
    parent = w.program(w.call("sub", w.input(3), other=w.input(3)))
    found = sample(mutants([parent], menu_of(operators_with(), Bias()), ALL), 100, 0)
    assert any(x.calls[0].operands == parent.calls[0].operands[::-1] for x in found)


def test_a_slice_gets_other_bounds_and_steps():
    w = Writer()
    parent = w.program(w.call("getitem", w.input(8), index=(Slice(None, 4, None),)))
    found = sample(mutants([parent], Menu({}), ALL), 100, 0)
    assert any(x.start and x.step for each in found for x in each.calls[0].arguments["index"])


@pytest.mark.parametrize("op", ["gather", "embedding", "log", "remainder"])
def test_other_values_stay_within_the_domain_of_each_leaf(op):
    drawn = sample(programs(op, nodes=1, bias=Bias(is_plain=True)), 20, 0)
    pairs = [(x, with_values(x, palette, 1)) for x in drawn for palette in ("zeros", "extreme")]
    assert sum(old.leaves != new.leaves for old, new in pairs) > len(pairs) / 2
    assert len(holding(suits, [new for _, new in pairs])) > 0.8 * len(pairs)


def test_a_call_gains_an_argument_and_keeps_its_operands():
    w = Writer()
    x, y = w.input(3), w.input(3)
    parent = w.program(w.call("add", x, other=y))
    drawn = sample(mutants([parent], Menu({"add": 1}), (torch.float32,)), 200, 0)
    kept = (each.calls[0] for each in drawn if each.calls[0].id == parent.calls[0].id)
    assert any("alpha" in call.arguments and call.operands == (x, y) for call in kept)


def test_ties_include_the_constants_that_a_program_compares_with():
    w = Writer()
    program = w.program(w.call("eq", w.input(40, dtype=torch.bfloat16), other=0.7))
    program = program.with_leaves(replace(program.leaves[0], domain=(None, None)))
    assert (with_values(program, "ties", 0).leaves[0].tensor() == 0.7).any()
    assert not (with_values(program, "whole", 0).leaves[0].tensor() == 0.7).any()
