"""What is true of a call. Coverage counts facts, steering weighs them, and triggers need them.

A plain call has few: what is left after shrinking toward one is what the failure needs.
"""

import math
import re
from collections.abc import Iterator
from functools import cache
from itertools import combinations

from torch import Tensor

from strategies.catalogue.declarations import catalogue, signature_of, spelling_of, written
from strategies.catalogue.signature import REQUIRED, Parameter
from strategies.catalogue.spelling import Function, positional_range
from strategies.coverage import DTYPE
from strategies.dtypes import name_of
from strategies.eager.interpreter import Interpreter, shares_storage
from strategies.program.model import Argument, Call, Program, Ref, Slice, atoms

Facts = frozenset[str]

SPELLING = "spelling="
KEYWORD = "by keyword"
POSITIONAL = "by position"  # an optional argument is
AS_DEFAULT = " given as its default"  # ends a fact about an argument
NUMBER_FIRST = ".input is a number"
OUT = ".out=…"
NAMED = "required arguments by keyword"
IN_PLACE = "in place"
BOOL = "a Python bool"
MIXED = "mixed dtypes"
NONFINITE = "NaN or Inf"
EMPTY = "empty"
SCALAR = "0-d"
STRIDED = "strided"
ALIASED = "aliased"
HUGE = "large values"
TINY = "tiny values"
NEGATIVE = "negative values"
ZERO = "zeros"
LONG = "16 or more elements"
BROADCAST = "broadcast"
WEIGHT = "weights"
RANK = "rank "
FORMAT = "storage format "

BACKWARD = "backward"
DYNAMIC = "dynamic shapes"
NO_INPUTS = "no inputs"
RETURNS_INPUT = "an input returned as it is"
TUPLE_OF_ONE = "a tuple of one"

NUMBER_OR_TENSOR = ("other", "exponent", "value", "min", "max", "repeats")
_SCALARS = (*NUMBER_OR_TENSOR, "input", "fill_value")
_KINDS: dict[type, str] = {int: "an int", float: "a float", Ref: "a tensor"}
_INCIDENTAL = frozenset({NEGATIVE, ZERO, LONG, BROADCAST, WEIGHT, KEYWORD})
_SAMPLED = 1 << 12  # elements looked at in each operand


def facts_of(call: Call, interpreter: Interpreter) -> Facts:
    """Ask before the call runs, since it may overwrite its operands."""
    return frozenset((*_of_spelling(call), *_of_arguments(call), *_of_operands(call, interpreter)))


def whole_facts(program: Program) -> Facts:
    """What is true of a program, and of no call in it."""
    inputs = {leaf.id for leaf in program.inputs}
    held = {
        BACKWARD: program.has_gradients,
        DYNAMIC: program.is_dynamic,
        NO_INPUTS: not inputs,
        RETURNS_INPUT: any(ref.id in inputs for ref in program.outputs),
        TUPLE_OF_ONE: program.tupled and len(program.outputs) == 1,
    }
    return frozenset(fact for fact, holds in held.items() if holds)


def is_about_argument(fact: str) -> bool:
    return fact.startswith(".")


def argument_of(fact: str) -> str:
    return re.split(r"\W", fact)[1]


def is_about_number(fact: str) -> bool:
    """Whether it says that an argument is a Python number, or a tensor where one might be."""
    return fact.endswith((" is an int", " is a float", " is a tensor"))


def is_notable(fact: str) -> bool:
    """Unlike the spelling, the dtype, and what most calls have some of by chance."""
    return not (
        fact in _INCIDENTAL or fact.startswith((SPELLING, DTYPE, RANK)) or is_about_number(fact)
    )


def _of_spelling(call: Call) -> Iterator[str]:
    yield SPELLING + call.spelling
    if written(call) and "out" not in call.arguments:
        yield IN_PLACE
    if isinstance(spelling_of(call), Function):
        usual, most = positional_range(signature_of(call), call.arguments)
        count = usual if call.positional is None else min(call.positional, most)
        if count < most:
            yield KEYWORD
        if count > usual:
            yield POSITIONAL
        if count < usual:
            yield NAMED


def _of_arguments(call: Call) -> Iterator[str]:
    for parameter in signature_of(call):
        if parameter.key in call.arguments and parameter.key != "inplace":
            value = call.arguments[parameter.key]
            if isinstance(value, bool) and parameter.key in _SCALARS:
                yield BOOL
                continue
            # Another overload may do without what this one requires.
            rest = call.arguments.keys() - {parameter.key}
            optional = parameter.default is not REQUIRED or any(
                keys <= rest for keys in _required(call.op)
            )
            held = _of_argument(parameter, value, optional and parameter.key != "input")
            yield from (f".{parameter.key}{fact}" for fact in held)


@cache
def _required(op: str) -> set[frozenset[str]]:
    """The arguments that each overload of the operator's functions requires."""
    functions = (s for s in catalogue()[op].spellings.values() if isinstance(s, Function))
    overloads = (signature for function in functions for signature in function.signatures)
    return {frozenset(p.key for p in each if p.default is REQUIRED) for each in overloads}


def _of_argument(parameter: Parameter, value: Argument, optional: bool) -> Iterator[str]:
    if parameter.is_default(value):
        yield AS_DEFAULT
        return
    if parameter.key == "equation":  # unlike a mode, it has endless values
        return
    if isinstance(value, bool | str) or value is None:
        if value or optional or parameter.key in NUMBER_OR_TENSOR:
            yield f"={value!r}"
        return
    if optional:
        yield "=…"
    if value == ():
        yield "=()"
    elif parameter.key == "dim" and isinstance(value, tuple) and len(value) > 1:
        yield " has several"
    if parameter.key in NUMBER_OR_TENSOR and (kind := _KINDS.get(type(value))):
        yield f" is {kind}"
    if parameter.key == "input" and isinstance(value, int | float):
        yield NUMBER_FIRST.removeprefix(".input")
    numbers = [atom for atom in atoms(value) if isinstance(atom, int | float)]
    if any(number < 0 for number in numbers):
        yield "<0"
    if any(not math.isfinite(number) for number in numbers):
        yield " is not finite"
    if any(0 < abs(number) < 1e-3 for number in numbers):
        yield " is tiny"
    if value == 0 and "dim" not in parameter.key:
        yield "=0"
    if parameter.key == "index" and isinstance(value, tuple):
        yield from {f" has {kind}" for item in value for kind in _of_index(item)}


def _of_index(item: Argument) -> Iterator[str]:
    match item:
        case Slice(start, stop, step):
            if step not in (None, 1):
                yield "a step"
            if min(start or 0, stop or 0) < 0:
                yield "a negative bound"
            elif start is not None and stop is not None and start >= stop:
                yield "an empty slice"
        case Ref():
            yield "a tensor"
        case int():
            yield "an int"
        case _:
            yield "None" if item is None else "..."


def _of_operands(call: Call, interpreter: Interpreter) -> Iterator[str]:
    operands: list[Tensor] = [interpreter[ref] for ref in call.operands]
    unread = written(call) if "out" in call.arguments else ()
    if not operands:
        return
    main = call.arguments.get("input")
    first: Tensor = interpreter[main] if isinstance(main, Ref) else operands[0]
    yield DTYPE + name_of(first.dtype)
    if first.ndim:
        yield f"{RANK}{first.ndim}"
    data = [interpreter[ref] for ref in _data(call)]
    if len({tensor.dtype for tensor in data}) > 1:
        yield MIXED
    if len({tensor.shape for tensor in data}) > 1:
        yield BROADCAST
    if any(shares_storage(a, b) for a, b in combinations(operands, 2)):
        yield ALIASED
    for ref, tensor in zip(call.operands, operands, strict=True):
        yield from (fact for fact in _of_tensor(tensor) if ref not in unread or fact == STRIDED)
        if leaf := interpreter.leaves.get(ref.id):
            if leaf.role != "input":
                yield WEIGHT
            if leaf.format is not None:
                yield f"{FORMAT}{leaf.format}"


def _data(call: Call) -> Iterator[Ref]:
    """The operands that take part in type promotion, unlike indices and masks."""
    for key, value in call.arguments.items():
        if key != "out" and not any(
            word in key for word in ("ind", "mask", "cond", "target", "repeats", "offsets")
        ):
            yield from (atom for atom in atoms(value) if isinstance(atom, Ref))


def _of_tensor(tensor: Tensor) -> Iterator[str]:
    count = tensor.numel()
    if not count:
        yield EMPTY
        return
    if not tensor.ndim:
        yield SCALAR
    if count >= 16:
        yield LONG
    if tensor.storage_offset() or not tensor.is_contiguous():
        yield STRIDED
    flat = tensor.reshape(-1)
    seen = set((flat if count <= _SAMPLED else flat[:_SAMPLED]).tolist())
    finite = [value for value in seen if math.isfinite(value)]
    if len(finite) < len(seen):
        yield NONFINITE
    if 0 in seen:
        yield ZERO
    if finite:
        low, high = min(finite), max(finite)
        if low < 0:
            yield NEGATIVE
        if max(high, -low) > 64:
            yield HUGE
        elif 0 < max(high, -low) < 1e-3:
            yield TINY
