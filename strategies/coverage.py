"""What has been tried on a backend, and how it went. Plain data, and free of torch."""

from typing import NamedTuple

ANY = ""  # the fact that holds of every call
DTYPE = "dtype="  # prefix of the fact that names the dtype of a call's operands
LACKS = "lacks="  # prefix of the fact that names a feature without which an operator is not drawn
KNOWN = "known="  # prefix of the fact that names a stored failure whose trigger the call meets


class Tally(NamedTuple):
    passed: int = 0
    failed: int = 0  # gave a wrong result
    raised: int = 0  # an error, a crash or a timeout
    refused: int = 0

    def plus(self, other: "Tally") -> "Tally":
        return Tally(*map(sum, zip(self, other, strict=True)))


Coverage = dict[tuple[str, str], Tally]
"""Tallies of calls, by operator and fact."""


def add(coverage: Coverage, more: Coverage) -> None:
    for key, tally in more.items():
        coverage[key] = coverage.get(key, Tally()).plus(tally)
