"""The blocks of real networks, as people write them out, each with its details varied.

A block takes activations of shape (batch, length, width) and returns such activations, so that
blocks can follow each other. `NearMiss` varies each call further.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from strategies.features import Feature
from strategies.generate.choices import OMIT, RejectedDrawError
from strategies.generate.near_miss import NearMiss

Block = Callable[[NearMiss, Tensor], Tensor]
BLOCKS: dict[Block, int] = {}  # each with about the number of calls that it adds

_ALL = slice(None)


def block(calls: int) -> Callable[[Block], Block]:
    def declare(function: Block) -> Block:
        BLOCKS[function] = calls
        return function

    return declare


def activations(p: NearMiss) -> Tensor:
    batch, length = p.draw.pick(1, 2, 3), p.draw.pick(1, 3, 4, 5, 9)
    return p.input(batch, length, p.draw.pick(4, 8, 8, 12, 16, 20))


def _sizes(x: Tensor, rank: int = 3) -> torch.Size:
    if x.ndim != rank or not x.numel():
        raise RejectedDrawError("a near miss has left a shape that the block cannot take")
    return x.shape


def _linear(p: NearMiss, x: Tensor, width: int) -> Tensor:
    if not x.ndim:
        raise RejectedDrawError("a layer needs an axis")
    weight = p.draw.weight(x, (width, x.shape[-1]), (-0.5, 0.5))
    return p.call("linear", x, weight=weight, bias=p.draw.maybe(p.draw.weight(x, (width,)), 0.4))


def _heads(p: NearMiss, x: Tensor, count: int) -> Tensor:
    split = p.call("reshape", x, shape=(*_sizes(x)[:2], count, -1))
    return p.call("transpose", split, dim0=1, dim1=2)


def _pair(p: NearMiss, op: str, x: Tensor, **arguments: object) -> tuple[Tensor, Tensor]:
    parts = p.parts(op, x, **arguments)
    return parts[0], parts[-1]


def _cached(p: NearMiss, new: Tensor, past: int) -> Tensor:
    """Add this step's keys or values to those of the `past` steps before it."""
    batch, heads, length, width = _sizes(new, 4)
    if p.draw.chance(0.35):
        return p.call("cat", tensors=[p.input(batch, heads, past, width, like=new), new], dim=2)
    cache = p.draw.buffer(new, (batch, heads, past + length, width))
    if p.draw.chance(0.25):  # a sliding window
        p.call("copy", cache, src=p.call("roll", cache, shifts=-length, dims=2))
    positions = p.draw.constant(torch.arange(past, past + length))
    place = p.draw.pick(slice(past, past + length), positions)
    return p.call("setitem", cache, index=(_ALL, _ALL, place), value=new)


@block(calls=14)
def attention(p: NearMiss, x: Tensor) -> Tensor:
    """Several heads with a causal or a padding mask, and mostly a key-value cache."""
    draw, (batch, length, width) = p.draw, _sizes(x)
    query = key = _heads(p, x, draw.pick(1, 2))
    if draw.chance(0.5):
        key = _heads(p, _linear(p, x, width), _sizes(query, 4)[1])
    past = draw.pick(0, 1, 3, 4)
    key = _cached(p, key, past) if past else key
    value = draw.pick(key, p.input(*key.shape, like=key))
    if draw.chance(0.5):
        ones = p.call("ones", size=(length, past + length), dtype=torch.bool)
        visible = p.call("tril", ones, diagonal=past or OMIT)
    else:
        padding = draw.values((batch, 1, 1, past + length), torch.bool)
        visible = draw.constant(padding.index_fill(-1, torch.tensor(0), True))
    if draw.chance(0.4):
        op = "scaled_dot_product_attention"
        mixed = p.call(op, query, key=key, value=value, attn_mask=visible)
    else:
        scores = p.call("matmul", query, other=p.call("transpose", key, dim0=-2, dim1=-1))
        scores = p.call("mul", scores, other=draw.pick(0.5, 0.25))
        scores = p.call("where", scores, condition=visible, other=draw.pick(-1e4, -30.0))
        mixed = p.call("matmul", p.call("softmax", scores, dim=-1), other=value)
    return p.call("reshape", p.call("transpose", mixed, dim0=1, dim1=2), shape=(batch, length, -1))


@block(calls=9)
def rotary_embedding(p: NearMiss, x: Tensor) -> Tensor:
    """Rotates the two halves of each vector, or its neighbouring pairs, or complex numbers."""
    draw, (batch, length, width) = p.draw, _sizes(x)
    if Feature.COMPLEX in draw.features and draw.chance(0.6):
        pairs = p.call("view_as_complex", p.call("reshape", x, shape=(batch, length, -1, 2)))
        angles = draw.buffer(x, (length, width // 2))
        turns = p.call("polar", p.call("ones_like", angles), angle=angles)
        turned = p.call("view_as_real", p.call("mul", pairs, other=turns))
        return p.call("flatten", turned, start_dim=2)
    if draw.chance(0.5):
        first, second = _pair(p, "chunk", x, chunks=2, dim=-1)
        rotated = p.call("cat", tensors=[p.call("neg", second), first], dim=-1)
    else:
        even, odd = (p.call("getitem", x, index=(..., slice(i, None, 2))) for i in (None, 1))
        stacked = p.call("stack", tensors=[p.call("neg", odd), even], dim=-1)
        rotated = p.call("flatten", stacked, start_dim=-2)
    angles = draw.buffer(x, (length, width))
    along = p.call("mul", x, other=p.call("cos", angles))
    return p.call("add", along, other=p.call("mul", rotated, other=p.call("sin", angles)))


@block(calls=7)
def rms_norm(p: NearMiss, x: Tensor) -> Tensor:
    """With a residual before it, in float32 or not, and with the weight before or after a cast."""
    draw, width = p.draw, _sizes(x)[-1]
    if draw.chance(0.4):
        x = p.call("add", x, other=p.input(*x.shape, like=x))
    widens = x.itemsize < 4 and draw.allows(torch.float32)
    wide = p.call("to", x, dtype=torch.float32) if widens else x
    squares = p.call("pow", wide, exponent=2) if draw.chance(0.6) else p.call("square", wide)
    mean = p.call("add", p.call("mean", squares, dim=-1, keepdim=True), other=draw.pick(1e-5, 1e-6))
    if draw.chance(0.7):
        normed = p.call("mul", wide, other=p.call("rsqrt", mean))
    else:
        normed = p.call("div", wide, other=p.call("sqrt", mean))
    if widens and draw.chance(0.5):
        normed = p.call("to", normed, dtype=x.dtype)
    return p.call("mul", normed, other=draw.weight(x, (width,)))


@block(calls=6)
def gated_mlp(p: NearMiss, x: Tensor) -> Tensor:
    """With two projections, or with one that is split in two."""
    width, hidden = _sizes(x)[-1], p.draw.pick(4, 6, 9, 16)
    if p.draw.chance(0.5):
        gate, up = _pair(p, "chunk", _linear(p, x, 2 * hidden), chunks=2, dim=-1)
    else:
        gate, up = _linear(p, x, hidden), _linear(p, x, hidden)
    gated = p.call("mul", p.drawn("silu silu gelu relu sigmoid", gate), other=up)
    down = _linear(p, gated, width)
    return p.call("add", x, other=down) if p.draw.chance(0.6) else down


@block(calls=7)
def residual_convolution(p: NearMiss, x: Tensor) -> Tensor:
    """Takes the length as channels, or makes an image of the activations."""
    draw, (batch, channels, _) = p.draw, _sizes(x)
    axes = draw.pick(1, 2, 2)
    image = p.call("reshape", x, shape=(batch, channels, 2, -1)) if axes == 2 else x

    def convolved(input: Tensor, kernel: int, stride: int) -> Tensor:
        groups, dilation = draw.pick(1, 1, channels), draw.pick(1, 1, 2)
        weight = draw.weight(x, (channels, channels // groups, *[kernel] * axes), (-0.5, 0.5))
        given = dict(
            stride=stride, padding=kernel // 2 * dilation, dilation=dilation, groups=groups
        )
        bias = draw.maybe(draw.weight(x, (channels,)))
        return p.call(f"conv{axes}d", input, weight=weight, bias=bias, **given)

    stride = draw.pick(1, 1, 2)
    y = p.drawn("batch_norm batch_norm group_norm", convolved(image, 3, stride))
    y = convolved(p.drawn("relu relu silu hardswish", y), draw.pick(1, 3), 1)
    y = p.call("add", y, other=image if stride == 1 else convolved(image, 1, stride))
    return p.call("flatten", y, start_dim=2) if axes == 2 else p.call("relu", y)


@block(calls=10)
def expert_routing(p: NearMiss, x: Tensor) -> Tensor:
    """Each token goes to its best experts: through dense gates, or by selecting the tokens."""
    draw, width, experts = p.draw, _sizes(x)[-1], p.draw.pick(2, 3, 4)
    tokens = p.call("reshape", x, shape=(-1, width))
    scores = p.call("softmax", _linear(p, tokens, experts), dim=-1)
    weights, chosen = _pair(p, "topk", scores, k=draw.pick(1, 2))
    if Feature.DATA_DEPENDENT in draw.features and draw.chance(0.7):
        is_its = p.call("eq", chosen, other=draw.integer(0, experts - 1))
        rows, ranks = _pair(p, "nonzero", is_its, as_tuple=True)
        share = p.call("getitem", weights, index=(rows, ranks, None))
        computed = _linear(p, p.call("getitem", tokens, index=(rows,)), width)
        source = p.call("mul", computed, other=share)
        mixed = p.call("index_add", p.call("zeros_like", tokens), dim=0, index=rows, source=source)
    else:
        gates = p.call("scatter", p.call("zeros_like", scores), dim=-1, index=chosen, src=weights)
        each = p.call("matmul", tokens, other=draw.weight(x, (experts, width, width), (-0.5, 0.5)))
        gates = p.call("unsqueeze", p.call("t", gates), dim=-1)
        mixed = p.call("sum", p.call("mul", each, other=gates), dim=0)
    return p.call("reshape", mixed, shape=tuple(x.shape))
