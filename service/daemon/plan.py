"""What a campaign is asked to do."""

import math
import time
from dataclasses import dataclass, field

from fuzzer.jobs import Mode, Target


@dataclass(frozen=True)
class Plan:
    targets: tuple[Target, ...]  # in the order of their first turns
    seed: int
    seconds: float = math.inf
    cases: int | None = None
    ops: tuple[str, ...] | None = None
    dtypes: tuple[str, ...] | None = None
    modes: tuple[Mode, ...] = tuple(Mode)
    # Backends that the user named all get a turn, however short. Defaults may go without.
    named: bool = True
    started: float = field(default_factory=time.monotonic)

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self.started

    @property
    def left(self) -> float:
        return self.seconds - self.elapsed
