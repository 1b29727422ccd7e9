"""Finds the other members of a pack that a program needs in order to fail.

A pass that reorders or reuses things across a whole graph can go wrong only beside unrelated calls.
"""

from collections.abc import Sequence

from fuzzer.run.packing import PackRunner, in_pack_order, is_packable, modes_of
from strategies.program.model import Program
from strategies.program.pack import pack


def with_neighbours(victim: Program, sound: Sequence[Program], packs: PackRunner) -> Program:
    """Return a small pack of the victim and some sound programs, in which it may still be wrong."""

    def is_wrong_beside(others: Sequence[Program]) -> bool:
        return any(verdict.is_wrong_result for verdict in packs.packed([victim, *others]))

    others = [each for each in sound if is_packable(each) and modes_of(each) == modes_of(victim)]
    if not (others and is_wrong_beside(others)):
        return victim
    while middle := len(others) // 2:
        if not (half := next(filter(is_wrong_beside, (others[middle:], others[:middle])), None)):
            break
        others = half
    return pack(in_pack_order([victim, *others]))
