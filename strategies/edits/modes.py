"""Changes a program so that it also computes gradients, or runs at several sizes."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from random import Random

from strategies.catalogue.declarations import written
from strategies.eager.trace import try_trace
from strategies.program.model import Program


def with_gradients(program: Program) -> Program | None:
    """Return the program with gradients required, or None if eager cannot differentiate it."""
    changed = requiring_gradients(program)
    return changed if changed.has_gradients and try_trace(changed) else None


def with_dynamic_shapes(program: Program, random: Random) -> Program | None:
    """Make one size dynamic in the inputs that have it.

    Returns None if no size is found for which eager also accepts the larger inputs.
    """
    # Compilers specialise on sizes 0 and 1.
    sizes = sorted({size for leaf in program.inputs for size in leaf.shape if size > 1})
    for size in random.sample(sizes, min(len(sizes), 2)):
        changed = varying(program, {size})
        if changed.is_dynamic and try_trace(changed):
            return changed
    return None


def requiring_gradients(program: Program) -> Program:
    """Set `requires_grad` on the floating-point inputs that no call overwrites."""
    overwritten = {ref.id for call in program.calls for ref in written(call)}
    floats = (x for x in program.inputs if x.dtype.is_floating_point and x.id not in overwritten)
    return program.with_leaves(*(replace(leaf, requires_grad=True) for leaf in floats))


def varying(program: Program, sizes: Collection[int]) -> Program:
    """Mark as dynamic each input dimension whose size is in `sizes`.

    Inputs that are strided or share their storage stay static.
    """
    viewers = Counter(leaf.storage for leaf in program.inputs)
    return program.with_leaves(
        *(
            replace(leaf, dynamic=tuple(d for d, size in enumerate(leaf.shape) if size in sizes))
            for leaf in program.inputs
            if leaf.is_compact and viewers[leaf.storage] == 1
        )
    )


def dynamic_sizes(program: Program) -> set[int]:
    return {leaf.shape[dim] for leaf in program.leaves for dim in leaf.dynamic}
