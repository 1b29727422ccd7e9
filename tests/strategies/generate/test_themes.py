from itertools import islice, product
from random import Random

import pytest
import torch
from hypothesis import strategies as st

from strategies.catalogue.declarations import catalogue, operators_with, written
from strategies.dtypes import ALL
from strategies.eager.trace import try_trace
from strategies.generate.choices import Choices
from strategies.generate.sampling import sample, stream
from strategies.generate.strategy import Bias, menu_of, programs
from strategies.generate.themes import draw_theme
from strategies.program.model import Ref
from strategies.source.render import source


@pytest.fixture(scope="module")
def themed():
    menu = menu_of(operators_with(), Bias())
    themes = (draw_theme(Random(seed), menu, ALL) for seed in range(40))
    return [x for theme in themes for x in sample(programs(nodes=5, bias=Bias(theme=theme)), 3, 0)]


def data_leaves(drawn):
    """An index or a mask does not keep a call from interacting with the others."""
    return sum(leaf.dtype not in (torch.int64, torch.bool) for x in drawn for leaf in x.leaves)


def test_they_are_valid_and_have_far_fewer_leaves_than_plain_programs(themed):
    plain = sample(programs(nodes=5), len(themed), 0)
    assert sum(map(bool, map(try_trace, themed))) > 0.95 * len(themed)
    assert data_leaves(themed) < 0.7 * data_leaves(plain)


def test_copies_writes_and_constants_made_in_the_graph_are_common(themed):
    def share(holds):
        return sum(any(map(holds, program.calls)) for program in themed) / len(themed)

    assert share(lambda call: call.op == "clone") > 0.1
    assert share(written) > 0.3
    assert share(lambda call: written(call) and len(set(call.operands)) > 1) > 0.2
    assert share(lambda call: call.op == "tensor") > 0.05


def test_indices_are_made_in_the_graph_whatever_the_dtypes_of_the_theme():
    theme = draw_theme(Random(2), menu_of(["index_select"], Bias()), (torch.float32,))
    drawn = sample(programs("index_select,arange,tensor", nodes=4, bias=Bias(theme=theme)), 100, 0)
    makers = {
        maker.op
        for program in drawn
        for maker, call in product(program.calls, repeat=2)
        if call.arguments.get("index") == Ref(maker.id)
    }
    assert makers == {"arange", "tensor"}
    assert all(map(try_trace, drawn))


def test_a_constant_is_made_inside_a_branch():
    drawn = stream(programs("cond,add,mul,tensor", "float32", (3, 6)), 0)
    lines = (line for program in islice(drawn, 200) for line in source(program).splitlines())
    assert any(line.startswith(" " * 12) and "= torch.tensor(" in line for line in lines)


def test_an_overload_is_a_spelling_of_the_extra_operators():
    def spellings(features):
        drawn = sample(programs("add", nodes=4, features=features), 150, 0)
        return {call.spelling for program in drawn for call in program.calls}

    assert {"torch.ops.aten.add.Tensor", "torch.ops.aten.add.Scalar"} <= spellings("extra-ops")
    assert not any("aten" in each for each in spellings("none"))


def test_a_small_chance_is_not_rounded_to_zero():
    @st.composite
    def hits(draw):
        choices = Choices(draw)
        return sum(choices.chance(0.002) for _ in range(2000))

    assert 20 < sum(sample(hits(), 10, 0)) < 65


def test_a_view_is_also_spelled_as_the_overload_that_copies():
    drawn = sample(programs("narrow", nodes=1, bias=Bias(overloads=1)), 20, 0)
    assert "torch.ops.aten.narrow_copy.default" in {x.calls[0].spelling for x in drawn}


def test_an_overload_that_takes_a_number_is_not_given_a_tensor():
    overloads = catalogue()["add"].overloads
    arguments = {"input": Ref(0), "other": Ref(1)}
    assert overloads["torch.ops.aten.add.Tensor"].is_meant_for(arguments)
    assert not overloads["torch.ops.aten.add.Scalar"].is_meant_for(arguments)
    assert overloads["torch.ops.aten.add.Scalar"].is_meant_for(arguments | {"other": 2})


def test_a_theme_seldom_ends_on_a_view_that_nothing_uses(themed):
    last = [catalogue()[program.calls[-1].op] for program in themed]
    assert sum(each.family in ("views", "creation") for each in last) < 0.1 * len(last)
