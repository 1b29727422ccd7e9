"""The shrink pass that removes Python inputs, later calls and the autocast around a call."""

from collections.abc import Iterator
from dataclasses import replace

from fuzzer.shrink.edits import Edit, edit
from strategies.program.model import Program, Ref


def plainer_forms(program: Program) -> Iterator[Edit]:
    if program.autocast:
        yield edit(_without_autocast)
    if program.repeats:
        ids = tuple(input.id for input in program.inputs + program.numbers)
        yield edit(_called_once, ids)
        yield edit(_unchanging, ids)
        yield from (edit(_unchanging, (id,)) for id in ids)
    for number in program.numbers:
        yield edit(_as_constant, number.id, None)
        users = (call for call in program.calls if Ref(number.id) in call.operands)
        yield from (edit(_as_constant, number.id, call.id) for call in users)
        if not isinstance(number.value, bool):
            yield from (edit(_with_value, number.id, value) for value in (1, 2))


def _without_autocast(program: Program) -> Program:
    return replace(program, autocast=None)


def _called_once(program: Program, inputs: tuple[int, ...]) -> Program:
    return replace(_unchanging(program, inputs), repeats=False)


def _unchanging(program: Program, ids: tuple[int, ...]) -> Program:
    """Give these inputs the same values, strides and aliasing in every call."""
    leaves = (replace(leaf, later=None) for leaf in program.leaves if leaf.id in ids)
    numbers = (replace(each, varies=False) if each.id in ids else each for each in program.numbers)
    return replace(program.with_leaves(*leaves), numbers=tuple(numbers))


def _as_constant(program: Program, id: int, user: int | None) -> Program:
    """Write a Python input as a constant, in the call `user` or else in every call."""
    value = {number.id: number.value for number in program.numbers}[id]
    calls = (
        call.rewired(lambda ref: value if ref.id == id else ref)
        if user in (None, call.id)
        else call
        for call in program.calls
    )
    return replace(program, calls=tuple(calls))


def _with_value(program: Program, id: int, value: int) -> Program:
    numbers = (
        replace(each, value=type(each.value)(value)) if each.id == id else each
        for each in program.numbers
    )
    return replace(program, numbers=tuple(numbers))
