"""Factory functions, which create tensors inside the graph."""

import math
from typing import Any

import torch
from torch import Tensor

from strategies.catalogue.spelling import Function
from strategies.dtypes import ALL, FLOATS, INTEGERS, NUMBERS, Dtypes
from strategies.generate.choices import OMIT
from strategies.generate.draw import Draw
from strategies.generate.family import Drawn, Family, Rule
from strategies.operators.casts import memory_format
from strategies.program.model import Shape

family = Family(__name__)

# Torch infers these dtypes from Python numbers.
_INFERRED: Dtypes = (torch.float32, torch.int64, torch.bool)


def _options(draw: Draw, among: Dtypes = ALL) -> Drawn:
    """Draw a factory's `dtype` and `device`. The dtype is explicit if float32 is not fuzzed."""
    dtype = draw.dtype(among, evenly=True)
    explicit = draw.chance(0.5) or not draw.allows(torch.float32)
    return dict(dtype=dtype if explicit else OMIT, device=draw.maybe("cpu", 0.1))


def _size(draw: Draw) -> Shape:
    """Draw a shape, often that of the newest tensor so that later calls can combine the two."""
    return tuple(draw.pool[-1].shape) if draw.pool and draw.chance(0.6) else draw.shape()


def _length(draw: Draw) -> int:
    return draw.shape(1)[0]


def _fill(draw: Draw, dtype: torch.dtype | None) -> Any:
    """Draw a fill value for `dtype`, or for an inferred dtype if that is None.

    An integer dtype sometimes gets a fraction, which torch truncates.
    """
    if dtype is None:
        dtype = draw.dtype(_INFERRED, evenly=True)
    elif dtype not in FLOATS and draw.chance(0.2):
        return draw.pick(2.7, 0.5, 1.0)
    return draw.element(torch.empty(0, dtype=dtype))


def _sized(draw: Draw) -> Drawn:
    return dict(size=_size(draw), **_options(draw))


def _new(draw: Draw) -> Drawn:
    return dict(input=draw.tensor(ALL), **_sized(draw))


def _like(draw: Draw) -> Drawn:
    input = draw.tensor(ALL)
    return dict(input=input, **_options(draw), memory_format=memory_format(draw, input))


def _filled(rule: Rule) -> Rule:
    def filled(draw: Draw) -> Drawn:
        drawn = rule(draw)
        inherited = drawn["input"].dtype if "input" in drawn else None
        return dict(drawn, fill_value=_fill(draw, drawn["dtype"] or inherited))

    return filled


family.add("zeros", _sized, "torch.zeros({size:*})", common=True)
family.add("ones", _sized, "torch.ones({size:*})", common=True)
family.add("full", _filled(_sized), common=True)
family.add("zeros_like", _like, common=True)
family.add("ones_like", _like, common=True)
family.add("full_like", _filled(_like), common=True)
family.add("new_zeros", _new, "{input}.new_zeros({size:*})", common=True)
family.add("new_ones", _new, "{input}.new_ones({size:*})", common=True)
family.add("new_full", _filled(_new))


@family.operator(common=True)
def arange(draw: Draw) -> Drawn:
    options = _options(draw, NUMBERS)
    count = _length(draw)
    if options["dtype"] and options["dtype"].itemsize <= 2:
        count = min(count, 40)  # The last element must fit in the dtype.
    if draw.chance(0.35):
        return dict(end=count if options["dtype"] else draw.pick(count, count + 0.5), **options)
    unsigned, whole = options["dtype"] == torch.uint8, options["dtype"] in INTEGERS
    start = draw.pick(1, 0, 5, *() if unsigned else (-3,), *() if whole else (0.5, -1.0))
    if draw.chance(0.3):
        return dict(start=start, end=start + count, **options)
    step = draw.pick(2, 1, 3, *() if unsigned else (-1, -2), *() if whole else (0.5, -0.25, 0.3))
    # The end lies on a step or well short of one, so that rounding never decides the length.
    short = 0.1 if step == 0.3 else draw.pick(0, int(step / 2))
    end = round(start + count * step - (short if count else 0), 2)
    return dict(start=start, end=end, step=step, **options)


def _spaced(draw: Draw, dtypes: Dtypes) -> Drawn:
    options = _options(draw, dtypes)
    ends = (0, 1, 3, 2.5) if options["dtype"] == torch.uint8 else (0, 1, 3, 2.5, -1.0, -2, 0.25)
    # For integer dtypes, use counts that make each step exact. Truncation would otherwise expose
    # how the step was rounded.
    steps = draw.pick(3, 2, 5, 1, 9, 17) if options["dtype"] in INTEGERS else _length(draw)
    return dict(start=draw.pick(*ends), end=draw.pick(4, *ends), steps=steps, **options)


family.add("linspace", lambda draw: _spaced(draw, NUMBERS), common=True)
family.add("logspace", lambda draw: dict(_spaced(draw, FLOATS), base=draw.option(2.0, 0.5, 3)))


@family.operator(common=True)
def eye(draw: Draw) -> Drawn:
    rows, columns = draw.shape(2)
    return dict(n=min(rows, 64), m=draw.maybe(columns), **_options(draw))


def _triangle(draw: Draw) -> Drawn:
    return dict(
        row=draw.size(),
        col=draw.size(),
        offset=draw.option(1, -1, 2, -2),
        **_options(draw, INTEGERS[:2]),
    )


family.add("tril_indices", _triangle)
family.add("triu_indices", _triangle)


def _window(draw: Draw) -> Drawn:
    return dict(window_length=_length(draw), periodic=draw.flag(), **_options(draw, FLOATS))


family.add("hann_window", _window)


@family.operator()
def hamming_window(draw: Draw) -> Drawn:
    if not draw.chance(0.4):
        return _window(draw)
    shape = dict(alpha=draw.pick(0.5, 1.0, 0.0), beta=draw.option(0.5, 0.25, -1.0))
    return dict(_window(draw), periodic=draw.chance(0.5), **shape)


def _data(draw: Draw, dtype: torch.dtype | None) -> Any:
    """Draw a Python number, or nested lists of numbers."""
    shape = _size(draw)
    if math.prod(shape) > 16 or len(shape) > 3:
        shape = (draw.size(),)
    data = draw.values(shape, dtype or draw.dtype(_INFERRED))
    return (data.double().round(decimals=2) if data.is_floating_point() else data).tolist()


def _from_data(data: object, *, dtype: object = None, device: object = None) -> None:
    """The signature of `torch.tensor`, which has no schema."""


def _new_from_data(
    self: Tensor, data: object, *, dtype: object = None, device: object = None
) -> None:
    """The signature of `Tensor.new_tensor`, which has no schema."""


@family.operator(
    Function("torch.tensor", like=_from_data),
    Function("torch.as_tensor", like=_from_data),
    common=True,
)
def tensor(draw: Draw) -> Drawn:
    options = _options(draw)
    return dict(data=_data(draw, options["dtype"] or None), **options)


@family.operator(Function("Tensor.new_tensor", like=_new_from_data))
def new_tensor(draw: Draw) -> Drawn:
    input, options = draw.tensor(ALL), _options(draw)
    return dict(input=input, data=_data(draw, options["dtype"] or input.dtype), **options)


@family.operator()
def scalar_tensor(draw: Draw) -> Drawn:
    options = _options(draw)
    return dict(s=_fill(draw, options["dtype"] or torch.float32), **options)
