"""A program made to compare gradients too, or to run at several sizes."""

from collections.abc import Collection
from dataclasses import replace
from random import Random

from strategies.catalogue.declarations import written
from strategies.eager.trace import try_trace
from strategies.program.model import Leaf, Program


def with_gradients(program: Program) -> Program | None:
    """None unless eager can differentiate it."""
    changed = requiring_gradients(program)
    return changed if changed.has_gradients and try_trace(changed) else None


def with_dynamic_shapes(program: Program, random: Random) -> Program | None:
    """Lets one size vary wherever inputs have it. None unless eager takes the other sizes too."""
    # Compilers specialise on sizes 0 and 1.
    sizes = sorted({size for leaf in program.inputs for size in leaf.shape if size > 1})
    for size in random.sample(sizes, min(len(sizes), 2)):
        changed = varying(program, {size})
        if changed.is_dynamic and try_trace(changed):
            return changed
    return None


def requiring_gradients(program: Program) -> Program:
    overwritten = {ref.id for call in program.calls for ref in written(call)}
    return program.with_leaves(
        *(
            replace(leaf, requires_grad=True)
            for leaf in program.inputs
            if leaf.dtype.is_floating_point and leaf.id not in overwritten
        )
    )


def varying(program: Program, sizes: Collection[int]) -> Program:
    def is_alone(leaf: Leaf) -> bool:
        return leaf.is_compact and sum(other.storage == leaf.storage for other in inputs) == 1

    inputs = program.inputs
    return program.with_leaves(
        *(
            replace(leaf, dynamic=tuple(d for d, size in enumerate(leaf.shape) if size in sizes))
            for leaf in inputs
            if is_alone(leaf)
        )
    )


def dynamic_sizes(program: Program) -> set[int]:
    return {leaf.shape[dim] for leaf in program.leaves for dim in leaf.dynamic}
