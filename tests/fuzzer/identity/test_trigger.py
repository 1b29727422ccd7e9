from dataclasses import replace

import pytest

from fuzzer.identity.cause import same_cause
from fuzzer.identity.effect import INFINITE, NARROWS, ROUNDS, SATURATES, SINGLE, UNPROMOTED, WIDENS
from fuzzer.identity.trigger import (
    ANY_BINARY,
    ANY_OPERATOR,
    ANY_VIEW,
    ANY_WRITE,
    Need,
    Trigger,
    symptom_of,
)
from fuzzer.verdict import Kind, Outcome, Verdict
from strategies.eager.trace import trace
from tests.written import Writer


def one(op, *key, symptom="value", effect="", lowered="", **more):
    return Trigger(symptom, (Need(op, key, key, **more),), (), effect, tuple(lowered.split()))


def before_a_write(*ops):
    return Trigger("value", (*map(Need, ops), Need(ANY_WRITE, ("in place",), ("in place",))))


def before_div(op, *key):
    return Trigger("value", (Need(op), Need("div", key, key)))


def after_squeeze(op, symptom="value", key=(".dim=…",)):
    return Trigger(symptom, (Need("squeeze", key, key), Need(op)))


def after_unbatched(first, second):
    return Trigger(f"{RAISED}_{second}", (Need(first, ("rank 2",)), Need(second)))


def given_a_dim(**more):
    """Its result has two parts only with `dim`, so that was never shown to matter."""
    return Trigger("shape", (Need("min", (".dim=…",), **more),))


BRAIN, POOL = {"dtypes": ("bfloat16",)}, {"spellings": ("F.max_pool1d",)}
F32, FLOAT = ("float32",), ".other is a float"
BYTES, NAN = {"dtypes": ("uint8",)}, {"symptom": "nonfinite"}
CRASH, DTYPE = {"symptom": "crash: SIGSEGV"}, {"symptom": "dtype"}
NAMED = "required arguments by keyword"
RAISED = "error: KeyError at a.py:convert"
DEAF, MASKS = {"effect": "it ignores its keywords"}, {"dtypes": ("bool",)}
CODEGEN = "error: InternalError at codegen.cc:Create"
NATIVE = "error: RuntimeError at {}.py:convert: tensor.cpp Check failed"
WRITE = Need("sub", ("in place",), ("in place",))
CHECK = "error: RuntimeError at node.cpp:output: Default output not supported"
CORNER = ".index has a negative bound", ".index has a tensor"
NO_DTYPE = "error: TypeError at a.py:convert: Got unsupported ScalarType"


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (one("avg_pool2d", ".ceil_mode=True"), one("avg_pool3d", ".ceil_mode=True")),
        (one("conv2d", ".stride=…"), one("conv2d", ".stride=…", symptom="shape")),
        (one("var", ".correction=…"), one("var", ".correction=…", "strided")),
        (one("div", dtypes=("int32", "int64")), one("div", dtypes=("int64",))),
        (one("add", "mixed dtypes", symptom=RAISED), one("cat", "mixed dtypes", symptom=RAISED)),
        (one(ANY_OPERATOR, "0-d"), one("sin", "0-d")),
        (one(ANY_BINARY, "a Python bool"), one("add", "a Python bool", dtypes=("bool",))),
        (one("hardtanh", ".min_val=…"), one("hardtanh", ".max_val=…")),
        (one("max", ".dim=…", symptom="shape"), one("min", ".dim=…", ".keepdim=True")),
        (one("conv1d", ".padding_mode='reflect'"), one("conv1d", ".padding_mode='circular'")),
        (one("amax", "NaN or Inf", dtypes=("float16",)), one("amax", "NaN or Inf", dtypes=F32)),
        (one("add", FLOAT, symptom="dtype"), one("mul", FLOAT, symptom="dtype")),
        (one("argmax", ".keepdim=True"), one("argmin", ".keepdim=True")),
        (one("new_ones", ".dtype=…"), one("new_zeros", ".dtype=…")),
        (one("put", ".mode='a'", symptom=RAISED), one("put", ".mode='b'", symptom=RAISED)),
        (one("eq", "in place", symptom="dtype"), one("lt", "in place", symptom="dtype")),
        (one("selu", "in place"), one("hardsigmoid", "in place")),
        (one("add", **BYTES, effect=SATURATES), one("bmm", **BYTES, effect=SATURATES)),
        (one("log2", effect=SINGLE), one("norm", ".p=…", effect=SINGLE)),
        (one("amax", ".keepdim=True", "NaN or Inf"), one("min", ".dim=…", "NaN or Inf")),
        (one("any", "0-d", symptom=RAISED), one("prod", "0-d", symptom=f"{RAISED}_prod")),
        (one("mm", effect=ROUNDS), one("outer", "large values", effect=ROUNDS)),
        (one("cat", "strided", "weights"), one("matmul", "strided", "weights")),
        (one("ge", ".other is not finite"), one("ge", "NaN or Inf", **NAN)),
        (one("fmod", ".other is tiny"), one("fmod", "large values")),
        (one("sum", ".dim=()", symptom="shape"), one("mean", ".dim=()", symptom="shape")),
        (one("cat", "empty", symptom="shape"), one("stack", "empty", symptom="shape")),
        (one("chunk", ".dim=…", symptom=RAISED), one("chunk", symptom=RAISED)),
        (one("full", ".dtype=…", symptom=NO_DTYPE), one("gt", "mixed dtypes", symptom=NO_DTYPE)),
        (one("roll", ".dims=…"), replace(one("roll", ".dims=…"), whole=("dynamic shapes",))),
        (one("any", ".dim=None"), one("any", ".dim=…")),
        (one("mul", FLOAT, symptom="dtype"), one("div", ".input is a number", symptom="dtype")),
        (before_div("bmm", ".input is a number"), before_div("conv1d", ".input is a number")),
        (before_div("conv1d", ".rounding_mode='trunc'"), before_div("conv2d", ".other<0")),
        (before_a_write("to"), before_a_write(ANY_VIEW, "type_as")),
        (before_a_write("to"), before_a_write(ANY_VIEW, "dropout")),
        (after_squeeze("max"), after_squeeze("cat", symptom=RAISED)),
        (one("hann_window"), one("hann_window", ".dtype=…")),
        (one("interpolate", ".mode='linear'"), one("interpolate", ".mode='trilinear'")),
        (one("mm", effect=ROUNDS), one("relu", effect=ROUNDS)),
        (one("add", ".alpha=…"), one("sub", ".alpha=…")),
        (one("sin", **BRAIN), one("tan", **BRAIN)),
        (Trigger("value", (WRITE, WRITE)), Trigger("nonfinite", (WRITE, WRITE))),
        (one("roll", ".dims=…", symptom=RAISED), one("roll", "empty", symptom=RAISED)),
        (after_squeeze("max", NATIVE.format("a"), ()), after_squeeze("t", NATIVE.format("b"), ())),
        (after_unbatched("avg_pool1d", "sin"), after_unbatched("avg_pool2d", "cat")),
        (one("roll", ".dims=…", **CRASH), replace(one("roll", ".dims=…"), whole=("backward",))),
        (one("pow", **BRAIN, symptom=CHECK), one("pow", **BYTES, symptom=CHECK)),
        (one("mul", spellings=("torch.multiply",)), one("le", spellings=("torch.less_equal",))),
        (one("sort", "NaN or Inf", **NAN), one("topk", "NaN or Inf", **NAN)),
        (one("norm", ".dim=…", **DEAF), one("norm", ".dtype=…", **DEAF, **DTYPE)),
        (one("triu", "in place"), one("triu", "in place", "NaN or Inf", **NAN)),
        (one("hardtanh", ".min_val<0", ".min_val=…"), one("hardtanh", ".max_val=…")),
        (one("add", **MASKS, symptom=f"{CODEGEN}Add"), one("lt", **MASKS, symptom=f"{CODEGEN}LT")),
        (after_squeeze("max"), Trigger("shape", (Need("t"), *after_squeeze("sin").needs))),
        (before_a_write(ANY_VIEW), before_a_write("unsqueeze")),
        (one("index_put", symptom=CHECK), one("setitem", CORNER[1], symptom=CHECK)),
        (one("log2", effect=SINGLE), one("div", effect=SINGLE, **NAN)),
        (one("getitem", *CORNER, **CRASH), one("getitem", *CORNER, symptom=RAISED)),
        (after_squeeze("max", CHECK, ()), Trigger(CHECK, (Need("topk"), Need("all")))),
        (given_a_dim(), one("min", ".dim=…", "0-d")),
        (one("to", ".device='cpu'", **DTYPE), one("type_as", "mixed dtypes", **DTYPE)),
        (one("max_pool1d", ".stride=…", **POOL), one("max_pool1d", ".ceil_mode=True", **POOL)),
        (one("ne", FLOAT, effect=NARROWS), one("fmod", effect=NARROWS, symptom=RAISED)),
        (one("exp", "NaN or Inf", lowered="Exp"), one("expm1", "NaN or Inf", lowered="Add Exp")),
        (one("div", **BYTES, lowered="Div"), one("reciprocal", **BYTES, lowered="Div")),
        (
            one("expand", ".size=()", "0-d", **CRASH, lowered="Broadcast"),
            one("copy", "0-d", "in place", **CRASH, lowered="Broadcast"),
        ),
        (
            one("circular_pad", ".pad<0", lowered="Concat Slice"),
            one("pad", ".mode='circular'", ".pad<0", lowered="Concat Slice"),
        ),
        (one("conv2d", **BYTES, **DTYPE), one("conv2d", ".bias=…", **BYTES, symptom=RAISED)),
        (one("min", symptom=f"{RAISED}: too few"), one("max", symptom=f"{RAISED}: too many")),
        (one("abs", **BYTES, effect=WIDENS), one("amin", ".keepdim=True", **BYTES, effect=WIDENS)),
        (one("var", "0-d", symptom=RAISED), one("var", ".dim=…", "0-d", symptom=NO_DTYPE)),
        (
            one("any", ".dim=…", **DTYPE, effect=UNPROMOTED, lowered="max"),
            one("any", ".keepdim=True", **DTYPE, effect=UNPROMOTED, lowered="max"),
        ),
        (one("add", NAMED, symptom=RAISED), one("full", NAMED, symptom=NO_DTYPE)),
        (one("std", ".unbiased=False", "by position"), one("var", ".dim=…", "by position")),
    ],
)
def test_one_bug(a, b):
    assert same_cause(a, b)
    assert same_cause(b, a)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (one("avg_pool2d", ".ceil_mode=True"), one("avg_pool2d", ".divisor_override=…")),
        (one("var"), one("var", ".correction=…")),
        (one("pad", ".pad=…", symptom="shape"), one("pad", ".pad=…", ".mode='reflect'")),
        (one("add", **BYTES), one("sub", **BYTES)),
        (one("softmin"), one("softmax")),
        (one("pad", ".mode='reflect'"), one("pad", ".mode='circular'")),
        (one("elu", ".alpha=…"), one("celu", ".alpha=…")),
        (one("mul", spellings=("torch.multiply",)), one("le", spellings=("torch.le",))),
        (after_unbatched("avg_pool1d", "sin"), after_unbatched("conv1d", "cat")),
        (one("topk", **BRAIN), one("topk", "NaN or Inf", **NAN)),
        (one("sin", dtypes=("int8",)), one("tan", dtypes=("int8",))),
        (one("norm", ".dim=…", **DEAF), one("layer_norm", ".eps=…", **DEAF)),
        (one("add", **MASKS, symptom=f"{CODEGEN}Add"), one("lt", **BYTES, symptom=f"{CODEGEN}LT")),
        (before_a_write("t"), before_a_write("unbind", "select")),
        (one("sort", **BRAIN), one("sin", **BRAIN)),
        (one("getitem", CORNER[0], **CRASH), one("getitem", CORNER[0], symptom=RAISED)),
        (given_a_dim(dtypes=("int8",)), one("min", ".dim=…", "0-d")),
        (one("div", dtypes=("int64",)), one("div", dtypes=("float16",))),
        (one("div"), one("div", symptom="crash: SIGFPE")),
        (one("clamp", "NaN or Inf"), one("maximum", "NaN or Inf")),
        (one("relu", "NaN or Inf", lowered="Relu"), one("exp", "NaN or Inf", lowered="Exp")),
        (one("exp", "0-d", lowered="Exp"), one("expm1", "empty", lowered="Add Exp")),
        (one("add", ".alpha=…", lowered="Add"), one("addmm", ".beta=…", lowered="Add MatMul")),
        (one("lerp", "0-d", lowered="Add Mul"), one("elu", "0-d", lowered="Add Exp Mul")),
        (
            one("clamp", "NaN or Inf", effect=INFINITE, lowered="Clip"),
            one("relu6", "NaN or Inf", lowered="Clip"),
        ),
        (one(ANY_WRITE, "in place", symptom=RAISED), one("copy", "in place", symptom="shape")),
        (one("relu", lowered="Relu"), one("elu", lowered="Exp Relu")),
        (before_a_write("to"), before_a_write(ANY_VIEW, "flip")),
        (one("sum", **DTYPE), one("sum", ".dtype=…", **DTYPE)),
        (one("sum", **BYTES), one("sum", ".dtype=…")),
        (after_squeeze("max"), after_squeeze("cat", symptom=RAISED, key=())),
        (before_a_write(ANY_VIEW), before_a_write(ANY_VIEW, "to")),
        (one("mm", **BYTES, **DTYPE), one("mm", dtypes=("bool",), symptom=RAISED)),
        (
            one("layer_norm", ".weight=…", spellings=("nn.LayerNorm",), symptom=RAISED),
            one("layer_norm", ".weight=…"),
        ),
        (one("cat", "strided"), one("matmul", "strided")),
        (one("fmod", "NaN or Inf"), one("fmod", "large values")),
        (one("logaddexp", "NaN or Inf", **NAN), one("logaddexp", "large values", **NAN)),
        (one("interpolate", "rank 3", symptom=RAISED), one("interpolate", "rank 4")),
        (one("clamp", ".min=…", "weights", symptom=RAISED), one("clamp", ".min=…")),
        (one(ANY_OPERATOR, "large values", **BYTES), one("logsigmoid", "large values")),
        (one("sin", "0-d"), replace(one("sin"), whole=("backward",))),
        (one("pow", effect=ROUNDS), one("div", ".rounding_mode='trunc'", effect=ROUNDS)),
        (before_div("bmm"), before_div("conv1d")),
        (one("sin", symptom=RAISED), one("cat", symptom=RAISED)),
        (one("elu", spellings=("nn.ELU",)), one("elu", spellings=("F.elu",))),
    ],
)
def test_two_bugs(a, b):
    assert not same_cause(a, b)
    assert not same_cause(b, a)


def test_a_site_is_the_same_for_each_rank_of_an_operator():
    def symptom(function):
        return symptom_of(Verdict(Outcome.FAIL, Kind.ERROR, site=f"KeyError at a.cc:{function}"))

    assert symptom("MakePool2d") == symptom("MakePool3d") != symptom("MakeConv2d")


def test_the_calls_of_a_trigger_must_be_connected_and_in_order():
    trigger = Trigger.from_json(Trigger("value", (Need("tanh"), Need("relu"))).to_json())

    def is_met(write):
        w = Writer()
        return trigger.is_met(trace(w.program(*write(w, w.input(2), w.input(2)))))

    assert is_met(lambda w, x, y: [w.call("relu", w.call("tanh", x))])
    assert not is_met(lambda w, x, y: [w.call("tanh", w.call("relu", x))])
    assert not is_met(lambda w, x, y: [w.call("tanh", x), w.call("relu", y)])
