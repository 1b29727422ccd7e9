"""Draws the backend's options for a batch of programs."""

import math
from collections.abc import Sequence
from random import Random

from fuzzer.backends.base import Option
from fuzzer.search.steering import Steering
from strategies.program.model import Options

_SECOND = 0.25  # the share of batches that set a second option too
# An option with a slow set-up waits for this many calls, so that a short campaign skips it.
_CALLS_BEFORE_SET_UP = 2000


def draw_options(
    offered: Sequence[Option], steering: Steering, random: Random
) -> tuple[Options, float]:
    """Return options that differ from their defaults, and what they multiply a run's cost by."""
    is_long = steering.calls >= _CALLS_BEFORE_SET_UP
    ready = [option for option in offered if is_long or not option.needs_set_up] or offered
    count = 2 if random.random() < _SECOND else 1
    drawn = random.choices(ready, [1 / option.cost for option in ready], k=count)
    chosen = {option: random.choice(option.values[1:]) for option in drawn}
    options = tuple(sorted((option.name, value) for option, value in chosen.items()))
    return options, math.prod(option.cost for option in chosen)
