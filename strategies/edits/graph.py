"""Shrink passes that remove options, calls and outputs."""

from collections.abc import Iterator
from dataclasses import replace

from strategies.edits.edit import Edit, edit
from strategies.edits.excerpt import excerpt
from strategies.edits.shapes import chosen
from strategies.program.model import Program, Ref

_FEW = 12  # In a program with at most this many calls, each call and each linked pair is tried.


def cuts(program: Program) -> Iterator[Edit]:
    ids = [call.id for call in program.calls]
    yield from (edit(_with_default, name) for name, _ in program.options)
    if any(ref.id not in ids for ref in program.outputs):
        yield edit(excerpt, ())
    if len(ids) > _FEW:
        for parts in (2, 3, 4, 8):
            length = -(-len(ids) // parts)
            for start in range(0, len(ids), length):
                yield edit(excerpt, tuple(ids[start : start + length]))
                yield edit(_without, tuple(ids[start : start + length]))
    else:
        yield from (edit(excerpt, (id,)) for id in ids)
        for call in program.calls:
            yield from (edit(excerpt, (r.id, call.id)) for r in call.operands if r.id in ids)
    for call in program.calls if len(ids) <= 4 * _FEW else ():
        yield edit(_without, (call.id,))
        yield edit(_bypassing, call.id)


def outputs(program: Program) -> Iterator[Edit]:
    if len(program.outputs) > 1:
        for ref in program.outputs[:_FEW]:
            yield edit(_returning, ref)
            yield edit(_not_returning, ref)
    if program.tupled:
        yield edit(_untupled)
    if program.has_gradients or program.is_dynamic:
        yield edit(_static, tuple(leaf.id for leaf in program.leaves))
        yield from (edit(_static, (leaf.id,)) for leaf in program.inputs)


def _with_default(program: Program, name: str) -> Program:
    return replace(program, options=tuple(each for each in program.options if each[0] != name))


def _without(program: Program, ids: tuple[int, ...]) -> Program:
    return excerpt(program, {call.id for call in program.calls} - set(ids))


def _bypassing(program: Program, id: int) -> Program:
    """Remove a call, and give its first operand to the calls that read its result."""
    operand = program.call(id).operands[0]
    rest = replace(program, calls=tuple(call for call in program.calls if call.id != id))
    return rest.rewired(lambda ref: operand if ref.id == id else ref)


def _returning(program: Program, ref: Ref) -> Program:
    return replace(program, outputs=tuple(output for output in program.outputs if output == ref))


def _not_returning(program: Program, ref: Ref) -> Program:
    return replace(program, outputs=tuple(output for output in program.outputs if output != ref))


def _untupled(program: Program) -> Program:
    return replace(program, tupled=False)


def _static(program: Program, ids: tuple[int, ...]) -> Program:
    leaves = chosen(program, ids)
    return program.with_leaves(*(replace(x, requires_grad=False, dynamic=()) for x in leaves))
