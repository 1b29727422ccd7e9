"""Shares the search's time among its sources, by what each has found for each second."""

from collections.abc import Mapping

from fuzzer.yields import Yield, Yields

_FLOOR = 0.02  # the least share of any source, so that none starves
_PRIOR_FINDS = 2  # A source is taken to be average until it has had time for about so many finds.


def next_source(promise: Mapping[str, float], yields: Yields) -> str:
    """Return the source that is furthest behind its share of the time.

    `promise` holds the sources that can be drawn from, each with what it is expected to find
    before anything is known of it, where an average source has 1.
    """
    share = shares(promise, yields)
    # The second lets the most promising source go first.
    return min(share, key=lambda name: (yields.get(name, Yield()).seconds + 1) / share[name])


def shares(promise: Mapping[str, float], yields: Yields) -> dict[str, float]:
    seen = {name: yields.get(name, Yield()) for name in promise}
    seconds, gain = (
        sum(x) for x in zip(*((y.seconds, max(y.gain, 0)) for y in seen.values()), strict=True)
    )
    prior_seconds = _PRIOR_FINDS * (seconds + 1) / (gain + 1)
    # Squaring the rates favours the best source, and still leaves time to find a better one.
    weights = {
        name: ((max(each.gain, 0) + _PRIOR_FINDS * promise[name]) / (each.seconds + prior_seconds))
        ** 2
        for name, each in seen.items()
    }
    return {name: _FLOOR + weight / sum(weights.values()) for name, weight in weights.items()}
