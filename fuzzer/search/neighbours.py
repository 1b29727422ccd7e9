"""Finds the other members of a pack that a program needs in order to fail.

A pass that reorders or reuses things across a whole graph can go wrong only beside unrelated calls.
"""

from collections.abc import Sequence

from fuzzer.run.packing import PackRunner
from strategies.program.model import Program
from strategies.program.pack import pack


def with_neighbours(victim: Program, members: Sequence[Program], packs: PackRunner) -> Program:
    """Return a small pack of the members, which include `victim`, in which that is still wrong."""

    def keeping(kept: Sequence[int]) -> list[Program]:
        return [each for i, each in enumerate(members) if i in kept or each is victim]

    def is_wrong_beside(kept: Sequence[int]) -> bool:
        programs = keeping(kept)
        verdicts = zip(programs, packs.packed(programs), strict=True)
        return any(verdict.is_wrong_result for each, verdict in verdicts if each is victim)

    others = [i for i, each in enumerate(members) if each is not victim]
    while middle := len(others) // 2:
        if not (half := next(filter(is_wrong_beside, (others[middle:], others[:middle])), None)):
            break
        others = half
    return pack(keeping(others))
