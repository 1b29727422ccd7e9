"""Operators whose results have a shape, or are a Python number, that depends on the data."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from strategies.catalogue.spelling import Function
from strategies.dtypes import ALL, INTEGERS, NUMBERS
from strategies.features import Feature
from strategies.generate.builder import Builder
from strategies.generate.draw import Draw
from strategies.generate.family import Drawn, Family
from strategies.generate.variables import added
from strategies.operators.subscripts import Subscript, span
from strategies.program.model import Ref

family = Family(__name__, Feature.DATA_DEPENDENT)


def _reduced(input: Tensor, builder: Builder) -> Ref:
    return added(builder, builder.draw.pick("sum", "amax", "argmax"), input=input)


@family.operator("{input}.tolist()", common=True)
def item(draw: Draw) -> Drawn:
    if draw.pool and draw.chance(0.5):
        return dict(input=partial(_reduced, draw.pool[-1]))
    return dict(input=draw.tensor(ALL, 0))


def _compared(input: Tensor, builder: Builder) -> Ref:
    return added(builder, builder.draw.pick("gt", "le", "ne"), input=input, other=0)


def _nonzero(input: Tensor, *, as_tuple: bool = False) -> None:
    """The signature of `torch.nonzero`, whose `as_tuple` is in no schema."""


@family.operator(
    Function("torch.nonzero", like=_nonzero),
    Function("Tensor.nonzero", like=_nonzero),
    "argwhere",
    "torch.where({input})",
    common=True,
)
def nonzero(draw: Draw) -> Drawn:
    input = draw.tensor(draw.pick((torch.bool,), ALL), (1, 3))
    is_compared = input.dtype != torch.bool and draw.chance(0.6)
    tested = partial(_compared, input) if is_compared else input
    return dict(input=tested, as_tuple=draw.maybe(True, 0.25))


@family.operator(common=True)
def masked_select(draw: Draw) -> Drawn:
    input = draw.tensor(ALL)
    mask = draw.like(input, draw.broadcast(input.shape), dtype=torch.bool)
    return dict(input=input, mask=draw.pick(mask, partial(_compared, input)))


def _masking(draw: Draw, input: Tensor) -> Subscript:
    """Draw a subscript in which one mask covers some adjacent axes."""
    start = draw.pick(0, draw.integer(0, input.ndim - 1))
    stop = draw.integer(start + 1, input.ndim)

    def basic(size: int) -> Any:
        if size and draw.chance(0.4):
            return draw.position(size)
        return draw.pick(slice(None), span(draw, size))

    mask = draw.like(input, input.shape[start:stop], dtype=torch.bool)
    after = input.shape[stop : draw.integer(stop, input.ndim)]
    return (*map(basic, input.shape[:start]), mask, *map(basic, after))


@family.operator("{input}[{index:*}]", common=True)
def mask_getitem(draw: Draw) -> Drawn:
    input = draw.tensor(ALL, (1, 4))
    is_own = draw.chance(0.3)
    return dict(
        input=input, index=(partial(_compared, input),) if is_own else _masking(draw, input)
    )


@family.operator("{input}[{index:*}] = {value}", "{input}[{index:*}] += {value}", common=True)
def mask_setitem(draw: Draw) -> Drawn:
    input = draw.tensor(ALL, (1, 4), writable=True)
    index = _masking(draw, input)
    if draw.chance(0.5):
        read = partial(added, op="mask_getitem", input=draw.like(input), index=index)
        return dict(input=input, index=index, value=read)
    value = draw.fresh(draw.broadcast(input[index].shape), input.dtype)
    return dict(input=input, index=index, value=value)


def _unique(
    input: Tensor, *, return_inverse: bool = False, return_counts: bool = False, dim: Any = None
) -> None:
    """The signature of `unique`, without `sorted`, which would leave the order undefined."""


def _distinct(draw: Draw) -> Drawn:
    input = draw.tensor(draw.pick(INTEGERS, NUMBERS), (1, 3), least=1)
    return dict(
        input=input,
        return_inverse=draw.flag(),
        return_counts=draw.flag(),
        dim=draw.maybe(draw.dim(input), 0.3),
    )


for _name in ("unique", "unique_consecutive"):
    _spellings = (Function(f"{owner}.{_name}", like=_unique) for owner in ("torch", "Tensor"))
    family.add(_name, _distinct, *_spellings, common=_name == "unique")


@family.operator()
def bincount(draw: Draw) -> Drawn:
    input = draw.tensor(INTEGERS, 1, within=(0, 9))
    weights = draw.maybe(draw.like(input, dtype=draw.dtype(NUMBERS)), 0.3)
    return dict(input=input, weights=weights, minlength=draw.option(4, 12))
