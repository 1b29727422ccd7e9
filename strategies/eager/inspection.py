"""Works out which facts hold of a call, and of a whole program."""

import math
from collections.abc import Iterator
from functools import cache
from itertools import combinations

import torch
from torch import Tensor

from strategies.catalogue.declarations import catalogue, signature_of, spelling_of, written
from strategies.catalogue.signature import REQUIRED, Parameter, Signature
from strategies.catalogue.spelling import Expression, Function, Module, positional_range
from strategies.dtypes import name_of
from strategies.eager.facts import Fact, Facts, Property
from strategies.eager.interpreter import Interpreter, shares_storage
from strategies.program.model import Argument, Call, Program, Ref, Slice, atoms, refs

_NUMBER_OR_TENSOR = ("other", "exponent", "value", "min", "max", "repeats")
_SCALARS = (*_NUMBER_OR_TENSOR, "input", "fill_value")
_TYPES: dict[type, str] = {int: "int", float: "float", Ref: "tensor"}
# An argument whose name holds one of these takes no part in type promotion.
_NOT_DATA = ("ind", "mask", "cond", "target", "repeats", "offsets")
_SAMPLED = 1 << 12  # the number of elements that are looked at in each operand
_LONG = 16
_HUGE, _TINY = 64, 1e-3


def facts_of(call: Call, interpreter: Interpreter) -> Facts:
    """Return the facts of a call. Ask before the call runs, since it may overwrite its operands."""
    resolved = interpreter.resolved(call)
    facts = [*spelling_facts(call), *_of_operands(resolved, interpreter)]
    facts += _of_arguments(signature_of(call), resolved)
    facts += (
        Fact(Property.ABSENT, key) for key in _weights(call.op) if not call.arguments.get(key)
    )
    if resolved is not call:
        facts += _of_python_values(call, interpreter)
    if interpreter.reads_data_dependent(call):
        facts.append(Fact(Property.DATA_DEPENDENT))
    if isinstance(spelling_of(call), Expression):  # Its operands are Python numbers in any case.
        facts = [f for f in facts if f.property not in (Property.NUMBER, Property.COMPUTED)]
    return frozenset(facts)


def facts_of_result(call: Call, interpreter: Interpreter) -> Facts:
    """Return the facts of a call that has just run."""
    result = interpreter[Ref(call.id)]
    is_operand = isinstance(result, Tensor) and any(result is interpreter[x] for x in call.operands)
    return frozenset([Fact(Property.RETURNS_OPERAND)] if is_operand and not written(call) else [])


def program_facts(program: Program) -> Facts:
    """Return the facts that hold of a program, rather than of one of its calls."""
    inputs = program.inputs
    ids = {leaf.id for leaf in inputs}
    holds = {
        Property.BACKWARD: program.has_gradients,
        Property.DYNAMIC: program.is_dynamic,
        Property.REPEATS: program.repeats,
        Property.AUTOCAST: program.autocast is not None,
        Property.NO_INPUTS: not inputs and not program.numbers,
        Property.RETURNS_INPUT: any(ref.id in ids for ref in program.outputs),
        Property.TUPLE_OF_ONE: program.tupled and len(program.outputs) == 1,
        Property.ALIASED_INPUTS: len({leaf.storage.id for leaf in inputs}) < len(inputs),
    }
    facts = [Fact(property) for property in holds if holds[property]]
    facts += (Fact(Property.OPTION, name, str(value)) for name, value in program.options)
    facts += (Fact(Property.LATER, value=leaf.later.value) for leaf in inputs if leaf.later)
    facts += (Fact(Property.LATER, value="numbers") for each in program.numbers if each.varies)
    facts += [Fact(Property.INVALID, value=program.invalid)] if program.invalid else []
    return frozenset(facts)


def spelling_facts(call: Call) -> Iterator[Fact]:
    yield Fact(Property.SPELLING, value=call.spelling)
    if written(call) and "out" not in call.arguments:
        yield Fact(Property.IN_PLACE)
    if isinstance(spelling_of(call), Function):
        usual, most = positional_range(signature_of(call), call.arguments)
        count = usual if call.positional is None else min(call.positional, most)
        if count < most:
            yield Fact(Property.BY_KEYWORD)
        if count > usual:
            yield Fact(Property.BY_POSITION)
        if count < usual:
            yield Fact(Property.REQUIRED_BY_KEYWORD)


def _of_python_values(call: Call, interpreter: Interpreter) -> Iterator[Fact]:
    for key, value in call.arguments.items():
        for ref in refs(value):
            if ref.id in interpreter.numbers:
                yield Fact(Property.PASSED_IN, key)
            elif not isinstance(interpreter[ref], Tensor):
                yield Fact(Property.COMPUTED, key)


def _of_arguments(signature: Signature, call: Call) -> Iterator[Fact]:
    for parameter in signature:
        key = parameter.key
        if key not in call.arguments or key == "inplace":
            continue
        value = call.arguments[key]
        if isinstance(value, bool) and key in _SCALARS:
            yield Fact(Property.PYTHON_BOOL)
        else:
            is_optional = _is_optional(call.op, key, parameter.default is not REQUIRED)
            yield from _of_argument(parameter, value, is_optional)


@cache
def _weights(op: str) -> tuple[str, ...]:
    """Return which of `weight` and `bias` an operator's layer usually has, but can do without."""
    modules = (x for x in catalogue()[op].spellings.values() if isinstance(x, Module))
    flags = {p.key for module in modules for p in module.constructor if p.default is True}
    return ("weight", "bias") if flags & {"affine", "elementwise_affine"} else (*flags & {"bias"},)


@cache
def _is_optional(op: str, key: str, has_default: bool) -> bool:
    """Whether some overload of the operator's plainest spelling can do without an argument."""
    overloads = next(iter(catalogue()[op].spellings.values())).signatures
    defaults = [next((p.default for p in each if p.key == key), ...) for each in overloads]
    if all(default is ... for default in defaults):  # Only other spellings take it.
        return has_default
    return key != "input" and any(default is not REQUIRED for default in defaults)


def _of_argument(parameter: Parameter, value: Argument, is_optional: bool) -> Iterator[Fact]:
    key = parameter.key
    if parameter.is_default(value):
        yield Fact(Property.DEFAULT, key)
        return
    if key == "equation":  # It has endless values, so each would be a fact that never recurs.
        return
    if isinstance(value, bool | str) or value is None:
        if value or is_optional or key in _NUMBER_OR_TENSOR:
            yield Fact(Property.EQUALS, key, repr(value))
        return
    if is_optional:
        yield Fact(Property.GIVEN, key)
    if value == ():
        yield Fact(Property.EQUALS, key, "()")
    elif key in ("dim", "dims") and isinstance(value, tuple) and len(value) > 1:
        yield Fact(Property.SEVERAL, key)
    if key in _NUMBER_OR_TENSOR and type(value) in _TYPES:
        yield Fact(Property.TYPE, key, _TYPES[type(value)])
    if key == "input" and isinstance(value, int | float):
        yield Fact(Property.NUMBER, key)
    for number in (atom for atom in atoms(value) if isinstance(atom, int | float)):
        if number < 0:
            yield Fact(Property.BELOW_ZERO, key)
        if not math.isfinite(number):
            yield Fact(Property.NOT_FINITE, key)
        if 0 < abs(number) < _TINY:
            yield Fact(Property.NEAR_ZERO, key)
    if value == 0 and "dim" not in key:
        yield Fact(Property.EQUALS, key, "0")
    if key == "index" and isinstance(value, tuple):
        yield from (Fact(Property.INDEX, key, kind) for item in value for kind in _of_index(item))


def _of_index(item: Argument) -> Iterator[str]:
    match item:
        case Slice(int() | None as start, int() | None as stop, step):
            if step not in (None, 1):
                yield "step"
            if min(start or 0, stop or 0) < 0:
                yield "negative bound"
            elif start is not None and stop is not None and start >= stop:
                yield "empty slice"
        case Ref():
            yield "tensor"
        case int():
            yield "int"
        case _:
            yield "None" if item is None else "..."


def _of_operands(call: Call, interpreter: Interpreter) -> Iterator[Fact]:
    operands: list[Tensor] = [interpreter[ref] for ref in call.operands]
    if not operands:
        return
    main = call.arguments.get("input")
    first: Tensor = interpreter[main] if isinstance(main, Ref) else operands[0]
    yield Fact(Property.DTYPE, value=name_of(first.dtype))
    if first.ndim:
        yield Fact(Property.RANK, value=str(first.ndim))
    data = [interpreter[ref] for ref in data_operands(call)]
    if len({tensor.dtype for tensor in data}) > 1:
        yield Fact(Property.MIXED_DTYPES)
    if len({tensor.shape for tensor in data}) > 1:
        yield Fact(Property.BROADCAST)
    if any(shares_storage(a, b) for a, b in combinations(operands, 2)):
        yield Fact(Property.ALIASED)
    outs = written(call) if "out" in call.arguments else ()
    for ref, tensor in zip(call.operands, operands, strict=True):
        if tensor.numel() and (tensor.storage_offset() or not tensor.is_contiguous()):
            yield Fact(Property.STRIDED)
        if ref not in outs:  # The call does not read what `out=` holds.
            yield from map(Fact, _of_tensor(tensor))
        if leaf := interpreter.leaves.get(ref.id):
            if leaf.role != "input":
                yield Fact(Property.WEIGHT)
            if leaf.format is not None:
                yield Fact(Property.FORMAT, value=str(leaf.format))


def data_operands(call: Call) -> Iterator[Ref]:
    """Yield the operands that take part in type promotion, unlike indices and masks."""
    for key, value in call.arguments.items():
        if key != "out" and not any(word in key for word in _NOT_DATA):
            yield from (atom for atom in atoms(value) if isinstance(atom, Ref))


def _of_tensor(tensor: Tensor) -> Iterator[Property]:
    count = tensor.numel()
    if not count:
        yield Property.EMPTY
        return
    if not tensor.ndim:
        yield Property.ZERO_DIM
    if 1 in tensor.shape:
        yield Property.UNIT_SIZE
    if count >= _LONG:
        yield Property.LONG
    flat = (torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor).flatten()
    # A derivative may be a zero that has no memory until it is cloned.
    seen = set((flat if count <= _SAMPLED else flat[:_SAMPLED]).clone().tolist())
    finite = [value for value in seen if math.isfinite(value)]
    if len(finite) < len(seen):
        yield Property.NONFINITE
    if 0 in seen:
        yield Property.ZERO
    if finite:
        low, high = min(finite), max(finite)
        if low < 0:
            yield Property.NEGATIVE
        if max(high, -low) > _HUGE:
            yield Property.HUGE
        elif 0 < max(high, -low) < _TINY:
            yield Property.TINY
