"""Shares the search's time among its sources, by what each has found for each second."""

from collections.abc import Mapping

from fuzzer.search.batches import Source
from fuzzer.yields import Yield, Yields

_FLOOR = 0.02  # the least share of any source, so that none starves
_PRIOR_FINDS = 2  # A source is taken to be average until it has had time for about so many finds.


def next_source(sources: Mapping[str, Source], yields: Yields) -> str:
    """Return the source that is furthest behind its share of the time. Fixed shares come first."""
    total = sum(each.seconds for each in yields.values())
    for name, source in sources.items():
        if source.share and yields.get(name, Yield()).seconds <= source.share * total:
            return name
    share = shares({name: source.promise for name, source in sources.items()}, yields)
    # While no source has had any time, adding a second lets the most promising one go first.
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
