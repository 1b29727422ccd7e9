"""Guesses which members of a pack made it raise, when the traceback does not tell."""

import re
from collections import Counter
from collections.abc import Iterator
from statistics import fmean

import torch

from fuzzer.run.members import Member
from fuzzer.verdict import Verdict
from strategies.dtypes import name_of
from strategies.program.model import Program

_BY_CHANCE = 0.03  # that a program is to blame although nothing points to it


def likely_culprits(members: list[Member], spoiled: Verdict) -> list[Member]:
    """Return the members that are risky or named in the error, or else half of them."""
    text = f"{spoiled.site} {spoiled.explanation}".lower()

    def is_said(word: str) -> bool:
        """An operator's name may be part of another, as in `aten_amax` or `_cdist_forward`."""
        return word in text and bool(
            re.search(rf"(?<![a-z0-9]){re.escape(word)}(?![a-z0-9])", text)
        )

    named = {member: set(filter(is_said, _words(member.program))) for member in members}
    sharers = Counter(word for words in named.values() for word in words)
    odds = {
        member: (_BY_CHANCE + member.risk) * (_BY_CHANCE + sum(sharers[w] ** -2 for w in words))
        for member, words in named.items()
    }
    usual = fmean(odds.values())
    standing_out = [member for member in members if odds[member] > 1.5 * usual]
    return standing_out or sorted(members, key=odds.__getitem__)[(len(members) + 1) // 2 :]


def _words(program: Program) -> Iterator[str]:
    for call in program.calls:
        yield call.op
        yield call.spelling.rpartition(".")[2].lower().removesuffix("_")
    yield from (name_of(leaf.dtype) for leaf in program.leaves if leaf.dtype != torch.float32)
