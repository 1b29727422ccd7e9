"""Images and the windows that slide over them, for convolutions, pools and resampling."""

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
    """Channels and then `axes` spatial axes, mostly in a batch."""

    def new() -> Shape:
        batch = [0 if draw.profile.empty else draw.pick(1, 2, 1, 2, 3)]
        sides = [min(draw.pick(*_SIDES), 16 if axes < 3 else 5) for _ in range(axes)]
        channels = draw.pick(2, 1, 3, 4, 2, 4, 6, 1, 3, 16 if math.prod(sides) <= 64 else 2)
        return (*(batch if batched or draw.chance(0.85) else []), channels, *sides)

    return draw.tensor(dtypes, (axes + 1 + batched, axes + 2), least=1, new=new)


def for_each(draw: Draw, sizes: Sequence[int], choose: Callable[[int], T]) -> list[T]:
    """A choice for each axis. Often they all share the one that suits the shortest."""
    if draw.chance(0.45):
        return [choose(size) for size in sizes]
    return [choose(min(sizes))] * len(sizes)


def written(draw: Draw, values: Sequence[T]) -> T | tuple[T, ...]:
    """One value for each axis, or as people write equal ones."""
    return values[0] if len(set(values)) == 1 and not draw.chance(0.25) else tuple(values)


class Window(NamedTuple):
    """Along one axis."""

    kernel_size: int
    stride: int
    padding: int
    dilation: int

    @property
    def reach(self) -> int:
        return self.dilation * (self.kernel_size - 1) + 1

    def positions(self, size: int) -> int:
        return (size + 2 * self.padding - self.reach) // self.stride + 1

    def covered(self, positions: int) -> int:
        """The least size that has so many positions."""
        return (positions - 1) * self.stride + self.reach - 2 * self.padding


def windows(
    draw: Draw,
    sizes: Sequence[int],
    *,
    dilated: bool = True,
    padding: Callable[[int], int] = lambda kernel: kernel,
) -> list[Window]:
    """Windows that fit at least once. `padding` gives the most that a kernel size allows."""

    def window(size: int) -> Window:
        stride = draw.pick(1, 2, 1, 2, 3)
        dilation = min(draw.pick(1, 1, 1, 2, 2, 3), size) if dilated else 1
        wanted = draw.pick(0, 1, 0, 1, 2, 3)
        kernels = _KERNELS if len(sizes) < 3 else _KERNELS[:7]
        options = (Window(k, stride, min(wanted, padding(k)), dilation) for k in kernels)
        return draw.pick(*(option for option in options if option.positions(size) > 0))

    return for_each(draw, sizes, window)


def arguments(draw: Draw, drawn: Sequence[Window], *, tiles: bool = False) -> Drawn:
    """The windows, less the defaults. If it `tiles`, the default stride is the kernel size."""
    kernel, stride, padding, dilation = zip(*drawn, strict=True)
    return dict(
        kernel_size=written(draw, kernel),
        stride=written(draw, stride) if (draw.chance(0.7) if tiles else max(stride) > 1) else OMIT,
        padding=written(draw, padding) if any(padding) else OMIT,
        dilation=written(draw, dilation) if max(dilation) > 1 else OMIT,
    )
