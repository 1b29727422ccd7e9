from dataclasses import replace
from random import Random

import pytest
import torch
from torch.utils._pytree import tree_leaves

from strategies.catalogue import selection
from strategies.eager.interpreter import InvalidProgramError
from strategies.eager.trace import trace, try_trace
from strategies.edits.excerpt import excerpt
from strategies.edits.modes import varying, with_dynamic_shapes
from strategies.errors import InputError
from strategies.generate.sampling import sample
from strategies.generate.strategy import programs, tensors
from strategies.program.model import Slice
from strategies.program.pack import pack
from strategies.source.render import source
from tests.written import Writer, body

pytestmark = pytest.mark.filterwarnings("ignore")


def outputs(program, *extra, grad=False):
    scope = {}
    exec(source(program), scope)
    with torch.set_grad_enabled(grad):
        returned = scope["Model"]()(*scope["get_inputs"](*extra))
    return [value for value in tree_leaves(returned) if isinstance(value, torch.Tensor)]


def assert_equal(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)


@pytest.fixture(scope="module")
def drawn():
    return sample(programs(nodes=(2, 8)), 250, seed=0)


def test_the_source_computes_what_was_drawn(drawn):
    for program in drawn:
        interpreter = trace(program).interpreter
        expected = [interpreter[ref] for ref in program.outputs]
        assert_equal(outputs(program), [v for v in expected if isinstance(v, torch.Tensor)])


def test_a_write_beside_a_weight_runs_outside_no_grad():
    w = Writer()
    weight, out = w.holding(torch.ones(2), "parameter"), w.input(2)
    w.call("add", w.holding(torch.ones(2)), other=weight, out=out)
    assert outputs(w.program(out), grad=True)[0].tolist() == [2, 2]


def test_a_pack_computes_what_its_members_do(drawn):
    members = drawn[:40]
    assert_equal(outputs(pack(members)), [out for member in members for out in outputs(member)])


def test_a_seed_gives_the_same_programs(drawn):
    again = sample(programs(nodes=(2, 8)), 20, seed=0)
    assert list(map(source, again)) == list(map(source, drawn[:20]))


def test_filters_are_kept_to():
    for program in sample(programs("Conv2d, F.relu", "fp16", nodes=3), 30, seed=0):
        assert len(program.calls) == 3
        assert {call.op for call in program.calls} <= {"conv2d", "relu"}
        assert {leaf.dtype for leaf in program.leaves} == {torch.float16}


def test_tensors_keep_to_their_filters_and_vary_in_layout():
    drawn = sample(tensors("int8, bool", rank=(2, 3)), 100, seed=0)
    assert {(t.dtype, t.ndim) for t in drawn} == {
        (dtype, rank) for dtype in (torch.int8, torch.bool) for rank in (2, 3)
    }
    assert not all(tensor.is_contiguous() for tensor in drawn)


def test_no_size_makes_a_call_resize_its_out():
    w = Writer()
    program = w.program(w.call("neg", w.input(3), out=w.input(3)))
    assert try_trace(both := varying(program, {3}))
    assert not try_trace(both.with_leaves(program.leaves[0]))
    w = Writer()
    assert not try_trace(varying(w.program(w.call("ones", None, size=(3,), out=w.input(3))), {3}))


def test_a_dynamic_program_runs_at_other_sizes():
    w = Writer()
    program = w.program(w.call("add", w.input(3, 1), other=w.input(3, 1)))
    assert outputs(with_dynamic_shapes(program, Random(0)), 4)[0].shape == (7, 1)
    w = Writer()
    assert (
        with_dynamic_shapes(w.program(w.call("reshape", w.input(3), shape=(3, 1))), Random(0))
        is None
    )


def test_an_excerpt_keeps_the_values_and_the_aliasing_at_the_cut():
    w = Writer()
    base = w.call("neg", w.holding(torch.tensor([1.0, 2.0, 3.0])))
    view = w.call("getitem", base, index=(Slice(1),))
    write = w.call("mul", view, "Tensor.mul_", other=10)
    read = w.call("abs", base)
    part = excerpt(w.program(read), {write.id, read.id})
    assert body(source(part))[3] == "base0 = torch.tensor([-1.0, -2.0, -3.0])"
    assert outputs(part)[0].tolist() == [1, 20, 30]


@pytest.mark.parametrize(
    "write",
    [
        lambda w, x: w.call("add", w.call("expand", x, size=(2, 4)), "Tensor.add_", other=1),
        lambda w, x: w.call(
            "add",
            w.call("getitem", x, index=(Slice(0, 3, 2),)),
            "Tensor.add_",
            other=w.call("getitem", x, index=(Slice(1, 3),)),
        ),
    ],
)
def test_a_write_with_no_promised_result_is_no_program(write):
    w = Writer()
    with pytest.raises(InvalidProgramError, match=r"overlaps itself|what it is writing"):
        trace(w.program(write(w, w.input(4))))


def test_nothing_depends_on_whether_a_reshape_copies():
    def write_after(view):
        w = Writer()
        x = w.input(2, 3)
        flat = w.call("flatten", w.call(view, x))
        w.call("add", x, "Tensor.add_", other=1)
        return trace(w.program(flat))

    assert write_after("detach")
    with pytest.raises(InvalidProgramError, match="may or may not have copied"):
        write_after("t")


def test_no_alias_writes_to_an_input_with_a_gradient():
    w = Writer()
    x = w.input(2)
    w.call("zero", w.call("detach", x), "Tensor.zero_")
    program = w.program(x)
    assert try_trace(program)
    assert not try_trace(program.with_leaves(replace(program.leaf(x.id), requires_grad=True)))


def test_an_index_is_in_range_even_beside_an_empty_slice():
    def select(position):
        w = Writer()
        index = (w.holding(torch.tensor([position])), Slice(1, 0))
        return trace(w.program(w.call("getitem", w.input(2, 3), index=index)))

    assert select(1)
    with pytest.raises(InvalidProgramError, match="out of bounds"):
        select(2)


def test_a_strided_out_is_only_for_kernels_that_follow_strides():
    def into_a_transpose(op):
        w = Writer()
        out = w.call("t", w.input(3, 3))
        w.call(op, w.input(3, 3), out=out)
        return trace(w.program(out))

    assert into_a_transpose("neg")
    with pytest.raises(InvalidProgramError, match="strided `out`"):
        into_a_transpose("tril")


@pytest.mark.parametrize(
    "typed",
    ["conv2d", "Conv2d", "F.conv2d", "aten.conv2d", "torch.nn.Conv2d", " aten::conv2d.default,"],
)
def test_operators_as_people_type_them(typed):
    assert selection.operators(typed) == ("conv2d",)


def test_aliases_modules_and_dtypes_as_people_type_them():
    assert selection.operators("BatchNorm2d, multiply add_") == ("batch_norm", "mul", "add")
    assert selection.dtypes("fp16, torch.half,BF16") == ("float16", "bfloat16")


def test_an_unknown_name_gets_the_nearest():
    with pytest.raises(InputError, match="Did you mean softmax"):
        selection.operators("softmx")
    with pytest.raises(InputError, match="Did you mean float32"):
        selection.dtypes("flaot32")
