"""Combines independent programs into one, so that a backend compiles them all at once."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from strategies.program.model import Program, Ref


def pack(programs: Sequence[Program]) -> Program:
    """Return one program that computes them all. They must have the same options and modes."""
    members = list(renumbered(programs))
    return Program(
        tuple(leaf for member in members for leaf in member.leaves),
        tuple(call for member in members for call in member.calls),
        tuple(ref for member in members for ref in member.outputs),
        options=programs[0].options,
        numbers=tuple(number for member in members for number in member.numbers),
        repeats=programs[0].repeats,
        autocast=programs[0].autocast,
    )


def renumbered(programs: Sequence[Program]) -> Iterator[Program]:
    """Yield the programs with disjoint ids, as they appear in their pack."""
    start = 0
    for program in programs:
        yield _shifted(program, start)
        start += program.next_id


def _shifted(program: Program, by: int) -> Program:
    def shift(ref: Ref) -> Ref:
        return Ref(ref.id + by, ref.path)

    leaves = (
        replace(leaf, id=leaf.id + by, storage=replace(leaf.storage, id=leaf.storage.id + by))
        for leaf in program.leaves
    )
    calls = (replace(call.rewired(shift), id=call.id + by) for call in program.calls)
    numbers = (replace(number, id=number.id + by) for number in program.numbers)
    outputs = tuple(map(shift, program.outputs))
    return Program(tuple(leaves), tuple(calls), outputs, numbers=tuple(numbers))
