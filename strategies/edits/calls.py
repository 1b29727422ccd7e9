"""Plainer calls: the first spelling, no optional arguments, and small numbers."""

from collections.abc import Iterator
from dataclasses import replace

import torch

from strategies.catalogue.declarations import catalogue, signature_of, written
from strategies.catalogue.signature import REQUIRED
from strategies.catalogue.spelling import Module
from strategies.edits.edit import Edit, edit
from strategies.edits.shapes import cast
from strategies.program.model import Argument, Call, Leaf, Program, Ref, Role, Slice, refs


def plainer_calls(program: Program) -> Iterator[Edit]:
    for call in program.calls:
        spellings = list(catalogue()[call.op].every_spelling)
        for spelling in spellings[: spellings.index(call.spelling)][:4]:
            yield edit(respelled, call.id, spelling)
        if call.positional is not None:
            yield edit(passing, call.id, None)
        required = {p.key for p in signature_of(call) if p.default is REQUIRED} - {"out"}
        optional = tuple(key for key in call.arguments if key not in required)
        yield edit(omitting, call.id, optional)
        constants = tuple(key for key, value in call.arguments.items() if not any(refs(value)))
        yield edit(omitting, call.id, constants)
        if call.operands and isinstance(call.arguments.get("input"), int | float):
            dtypes = dict.fromkeys(leaf.dtype for leaf in program.leaves)
            yield from (edit(exchanged, call.id, "input", dtype) for dtype in dtypes)
        if "dtype" in call.arguments:
            yield edit(_casting_first, call.id)
        for key in optional:
            yield edit(omitting, call.id, tuple(other for other in optional if other != key))
        # A flag that is 1 means the same as True, but would no longer be seen as set.
        flags = {p.key for p in signature_of(call) if isinstance(p.default, bool)}
        for key, value in call.arguments.items():
            yield edit(omitting, call.id, (key,))
            for new in () if key in flags else _smaller(value):
                yield edit(setting, call.id, key, repr(new), new)


def respelled(program: Program, id: int, name: str) -> Program:
    """Write a call another way. If that is a module, the call's weights become its state."""
    old = program.call(id)
    call = replace(old, spelling=name)
    spelling = catalogue()[call.op].every_spelling[name]
    if spelling.signature(call.arguments) is None:
        # Drop what the new spelling cannot take, such as a module's training mode.
        given = {k: v for k, v in call.arguments.items() if k != "training" and v is not None}
        call = replace(call, arguments=given)
    if isinstance(spelling, Module):
        state = (program.leaf(ref.id) for ref in spelling.state(call.arguments).values())
        held = (leaf for leaf in state if leaf.role == "input")
        program = program.with_leaves(
            *(replace(x, role=_role(call, x.id), requires_grad=False, dynamic=()) for x in held)
        )
    return _replacing(program, old, call)


def passing(program: Program, id: int, positional: int | None) -> Program:
    return program.with_call(replace(program.call(id), positional=positional))


def omitting(program: Program, id: int, keys: tuple[str, ...]) -> Program:
    old = program.call(id)
    return _replacing(program, old, old.without(keys))


def setting(program: Program, id: int, key: str, shown: str, value: Argument) -> Program:
    """Set one argument. `shown` makes the edits to 1 and to 1.0 compare as different."""
    if key not in program.call(id).arguments:
        raise KeyError(key)
    return program.with_argument(id, key, value)


def exchanged(program: Program, id: int, key: str, dtype: torch.dtype | None) -> Program:
    """Replace a number with a tensor that holds it, or a tensor with its first element."""
    old = program.call(id).arguments[key]
    if isinstance(old, Ref):
        number = program.leaf(old.id).tensor().flatten()[0].real.item()
        return program.with_argument(id, key, number)
    tensor = torch.tensor([old], dtype=torch.int64 if key == "repeats" else dtype)
    leaf = Leaf.of(program.next_id, tensor)
    return program.with_leaves(leaf).with_argument(id, key, Ref(leaf.id))


def _casting_first(program: Program, id: int) -> Program:
    """Remove `dtype=`, and give the input that dtype instead."""
    call = program.call(id)
    old, new = program.leaf(call.operands[0].id).dtype, call.arguments["dtype"]
    changed = cast(program, old, new) if isinstance(new, torch.dtype) else program
    return omitting(changed, id, ("dtype",))


def _role(call: Call, id: int) -> Role:
    keys = [key for key, value in call.arguments.items() if value == Ref(id)]
    return "buffer" if keys[0].startswith("running") else "parameter"


def _replacing(program: Program, old: Call, new: Call) -> Program:
    """Replace a call. If it starts or stops writing in place, the outputs follow its result."""
    before, after = written(old), written(new)
    results = {ref: Ref(new.id, (i,) if before[1:] else ()) for i, ref in enumerate(before)}
    if before and not after:
        outputs = (results.get(ref, ref) for ref in program.outputs)
        program = replace(program, outputs=tuple(dict.fromkeys(outputs)))
    elif after:
        program = program.rewired(lambda ref: after[0] if ref == Ref(new.id) else ref)
    return program.with_call(new)


def _smaller(value: Argument) -> Iterator[Argument]:
    match value:
        case bool():
            yield 1
        case int():
            yield from (0, 1, 2, 3, value // 2, *[-1] * (value < 0))
        case float():
            yield from (1.0, 2.0, 0.5, -1.0, float(f"{value:.1g}"))
        case torch.dtype():
            yield from (torch.float32, torch.float64, torch.int64, torch.int32)
        case Slice(start, stop, step):
            yield from (Slice(), Slice(start, stop))
            yield from (Slice(None, stop, step), Slice(start, None, step))
            yield from (Slice(new, stop, step) for new in (0, 1, 2) if start)
            yield from (Slice(start, new, step) for new in (0, 1, 2) if stop)
        case tuple() if value:
            yield from _smaller_tuples(value)


def _smaller_tuples(value: tuple[Argument, ...]) -> Iterator[Argument]:
    if all(isinstance(item, int | float) for item in value):
        yield from (value[0], value[-1], (-1,), (1,) * len(value), (0,) * len(value))
        yield tuple(range(len(value)))
    for i, item in enumerate(value[:8]):
        yield value[:i] + value[i + 1 :]
        if isinstance(item, int | Ref) and any(isinstance(other, Slice | Ref) for other in value):
            yield (*value[:i], Slice(), *value[i + 1 :])
        yield from ((*value[:i], new, *value[i + 1 :]) for new in _smaller(item))
