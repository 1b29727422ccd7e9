"""Draws non-contiguous memory layouts for input tensors."""

from strategies.generate.choices import Choices
from strategies.program.model import Shape, contiguous_strides


def layout(choose: Choices, shape: Shape, may_overlap: bool) -> tuple[Shape, int, int]:
    """Draw strides and an offset for `shape`, and return them with the storage size needed."""
    rank = len(shape)
    strides, offset = list(contiguous_strides(shape)), 0
    axis = choose.integer(0, rank - 1)
    match choose.pick("permuted", "permuted", "stepped", "offset", "expanded"):
        case "permuted" if rank > 1:
            channels_last = rank > 3 and choose.chance(0.6)
            order = [0, *range(2, rank), 1] if channels_last else choose.shuffled(range(rank))[::-1]
            permuted = contiguous_strides(tuple(shape[dim] for dim in order))
            strides = [permuted[order.index(dim)] for dim in range(rank)]
        case "expanded" if may_overlap:
            strides = list(contiguous_strides((*shape[:axis], 1, *shape[axis + 1 :])))
            strides[axis] = 0
        case "offset":
            strides = list(contiguous_strides((*shape[:axis], shape[axis] + 1, *shape[axis + 1 :])))
            offset = strides[axis]
        case _:
            strides = [2 * stride if dim <= axis else stride for dim, stride in enumerate(strides)]
    last = sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    return tuple(strides), offset, offset + last + 1
