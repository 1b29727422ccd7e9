"""Draws images and sliding windows for convolution, pooling and resampling."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from torch import Tensor

from strategies.dtypes import FLOATS, Dtypes
from strategies.generate.choices import OMIT
from strategies.generate.draw import Draw
from strategies.generate.family import Drawn
from strategies.program.model import Shape

T = TypeVar("T")

_SIDES = (4, 5, 3, 6, 2, 7, 8, 1, 9, 4, 5, 16)
_KERNELS = (2, 3, 1, 3, 2, 3, 4, 5, 7, 6, 8)


def image(draw: Draw, axes: int, dtypes: Dtypes = FLOATS, *, batched: bool = False) -> Tensor:
    """Draw a tensor with a channel axis and `axes` spatial axes, usually after a batch axis."""

    def new() -> Shape:
        batch = [0 if draw.profile.empty else draw.pick(1, 2, 1, 2, 3)]
        sides = [min(draw.pick(*_SIDES), 16 if axes < 3 else 5) for _ in range(axes)]
        channels = draw.pick(2, 1, 3, 4, 2, 4, 6, 1, 3, 16 if math.prod(sides) <= 64 else 2)
        return (*(batch if batched or draw.chance(0.85) else []), channels, *sides)

    rank = axes + 2 if batched else (axes + 1, axes + 2)
    return draw.tensor(dtypes, rank, least=1, new=new)


def for_each(draw: Draw, sizes: Sequence[int], choose: Callable[[int], T]) -> list[T]:
    """Make a choice for each axis. Often one choice, made for the shortest axis, serves all."""
    if draw.chance(0.45):
        return [choose(size) for size in sizes]
    return [choose(min(sizes))] * len(sizes)


def scalar_or_tuple(draw: Draw, values: Sequence[T]) -> T | tuple[T, ...]:
    """Return the per-axis values as a tuple, or usually as one value if they are all equal."""
    return values[0] if len(set(values)) == 1 and not draw.chance(0.25) else tuple(values)


class Window(NamedTuple):
    """The parameters of a sliding window along one axis."""

    kernel_size: int
    stride: int
    padding: int
    dilation: int

    @property
    def extent(self) -> int:
        """The number of input elements that the dilated kernel spans."""
        return self.dilation * (self.kernel_size - 1) + 1

    def positions(self, size: int) -> int:
        """Return the output size for an input of this size."""
        return (size + 2 * self.padding - self.extent) // self.stride + 1

    def input_size(self, positions: int) -> int:
        """Return the smallest input size that gives this output size."""
        return (positions - 1) * self.stride + self.extent - 2 * self.padding


def windows(
    draw: Draw,
    sizes: Sequence[int],
    *,
    dilated: bool = True,
    padding: Callable[[int], int] = lambda kernel: kernel,
) -> list[Window]:
    """Draw a window for each axis that fits at least once.

    `padding` maps a kernel size to the largest padding that it allows.
    """

    def window(size: int) -> Window:
        stride = draw.pick(1, 2, 1, 2, 3)
        dilation = min(draw.pick(1, 1, 1, 2, 2, 3), size) if dilated else 1
        wanted = draw.pick(0, 1, 0, 1, 2, 3)
        kernels = _KERNELS if len(sizes) < 3 else _KERNELS[:7]
        options = (Window(k, stride, min(wanted, padding(k)), dilation) for k in kernels)
        return draw.pick(*(option for option in options if option.positions(size) > 0))

    return for_each(draw, sizes, window)


def arguments(draw: Draw, drawn: Sequence[Window], *, tiles: bool = False) -> Drawn:
    """Return the windows as call arguments, leaving out the defaults.

    Pass `tiles=True` if the default stride is the kernel size, as it is for pooling.
    """
    kernel, stride, padding, dilation = zip(*drawn, strict=True)
    return dict(
        kernel_size=scalar_or_tuple(draw, kernel),
        stride=scalar_or_tuple(draw, stride)
        if (draw.chance(0.7) if tiles else max(stride) > 1)
        else OMIT,
        padding=scalar_or_tuple(draw, padding) if any(padding) else OMIT,
        dilation=scalar_or_tuple(draw, dilation) if max(dilation) > 1 else OMIT,
    )
