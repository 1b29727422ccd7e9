"""The three priorities of a failure."""

from enum import StrEnum


class Priority(StrEnum):
    HIGH = "high"
    MEDIUM = "medium"
    LOW = "low"

    @property
    def rank(self) -> int:
        """A number to sort by: 2 for high, 1 for medium and 0 for low."""
        return list(reversed(Priority)).index(self)

    @classmethod
    def from_rank(cls, rank: int) -> "Priority":
        return list(reversed(cls))[rank]
