"""Varies the sizes and the values of a fragment. Its calls, dtypes and layouts stay."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import prod
from random import Random

import numpy as np
import torch

from strategies.eager.budget import Budget
from strategies.eager.trace import try_trace
from strategies.generate.values import UNBOUNDED, Palette, values
from strategies.program.model import Argument, Call, Leaf, Program, Shape
from strategies.program.storage import Storage

_ELEMENTS = 1 << 16  # in the leaves of a fragment, so that a pack of them is still quick to judge
_BYTES = 1 << 23  # that eager may allocate for a variation
_SAMPLE = 61  # values that repeat to fill a leaf. It is prime, so that the rows differ.
_PALETTES: dict[Palette, int] = {"moderate": 4, "ties": 2, "wide": 2, "tiny": 1}


def sampled(id: int, tensor: torch.Tensor) -> Leaf:
    """Return a leaf that is laid out like the tensor, and holds a sample of its values."""
    count = min(tensor.numel(), _SAMPLE)
    positions = torch.arange(count) * (tensor.numel() - 1) // max(count - 1, 1)
    storage = Storage.of(id, tensor.take(positions))
    return _laid_out(Leaf(id, storage, tuple(tensor.shape), tensor.stride()), tuple(tensor.shape))


def within_budget(program: Program) -> Program | None:
    """Halve the largest sizes until the program is small. Return None if eager allows no way."""
    while program.elements > _ELEMENTS:
        largest = max(program.leaves, key=lambda leaf: leaf.storage.size)
        sizes = sorted({size for size in largest.shape if size > 1}, reverse=True)
        tries = (_resized(program, x, x // 2, also) for x in sizes for also in (True, False))
        if (smaller := next(filter(try_trace, tries), None)) is None:
            return None
        program = smaller
    return program if try_trace(program) else None


def variations(programs: Sequence[Program], random: Random) -> Iterator[Program]:
    """Yield valid programs for ever. Each operator is as likely as any other to be the last."""
    by_op: dict[str, list[Program]] = {}
    for program in programs:
        by_op.setdefault(program.calls[-1].op, []).append(program)
    groups = list(by_op.values())
    while True:
        program = random.choice(random.choice(groups))
        for _ in range(random.randrange(4)):
            changed = random.choice((_with_other_size, _with_other_values))(program, random)
            if _is_light(changed):
                program = changed
        yield program


def _is_light(program: Program) -> bool:
    """Whether eager runs it, on small leaves and with results that are not much larger."""
    if program.elements > 2 * _ELEMENTS:
        return False
    with Budget() as budget:
        return try_trace(program) is not None and budget.bytes <= _BYTES


def _with_other_size(program: Program, random: Random) -> Program:
    old = random.choice(sorted({size for leaf in program.leaves for size in leaf.shape}) or [1])
    new = random.choice((1, 2, 3, old - 1, old + 1, old // 2, 2 * old, random.randint(4, 40)))
    return _resized(program, old, max(new, 1), in_arguments=random.random() < 0.5)


def _with_other_values(program: Program, random: Random) -> Program:
    """Only floats change, since an integer is mostly an index. What was never negative stays so."""
    rng = np.random.default_rng(random.getrandbits(64))
    (palette,) = random.choices(list(_PALETTES), list(_PALETTES.values()))

    def refilled(leaf: Leaf) -> Leaf:
        old = leaf.storage.pattern()
        new = values(rng, len(old), leaf.dtype, palette, UNBOUNDED if any(old < 0) else (0, None))
        return replace(leaf, storage=Storage.of(leaf.storage.id, new, leaf.storage.size))

    return program.with_leaves(*(refilled(x) for x in program.leaves if x.dtype.is_floating_point))


def _resized(program: Program, old: int, new: int, in_arguments: bool) -> Program:
    """Change one size wherever it is, so that sizes which must agree still do."""

    def substituted(value: Argument) -> Argument:
        if isinstance(value, tuple):
            return tuple(map(substituted, value))
        return new if type(value) is int and value == old else value

    def resized(leaf: Leaf) -> Leaf:
        held = leaf.storage.pattern()
        if leaf.dtype is torch.int64 and all((held >= 0) & (held < old)):  # perhaps indices
            leaf = replace(leaf, storage=Storage.of(leaf.storage.id, held % new))
        return _laid_out(leaf, tuple(new if size == old else size for size in leaf.shape))

    def following(call: Call) -> Call:
        given = call.arguments.items()
        return replace(call, arguments={k: v if "dim" in k else substituted(v) for k, v in given})

    if in_arguments:
        program = replace(program, calls=tuple(map(following, program.calls)))
    return program.with_leaves(*map(resized, program.leaves))


def _laid_out(leaf: Leaf, shape: Shape) -> Leaf:
    """Return the leaf in this shape, with no gaps. It stays permuted or expanded as it was."""
    stored = [dim for dim, stride in enumerate(leaf.strides) if stride]
    order = sorted(stored, key=lambda dim: -leaf.strides[dim])
    steps = {dim: prod(max(shape[d], 1) for d in order[i + 1 :]) for i, dim in enumerate(order)}
    size = prod(shape[dim] for dim in stored) if all(shape) else 0
    held = leaf.storage.pattern()[:size] if leaf.storage.data else torch.zeros(min(size, 1))
    storage = Storage.of(leaf.storage.id, held.to(leaf.dtype), size)
    strides = tuple(steps.get(dim, 0) for dim in range(len(shape)))
    return replace(leaf, storage=storage, shape=shape, strides=strides)
