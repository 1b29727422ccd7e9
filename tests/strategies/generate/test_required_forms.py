"""Each form that translator and device teams test by hand is drawn, alone and among others."""

import pytest
import torch
from torch import Tensor

from strategies.dtypes import ALL
from strategies.eager.interpreter import shares_storage
from strategies.generate import strategy
from strategies.generate.sampling import sample
from strategies.program.model import Ref, Slice
from tests.strategies.drawn import ABSENT, Like, above, draws, steps, tensor

NONE = [ABSENT, None]
NUMBER = [int, float]
NNPACK = "_nnpack_spatial_convolution"
SYMBOLS = dict(add="+", sub="-", mul="*", div="/", floor_divide="//", pow="**", lt="<")


def several(value):
    return isinstance(value, tuple) and len(value) > 1


def subscript(test):
    return lambda index: any(map(test, index))


FORMS = [
    *(Like(op, bias=bias) for op in ("conv1d", "conv2d", "linear") for bias in (Tensor, NONE)),
    Like(NNPACK, padding=above(0)),
    Like(NNPACK, weight=lambda weight: weight.shape[2:] == (8, 8)),
    *map(Like, ("matmul", "bmm", "addmm")),
    Like("baddbmm", alpha=above(1), beta=above(1)),
    Like("baddbmm", alpha=0),
    Like("baddbmm", beta=0),
    *(
        Like(op, spelled)
        for op in ("relu", "relu6", "silu", "gelu", "sigmoid", "tanh", "softmax")
        for spelled in ("nn.", "F.")
    ),
    Like("max_pool2d", stride=above(1), padding=above(0), dilation=above(1)),
    Like("avg_pool2d", stride=above(1), padding=above(0), ceil_mode=True),
    Like("adaptive_avg_pool2d"),
    Like("interpolate", size=[int, tuple]),
    Like("interpolate", scale_factor=[float, tuple]),
    Like("batch_norm", "nn.BatchNorm2d", training=True, running_mean=Tensor),
    Like("batch_norm", "nn.BatchNorm2d", training=ABSENT, running_mean=Tensor),
    Like("layer_norm", "nn.LayerNorm", weight=Tensor),
    Like("group_norm", "nn.GroupNorm", weight=Tensor),
    *(Like("embedding", "nn.Embedding", input=tensor(rank=rank)) for rank in (1, 2)),
    Like("cross_entropy", weight=Tensor, ignore_index=int, reduction=["sum", "none"]),
    Like("scaled_dot_product_attention", attn_mask=NONE, is_causal=ABSENT),
    Like("scaled_dot_product_attention", is_causal=True),
    Like("scaled_dot_product_attention", attn_mask=tensor(torch.bool)),
    Like("scaled_dot_product_attention", attn_mask=tensor(torch.float32)),
    *(
        Like(op, f" {symbol} ", input=Tensor, **{"exponent" if op == "pow" else "other": other})
        for op, symbol in SYMBOLS.items()
        for other in (Tensor, NUMBER)
    ),
    Like("maximum", "torch.max", lambda step: step.call.spelling == "torch.max", other=Tensor),
    *map(Like, ("sin", "cos", "exp", "sqrt", "rsqrt", "round")),
    Like("neg", "-{input}"),
    Like("clamp", min=NUMBER, max=NUMBER),
    *(
        Like(op, dim=dim, keepdim=keepdim)
        for op in ("sum", "mean")
        for dim in (int, several)
        for keepdim in (ABSENT, True)
    ),
    *(Like(op, dim=ABSENT, other=ABSENT) for op in ("max", "min")),
    *(
        Like(op, dim=dim, keepdim=keepdim)
        for op in ("argmax", "argmin")
        for dim in (int, NONE)
        for keepdim in (ABSENT, True)
    ),
    Like("cumsum", dtype=torch.dtype),
    *(
        Like("aminmax", spelled, dim=dim, keepdim=keepdim)
        for spelled in ("torch.aminmax", "torch._aminmax")
        for dim, keepdim in ((ABSENT, ABSENT), (int, ABSENT), (int, True))
    ),
    Like("aminmax", out=several),
    *map(Like, ("flatten", "unsqueeze", "permute", "transpose", "reshape", "view", "expand")),
    *map(Like, ("split", "chunk")),
    *(Like("squeeze", dim=dim) for dim in (int, ABSENT)),
    Like("getitem", index=subscript(lambda item: isinstance(item, int))),
    Like("getitem", index=subscript(lambda item: isinstance(item, Slice) and item.step == 2)),
    Like("getitem", index=subscript(lambda item: item is None)),
    *(
        Like("repeat_interleave", repeats=repeats, dim=dim)
        for repeats in (
            int,
            lambda repeats: isinstance(repeats, Tensor) and repeats.numel() > 1,
            lambda repeats: isinstance(repeats, Tensor) and repeats.shape == (1,),
        )
        for dim in (int, NONE)
    ),
    *map(Like, ("arange", "new_ones", "tril", "triu")),
    Like("to", "Tensor.float"),
    Like("to", "Tensor.half"),
    Like("type", dtype=torch.dtype),
    Like("to", "Tensor.to", dtype=torch.dtype),
    Like("to", ".to", device="cpu"),
    *(Like(op, f"Tensor.{op}_") for op in ("fill", "tril", "triu", "add", "copy")),
    Like("copy", holds=lambda step: step["src"].numel() < step["input"].numel()),
    Like("size", ".size()", dim=ABSENT),
    Like("size", ".shape", dim=ABSENT),
]


def has(form):
    # Looking at the spellings first saves running most programs again.
    return lambda program: (
        any(call.op == form.op and form.spelled in call.spelling for call in program.calls)
        and [step for step in steps(program) if form(step)]
    )


@pytest.fixture(params=FORMS, ids=str)
def form(request):
    if request.param.op == NNPACK and not torch._nnpack_available():
        pytest.skip("no NNPACK here")
    return request.param


def test_alone(form):
    assert draws(has(form), ops=[form.op], nodes=1)


def test_among_other_calls(form):
    def connected(program):
        others = [call for call in program.calls if call.op != form.op]
        return others and any(
            any(ref.id == other.id for ref in step.call.operands)
            or any(ref.id == step.call.id or ref in step.call.operands for ref in other.operands)
            for step in has(form)(program) or ()
            for other in others
        )

    assert draws(connected, ops=[form.op, "clone"], nodes=3)


def copies(*, ops, into=lambda copy: True, after=lambda earlier, copy: True, nodes=2):
    """A `copy_` into a view whose base is compared, after some call that `after` accepts."""

    def wanted(program):
        if "copy" not in [call.op for call in program.calls[1:]]:
            return False
        run = steps(program)
        return any(
            copy.call.op == "copy"
            and copy["input"].numel() > 1
            and any(copy.reads(view) and view.call.op == ops[0] and into(view) for view in run)
            and any(after(earlier, copy) for earlier in run[:i])
            and copy.shows(copy.live("input"))
            for i, copy in enumerate(run)
        )

    return draws(wanted, ops=[*ops, "copy"], nodes=nodes)


@pytest.mark.parametrize("dim", [0, 1, 2])
def test_copy_into_a_slice_of_any_dim(dim):
    def narrows(view):
        before, after = view["input"].shape, view.result.shape
        return len(before) == len(after) > dim and after[dim] < before[dim]

    assert copies(ops=["getitem"], into=narrows)


def test_copy_into_a_transpose():
    assert copies(ops=["transpose"], into=lambda view: not view.result.is_contiguous())


def test_copy_into_a_view_from_a_broadcast_source():
    assert copies(ops=["narrow"], after=lambda _, copy: copy["src"].numel() < copy["input"].numel())


def test_copy_from_a_view_of_the_same_base():
    def same_base(view, copy):
        return copy.reads(view, "src") and shares_storage(copy.live("src"), copy.live("input"))

    assert copies(ops=["select"], after=same_base, nodes=3)


def test_copy_after_an_update_in_place():
    def updated(add, copy):
        base = copy.live("input")
        return add.call.op == "add" and any(shares_storage(t, base) for t in add.targets)

    assert copies(ops=["getitem", "add"], after=updated, nodes=3)


WHOLE_PROGRAMS = {
    "no inputs": lambda program: program.calls and not program.inputs,
    "an input as it is": lambda program: (
        not program.calls and program.outputs == (Ref(program.inputs[0].id),)
    ),
    "an input beside a result": lambda program: (
        program.calls
        and not any(step.targets for step in steps(program))
        and any(Ref(leaf.id) in program.outputs for leaf in program.inputs)
    ),
    "a tuple of one": lambda program: program.tupled and len(program.outputs) == 1,
    "a tuple of several": lambda program: len(program.outputs) > 1,
    "a size as the result": lambda program: any(
        program.outputs == (Ref(step.call.id),) and isinstance(step.result, torch.Size)
        for step in steps(program)
    ),
    "weights": lambda program: any(leaf.role == "parameter" for leaf in program.leaves),
}


@pytest.mark.parametrize("name", WHOLE_PROGRAMS)
def test_whole_programs(name):
    assert draws(WHOLE_PROGRAMS[name], ops="arange, mul, size, linear", nodes=(0, 2))


def test_inputs_have_every_dtype():
    drawn = sample(strategy.programs(ops="add"), 150, seed=0)
    assert {leaf.dtype for program in drawn for leaf in program.inputs} == set(ALL)


def test_inputs_come_in_a_devices_storage_formats():
    formatted = strategy.programs("add", None, 1, strategy.Bias(formats=(3, 29)))
    assert {leaf.format for p in sample(formatted, 100, seed=0) for leaf in p.inputs} == {
        None,
        3,
        29,
    }


def test_inputs_are_now_and_then_large():
    def large(program):
        return any(torch.Size(leaf.shape).numel() > 100_000 for leaf in program.inputs)

    assert draws(large, ops="detach", nodes=1)


@pytest.mark.parametrize(
    ("op", "shape"), [("detach", (100, 128, 1000)), ("adaptive_avg_pool2d", (1, 5, 1024, 1024))]
)
def test_the_largest_inputs(op, shape, monkeypatch):
    monkeypatch.setattr(strategy, "_LARGE_SHARE", 1)
    assert draws(lambda p: p.inputs[0].shape == shape, ops=op, dtypes="float32", nodes=1, tries=400)
