"""The strategies draw each kind of program that has broken a real translator."""

from itertools import pairwise

import pytest
import torch
from torch import Tensor

from strategies.catalogue.declarations import spelling_of
from strategies.dtypes import FLOATS, INTEGERS
from strategies.eager.interpreter import shares_storage
from strategies.program.model import Ref, Slice
from tests.strategies.drawn import ABSENT, Like, above, draws, steps, tensor

NONE = [ABSENT, None]
FLOAT, INTEGER, BOOL = tensor(*FLOATS), tensor(*INTEGERS), tensor(torch.bool)
NUMBER = [int, float]


def has_nan(value):
    return isinstance(value, Tensor) and value.isnan().any()


def by_keyword(*keywords):
    def holds(step):
        text = spelling_of(step.call).text(step.call, str)
        return all(f"{keyword}=" in text for keyword in keywords)

    return holds


def from_the_end(item):
    return isinstance(item, int) and item < 0


def backwards(item):
    bounded = isinstance(item, Slice) and None not in (item.start, item.stop)
    return bounded and item.start > item.stop >= 0


def resizes_unevenly(step):
    sizes = zip(step["input"].shape[2:], step.result.shape[2:], strict=True)
    return any(1 < old < new and new % old for old, new in sizes)


def loses_bits_in_float32(step):
    quotient = (step["input"].float() / step["other"].float()).trunc()
    return (quotient.double() != step.result.double()).any()


def overhangs(step):
    """The last window of a pool reaches past the padding."""
    kept = {key: step[key] for key in ("kernel_size", "stride", "padding")}
    return torch.nn.functional.avg_pool2d(step["input"], **kept).shape != step.result.shape


CALLS = {
    "a sum of flags": Like("add", input=BOOL, other=BOOL),
    "a tiny constant that counts": Like(
        "add",
        input=lambda x: FLOAT(x) and (x.abs() < 1e-8).any(),
        other=lambda y: isinstance(y, float) and 0 < abs(y) < 1e-8,
        dtypes="float32",
    ),
    "alpha": Like("add", other=Tensor, alpha=above(1)),
    "a 0-d operand of a wider dtype": Like(
        "add",
        input=lambda input: tensor(torch.float32)(input) and input.ndim,
        other=tensor(torch.float64, rank=0),
        dtypes="float32, float64",
    ),
    "bytes that wrap": Like(
        "sub",
        holds=lambda step: (step["input"] < step["other"]).any(),
        input=tensor(torch.uint8),
        other=tensor(torch.uint8),
    ),
    "true division of integers": Like("div", input=INTEGER, other=INTEGER, rounding_mode=NONE),
    "an integer divided by zero": Like(
        "div",
        input=INTEGER,
        other=lambda y: INTEGER(y) and (y == 0).any(),
        rounding_mode=NONE,
        dtypes="int64",
    ),
    "integers past float32": Like(
        "div",
        holds=loses_bits_in_float32,
        dtypes="int32",
        input=INTEGER,
        other=INTEGER,
        rounding_mode="trunc",
    ),
    "an exponential that would overflow": Like(
        "logaddexp", input=lambda x: tensor(torch.float32)(x) and (x > 90).any()
    ),
    "a clamp of NaN": Like("clamp", input=has_nan, min=NUMBER, max=NUMBER),
    "NaN that beta=0 ignores": Like("addmm", input=has_nan, beta=0),
    "a product past its operand's range": Like(
        "prod", holds=lambda step: (step.result.abs() > 127).any(), input=tensor(torch.int8)
    ),
    "a correction": Like("var", correction=above(1)),
    "the default correction": Like("var", dim=int, correction=ABSENT, unbiased=ABSENT),
    "a running sum of flags": Like("cumsum", input=BOOL, dtype=NONE),
    "an activation's parameter": Like("celu", "F.", alpha=lambda alpha: alpha != 1),
    "a softmax to another dtype": Like("softmax", input=tensor(torch.float32), dtype=torch.float64),
    "zeros of another dtype": Like("zeros_like", input=FLOAT, dtype=list(INTEGERS)),
    "a bias by keyword": Like("linear", "F.", by_keyword("bias"), bias=Tensor),
    "a window by keyword": Like(
        "conv2d", "F.", by_keyword("stride", "padding"), stride=above(1), padding=above(0)
    ),
    "a diagonal by keyword, in place": Like("tril", "tril_", by_keyword("diagonal"), diagonal=-1),
    "a divisor": Like("avg_pool2d", divisor_override=int),
    "a window past the padding": Like(
        "avg_pool2d",
        holds=overhangs,
        ceil_mode=True,
        stride=above(1),
        padding=above(0),
        count_include_pad=ABSENT,
        divisor_override=ABSENT,
    ),
    "a pool's indices": Like("max_pool2d", return_indices=True),
    "an uneven nearest": Like("interpolate", holds=resizes_unevenly, mode="nearest", size=tuple),
    "an axis of one, resized": Like(
        "interpolate",
        holds=lambda step: 1 in step.result.shape[2:],
        input=tensor(rank=4),
        mode="nearest-exact",
    ),
    "a scale that the size rounds": Like(
        "interpolate", holds=resizes_unevenly, mode="bilinear", scale_factor=1.5
    ),
    "label smoothing": Like("cross_entropy", target=INTEGER, label_smoothing=above(0)),
    "running statistics": Like("batch_norm", "BatchNorm2d", training=ABSENT, running_var=Tensor),
    "an instance's running statistics": Like(
        "instance_norm", "InstanceNorm2d", training=ABSENT, running_var=Tensor
    ),
    "a group norm without weights": Like("group_norm", "F.", weight=NONE, bias=NONE),
    "a layer norm without weights": Like("layer_norm", "nn.", weight=NONE),
    "weights and eps by position": Like(
        "layer_norm", "F.", lambda step: step.call.positional == 5, bias=Tensor, eps=above(0.01)
    ),
    "joining mixed dtypes": Like("cat", tensors=lambda xs: len({x.dtype for x in xs}) > 1),
    "a negative index": Like("getitem", index=lambda index: any(map(from_the_end, index[1:]))),
    "a start after the end": Like("getitem", index=lambda index: any(map(backwards, index))),
    "a scatter that reduces": Like("scatter", src=Tensor, reduce="add"),
}


@pytest.mark.parametrize("name", CALLS)
def test_one_call(name):
    like = CALLS[name]
    assert draws(
        lambda program: like(steps(program)[0]),
        ops=[like.op],
        dtypes=like.dtypes,
        nodes=1,
        tries=20_000,
    )


def feeds(first, second):
    return second.reads(first)


def is_number(value):
    return isinstance(value, int | float)


def writes(step):
    return bool(step.targets)


def bounds_are_apart(first, second):
    high, low = first["max"], second["min"] if second.call.op == "clamp" else 0
    return feeds(first, second) and is_number(high) and is_number(low) and high < low


def overwrites_the_source(first, second):
    return any(shares_storage(first.live("value"), target) for target in second.targets)


def updates_in_place(first, second):
    return any(shares_storage(first.live("input"), target) for target in second.targets)


def is_seen_by_its_old_name(first, second):
    return feeds(first, second) and Ref(first.call.id) in second.program.outputs


# Calls in order, and between them how each follows from the one before.
CHAINS = {
    "argmax of a transpose": [
        Like("t", holds=lambda step: not step.result.is_contiguous()),
        feeds,
        Like("mul"),
        feeds,
        Like("argmax", dim=NONE),
    ],
    "a running sum of a constant, to another dtype": [
        Like("full", holds=lambda step: INTEGER(step.result)),
        feeds,
        Like("cumsum", dtype=list(FLOATS)),
    ],
    "clamps to ranges that are apart": [Like("clamp"), bounds_are_apart, Like("clamp")],
    "relu of a clamp below zero": [Like("clamp"), bounds_are_apart, Like("relu")],
    "an update of what was copied": [
        Like("setitem", value=lambda value: isinstance(value, Tensor) and value.numel() > 1),
        overwrites_the_source,
        Like("mul"),
    ],
    "a write through dropout": [Like("dropout"), feeds, Like("mul", holds=writes)],
    "a flip of what was written by index": [
        Like("setitem", index=lambda index: any(map(INTEGER, index))),
        lambda first, second: second.live("input") is first.live("input"),
        Like("flip"),
    ],
    "an update by its own flip": [
        Like("flip"),
        lambda first, second: second.reads(first, "other") and updates_in_place(first, second),
        Like("sub"),
    ],
    "a fill through a view of a result": [
        Like("add", holds=lambda step: not step.targets),
        feeds,
        Like("getitem", holds=lambda step: 0 < step.result.numel() < step["input"].numel()),
        lambda first, second: feeds(first, second) and second.shows(first.live("input")),
        Like("fill", holds=writes),
    ],
    "inplace=True on a result": [
        Like("add", holds=lambda step: not step.targets),
        is_seen_by_its_old_name,
        Like("relu", inplace=True),
    ],
}


@pytest.mark.parametrize("name", CHAINS)
def test_a_chain_of_calls(name):
    likes, links = CHAINS[name][::2], CHAINS[name][1::2]
    ops = [like.op for like in likes]

    def wanted(program):
        if [call.op for call in program.calls] != ops:
            return False
        run = steps(program)
        return all(like(step) for like, step in zip(likes, run, strict=True)) and all(
            link(*pair) for link, pair in zip(links, pairwise(run), strict=True)
        )

    assert draws(wanted, ops=ops, nodes=len(ops), tries=20_000)
