"""The three priorities of a failure."""

from enum import StrEnum

from fuzzer.verdict import Kind, Verdict


class Priority(StrEnum):
    HIGH = "high"
    MEDIUM = "medium"
    LOW = "low"

    @property
    def rank(self) -> int:
        """A number to sort by: 2 for high, 1 for medium and 0 for low."""
        return list(reversed(Priority)).index(self)

    @property
    def worth(self) -> float:
        """What a new failure counts for, when a campaign decides how to spend its time."""
        return (0.1, 0.5, 1.0)[self.rank]

    @classmethod
    def from_rank(cls, rank: int) -> "Priority":
        return list(reversed(cls))[rank]

    @classmethod
    def at_most(cls, verdict: Verdict) -> "Priority":
        """Return the priority of a failure that a real model meets.

        An error or a hang is a step below a wrong result, since the user knows of it.
        """
        if verdict.minor or verdict.kind is Kind.NONFINITE:
            return cls.LOW
        return cls.MEDIUM if verdict.kind in (Kind.ERROR, Kind.TIMEOUT) else cls.HIGH
