"""Operators that copy elements to new positions, such as flips, repeats and padding."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from strategies.catalogue.spelling import Module
from strategies.dtypes import ALL, NUMBERS
from strategies.generate.choices import OMIT
from strategies.generate.draw import Draw
from strategies.generate.family import Drawn, Family
from strategies.operators.casts import memory_format
from strategies.operators.elementwise import unary
from strategies.operators.windows import image

family = Family(__name__)


@family.operator(common=True)
def clone(draw: Draw) -> Drawn:
    input = draw.tensor(ALL)
    return dict(input=input, memory_format=memory_format(draw, input))


_triangle = unary(rank=(2, 5), diagonal=(1, -1, 2, -2, 7, -7))

family.add("tril", _triangle, common=True)
family.add("triu", _triangle, common=True)


@family.operator("{input}.flip({dims:*})", common=True)
def flip(draw: Draw) -> Drawn:
    input = draw.tensor(ALL)
    return dict(input=input, dims=draw.dims(input))


family.add("fliplr", unary(rank=(2, 5)))
family.add("flipud", unary(rank=(1, 5)))


@family.operator()
def rot90(draw: Draw) -> Drawn:
    input = draw.tensor(ALL, (2, 5))
    return dict(input=input, k=draw.option(2, 3, -1, 0, 5), dims=draw.maybe(draw.dims(input, 2)))


@family.operator(common=True)
def roll(draw: Draw) -> Drawn:
    input = draw.tensor(ALL, (1, 5))
    dims = draw.dims(input)
    shifts = tuple(draw.pick(1, -1, 2, -2, 0, 3, 7, -9) for _ in dims)
    if draw.chance(0.4):
        return dict(input=input, shifts=shifts, dims=dims)
    return dict(input=input, shifts=shifts[0], dims=draw.maybe(dims[0], 0.7))


def _counts(draw: Draw, length: int) -> tuple[int, ...]:
    return tuple(draw.pick(2, 1, 1, 3, 0 if draw.profile.empty else 1) for _ in range(length))


@family.operator("{input}.repeat({repeats:*})", common=True)
def repeat(draw: Draw) -> Drawn:
    input = draw.tensor(ALL, (0, 4))
    return dict(input=input, repeats=_counts(draw, max(input.ndim + draw.pick(0, 0, 1), 1)))


@family.operator("{input}.tile({dims:*})")
def tile(draw: Draw) -> Drawn:
    input = draw.tensor(ALL, (0, 4))
    return dict(input=input, dims=_counts(draw, draw.integer(1, input.ndim + 1)))


@family.operator(common=True)
def repeat_interleave(draw: Draw) -> Drawn:
    input = draw.tensor(ALL, (0, 4), least=1)
    dim = draw.maybe(draw.dim(input), 0.65 if input.ndim else 0)
    size = input.numel() if dim is OMIT else input.shape[dim]
    if draw.chance(0.5):
        counts = draw.values(draw.pick((size,), (size,), (1,), ()), torch.int64, (0, 3))
        repeats, total = draw.constant(counts), int(counts.expand(size).sum())
        return dict(input=input, repeats=repeats, dim=dim, output_size=draw.maybe(total))
    (count,) = _counts(draw, 1)
    return dict(input=input, repeats=count, dim=dim, output_size=draw.maybe(count * size, 0.15))


def _margins(draw: Draw, sizes: torch.Size, most: int) -> tuple[int, ...]:
    """Draw two padding amounts for each axis, last axis first, each at most `size + most`."""
    margins: list[int] = []
    for size in reversed(sizes):
        pair = [min(draw.pick(1, 0, 2, 1, 3), size + most) for _ in range(2)]
        if size > 2 and draw.chance(0.1):
            pair[draw.integer(0, 1)] = -1
        margins += pair
    return tuple(margins)


def _filling(given: Mapping[str, Any]) -> Drawn:
    return dict(value=given.get("value") or 0)


def _pads(*modules: type[nn.Module]) -> list[Module]:
    return [Module(module, _filling, renames={"padding": "pad"}) for module in modules]


@family.operator(
    "torch.constant_pad_nd",
    *_pads(nn.ZeroPad1d, nn.ZeroPad2d, nn.ZeroPad3d),
    *_pads(nn.ConstantPad1d, nn.ConstantPad2d, nn.ConstantPad3d),
    common=True,
)
def pad(draw: Draw) -> Drawn:
    if draw.chance(0.45):
        mode, most = draw.pick(("reflect", -1), ("replicate", 3), ("circular", 0))
        return dict(_bordered(draw, most), mode=mode)
    input = draw.tensor(ALL, (1, 5))
    margins = _margins(draw, input.shape[-draw.integer(1, min(input.ndim, 3)) :], 3)
    return dict(input=input, pad=margins, value=draw.maybe(draw.element(input)))


def _bordered(draw: Draw, most: int) -> Drawn:
    axes = draw.pick(2, 1, 2, 3)
    input = image(draw, axes, NUMBERS)
    return dict(input=input, pad=_margins(draw, input.shape[-axes:], most))


@family.operator(*_pads(nn.ReflectionPad2d, nn.ReflectionPad1d, nn.ReflectionPad3d))
def reflection_pad(draw: Draw) -> Drawn:
    return _bordered(draw, -1)


@family.operator(*_pads(nn.ReplicationPad2d, nn.ReplicationPad1d, nn.ReplicationPad3d))
def replication_pad(draw: Draw) -> Drawn:
    return _bordered(draw, 3)


@family.operator(*_pads(nn.CircularPad2d, nn.CircularPad1d, nn.CircularPad3d))
def circular_pad(draw: Draw) -> Drawn:
    return _bordered(draw, 0)


family.add("diag", unary(rank=(1, 2), diagonal=(1, -1, 2, -2)))


@family.operator()
def diag_embed(draw: Draw) -> Drawn:
    input = draw.tensor(ALL, (1, 3))
    first, second = draw.shuffled(range(input.ndim + 1))[:2]
    dims = dict(dim1=first, dim2=second - input.ndim - 1) if draw.chance(0.5) else {}
    return dict(input=input, offset=draw.option(1, -1, 2), **dims)
