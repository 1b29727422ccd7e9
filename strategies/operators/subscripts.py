"""Draws the subscript of `x[...]`, for both reading and writing."""

from typing import Any

import torch
from torch import Tensor

from strategies.generate.draw import Draw

Subscript = tuple[Any, ...]


def span(draw: Draw, size: int) -> slice:
    """Draw a slice of an axis. Sometimes it is empty or extends past an end."""
    step = draw.pick(None, None, 2, None, 3, 2, 1)
    if not size or draw.chance(0.12):
        start, stop = (draw.integer(-size - 2, size + 2) for _ in range(2))
        return slice(start, stop, step)
    start = draw.integer(0, size - 1)
    stop = size - draw.integer(0, size - start - 1)
    return slice(
        start - size if draw.chance(0.2) else start or None,
        draw.pick(None, None, size, size + 3)
        if stop == size
        else draw.maybe_negative(stop, size, 0.3),
        step,
    )


def subscript(draw: Draw, input: Tensor, *, tensors: float, unique: bool = False) -> Subscript:
    """Draw integers, slices, None and `...`, and with probability `tensors` index tensors.

    If `unique` is true, no element is selected twice.
    """
    items: list[Any] = [_basic(draw, size) for size in input.shape]
    if input.ndim and input.numel() and draw.chance(tensors):
        axes = draw.dims(input, draw.pick(1, 1, min(2, input.ndim)))
        most = min(input.shape[axes[0]], 5)
        shape = (draw.pick(most, draw.integer(1, most)),) if unique else draw.shape((1, 2), 1)
        for axis in axes:
            leads = axis == axes[0]
            items[axis] = draw.indices(
                shape if leads else draw.broadcast(shape),
                input.shape[axis],
                negative=True,
                unique=unique and leads,
                dtype=draw.pick(torch.int64, torch.int64, torch.int64, torch.int32),
            )
    kept = [axis for axis, item in enumerate(items) if isinstance(item, Tensor)]
    if draw.chance(0.2):
        items[: min([draw.integer(0, input.ndim), *kept])] = [...]
    elif input.ndim:
        del items[max([draw.integer(0, input.ndim - 1), *kept]) + 1 :]
    if not items or (input.ndim < 5 and draw.chance(0.2)):
        items.insert(draw.integer(0, len(items)), None)
    return tuple(items)


def _basic(draw: Draw, size: int) -> int | slice:
    if size and draw.chance(0.3):
        return draw.position(size)
    return span(draw, size) if draw.chance(0.65) else slice(None)
