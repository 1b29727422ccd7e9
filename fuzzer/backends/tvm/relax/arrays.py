"""Relax's array operators that need more than one torch call.

These functions are copied into the generated source, so they may use only torch.
"""

import torch
import torch.nn.functional as F
from torch import Tensor


def clip(x: Tensor, low: float, high: float) -> Tensor:
    """Clamp `x` to bounds that are first cast to its dtype."""
    if x.is_floating_point():
        return x.double().clamp(low, high).to(x.dtype)
    ends = torch.iinfo(x.dtype)
    return x.clamp(*(int(min(max(bound, ends.min), ends.max)) for bound in (low, high)))


def divide(x: Tensor, y: Tensor) -> Tensor:
    return torch.div(x, y, rounding_mode=None if x.is_floating_point() else "trunc")


def mean(x: Tensor, *, axis: tuple[int, ...] | None, keepdims: bool) -> Tensor:
    if x.is_floating_point():
        return x.mean(axis, keepdims)
    total = x.sum(axis, keepdims, dtype=x.dtype)
    return total.div(x.numel() // total.numel(), rounding_mode="trunc")


def median(x: Tensor, *, axis: tuple[int, ...] | None, keepdims: bool) -> object:
    return tuple(x.median(axis[0], keepdims)) if axis else x.median()


def one_hot(
    x: Tensor, on: float, off: float, *, depth: int, axis: int, dtype: torch.dtype
) -> Tensor:
    return torch.where(x[..., None] == torch.arange(depth), on, off).movedim(-1, axis).to(dtype)


def permute_dims(x: Tensor, *, axes: tuple[int, ...] | None) -> Tensor:
    return x.permute(tuple(reversed(range(x.ndim))) if axes is None else axes)


def prod(x: Tensor, *, axis: tuple[int, ...] | None, shape: tuple[int, ...]) -> Tensor:
    for dim in range(x.ndim) if axis is None else axis:
        x = x.prod(dim, keepdim=True, dtype=x.dtype)
    return x.reshape(shape)


def split(x: Tensor, *, indices_or_sections: int | tuple[int, ...], axis: int) -> object:
    """Split `x`. Given a count, each section has the rounded-up size until the axis runs out."""
    if isinstance(indices_or_sections, int):
        size = -(-x.shape[axis] // indices_or_sections)
        indices_or_sections = tuple(size * i for i in range(1, indices_or_sections))
    return x.tensor_split(indices_or_sections, axis)


def strided_slice(x: Tensor, axes: tuple[int, ...], *bounds: tuple[int, ...]) -> Tensor:
    """Slice `x`. `bounds` is the begins, the ends and optionally the (signed) strides."""
    for axis, *limits in zip(axes, *bounds, strict=True):
        kept = range(x.shape[axis])[slice(*limits)]
        x = x.index_select(axis, torch.tensor(kept, dtype=torch.int64))
    return x


def take(x: Tensor, index: Tensor, *, axis: int | None, shape: tuple[int, ...]) -> Tensor:
    """Select elements by index. A negative index is out of bounds, like one that is too large.

    An out-of-bounds read gives a junk value and not an error, because the graph may never use it.
    """
    if axis is None:  # TVM unravels a flat index with remainders, so it wraps around.
        x, axis, index = x.flatten(), 0, index % max(x.numel(), 1)
    size, index = x.shape[axis], index.flatten().long()
    junk = torch.nan if x.is_floating_point() else 113
    x = F.pad(x.movedim(axis, -1), (0, 1), value=junk).movedim(-1, axis)
    return x.index_select(axis, index.where((index >= 0) & (index < size), size)).reshape(shape)


def topk(
    x: Tensor, *, k: int, axis: int, ret_type: str, largest: bool, dtype: torch.dtype
) -> object:
    """Return the top `k` elements, or all of them if `k` is below 1. Ties keep their order."""
    order = x.argsort(dim=axis, descending=largest, stable=True)
    order = order.narrow(axis, 0, k) if k > 0 else order
    values, indices = x.gather(axis, order), order.to(dtype)
    return {"values": values, "indices": indices, "both": (values, indices)}[ret_type]
