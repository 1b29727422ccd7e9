"""Makes calls that eager must reject, by changing one thing in a valid call.

The same changes are tried on every operator. Most leave the call valid, or break it in a way that
nothing documents, and `as_invalid` leaves those out.
"""

from collections.abc import Iterator
from dataclasses import replace
from random import Random

import torch

from strategies.eager.trace import Trace, failed_check, try_trace
from strategies.program.model import Argument, Leaf, Program


def spoiled(program: Program, random: Random) -> Iterator[Program]:
    """Yield variants of a single call, each with another element, size, dtype or argument.

    Eager trusts some arguments, so running a variant may crash the process.
    """
    (call,) = program.calls
    beyond = max((size for leaf in program.leaves for size in leaf.shape), default=1)
    for leaf in program.leaves:
        yield from map(program.with_leaves, _spoiled_leaves(leaf, beyond, random))
    for key, value in call.arguments.items():
        for new in _spoiled_arguments(value, beyond, random):
            yield program.with_argument(call.id, key, new)


def as_invalid(program: Program) -> Trace | None:
    """Return the trace of a single call that fails one of eager's documented checks, or None."""
    check = failed_check(program)
    return try_trace(replace(program, invalid=check)) if check else None


def _spoiled_leaves(leaf: Leaf, beyond: int, random: Random) -> Iterator[Leaf]:
    tensor = leaf.tensor()
    if not tensor.numel():
        return
    for element in (beyond, -beyond - 1, -1, 0):
        changed = tensor.clone(memory_format=torch.contiguous_format)
        changed.view(-1)[random.randrange(tensor.numel())] = torch.tensor(element)
        yield leaf.holding(changed)
    if leaf.shape:
        dim = random.randrange(tensor.ndim)
        yield leaf.holding(torch.cat([tensor, tensor.narrow(dim, 0, 1)], dim))
    yield leaf.holding(tensor.to(torch.float64 if leaf.dtype == torch.float32 else torch.float32))


def _spoiled_arguments(value: Argument, beyond: int, random: Random) -> Iterator[Argument]:
    if isinstance(value, tuple) and value:
        i = random.randrange(len(value))
        items = (value[i - 1], *_spoiled_arguments(value[i], beyond, random))
        yield from ((*value[:i], item, *value[i + 1 :]) for item in items)
    elif isinstance(value, int | float) and not isinstance(value, bool):
        yield from (type(value)(new) for new in (beyond + 1, -beyond - 1, 0))
