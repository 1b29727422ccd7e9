"""The settings of a campaign: its backends, limits and seed."""

import math
import time
from dataclasses import dataclass, field

from fuzzer.jobs import Scope, Target


@dataclass(frozen=True)
class Plan:
    targets: tuple[Target, ...]  # The backends take their first turns in this order.
    seed: int
    seconds: float = math.inf
    cases: int | None = None
    scope: Scope = field(default_factory=Scope)
    as_shipped: bool = False  # Whether to search without the patches that speed up a backend.
    # Whether the user named the backends. If so, each gets a turn, however short. Otherwise a short
    # campaign may skip some of the defaults.
    named: bool = True
    old: Target | None = None  # a build whose own bugs are not to be filed
    started: float = field(default_factory=time.monotonic)

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self.started

    @property
    def left(self) -> float:
        """The seconds that remain until the time limit."""
        return self.seconds - self.elapsed
