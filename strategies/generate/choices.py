"""The choices that shape a program. Each reads bytes from Hypothesis, and shrinks as they do."""

from bisect import bisect
from collections.abc import Mapping, Sequence
from enum import Enum
from itertools import accumulate
from typing import Literal, TypeVar

from hypothesis import strategies as st

T = TypeVar("T")
_GRAIN = 1 << 16
# A Hypothesis draw costs more than the rest of a choice, so each one serves several.
_BLOCKS = st.binary(min_size=10, max_size=10)


class Omit(Enum):
    """Stands for an argument that is left out. It is false, like most defaults."""

    OMIT = 0

    def __bool__(self) -> Literal[False]:
        return False


OMIT = Omit.OMIT


class RejectedDrawError(Exception):
    """No arguments suit the tensors at hand."""


class Choices:
    def __init__(self, draw: st.DrawFn) -> None:
        self._draw = draw
        self._bytes = b""

    def realign(self) -> None:
        """Start a new block, so that Hypothesis can delete what follows as a whole."""
        self._bytes = b""

    def integer(self, low: int, high: int) -> int:
        """From `low` to `high`, both included."""
        count = high - low + 1
        if count <= 0:
            raise RejectedDrawError(f"no integer from {low} to {high}")
        width = (
            0 if count == 1 else 1 if count <= 32 or count == 256 else 2 if count <= _GRAIN else 4
        )
        if len(self._bytes) < width:
            self._bytes += self._draw(_BLOCKS)
        drawn, self._bytes = self._bytes[:width], self._bytes[width:]
        return low + (int.from_bytes(drawn) * count >> 8 * width)

    def pick(self, *options: T) -> T:
        return options[self.integer(0, len(options) - 1)]

    def chance(self, probability: float) -> bool:
        if not 0 < probability < 1:
            return probability >= 1
        return self.integer(0, 255) >= 256 * (1 - probability)

    def weighted(self, weights: Mapping[T, float]) -> T:
        return list(weights)[self.index(list(accumulate(weights.values())))]

    def index(self, cumulative: Sequence[float]) -> int:
        """A position, as likely as the step that the running sum of weights takes there."""
        if not cumulative:
            raise RejectedDrawError("nothing to choose from")
        return bisect(cumulative, cumulative[-1] * self.integer(0, _GRAIN - 1) / _GRAIN)

    def position(self, size: int) -> int:
        """A place among `size`, counted from either end."""
        return self.integer(0, size - 1) - size * self.chance(0.35)

    def divisor(self, number: int) -> int:
        return self.pick(*(n for n in range(1, min(number, 128) + 1) if number % n == 0))

    def shuffled(self, items: Sequence[T]) -> list[T]:
        left = list(items)
        return [left.pop(self.integer(0, len(left) - 1)) for _ in items]

    def maybe(self, value: T, probability: float = 0.5) -> T | Omit:
        return value if self.chance(probability) else OMIT

    def option(self, *values: T) -> T | Omit:
        """One of the values half of the time, and else nothing."""
        return self.pick(*values) if self.chance(0.5) else OMIT

    def flag(self) -> bool | Omit:
        options: tuple[bool | Omit, ...] = (OMIT, OMIT, True, True, False)
        return self.pick(*options)

    def number(self, low: float, high: float) -> float:
        """One of 21 evenly spaced floats, both ends included."""
        return float(f"{low + (high - low) * self.integer(0, 20) / 20:.3g}")
