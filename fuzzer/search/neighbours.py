"""Finds the other members of a pack that a program needs in order to fail.

A pass that reorders or reuses things across a whole graph can go wrong only beside unrelated calls.
"""

from collections.abc import Sequence

from fuzzer.run.packing import PackRunner, in_pack_order, is_packable, modes_of
from strategies.program.model import Program
from strategies.program.pack import pack


def with_neighbours(victim: Program, sound: Sequence[Program], packs: PackRunner) -> Program:
    """Return a small pack of the victim and some sound programs, in which it may still be wrong."""

    def is_wrong(programs: Sequence[Program]) -> bool:
        return any(verdict.is_wrong_result for verdict in packs.packed(programs))

    others = [each for each in sound if is_packable(each) and modes_of(each) == modes_of(victim)]
    orders = ([*others, victim], [victim, *others]) if others else ()
    kept = next(filter(is_wrong, orders), [victim])
    while middle := len(others := [each for each in kept if each is not victim]) // 2:
        halves = ({*map(id, half)} for half in (others[middle:], others[:middle]))
        fewer = ([each for each in kept if id(each) not in gone] for gone in halves)
        if not (smaller := next(filter(is_wrong, fewer), None)):
            break
        kept = smaller
    return pack(in_pack_order(kept))
