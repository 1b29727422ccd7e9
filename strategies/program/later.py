"""Renders how the inputs change in the later calls of a module that is called several times."""

from collections.abc import Callable, Iterator

import torch

from strategies.program import literals
from strategies.program.model import Change, Leaf, Number, Program

# The argument of `get_inputs(extra)` in each call. Dynamic sizes and numbers grow by this much.
EXTRA_SIZES = (0, 1, 4)


def changes(program: Program, name: Callable[[int], str]) -> Iterator[str]:
    """Yield the statements that change the input tensors, given `extra`.

    Strides and aliasing differ in the second call only, so that the third call can reuse the code
    that was compiled for the first.
    """
    for leaf in (leaf for leaf in program.inputs if leaf.later):
        x = name(leaf.id)
        if leaf.later is Change.VALUES:
            condition, value = "extra", _other_values(x, leaf.dtype)
        elif leaf.later is Change.STRIDES:
            condition, value = "extra == 1", _other_strides(x, leaf)
        elif twin := twin_of(leaf, program):
            condition, value = "extra == 1", name(twin.id)
        else:
            raise ValueError("an input has no earlier one of its type to alias")
        yield f"if {condition}:"
        yield f"    {x} = {value}"


def twin_of(leaf: Leaf, program: Program) -> Leaf | None:
    """Return the nearest earlier input that could be passed in place of this one."""

    def kind(leaf: Leaf) -> object:
        return leaf.shape, leaf.dtype, leaf.dynamic, leaf.requires_grad

    earlier = program.inputs[: program.inputs.index(leaf)]
    return next((other for other in reversed(earlier) if kind(other) == kind(leaf)), None)


def number(input: Number) -> str:
    """Return an expression for a Python input, given `extra`."""
    if input.varies and isinstance(input.value, bool):
        return "extra != 1" if input.value else "extra == 1"
    return literals.argument(input.value, str) + " + extra" * input.varies


def _other_values(x: str, dtype: torch.dtype) -> str:
    if dtype == torch.bool:
        return f"~{x} if extra == 1 else {x}.roll(extra)"
    # Integers are often indices, which must stay in range.
    return f"{x} + extra" if dtype.is_floating_point or dtype.is_complex else f"{x}.roll(extra)"


def _other_strides(x: str, leaf: Leaf) -> str:
    if not leaf.is_compact:
        return f"{x}.clone(memory_format=torch.contiguous_format)"
    if len(leaf.shape) > 1:
        return f"{x}.mT.contiguous().mT"
    return f"torch.stack([{x}, {x}], -1)[..., 1]"
