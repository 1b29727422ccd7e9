"""Draws Python values: numbers and flags that are inputs, sizes, and arithmetic on them.

An operator's rule draws only constants. `lifted` then puts variables in place of some, so every
operator meets Python values without knowing of them.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from strategies.catalogue.declarations import Operator, catalogue
from strategies.catalogue.spelling import Arguments
from strategies.dtypes import ALL
from strategies.eager.interpreter import InvalidProgramError
from strategies.features import Feature
from strategies.generate.choices import RejectedDrawError
from strategies.generate.motifs import slot_of
from strategies.program.model import Argument, Number, Ref, Slice

if TYPE_CHECKING:
    from strategies.generate.builder import Builder

_SOURCES = frozenset({Feature.NUMBERS, Feature.SIZES, Feature.DATA_DEPENDENT})
# Any number will do for these arguments. Elsewhere a variable has the value of the constant.
_OPERANDS = ("input", "other", "value", "fill_value", "min", "max", "alpha", "weight", "factor")
# These integer arguments may become variables. Eager may not check the others, such as a stride.
_COUNTS = (
    *("size", "shape", "sizes", "repeats", "pad", "split_size", "chunks", "output_size"),
    *("index", "source", "start", "end", "length", "steps", "k", "n", "m", "num_classes"),
    *("shifts", "diagonal", "offset", "exponent", "count"),
)
_ARITHMETIC = slot_of("numbers")
_TESTS = ("number_eq", "number_ne", "number_lt", "number_ge", "number_not", "number_and")


def lifted(builder: Builder, operator: Operator, arguments: Arguments) -> Arguments:
    """Return the arguments of a call, with variables in place of some of the constants."""
    draw = builder.draw
    if _SOURCES.isdisjoint(draw.features) or operator.family == "numbers":
        return arguments

    def visit(key: str, value: Argument) -> Any:
        if isinstance(value, tuple):
            return tuple(visit(key, item) for item in value) if key != "data" else value
        if isinstance(value, Slice):
            return Slice(visit(key, value.start), visit(key, value.stop), value.step)
        if not isinstance(value, int | float) or key in ("inplace", "training"):
            return value
        with suppress(RejectedDrawError, InvalidProgramError), builder.undone_if_rejected():
            if key in _OPERANDS and draw.chance(0.75):
                return number(builder)
            if type(value) is int and key in _COUNTS and value != -1 and draw.chance(0.6):
                return _equal_to(builder, value)
            if type(value) is not int and draw.chance(0.2):
                return _input(builder, value)
        return value

    return {key: visit(key, value) for key, value in arguments.items()}


def number(builder: Builder) -> Ref:
    """Draw a Python number: an earlier one, a new input, a size, an element, or arithmetic."""
    draw = builder.draw
    ways: dict[Callable[[], Ref], float] = {}
    if draw.variables:
        ways[partial(draw.pick, *draw.variables[-3:])] = 5
    if Feature.NUMBERS in draw.features:
        ways[lambda: _input(builder, draw.pick(1.5, 2, 0.5, 3, -1.0, 0.0, 1, -2, 0.1, True))] = 3
    if builder.room and Feature.DATA_DEPENDENT in draw.features:
        ways[partial(added, builder, "item")] = 1.5
    if builder.room and (Feature.SIZES in draw.features or not ways):
        ways[partial(_size, builder)] = 2
    if builder.room and (arithmetic := builder.menu.part(_ARITHMETIC)).weights:
        ways[lambda: added(builder, arithmetic.pick(draw).name)] = 4
    return draw.weighted(ways)()


def flag(builder: Builder) -> Ref:
    """Draw a Python bool: a new input, or a test on a number."""
    draw = builder.draw
    if builder.room and (Feature.NUMBERS not in draw.features or draw.chance(0.6)):
        return added(builder, draw.pick(*_TESTS))
    return _input(builder, draw.chance(0.5))


def added(builder: Builder, op: str, **given: Any) -> Ref:
    """Add a call that computes an argument of another. Its rule draws it if nothing is given.

    A branch needs a size and a test on it, so these are allowed even if the menu lacks them.
    """
    if op not in (*_TESTS, "size", "numel") and op not in builder.menu.weights:
        raise RejectedDrawError(f"{op} is not to be drawn")
    builder.place(catalogue()[op], 0, given or None)
    return Ref(builder.calls[-1].id)


def _input(builder: Builder, value: bool | int | float) -> Ref:
    draw = builder.draw
    if Feature.NUMBERS not in draw.features:
        raise RejectedDrawError("the inputs must be tensors")
    draw.interpreter.add_number(new := Number(next(draw.ids), value))
    draw.variables.append(Ref(new.id))
    return Ref(new.id)


def _tensors(builder: Builder) -> list[Tensor]:
    """Return the tensors whose sizes a program might ask for, the newest last."""
    interpreter = builder.draw.interpreter
    inputs = (Ref(leaf.id) for leaf in interpreter.leaves.values() if leaf.role == "input")
    return [*map(interpreter.__getitem__, inputs)][-3:] + builder.draw.pool[-2:]


def _size(builder: Builder) -> Ref:
    draw = builder.draw
    tensor = draw.pick(*[t for t in _tensors(builder) if t.ndim] or [draw.tensor(ALL, (1, 3))])
    if draw.chance(0.15):
        return added(builder, "numel", input=tensor)
    return added(builder, "size", input=tensor, dim=draw.dim(tensor))


def _equal_to(builder: Builder, value: int) -> Ref:
    """Draw a variable that has this value, if possible one that follows a size."""
    draw = builder.draw
    same = [ref for ref in draw.variables if repr(draw.interpreter[ref]) == repr(value)]
    if same and draw.chance(0.7):
        return draw.pick(*same)
    if Feature.DATA_DEPENDENT in draw.features and draw.chance(0.1):
        return added(builder, "item", input=draw.constant(torch.tensor(value)))
    if Feature.SIZES not in draw.features or (
        Feature.NUMBERS in draw.features and draw.chance(0.3)
    ):
        return _input(builder, value)
    axes = [(tensor, dim) for tensor in _tensors(builder) for dim in range(tensor.ndim)]
    exact = [(tensor, dim) for tensor, dim in axes if tensor.shape[dim] == value]
    tensor, dim = draw.pick(*exact or axes)
    size, length = added(builder, "size", input=tensor, dim=dim), tensor.shape[dim]
    if exact:
        return size
    formulas = [
        ("number_add", value - length) if value > length else ("number_sub", length - value)
    ]
    formulas += [("number_floordiv", n) for n in (2, 3) if length // n == value] * 2
    formulas += [("number_mod", n) for n in (2, 3, 4) if length % n == value]
    formulas += [("number_mul", value // length)] * 2 if length and not value % length else []
    op, other = draw.pick(*formulas)
    return added(builder, op, input=size, other=other)
