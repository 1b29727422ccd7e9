"""Draws examples from a Hypothesis strategy outside a test."""

from collections.abc import Iterator
from itertools import islice
from random import Random
from typing import TypeVar

from hypothesis import given, settings
from hypothesis import strategies as st

from strategies.errors import InputError

T = TypeVar("T")
_BYTES = 1 << 15


class ExhaustedError(InputError):
    pass


def stream(strategy: st.SearchStrategy[T], seed: int, attempts: int = 300) -> Iterator[T]:
    """Yield independent examples, until `attempts` draws in a row have failed to give one.

    A `@given` run makes most examples by mutating the previous one, which repeats programs.
    Hypothesis's entry point for fuzzers reads each example from fresh bytes instead.
    """
    drawn: list[T] = []

    @settings(database=None, deadline=None)
    @given(strategy)
    def collect(example: T) -> None:
        drawn.append(example)

    feed = collect.hypothesis.fuzz_one_input  # type: ignore[attr-defined]
    random = Random(seed)
    while True:
        for _ in range(attempts):
            feed(random.randbytes(_BYTES))
            if drawn:
                yield drawn.pop()
                break
        else:
            raise ExhaustedError("No program can be drawn: do those operators take those dtypes?")


def sample(strategy: st.SearchStrategy[T], count: int, seed: int) -> list[T]:
    return list(islice(stream(strategy, seed), count))
