"""Draws the backend's options for a batch of programs."""

import math
from collections.abc import Sequence
from random import Random

from fuzzer.backends.base import Option, Stage
from fuzzer.search.steering import Steering
from strategies.eager.facts import option_fact
from strategies.program.model import Options

_SHARE = 0.35  # of the batches that set an option
_SECOND = 0.25  # of those that set a second one too
# An option with a slow set-up waits for this many calls, so that a short campaign skips it.
_CALLS_BEFORE_SET_UP = 2000


def draw_options(
    offered: Sequence[Option], stage: Stage | None, steering: Steering, random: Random
) -> tuple[Options, float]:
    """Return options that differ from their defaults, and what they multiply a run's cost by.

    A value is the likelier the less it has been tried, and the cheaper it is. A batch that stops
    after a `stage` keeps only the options that have an effect by then.
    """
    is_long = steering.calls >= _CALLS_BEFORE_SET_UP
    weights = {
        (option, value): steering.appeal(option_fact(option.name, value)) / option.cost
        for option in offered
        if is_long or not option.needs_set_up
        for value in option.values[1:]
    }
    if not weights or random.random() >= _SHARE:
        return (), 1
    count = 2 if random.random() < _SECOND else 1
    drawn = random.choices(list(weights), list(weights.values()), k=count)
    chosen = {option: value for option, value in drawn if not stage or option.name in stage.options}
    options = tuple(sorted((option.name, value) for option, value in chosen.items()))
    return options, math.prod(option.cost for option in chosen)
