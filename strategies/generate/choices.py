"""Random choices that are read from Hypothesis's bytes, so that Hypothesis can shrink them."""

from bisect import bisect
from collections.abc import Mapping, Sequence
from enum import Enum
from itertools import accumulate
from typing import Literal, TypeVar

from hypothesis import strategies as st

T = TypeVar("T")
_GRAIN = 1 << 16
# A Hypothesis draw is slow, so each one fetches enough bytes for several choices.
_BLOCKS = st.binary(min_size=10, max_size=10)


class Omit(Enum):
    """Marks an argument that is left out of a call. It is falsy, like most defaults."""

    OMIT = 0

    def __bool__(self) -> Literal[False]:
        return False


OMIT = Omit.OMIT


class RejectedDrawError(Exception):
    """The call being drawn was abandoned, for example because no valid arguments exist."""


class Choices:
    def __init__(self, draw: st.DrawFn) -> None:
        self._draw = draw
        self._bytes = b""

    def realign(self) -> None:
        """Start a new block of bytes, so that Hypothesis can delete the next call as a unit."""
        self._bytes = b""

    def integer(self, low: int, high: int) -> int:
        """Draw an integer from `low` to `high`, inclusive."""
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
        """Return True with this probability."""
        if not 0 < probability < 1:
            return probability >= 1
        # One byte nearly always settles it. If not, the next one is the following digit.
        excess = self.integer(0, 255) + 1 - 256 * (1 - probability)
        return self.chance(excess)

    def weighted(self, weights: Mapping[T, float]) -> T:
        return list(weights)[self.index(list(accumulate(weights.values())))]

    def index(self, cumulative: Sequence[float]) -> int:
        """Draw an index, given the cumulative sums of the weights."""
        if not cumulative:
            raise RejectedDrawError("nothing to choose from")
        return bisect(cumulative, cumulative[-1] * self.integer(0, _GRAIN - 1) / _GRAIN)

    def position(self, size: int) -> int:
        """Draw an index into `size` items, which is sometimes negative."""
        return self.maybe_negative(self.integer(0, size - 1), size, 0.35)

    def maybe_negative(self, index: int, size: int, probability: float) -> int:
        """Return `index`, or with this probability its negative equivalent among `size` items."""
        return index - size if self.chance(probability) else index

    def divisor(self, number: int) -> int:
        return self.pick(*(n for n in range(1, min(number, 128) + 1) if number % n == 0))

    def shuffled(self, items: Sequence[T]) -> list[T]:
        left = list(items)
        return [left.pop(self.integer(0, len(left) - 1)) for _ in items]

    def maybe(self, value: T, probability: float = 0.5) -> T | Omit:
        """Return `value` with this probability, and otherwise `OMIT`."""
        return value if self.chance(probability) else OMIT

    def option(self, *values: T) -> T | Omit:
        """Return one of the values half of the time, and otherwise `OMIT`."""
        return self.pick(*values) if self.chance(0.5) else OMIT

    def flag(self) -> bool | Omit:
        """Draw an optional boolean argument."""
        options: tuple[bool | Omit, ...] = (OMIT, OMIT, True, True, False)
        return self.pick(*options)

    def number(self, low: float, high: float) -> float:
        """Draw one of 21 evenly spaced floats from `low` to `high`, inclusive."""
        return float(f"{low + (high - low) * self.integer(0, 20) / 20:.3g}")
