"""The patterns that optimisers look for, as functions that add their calls to a program.

They follow the rewrite rules of Inductor (`torch/_inductor/fx_passes`) and of ONNX Script
(`onnxscript/rewriter/rules`). Each docstring names the rules that it aims at. A pattern is
written as its rule expects it, and `NearMiss` varies it.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from strategies.dtypes import ALL, FLOATS, NUMBERS
from strategies.generate.choices import OMIT
from strategies.generate.near_miss import NearMiss

Pattern = Callable[[NearMiss], object]
PATTERNS: dict[Pattern, int] = {}  # each with the most calls that it adds

_ACTIVATIONS = "relu gelu silu sigmoid tanh hardtanh hardswish leaky_relu relu6"
_ARITHMETIC = ("add", "sub", "mul", "div")


def pattern(calls: int) -> Callable[[Pattern], Pattern]:
    def declare(function: Pattern) -> Pattern:
        PATTERNS[function] = calls
        return function

    return declare


def _attend(p: NearMiss, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Add the five or six calls of attention. The key is transposed already."""
    scores = p.call("matmul", query, other=key)
    scores = p.call(p.draw.pick("div", "mul"), scores, other=p.draw.pick(2.0, 0.5, 3, -2.0))
    if p.draw.chance(0.3):
        scores = p.call("add", scores, other=p.input(*scores.shape[-2:]))
    elif p.draw.chance(0.3):
        mask = p.draw.fresh(scores.shape[-2:], torch.bool)
        scores = p.call("masked_fill", scores, mask=mask, value=p.draw.pick(-1e4, -3.0))
    return p.call("matmul", p.call("softmax", scores, dim=-1), other=value)


@pattern(calls=6)
def attention(p: NearMiss) -> None:
    """Inductor's `fuse_attention`."""
    shape = [p.size() for _ in range(p.draw.pick(4, 4, 3))]
    query, key, value = (p.input(*shape) for _ in range(3))
    _attend(p, query, p.call("transpose", key, dim0=-2, dim1=-1), value)


@pattern(calls=9)
def attention_with_heads_last(p: NearMiss) -> None:
    """The variants of `fuse_attention` that permute their inputs."""
    shape = [p.size() for _ in range(4)]
    query, key, value = (p.call("permute", p.input(*shape), dims=(0, 2, 1, 3)) for _ in range(3))
    _attend(p, query, p.call("transpose", key, dim0=-2, dim1=-1), value)


@pattern(calls=2)
def scaled_softmax(p: NearMiss) -> None:
    """`mul_softmax_pattern` and `div_softmax_pattern`."""
    x = p.any_tensor()
    scaled = p.call(p.draw.pick("mul", "div"), x, other=_operand(p, x))
    p.drawn("softmax log_softmax", scaled)


@pattern(calls=3)
def product_and_sum(p: NearMiss) -> None:
    """`mm_plus_mm`, `addmm`, `unfuse_bias_add_to_pointwise` and `matmul_add_to_gemm`."""
    rows, inner, columns = p.size(), p.size(), p.size()

    def product() -> Tensor:
        return p.call("mm", p.input(rows, inner), mat2=p.input(inner, columns))

    shape = p.draw.pick((columns,), (rows, columns), (rows, 1), ())
    other = product() if p.draw.chance(0.4) else p.input(*shape)
    p.call("add", product(), other=other, alpha=p.draw.maybe(2, 0.2))


@pattern(calls=3)
def transposed_product(p: NearMiss) -> None:
    """`permute_linear_fusion`, `permute_matmul_fusion`, `linear_permute_fusion` and `bmm_to_mm`."""
    x = p.input(p.draw.pick(1, p.size()), p.size(), p.size())
    x = p.call("permute", x, dims=(0, 2, 1))
    x = p.drawn("linear matmul bmm", x)
    p.drawn("permute transpose", x)


@pattern(calls=4)
def reshaped_product(p: NearMiss) -> None:
    """`broadcast_to_matmul`, which drops the reshapes around a product."""
    first, second, inner, columns = (p.size() for _ in range(4))
    left = p.call("reshape", p.input(first, second, inner), shape=(first * second, inner))
    right = p.input(*p.draw.pick((inner, columns), (columns, inner)))
    product = p.call("matmul", left, other=p.call("reshape", right, shape=(inner, columns)))
    p.call("reshape", product, shape=(first, second, columns))


@pattern(calls=3)
def parallel_linears(p: NearMiss) -> None:
    """Freezing's `addmm_fuse_pattern`, which concatenates the weights."""
    x = p.input(p.size(), p.size())
    for _ in range(p.draw.pick(2, 3)):
        size = p.size()
        bias = p.draw.weight(x, (size,)) if p.draw.chance(0.7) else OMIT
        p.call("linear", x, weight=p.draw.weight(x, (size, x.shape[-1])), bias=bias)


def _layer(p: NearMiss) -> Tensor:
    rank = p.draw.pick(2, 3, 4, 4)
    ops = {2: "linear", 3: "conv1d linear conv_transpose1d", 4: "conv2d conv2d conv_transpose2d"}
    return p.drawn(ops[rank], p.input(*(p.size() + 1 for _ in range(rank))))


@pattern(calls=3)
def layer_and_constants(p: NearMiss) -> None:
    """`binary_folding` and `fuse_conv_affine`, which fold constants into the weights."""
    x = _layer(p)
    for _ in range(p.draw.pick(1, 2)):
        axis = p.draw.pick(1, x.ndim - 1, p.draw.integer(0, x.ndim - 1))
        shape = [size if dim == axis else 1 for dim, size in enumerate(x.shape)]
        constant = p.draw.weight(x, shape[p.draw.integer(0, axis) :], (0.5, 2))
        other = p.draw.pick(constant, constant, p.draw.scalar(x))
        x = p.call(p.draw.pick(*_ARITHMETIC), x, other=other, alpha=p.draw.maybe(2, 0.15))


@pattern(calls=3)
def layer_and_normalisation(p: NearMiss) -> None:
    """`fuse_conv_bn` and `fuse_batchnorm`."""
    p.drawn(_ACTIVATIONS, p.drawn("batch_norm", _layer(p)))


@pattern(calls=3)
def layer_and_residual(p: NearMiss) -> None:
    """The unary and binary fusions of `mkldnn_fusion`."""
    x = _layer(p)
    if p.draw.chance(0.7):
        x = p.call(p.draw.pick("add", "add", "sub"), x, other=p.input(*x.shape, like=x))
    p.drawn(_ACTIVATIONS, x)


@pattern(calls=2)
def padded_window(p: NearMiss) -> None:
    """`fuse_pad_into_conv`."""
    x = p.input(*(p.size() for _ in range(4)))
    pad = tuple(p.draw.integer(0, 2) for _ in range(4))
    x = p.call("pad", x, pad=pad, value=p.draw.maybe(1.5, 0.3))
    p.drawn("conv2d conv2d max_pool2d avg_pool2d", x)


@pattern(calls=5)
def activation_formula(p: NearMiss) -> None:
    """`fuse_hardswish`, and the activations that `mkldnn_fusion` finds written out."""
    x = _layer(p) if p.draw.chance(0.3) else p.any_tensor()
    if p.draw.chance(0.3):
        p.call("mul", x, other=p.call("sigmoid", x))
    elif p.draw.chance(0.3):
        positive = p.call("gt", x, other=0)
        p.call("where", x, condition=positive, other=p.call("mul", x, other=0.1))
    else:
        gate = p.call("clamp", p.call("add", x, other=3), min=0, max=6)
        p.call("div", p.call("mul", gate, other=x), other=6)


@pattern(calls=6)
def root_mean_square(p: NearMiss) -> None:
    """ONNX Script's `rms_normalization`, and a reduction fused with its consumers."""
    x = p.any_tensor(rank=(2, 3))
    mean = p.call("mean", p.call("pow", x, exponent=2), dim=-1, keepdim=True)
    x = p.call("mul", x, other=p.call("rsqrt", p.call("add", mean, other=1e-5)))
    p.call("mul", x, other=p.draw.weight(x, x.shape[-1:]))


@pattern(calls=3)
def no_operation(p: NearMiss) -> None:
    """`remove_noop_ops`, `remove_no_ops` and `no_op`. The result must still be a new tensor."""
    x = p.any_tensor(NUMBERS)
    neutral: dict[str, dict[str, Any]] = {
        "add": {"other": p.draw.pick(0, 0.0)},
        "sub": {"other": 0},
        "mul": {"other": p.draw.pick(1, 1.0)},
        "div": {"other": 1},
        "pow": {"exponent": p.draw.pick(1, 1.0)},
        "pad": {"pad": p.draw.pick((0, 0), (1, -1))},
        "repeat": {"repeats": (1,) * x.ndim},
        "expand": {"size": tuple(x.shape)},
        "clone": {},
        "roll": {"shifts": 0},
        "dropout": {"p": 0.0},
        "getitem": {"index": (slice(0, x.shape[0]),)},
    }
    op = p.draw.pick(*neutral)
    same = p.call(op, x, **neutral[op])
    if p.draw.chance(0.5):
        p.drawn("copy fill masked_fill setitem", p.draw.pick(x, same))
    p.drawn("neg sum cumsum add", p.draw.pick(x, same))


@pattern(calls=3)
def uniform_constant(p: NearMiss) -> None:
    """`constant_fold_uniform_value`, `pointless_cumsum_replacement` and constant folding."""
    x = p.any_tensor(ALL)
    value = p.draw.pick(0, 1, 0.0, 1.0, True, p.draw.scalar(x))
    dtype = p.draw.pick(x.dtype, x.dtype, p.draw.dtype(ALL, evenly=True))
    constant = p.call("full", size=tuple(x.shape), fill_value=value, dtype=dtype)
    if p.draw.chance(0.6):
        constant = p.drawn("cumsum scatter to sum index_put slice_scatter neg pad", constant)
    p.call(p.draw.pick(*_ARITHMETIC), x, other=constant)


@pattern(calls=3)
def round_trip_cast(p: NearMiss) -> None:
    """`pointless_convert` and `cast_cast`."""
    x = p.any_tensor(ALL)
    narrowed = p.drawn("to", x)
    p.drawn("add mul sum", p.call("to", narrowed, dtype=p.draw.pick(x.dtype, p.draw.dtype(FLOATS))))


@pattern(calls=3)
def inverse_views(p: NearMiss) -> None:
    """`pointless_permute_pair`, `pointless_view_pair`, `transpose_transpose`, `reshape_reshape`."""
    x = p.any_tensor(NUMBERS, (2, 4))
    if p.draw.chance(0.5):
        order = p.draw.shuffled(range(x.ndim))
        inverse = [order.index(dim) for dim in range(x.ndim)]
        moved = p.call("permute", x, dims=order)
        back = p.call("permute", moved, dims=p.draw.pick(order, inverse))
    else:
        back = p.call("reshape", p.drawn("reshape flatten unsqueeze", x), shape=tuple(x.shape))
    p.drawn("add cumsum argmax", back)


@pattern(calls=3)
def split_and_cat(p: NearMiss) -> None:
    """`splitwithsizes_cat_replace`, `slices_split` and the passes of `split_cat`."""
    x = p.any_tensor(NUMBERS)
    dim = p.draw.dim(x)
    first = p.draw.integer(0, x.shape[dim])
    parts = p.parts("split", x, split_size=(first, x.shape[dim] - first), dim=dim)
    if p.draw.chance(0.3):
        parts = p.draw.shuffled(parts)
    joined = p.call("cat", tensors=parts, dim=p.draw.pick(dim, dim, p.draw.dim(x)))
    p.drawn("relu tanh add", joined)


@pattern(calls=3)
def cat_and_split(p: NearMiss) -> None:
    """`cat_splitwithsizes_replace`, `cat_slice_cat` and `sink_cat_after_pointwise`."""
    rows, left, right = p.size(), p.size(), p.size()
    joined = p.call("cat", tensors=[p.input(rows, left), p.input(rows, right)], dim=1)
    if p.draw.chance(0.4):
        sizes = p.draw.pick((left, right), (right, left))
        p.drawn("relu tanh add", p.parts("split", joined, split_size=sizes, dim=1)[0])
    else:
        stop = p.draw.pick(left, p.draw.integer(-left - right, left + right + 1))
        sliced = p.call("getitem", joined, index=(slice(None), slice(0, stop)))
        p.call("cat", tensors=[joined, sliced], dim=1)


@pattern(calls=2)
def partial_and_full_reduction(p: NearMiss) -> None:
    """`register_partial_reduction_pattern`, and sibling reductions that share a loop."""
    x = p.any_tensor(NUMBERS, (2, 3))
    op = p.draw.pick("amax", "amin", "sum", "max", "min")
    p.call(op, x, dim=p.draw.dim(x), keepdim=p.draw.flag())
    p.call(op, x)


@pattern(calls=3)
def slice_written_back(p: NearMiss) -> None:
    """`slice_scatter_noop`, `reinplace_inplaceable_ops` and `redundant_scatter_nd`."""
    x = p.any_tensor(NUMBERS, (1, 3))
    length = p.draw.integer(1, x.shape[0])
    read, written = (p.draw.integer(0, x.shape[0] - length) for _ in range(2))
    rows = p.call("narrow", x, dim=0, start=read, length=length)
    rows = p.drawn("neg flip clone add", rows)
    if p.draw.chance(0.5):
        p.call("setitem", x, index=(slice(written, written + length),), value=rows)
    else:
        p.call("slice_scatter", x, src=rows, dim=0, start=written, end=written + length)


@pattern(calls=2)
def expanded_operand(p: NearMiss) -> None:
    """`remove_expand_before_binary_op`."""
    shape = [p.size() for _ in range(p.draw.integer(1, 3))]
    small, other = (p.input(*(p.draw.pick(size, 1) for size in shape)) for _ in range(2))
    expanded = p.call("expand", small, size=shape)
    p.call(p.draw.pick(*_ARITHMETIC, "maximum", "lt"), expanded, other=other)


def _operand(p: NearMiss, x: Tensor) -> Any:
    """Draw a number, or a tensor that broadcasts with `x`."""
    shape = p.draw.broadcast(x.shape)
    return p.input(*shape, like=x) if math.prod(shape) and p.draw.chance(0.5) else p.draw.scalar(x)
