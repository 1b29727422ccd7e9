"""Operators that overwrite elements, most often through a view."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from strategies.catalogue.spelling import Function
from strategies.dtypes import ALL, FLOATS, NUMBERS, Dtypes
from strategies.eager.interpreter import share_elements
from strategies.features import Feature
from strategies.generate.draw import Draw, Ranks
from strategies.generate.family import Drawn, Family
from strategies.operators.indexing import filler
from strategies.operators.subscripts import subscript

family = Family(__name__)


def _target(draw: Draw, rank: Ranks = (0, 5), dtypes: Dtypes = ALL) -> Tensor:
    return draw.tensor(dtypes, rank, writable=True)


def _source(draw: Draw, target: Tensor, shape: Sequence[int], *, converts: bool = True) -> Tensor:
    """Draw the values to write to a part of `target` that has this shape.

    A tensor from the pool is preferred. If `converts` is true, it may have another dtype.
    """

    def broadcasts(tensor: Tensor) -> bool:
        sizes = zip(reversed(tensor.shape), reversed(shape), strict=False)
        return tensor.ndim <= len(shape) and all(size in (1, full) for size, full in sizes)

    # Converting a float that is outside an integer dtype's range is undefined.
    dtypes = ALL if target.dtype in FLOATS else tuple(d for d in ALL if d not in FLOATS)
    dtypes = dtypes if converts else (target.dtype,)
    candidates = [t for t in draw.pool[-8:] if t.dtype in dtypes and broadcasts(t)]
    if (disjoint := [t for t in candidates if not share_elements(target, t)]) and draw.chance(0.75):
        return draw.pick(*reversed(disjoint))
    dtype = draw.dtype(dtypes, evenly=True) if converts and draw.chance(0.2) else target.dtype
    source = draw.fresh(draw.broadcast(shape), dtype)
    if source.numel():
        draw.pool.append(source)  # Later calls may then overwrite what was copied.
    return source


@family.operator("{input}[{index:*}] = {value}", common=True)
def setitem(draw: Draw) -> Drawn:
    input = _target(draw, (1, 5))
    if draw.chance(0.12):
        mask = draw.fresh(input.shape[: draw.integer(1, input.ndim)], torch.bool)
        return dict(input=input, index=(mask,), value=draw.element(input))
    index = subscript(draw, input, tensors=0.25, unique=True)
    if draw.chance(0.35):
        return dict(input=input, index=index, value=draw.element(input))
    basic = not any(isinstance(item, Tensor) for item in index)
    value = _source(draw, input, input[index].shape, converts=basic)
    return dict(input=input, index=index, value=value)


@family.operator("{input}[{index:*}] = {input}[{source:*}]", feature=Feature.EXTRA_OPS, common=True)
def copy_within(draw: Draw) -> Drawn:
    """Copy rows within a tensor. They may overlap only if a tensor of indices reads them first."""
    input = draw.tensor(ALL, (1, 4), least=2, writable=True)
    axis = draw.pick(0, draw.integer(0, input.ndim - 1))
    size, count = input.shape[axis], draw.integer(1, input.shape[axis] // 2)
    places: list[Any] = draw.shuffled([slice(None, count), slice(-count, None)])
    if draw.chance(0.3):
        places = draw.shuffled(range(size))[:2]
    elif draw.chance(0.7):
        count = draw.integer(1, size)
        written = draw.pick(slice(None, count), draw.indices((count,), size, unique=1))
        places = [written, draw.indices((count,), size, negative=True)]
    index, source = ((*[slice(None)] * axis, place) for place in places)
    return dict(input=input, index=index, source=source)


def _copy(self: Tensor, other: Tensor, non_blocking: bool = False) -> None:
    """The Python signature of `Tensor.copy_`, which differs from its schema."""


@family.operator(Function("Tensor.copy_", like=_copy, renames={"other": "src"}), common=True)
def copy(draw: Draw) -> Drawn:
    input = _target(draw)
    return dict(
        input=input, src=_source(draw, input, input.shape), non_blocking=draw.maybe(True, 0.05)
    )


@family.operator(common=True)
def fill(draw: Draw) -> Drawn:
    input = _target(draw)
    return dict(input=input, value=filler(draw, input))


@family.operator(common=True)
def zero(draw: Draw) -> Drawn:
    return dict(input=_target(draw))


@family.operator()
def fill_diagonal(draw: Draw) -> Drawn:
    input = _target(draw, 2)
    return dict(input=input, fill_value=draw.element(input), wrap=draw.flag())


def _masked(draw: Draw) -> Drawn:
    """Draw a tensor and a mask, often using the previous result as the mask if it is bool."""
    mask = draw.focus
    if mask is not None and mask.dtype == torch.bool and draw.chance(0.7):
        return dict(input=draw.tensor(NUMBERS, shape=mask.shape), mask=mask)
    input = draw.tensor(ALL)
    return dict(input=input, mask=draw.like(input, draw.broadcast(input.shape), dtype=torch.bool))


@family.operator(common=True)
def masked_fill(draw: Draw) -> Drawn:
    given = _masked(draw)
    return dict(given, value=filler(draw, given["input"]))


@family.operator()
def masked_scatter(draw: Draw) -> Drawn:
    given = _masked(draw)
    input = given["input"]
    return dict(given, source=draw.like(input, draw.pick(input.shape, (input.numel() + 2,))))
