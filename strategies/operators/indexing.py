"""Operators that gather or scatter elements by index."""

from typing import Any

import torch
from torch import Tensor

from strategies.dtypes import ALL, NUMBERS, Dtypes
from strategies.generate.choices import OMIT, RejectedDrawError
from strategies.generate.draw import Draw
from strategies.generate.family import Drawn, Family
from strategies.operators.subscripts import span, subscript
from strategies.operators.views import along, diagonals

family = Family(__name__)


def _index_dtype(draw: Draw) -> torch.dtype:
    return draw.pick(torch.int64, torch.int64, torch.int64, torch.int32)


@family.operator("{input}[{index:*}]", view=True, common=True)
def getitem(draw: Draw) -> Drawn:
    input = draw.tensor(ALL, draw.pick((1, 5), (1, 5), (0, 5)))
    return dict(input=input, index=subscript(draw, input, tensors=0.25))


@family.operator(common=True)
def index_select(draw: Draw) -> Drawn:
    input, dim, size = along(draw, least=1)
    index = draw.indices(draw.shape(draw.pick(1, 1, 1, 0)), size, dtype=_index_dtype(draw))
    return dict(input=input, dim=dim, index=index)


def _positions(draw: Draw, input: Tensor, dim: int, *, unique: bool = False) -> Tensor:
    """Draw an `index` along `dim` for gather or scatter. Its other axes may be shorter."""
    smaller = draw.chance(0.3)
    shape = [draw.integer(1, size) if smaller else size for size in input.shape]
    shape[dim] = min(draw.size(), input.shape[dim]) if unique else draw.size()
    shape[dim], shape[-1] = shape[-1], shape[dim]
    return draw.constant(draw.indices(shape, input.shape[dim], unique=unique).transpose(dim, -1))


@family.operator(common=True)
def gather(draw: Draw) -> Drawn:
    input, dim, _ = along(draw, least=1)
    return dict(input=input, dim=dim, index=_positions(draw, input, dim))


@family.operator()
def take_along_dim(draw: Draw) -> Drawn:
    input, dim, size = along(draw, least=1)
    if draw.chance(0.2):
        return dict(input=input, indices=draw.indices((draw.size(),), input.numel()))
    shape = [1 if draw.chance(0.2) else length for length in input.shape]
    shape[dim] = draw.size()
    return dict(input=input, indices=draw.indices(shape, size), dim=dim)


@family.operator()
def take(draw: Draw) -> Drawn:
    input = draw.tensor(ALL, least=1)
    return dict(input=input, index=draw.indices(draw.shape((0, 3)), input.numel(), negative=True))


def _target(draw: Draw, dtypes: Dtypes = ALL) -> tuple[Tensor, int]:
    if draw.profile.large:
        raise RejectedDrawError("a large input would need too many indices")
    input = draw.tensor(dtypes, (1, 4), least=1)
    return input, draw.dim(input)


def _scattered(draw: Draw, dtypes: Dtypes = ALL, *, unique: bool = False) -> Drawn:
    input, dim = _target(draw, dtypes)
    index = _positions(draw, input, dim, unique=unique)
    extra = 1 if draw.chance(0.15) else 0
    source = draw.like(input, [size + extra for size in index.shape])
    return dict(input=input, dim=dim, index=index, src=source)


@family.operator(common=True)
def scatter(draw: Draw) -> Drawn:
    reduce = draw.maybe(draw.pick("add", "multiply"), 0.25)
    given: Drawn = dict(_scattered(draw, unique=not reduce), reduce=reduce)
    if draw.chance(0.3):
        given |= dict(src=OMIT, value=draw.element(given["input"]))
    return given


family.add("scatter_add", _scattered, common=True)


def _reducing(draw: Draw, *more: str) -> Drawn:
    return dict(
        reduce=draw.pick(*more, "prod", "mean", "amax", "amin"), include_self=draw.option(False)
    )


@family.operator()
def scatter_reduce(draw: Draw) -> Drawn:
    return _scattered(draw, NUMBERS) | _reducing(draw, "sum")


def _rows(
    draw: Draw, dtypes: Dtypes = ALL, *, unique: bool = False, dtype: torch.dtype = torch.int64
) -> Drawn:
    input, dim = _target(draw, dtypes)
    shape = list(input.shape)
    if not (draw.profile.dense and draw.chance(0.8)):  # so that a source from the pool fits
        shape[dim] = min(draw.size(), shape[dim]) if unique else draw.size()
    index = draw.indices((shape[dim],), input.shape[dim], unique=unique, dtype=dtype)
    return dict(input=input, dim=dim, index=index, source=draw.like(input, shape))


@family.operator()
def index_add(draw: Draw) -> Drawn:
    return dict(_rows(draw, dtype=_index_dtype(draw)), alpha=draw.option(2, -1, 0, 3))


@family.operator()
def index_copy(draw: Draw) -> Drawn:
    return _rows(draw, unique=True)


@family.operator()
def index_reduce(draw: Draw) -> Drawn:
    return _rows(draw, NUMBERS, dtype=_index_dtype(draw)) | _reducing(draw)


def filler(draw: Draw, input: Tensor) -> Any:
    """Draw a fill value, as a Python number or a 0-d tensor."""
    return draw.like(input, ()) if draw.chance(0.2) else draw.element(input)


@family.operator()
def index_fill(draw: Draw) -> Drawn:
    input, dim, size = along(draw, least=1)
    index = draw.indices((draw.size(),), size, negative=True)
    return dict(input=input, dim=dim, index=index, value=filler(draw, input))


@family.operator(common=True)
def index_put(draw: Draw) -> Drawn:
    input, _ = _target(draw)
    accumulate = draw.flag()
    count = draw.size() if accumulate else draw.integer(1, len(input))
    indices = [
        draw.indices((count,), size, negative=True, unique=not axis and not accumulate)
        for axis, size in enumerate(input.shape[: draw.integer(1, input.ndim)])
    ]
    values = draw.like(input, draw.broadcast((count, *input.shape[len(indices) :])))
    return dict(input=input, indices=indices, values=values, accumulate=accumulate)


@family.operator()
def put(draw: Draw) -> Drawn:
    input, _ = _target(draw)
    accumulate, count = draw.flag(), min(draw.size(), input.numel())
    index = draw.indices((count,), input.numel(), negative=True, unique=not accumulate)
    return dict(input=input, index=index, source=draw.like(input, (count,)), accumulate=accumulate)


@family.operator()
def select_scatter(draw: Draw) -> Drawn:
    input, dim, size = along(draw, least=1)
    source = draw.like(input.select(dim, 0))
    return dict(input=input, src=source, dim=dim, index=draw.position(size))


@family.operator()
def slice_scatter(draw: Draw) -> Drawn:
    input, dim, size = along(draw)
    part, shape = span(draw, size), list(input.shape)
    shape[dim] = len(range(size)[part])
    bounds = dict(start=part.start, end=part.stop, step=part.step)
    given = {name: bound for name, bound in bounds.items() if bound is not None}
    return dict(input=input, src=draw.like(input, shape), dim=dim, **given)


@family.operator()
def diagonal_scatter(draw: Draw) -> Drawn:
    input = draw.tensor(ALL, (2, 5))
    given = diagonals(draw, input)
    diagonal = torch.diagonal(**{name: value for name, value in given.items() if value is not OMIT})
    return dict(given, src=draw.like(diagonal))
