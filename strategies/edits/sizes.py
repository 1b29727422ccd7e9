"""Gives a program other sizes. Its calls, dtypes and layouts stay."""

from dataclasses import replace
from math import prod

import torch

from strategies.eager.trace import try_trace
from strategies.program.model import Argument, Call, Leaf, Program, Shape, contiguous_strides
from strategies.program.storage import Storage

MAX_ELEMENTS = 1 << 16  # in the leaves of a program, so that a pack of them is still quick to judge
_SAMPLE = 61  # values that repeat to fill a leaf. It is prime, so that the rows differ.


def sampled(id: int, tensor: torch.Tensor) -> Leaf:
    """Return a leaf that is laid out like the tensor, and holds a sample of its values."""
    count = min(tensor.numel(), _SAMPLE)
    positions = torch.arange(count) * (tensor.numel() - 1) // max(count - 1, 1)
    storage = Storage.of(id, tensor.take(positions))
    return _laid_out(Leaf(id, storage, tuple(tensor.shape), tensor.stride()), tuple(tensor.shape))


def within_budget(program: Program) -> Program | None:
    """Halve the largest sizes until the program is small. Return None if eager allows no way."""
    while program.elements > MAX_ELEMENTS:
        largest = max(program.leaves, key=lambda leaf: leaf.storage.size)
        sizes = sorted({size for size in largest.shape if size > 1}, reverse=True)
        tries = (resized(program, x, x // 2, also) for x in sizes for also in (True, False))
        if (smaller := next(filter(try_trace, tries), None)) is None:
            return None
        program = smaller
    return program if try_trace(program) else None


def resized(program: Program, old: int, new: int, in_arguments: bool) -> Program:
    """Change one size wherever it is, so that sizes which must agree still do."""

    def refitted(leaf: Leaf) -> Leaf:
        held = leaf.storage.pattern()
        if leaf.dtype is torch.int64 and all((held >= 0) & (held < old)):  # perhaps indices
            leaf = replace(leaf, storage=Storage.of(leaf.storage.id, held % new))
        return _laid_out(leaf, tuple(new if size == old else size for size in leaf.shape))

    if in_arguments:
        program = replace(program, calls=tuple(resized_call(x, old, new) for x in program.calls))
    return program.with_leaves(*map(refitted, program.leaves))


def resized_call(call: Call, old: int, new: int) -> Call:
    """Change one size wherever it occurs in the arguments, except in those that name axes."""

    def changed(key: str, item: Argument) -> Argument:
        return new if "dim" not in key and type(item) is int and item == old else item

    return call.mapped(changed)


def _laid_out(leaf: Leaf, shape: Shape) -> Leaf:
    """Return the leaf in this shape, with no gaps. It stays permuted or expanded as it was."""
    stored = [dim for dim, stride in enumerate(leaf.strides) if stride]
    order = sorted(stored, key=lambda dim: -leaf.strides[dim])
    steps = dict(zip(order, contiguous_strides(tuple(shape[dim] for dim in order)), strict=True))
    size = prod(shape[dim] for dim in stored) if all(shape) else 0
    held = leaf.storage.pattern()[:size] if leaf.storage.data else torch.zeros(min(size, 1))
    storage = Storage.of(leaf.storage.id, held.to(leaf.dtype), size)
    strides = tuple(steps.get(dim, 0) for dim in range(len(shape)))
    return replace(leaf, storage=storage, shape=shape, strides=strides)
