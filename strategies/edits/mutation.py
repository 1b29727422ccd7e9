"""Mutants: programs that differ from a parent by a few small, random changes.

A mutant has not been run. Eager may reject it, or even crash, so call `is_light` in a child
process.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from hypothesis import strategies as st
from torch import Tensor

from strategies.catalogue.declarations import catalogue, written
from strategies.dtypes import Dtypes
from strategies.eager.budget import Budget
from strategies.eager.interpreter import InvalidProgramError
from strategies.eager.trace import try_trace
from strategies.edits.calls import respelled
from strategies.edits.shapes import cast
from strategies.edits.sizes import MAX_ELEMENTS, resized
from strategies.edits.value_sets import with_values
from strategies.generate.builder import Builder
from strategies.generate.choices import RejectedDrawError
from strategies.generate.draw import Draw
from strategies.generate.menu import Menu
from strategies.generate.values import UNBOUNDED, Palette
from strategies.program.model import Argument, Call, Leaf, Program, Ref, Slice, refs
from strategies.source.functions import top_level

Mutator = Callable[[Program, Draw], Program]

_BYTES = 1 << 23  # The most that eager may allocate for a mutant.
_LONGEST_PATTERN = 251  # values that repeat to fill a leaf. It is prime, so that the rows differ.
_MAX_NEW_CALLS = 3  # The most calls that one new call and its arguments may take.
_REDRAWS = 6  # The attempts to draw a call in which a constant argument differs.
_PALETTES: tuple[Palette, ...] = ("moderate", "moderate", "whole", "ties", "wide", "tiny")
_REJECTIONS = (RejectedDrawError, InvalidProgramError, LookupError, RuntimeError, ValueError)


@st.composite
def mutants(source: st.DrawFn, parents: Sequence[Program], menu: Menu, dtypes: Dtypes) -> Program:
    """A strategy for mutants of the parents. New calls come from `menu`, and have these dtypes."""
    draw = Draw(source, dtypes)
    program = draw.pick(*parents)
    # These run the program's calls in eager, so they come first: a mutant might crash the process.
    first = draw.pick(_with_another_call, _with_a_call_redrawn, _with_another_argument)
    mutators: list[Mutator] = [partial(first, menu=menu)] if draw.chance(0.7) else []
    mutators += [draw.pick(*_OF_ANY_PROGRAM) for _ in range(draw.integer(not mutators, 2))]
    for mutate in mutators:
        with suppress(*_REJECTIONS):
            program = mutate(program, draw).without_unused_leaves()
    return program


def is_light(program: Program) -> bool:
    """Whether eager runs it, on small leaves and with results that are not much larger."""
    if program.elements > 2 * MAX_ELEMENTS:
        return False
    with Budget() as budget:
        return try_trace(program) is not None and budget.bytes <= _BYTES


def _with_another_call(program: Program, draw: Draw, menu: Menu) -> Program:
    """Insert a call on a tensor that the program has. Later calls often read its result instead."""
    position = draw.pick(len(program.calls), *map(program.calls.index, top_level(program)))
    rest = replace(program, calls=program.calls[position:])
    builder = Builder(draw, menu, _MAX_NEW_CALLS)
    builder.resume(program, position)
    read = draw.pick(*rest.calls[0].operands if rest.calls else program.outputs)
    tensor = draw.interpreter[read]
    result = builder.step(menu, tensor if isinstance(tensor, Tensor) else None, write=0.25)
    if result is None or len(builder.calls) == position:
        raise RejectedDrawError("no call fits")
    return _joined(builder, rest, read if draw.chance(0.7) else None, result)


def _with_a_call_redrawn(program: Program, draw: Draw, menu: Menu) -> Program:
    """Replace a call with another of its operator or its family, on the same operands."""
    old = draw.pick(*top_level(program))
    family = catalogue()[old.op].family
    kin = {op: weight for op, weight in menu.weights.items() if catalogue()[op].family == family}
    builder, result = _redrawn(program, old, draw, menu, kin if draw.chance(0.6) else {old.op: 1})
    rest = replace(program, calls=program.calls[program.calls.index(old) + 1 :])
    return _joined(builder, rest, Ref(old.id), result)


def _with_another_argument(program: Program, draw: Draw, menu: Menu) -> Program:
    """Give a call one constant argument from a new draw of its operator, and keep the others."""
    old = draw.pick(*top_level(program))
    for _ in range(_REDRAWS):
        new = _redrawn(program, old, draw, menu, {old.op: 1})[0].calls[-1].arguments
        constant = (key for key in new if not [*refs((new[key], old.arguments.get(key)))])
        if changed := [key for key in constant if new[key] != old.arguments.get(key)]:
            key = draw.pick(*changed)
            call = replace(old, arguments={**old.arguments, key: new[key]}, positional=None)
            fitting = [each.name for each in catalogue()[old.op].fitting(call.arguments)]
            spelling = old.spelling if old.spelling in fitting else draw.pick(*fitting)
            return program.with_call(replace(call, spelling=spelling))
    raise RejectedDrawError("its operator has no other constants")


def _redrawn(
    program: Program, old: Call, draw: Draw, menu: Menu, ops: Mapping[str, float]
) -> tuple[Builder, Tensor]:
    """Return a builder whose last call is drawn on the operands of `old`, and its result."""
    position, builder = program.calls.index(old), Builder(draw.anew(), menu, _MAX_NEW_CALLS)
    builder.resume(program, position)
    operands = (builder.draw.interpreter[ref] for ref in old.operands)
    first, second, *_ = *(x for x in operands if isinstance(x, Tensor)), None, None
    result = builder.step(Menu(ops), first, write=bool(written(old)), second=second)
    if result is None or len(builder.calls) == position:
        raise RejectedDrawError("no call fits")
    return builder, result


def _joined(builder: Builder, rest: Program, old: Ref | None, result: Tensor) -> Program:
    """Return the builder's calls, and then the rest, in which `result` takes the place of `old`."""
    new, interpreter = builder.draw.ref(result), builder.draw.interpreter
    if old:
        rest = rest.rewired(
            lambda ref: new if ref.id == old.id and old.path in ((), ref.path) else ref
        )
    is_read = any(new in call.operands for call in rest.calls)
    outputs = dict.fromkeys((*rest.outputs, *([] if is_read else [new])))
    leaves, calls = tuple(interpreter.leaves.values()), (*builder.calls, *rest.calls)
    return replace(rest, leaves=leaves, calls=calls, outputs=tuple(outputs))


def _with_another_spelling(program: Program, draw: Draw) -> Program:
    call = draw.pick(*program.calls)
    return respelled(program, call.id, draw.pick(*catalogue()[call.op].spellings))


def _with_operands_exchanged(program: Program, draw: Draw) -> Program:
    call = draw.pick(*(call for call in program.calls if len({*call.operands}) > 1))
    first, second, *_ = draw.shuffled([*dict.fromkeys(call.operands)])
    return program.with_call(call.rewired(lambda x: {first: second, second: first}.get(x, x)))


def _with_another_constant(program: Program, draw: Draw) -> Program:
    """Move one number or flag a little, which may cross a guard in the backend."""

    def is_constant(value: Argument) -> bool:
        parts = value if isinstance(value, tuple) else (value,)
        return any(isinstance(each, int | float | Slice) for each in parts)

    def moved(value: Any) -> Argument:
        if isinstance(value, tuple):
            i = draw.integer(0, len(value) - 1)
            changed = (*value[:i], moved(value[i]), *value[i + 1 :])
            return draw.pick(changed, tuple(draw.shuffled(value)))
        if isinstance(value, Slice):
            start, stop = (draw.pick(None, 1, 2, -1, -2, 5) for _ in range(2))
            return Slice(start, draw.pick(value.stop, stop), draw.pick(None, 2, 3))
        if not isinstance(value, int | float):
            raise RejectedDrawError("it is no constant")
        if isinstance(value, bool):
            return not value
        number: float = draw.pick(value + 1, value - 1, -value, 2 * value, 0, 1)
        return float(number) if isinstance(value, float) else number

    places = ((c, key) for c in program.calls for key, x in c.arguments.items() if is_constant(x))
    call, key = draw.pick(*places)
    return program.with_argument(call.id, key, moved(call.arguments[key]))


def _with_another_dtype(program: Program, draw: Draw) -> Program:
    return cast(program, draw.pick(*program.leaves).dtype, draw.dtype(evenly=True))


def _with_another_size(program: Program, draw: Draw) -> Program:
    if len({leaf.storage.id for leaf in program.leaves}) < len(program.leaves):
        raise RejectedDrawError("leaves that share their memory would no longer do so")
    old = draw.pick(*sorted({size for leaf in program.leaves for size in leaf.shape}))
    new = draw.pick(1, 2, 3, old - 1, old + 1, old // 2, 2 * old, draw.integer(4, 40))
    larger = resized(program, old, max(new, 1), in_arguments=draw.chance(0.5))
    return _with_other_values(larger, draw)


def _with_another_layout(program: Program, draw: Draw) -> Program:
    leaf = draw.pick(*(leaf for leaf in program.leaves if len(leaf.shape) > 1))
    plain, transposed = leaf.holding(leaf.tensor()), leaf.tensor().mT.contiguous().mT
    storage = leaf.holding(transposed.mT).storage
    strided = replace(plain, storage=storage, strides=transposed.stride())
    return program.with_leaves(strided if leaf.is_compact else plain)


def _with_other_values(program: Program, draw: Draw) -> Program:
    bounded = program.with_leaves(*map(_with_domain, program.leaves))
    return with_values(bounded, draw.pick(*_PALETTES), draw.integer(0, 2**24))


def _with_domain(leaf: Leaf) -> Leaf:
    """Guess the domain of a stored leaf. An int64 is mostly an index, and keeps to its range."""
    held = leaf.storage.tensor()
    if not held.numel() or leaf.dtype.is_complex:
        return leaf
    low, high = held.double().nan_to_num().aminmax()
    domain = (low.item(), high.item()) if leaf.dtype is torch.int64 else UNBOUNDED
    # `with_values` draws only as many values as a storage holds, so a short pattern is repeated.
    storage = leaf.storage.holding(held[:_LONGEST_PATTERN])
    return replace(leaf, storage=storage, domain=leaf.domain or domain)


_OF_ANY_PROGRAM: tuple[Mutator, ...] = (
    _with_another_spelling,
    _with_operands_exchanged,
    _with_another_constant,
    _with_another_constant,
    _with_another_dtype,
    _with_another_size,
    _with_another_size,
    _with_another_layout,
    _with_other_values,
)
