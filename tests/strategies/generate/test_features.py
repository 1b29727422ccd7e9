import json
import re
from dataclasses import replace
from random import Random

import pytest
import torch
from torch.utils._pytree import tree_leaves

from strategies.catalogue.declarations import catalogue, operators_with
from strategies.eager.trace import trace
from strategies.edits.invalid import as_invalid, spoiled
from strategies.edits.modes import with_gradients
from strategies.encoding import decode, encode
from strategies.errors import InputError
from strategies.features import Feature, parse_features
from strategies.generate.blocks import BLOCKS
from strategies.generate.sampling import sample
from strategies.generate.strategy import programs
from strategies.program.pack import pack
from strategies.source.render import source
from tests.strategies.drawn import draws
from tests.written import Writer

pytestmark = pytest.mark.filterwarnings("ignore")


def outputs(program):
    scope = {}
    exec(source(program), scope)
    with torch.no_grad():
        return tree_leaves(scope["Model"]()(*scope["get_inputs"]()))


@pytest.fixture(scope="module")
def drawn():
    return sample(programs(nodes=(1, 8), features="all"), 120, seed=0)


def test_a_program_survives_its_case_file(drawn):
    for program in drawn:
        read = decode(json.loads(json.dumps(encode(program))))
        assert source(trace(read).program) == source(program)


def test_programs_with_features_can_be_packed(drawn):
    members = [program for program in drawn if not (program.repeats or program.autocast)][:30]
    assert len(trace(pack(members)).facts) == sum(len(member.calls) for member in members)


def test_no_feature_is_drawn_unless_it_is_asked_for():
    for program in sample(programs(nodes=(1, 8)), 150, seed=1):
        assert not any(catalogue()[call.op].feature for call in program.calls)
        assert not (program.numbers or program.repeats or program.autocast)
        assert {call.op for call in program.calls} <= operators_with().keys()


@pytest.mark.parametrize(
    ("features", "ops", "pattern"),
    [
        ("numbers,repeats", "mul clamp", r"n0 = \S+ \+ extra"),
        ("sizes", "mul size", r"= (float|int)\(t\d\)"),
        ("sizes", "zeros size", r"zeros\(.*\bt\d"),
        ("repeats", "add", r"\.mT\.contiguous\(\)\.mT"),
        ("repeats", "add", r"extra == 1:\n +y = x\n"),
        ("data-dependent", "mul item", r"\.item\(\)"),
        ("control-flow", "sin if_else", r"(size|shape|numel).*\n(.*\n)* +if t\d:"),
        ("autograd", "grad custom_function", r"return \w+\.apply\(a.*\n.*torch\.func\.grad"),
        ("autocast", "mm", "AUTOCAST_AROUND_CALL"),
        ("extra-ops", "copy_within", r"x\[.+\] = x\[.+\]"),
    ],
)
def test_a_form_is_drawn(features, ops, pattern):
    filters = dict(ops=ops, features=features, nodes=(2, 5))
    assert draws(lambda program: re.search(pattern, source(program)), **filters)


@pytest.mark.parametrize("ops", ["rsqrt", "topk", "conv2d", "softmax tril", "cos neg", "silu"])
def test_blocks_hold_the_calls_of_real_networks(ops):
    def holds(program):
        return set(ops.split()) <= {call.op for call in program.calls}

    assert draws(holds, tries=30 * len(BLOCKS), features="blocks", nodes=(14, 16))


def test_limited_dtypes_give_only_such_data():
    ops = "arange full linspace tensor eye add sum cumsum clone"
    for program in sample(programs(ops, "float32", (1, 3)), 150, seed=0):
        assert {output.dtype for output in outputs(program)} == {torch.float32}, source(program)


def test_an_index_is_not_used_as_data_of_another_dtype():
    for program in sample(programs("argmax neg", "float32", 2), 30, seed=0):
        held = (fact.value for facts in trace(program).facts.values() for fact in facts)
        assert "int64" not in held


def test_an_invalid_call_names_the_check_that_it_fails():
    w = Writer()
    valid = w.program(w.call("index_select", w.input(3), dim=0, index=w.holding(torch.tensor([1]))))
    found = filter(None, map(as_invalid, spoiled(valid, Random(0))))
    checks = {each.program.invalid for each in found}
    assert checks == {"an index out of range", "a dimension out of range"}
    assert as_invalid(valid) is None


def test_features_are_named_as_people_type_them():
    assert parse_features("Control_Flow, numbers") == {Feature.CONTROL_FLOW, Feature.NUMBERS}
    with pytest.raises(InputError, match="Did you mean autocast"):
        parse_features(["autocats"])


def test_a_later_call_may_not_overwrite_what_a_backward_pass_needs():
    w = Writer()
    state = w.holding(torch.ones(2), "buffer")
    w.call("add", state, "Tensor.add_", other=1)
    once = w.program(w.call("mul", w.input(2), other=state))
    assert with_gradients(once)
    assert with_gradients(replace(once, repeats=True)) is None


def test_a_buffer_may_not_carry_a_graph_from_call_to_call():
    w = Writer()
    state = w.holding(torch.ones(2), "buffer")
    w.call("add", state, "Tensor.add_", other=w.input(2))
    assert with_gradients(w.program(state))
    assert with_gradients(replace(w.program(state), repeats=True)) is None


def test_a_module_that_cannot_be_made_is_no_invalid_call():
    w = Writer()
    call = w.call("hardtanh", w.input(2), "nn.Hardtanh", min_val=1.0, max_val=-1.0)
    assert as_invalid(w.program(call)) is None
