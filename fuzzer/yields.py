"""What each source of programs has found for its time. Plain data, and free of torch."""

from collections.abc import Mapping
from typing import NamedTuple

_HALF_LIFE = 900.0  # seconds


class Yield(NamedTuple):
    seconds: float = 0.0
    programs: float = 0
    suspects: float = 0
    failures: float = 0  # the suspects that were filed as new
    # What the suspects are worth. One counts from when it is queued, unless it turns out not new.
    gain: float = 0.0


Yields = Mapping[str, Yield]
"""By the name of a source."""


def combined(old: Yields, new: Yields) -> dict[str, Yield]:
    zero = Yield()
    return {
        name: Yield(*map(sum, zip(old.get(name, zero), new.get(name, zero), strict=True)))
        for name in {**old, **new}
    }


def following(old: Yields, new: Yields) -> dict[str, Yield]:
    """Combine yields so that the older ones fade, since a source runs dry."""
    factor = fading(sum(each.seconds for each in new.values()))
    return combined({name: Yield(*(factor * x for x in each)) for name, each in old.items()}, new)


def fading(seconds: float) -> float:
    """Return how much a find still counts after this time."""
    return float(0.5 ** (seconds / _HALF_LIFE))
