"""What the replays of one subject show. Each runs at most once, and only when it is asked for."""

import warnings
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from fuzzer.backends.base import Backend
from fuzzer.oracle.nonfinite import STAND_INS, WithoutNaN
from fuzzer.oracle.nudging import Nudging
from fuzzer.oracle.tolerance import Spread, tolerance, widen
from fuzzer.oracle.values import Value
from fuzzer.run.observation import BackendError, Surroundings, observe
from fuzzer.subject import Subject
from fuzzer.verdict import Place

Values = Mapping[Place, Value]

# The first replay explains most rounding. Only what is still unexplained pays for the next round.
_ROUNDS = (range(1), range(1, 4), range(4, 16))
ROUNDS = len(_ROUNDS)
_KINK_REPLAYS = 4  # at most, in a round
_JUMP = 8  # times the allowed error


class Replays:
    def __init__(self, subject: Subject, expected: Values, rtol: float | None) -> None:
        self._subject, self._expected, self._rtol = subject, expected, rtol
        self._spreads: list[Spread] = [{}]
        self._hazards: list[str] = []

    def spread(self, rounds: int, *, writes_back: bool) -> Spread:
        """The spread after so many rounds. It only grows with their number."""
        for numbers in _ROUNDS[len(self._spreads) - 1 : rounds]:
            self._spreads.append(self._widened(self._spreads[-1], numbers))
        if rounds == ROUNDS and not writes_back:
            return self._without_shared_writes
        return self._spreads[rounds]

    def hazard(self) -> str | None:
        """Why a backend may raise or crash without being wrong, if it may."""
        self.spread(ROUNDS - 1, writes_back=True)  # by now the extremes have been tried
        return self._hazards[0] if self._hazards else None

    @cached_property
    def following_nan(self) -> Spread | None:
        """What changes with a number in place of each NaN. `None` if all values are finite."""
        spread: Spread = {}
        for stand_in in STAND_INS:
            mode = WithoutNaN(stand_in)
            spread = widen(spread, self._expected, self._run(mode.around) or self._expected)
            if not mode.met_nonfinite:
                return None
        return spread

    def _widened(self, spread: Spread, numbers: range) -> Spread:
        for number in numbers:
            spread = widen(spread, self._expected, self._nudged(Nudging(number, self._rtol)))
        if not (gradients := self._having("gradient")):
            return spread
        # There is no derivative where a gradient is not finite, or jumps as the inputs move.
        finite = {
            place: replace(value, array=np.asarray(np.nan_to_num(value.array, posinf=0, neginf=0)))
            for place, value in gradients.items()
        }
        moved = widen(spread, gradients, finite)
        for number in numbers[:_KINK_REPLAYS]:
            mode = Nudging(number, self._rtol, off_kinks=True)
            moved = widen(moved, gradients, self._nudged(mode))
        return self._masking_jumps(spread, moved)

    def _masking_jumps(self, spread: Spread, wider: Spread) -> Spread:
        """The wider spread, made infinite where it is far more than rounding explains."""
        masked = dict(wider)
        for place, strayed in wider.items():
            if strayed is not None and strayed is not spread.get(place):
                value = self._expected[place]
                allowed = tolerance(value, spread.get(place), self._rtol, None).allowed(value.array)
                masked[place] = np.where(strayed / _JUMP > allowed, np.inf, strayed)
        return masked

    def _nudged(self, mode: Nudging) -> Values:
        values = self._run(mode.around)
        if mode.fault:
            raise mode.fault
        if mode.off_kinks:  # no backend is given those inputs
            return values or {}
        if values is None:
            self._hazards.append("whether it runs at all depends on rounding or an undefined value")
        elif mode.hazard:
            self._hazards.append(mode.hazard)
        return values or {}

    @cached_property
    def _without_shared_writes(self) -> Spread:
        """Also masks what a write reaches only through an aliased input, or in a later run."""
        spread = self._spreads[ROUNDS]
        apart = self._run(backend=Backend("apart", _run_apart)) or self._expected
        return self._masking_jumps(spread, widen(spread, self._having("output"), apart))

    def _having(self, role: str) -> Values:
        return {place: value for place, value in self._expected.items() if place.role == role}

    def _run(
        self, within: Surroundings | None = None, backend: Backend | None = None
    ) -> Values | None:
        try:
            with warnings.catch_warnings(action="ignore"):
                return observe(self._subject, backend, within).values
        except BackendError:
            return None


def _run_apart(model: nn.Module, inputs: list[Any]) -> Any:
    return deepcopy(model)(*tree_map_only(Tensor, Tensor.clone, inputs))
