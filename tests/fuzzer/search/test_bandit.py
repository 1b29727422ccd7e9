from collections import Counter

from fuzzer.search.bandit import next_source
from fuzzer.search.batches import Source
from fuzzer.yields import Yield, following


def seconds_given(rates, yields, steps=600):
    given = Counter()
    for _ in range(steps):
        name = next_source(dict.fromkeys(rates, Source(None)), yields)
        yields = following(yields, {name: Yield(5, gain=5 * rates[name])})
        given[name] += 5
    return given, yields


def test_time_goes_to_the_source_that_finds_most_and_none_starves():
    given, _ = seconds_given({"rich": 0.05, "poor": 0.01, "dry": 0}, {})
    assert given["rich"] > 0.7 * given.total()
    assert given["poor"] > given["dry"] > 0.015 * given.total()


def test_a_source_that_runs_dry_gives_way():
    _, yields = seconds_given({"a": 0.05, "b": 0.01}, {})
    given, _ = seconds_given({"a": 0, "b": 0.01}, yields, steps=1500)
    assert given["b"] > given["a"]
