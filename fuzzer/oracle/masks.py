"""Which elements of a subject's results are undefined, and why.

A replay puts stand-ins for the undefined values and changes nothing else. Whatever moves by more
than the base tolerance depends on them.
"""

from copy import deepcopy
from functools import cached_property
from typing import Any

import numpy as np
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from fuzzer.backends.base import Backend, uncompiled
from fuzzer.oracle.replay.mode import STATISTICS, Replay
from fuzzer.oracle.replay.noise import REPLAYS, Noise
from fuzzer.oracle.replay.rerun import Values, replayed, rerun
from fuzzer.oracle.replay.survey import Survey
from fuzzer.oracle.tolerance import Spread, merged, tolerance
from fuzzer.subject import Subject
from fuzzer.verdict import Place

# The first two rounds try the extremes. Only what they leave open needs the third.
_ROUNDS = (range(2), range(2, 6), range(6, REPLAYS))
_REPEATS = 2  # how often eager runs again before a difference from it is believed
_SHARED_WRITE = "a write through an aliased input or in an earlier run, which this backend may drop"


class Masks:
    """Each replay runs at most once, and only when it is asked for."""

    def __init__(self, subject: Subject, expected: Values, rtol: float | None) -> None:
        self._subject, self._expected, self._rtol = subject, expected, rtol
        self._rounds: list[Spread] = [{}]
        self._reaches: dict[str, Spread] = {}  # the masks of each cause alone
        self._repeats = 0
        self.varying: Spread = {}  # where eager differs from itself beyond the base tolerance
        self.eager_varies = False  # whether it differs at all, even within that tolerance

    @cached_property
    def _surveyed(self) -> tuple[Survey, Values | None]:
        survey = Survey()
        return survey, replayed(self._subject, survey, survey.inspect)

    @property
    def survey(self) -> Survey:
        return self._surveyed[0]

    @property
    def baseline(self) -> Values:
        """What a replay gives if it changes nothing. Eager may take fast paths that it does not."""
        return self._surveyed[1] or self._expected

    def check_eager(self) -> None:
        """Find out whether eager repeats itself. Mostly the survey shows that it does."""
        values = self._surveyed[1]
        if values is None or not _are_identical(self._expected, values):
            self._repeat_eager()

    def recheck_eager(self) -> None:
        """Run eager a few more times, since it may vary only now and then."""
        while self._repeats < _REPEATS:
            self._repeat_eager()

    def _repeat_eager(self) -> None:
        self._repeats += 1
        values = rerun(self._subject) or {}
        # What is undefined may well differ between runs, and has a cause of its own.
        moved = self._moved(self._expected, values)
        if self.survey.causes:
            undefined = self.after(len(_ROUNDS) - 1)
            moved = {at: mask for at, mask in moved.items() if at not in undefined}
            self.eager_varies |= bool(moved)
        else:
            self.eager_varies |= not _are_identical(self._expected, values)
        self.varying = merged(self.varying, moved)

    def after(self, rounds: int) -> Spread:
        """The masks after so many rounds of replays. They only grow."""
        if not rounds or not self.survey.causes:
            return {}
        for numbers in _ROUNDS[len(self._rounds) - 1 : rounds]:
            self._rounds.append(merged(self._rounds[-1], self._replayed(numbers)))
        return self._rounds[rounds]

    @cached_property
    def complete(self) -> Spread:
        """The masks, with no more replays than it takes to tell the wholly undefined outputs."""
        outputs = [at for at in self._expected if at.role == "output"]
        for rounds in range(1, len(_ROUNDS) + 1):
            masks = self.after(rounds)
            is_settled = rounds > 1 and not any(place in masks for place in outputs)
            if is_settled or all(_is_whole(masks, place) for place in outputs):
                break
        return masks

    @cached_property
    def of_inference(self) -> dict[str, Spread]:
        """The extra masks, by cause, for a backend that need not write to inputs and buffers."""
        outputs = {at: value for at, value in self._expected.items() if at.role == "output"}
        on_copies = Backend(uncompiled(_run_apart), is_reference=True)
        apart = rerun(self._subject, backend=on_copies) or outputs
        found = {_SHARED_WRITE: self._moved(outputs, apart)}
        if self.survey.updates_statistics:
            found[STATISTICS] = self._reach(STATISTICS)
        return found

    def cause(self, place: Place) -> str:
        """The first cause of undefined values that reaches a place."""
        first, *others = causes = list(self.survey.causes)
        reaching = (c for c in causes if place in self._reach(c))
        return next(reaching, first) if others else first

    def _reach(self, cause: str) -> Spread:
        if cause not in self._reaches:
            self._reaches[cause] = self._replayed(range(_ROUNDS[1].stop), only=cause)
        return self._reaches[cause]

    def _replayed(self, numbers: range, only: str | None = None) -> Spread:
        masks: Spread = {}
        for number in numbers:
            replay = Replay(Noise(number), only=only)
            if values := replayed(self._subject, replay):
                masks = merged(masks, self._moved(self.baseline, values))
        return masks

    def _moved(self, before: Values, after: Values) -> Spread:
        """Infinite where the values differ by more than the base tolerance."""
        masks: dict[Place, Any] = {}
        for place, value in before.items():
            other = after.get(place)
            if other is None or other.array.shape != value.array.shape:
                masks[place] = None
            elif not other.is_identical(value):
                moved = tolerance(value, None, self._rtol, None).exceeded(value.array, other.array)
                if moved.any():
                    masks[place] = np.where(moved, np.inf, 0)
        return masks


def _is_whole(masks: Spread, place: Place) -> bool:
    return place in masks and ((mask := masks[place]) is None or bool(np.isinf(mask).all()))


def _are_identical(first: Values, second: Values) -> bool:
    return first.keys() == second.keys() and all(
        v.is_identical(second[k]) for k, v in first.items()
    )


def _run_apart(model: nn.Module, inputs: list[Any]) -> Any:
    return deepcopy(model)(*tree_map_only(Tensor, Tensor.clone, inputs))
