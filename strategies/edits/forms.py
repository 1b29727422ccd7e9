"""The shrink pass that removes Python values, later calls and the autocast around a call."""

from collections.abc import Iterator
from dataclasses import replace

from strategies.catalogue.declarations import catalogue
from strategies.eager.trace import trace
from strategies.edits.edit import Edit, edit
from strategies.program.model import Call, Program, refs


def plainer_forms(program: Program) -> Iterator[Edit]:
    if program.autocast:
        yield edit(_without_autocast)
    if program.repeats:
        ids = tuple(input.id for input in program.inputs + program.numbers)
        yield edit(_called_once, ids)
        yield edit(_unchanging, ids)
        yield from (edit(_unchanging, (id,)) for id in ids)
    python = {number.id for number in program.numbers}
    python.update(call.id for call in program.calls if _gives_a_number(call))
    for call in program.calls:
        for key, value in call.arguments.items():
            if not python.isdisjoint(ref.id for ref in refs(value)):
                yield edit(_with_constant, call.id, key)
    for number in program.numbers:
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


def _gives_a_number(call: Call) -> bool:
    return call.op in ("size", "numel", "item") or catalogue()[call.op].family == "numbers"


def _with_constant(program: Program, id: int, key: str) -> Program:
    """Replace the Python variables in one argument with their values in the module's first call."""
    resolved = trace(program).interpreter.resolved(program.call(id))
    return program.with_argument(id, key, resolved.arguments[key])


def _with_value(program: Program, id: int, value: int) -> Program:
    numbers = (
        replace(each, value=type(each.value)(value)) if each.id == id else each
        for each in program.numbers
    )
    return replace(program, numbers=tuple(numbers))
