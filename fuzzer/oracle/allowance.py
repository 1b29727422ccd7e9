"""The tolerances that the replays of one subject show.

Each replay runs at most once, and only when it is asked for.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from fuzzer.observation.values import Array, value_of
from fuzzer.oracle.masks import Masks
from fuzzer.oracle.replay.mode import Alternative
from fuzzer.oracle.replay.noise import REPLAYS
from fuzzer.oracle.replay.nonfinite import STAND_INS, WithoutNaN
from fuzzer.oracle.replay.nudging import Nudging
from fuzzer.oracle.replay.rerun import Values, replayed, rerun
from fuzzer.oracle.replay.selections import Key
from fuzzer.oracle.tolerance import (
    Spread,
    Tolerance,
    Variant,
    distance,
    merged,
    tolerance,
    widen,
)
from fuzzer.subject import Subject
from fuzzer.verdict import Place

# The first replay explains most rounding. Only what is still unexplained pays for the next round.
_ROUNDS = (range(1), range(1, 4), range(4, REPLAYS))
ROUNDS = len(_ROUNDS)
_LENIENT = (0, 1, 2, 3, 4, REPLAYS - 1)  # both signs, the snap, and both ends of a long tie
_KINK_REPLAYS = 4  # at most, in a round
_JUMP = 8  # times the allowed error
_MAY_RAISE = "whether it runs at all depends on rounding or an undefined value"


@dataclass(frozen=True)
class _Evidence:
    """What some nudged replays have shown."""

    spread: Spread = field(default_factory=dict)
    # How far the source of each selection strayed, for those that every replay made.
    sources: dict[Key, Tensor] = field(default_factory=dict)
    completed: int = 0  # replays in which the model did not raise


@dataclass(frozen=True)
class Allowance:
    """What a backend is allowed on one subject, as far as some rounds of replays have shown."""

    replays: "Replays"
    evidence: _Evidence
    masks: Spread  # infinite where a value is undefined
    rounds: int
    lenient: bool = False

    def tolerance(self, place: Place) -> Tolerance | None:
        """None if even the shape is undefined."""
        spread = merged(_at(self.evidence.spread, place), _at(self.masks, place))
        if place in spread and spread[place] is None:
            return None
        found = self.replays.base(place, spread.get(place))
        if not self.rounds:
            return found
        return self._with_variants(place, self._with_selections(place, found))

    def _with_selections(self, place: Place, found: Tolerance) -> Tolerance:
        """Allow exactly the answers of a selection, in place of a range around eager's."""
        expected, mask = self.replays.expected[place].array, self.masks.get(place)
        is_masked = np.broadcast_to(False if mask is None else np.isinf(mask), expected.shape)
        for link in self.replays.masks.survey.links.get(place, ()):
            strayed = self.evidence.sources.get(link.key)
            if strayed is None or len(link.elements) != expected.size:
                continue
            is_chosen = (link.elements >= 0).reshape(expected.shape) & ~is_masked
            choices = link.selection.choices(strayed, self.lenient, found)
            is_whole = link.is_whole and not is_masked.any()
            found = replace(
                found,
                slack=None if found.slack is None else np.where(is_chosen, 0, found.slack),
                choices=(*found.choices, (choices, link.elements)),
                distinct_dim=link.selection.distinct_dim(strayed) if is_whole else None,
            )
        return found

    def _with_variants(self, place: Place, found: Tolerance) -> Tolerance:
        expected = self.replays.expected[place].array
        for values in self.replays.variants:
            other = values.get(place)
            if other is None or other.array.shape != expected.shape:
                continue
            if (differs := distance(expected, other.array).ravel() > 0).any():
                variant = Variant(other.array.ravel(), found.allowed(other.array).ravel())
                elements = np.where(differs, np.arange(expected.size), -1)
                found = replace(found, choices=(*found.choices, (variant, elements)))
        return found


def _at(spread: Spread, place: Place) -> Spread:
    return {place: spread[place]} if place in spread else {}


class Replays:
    def __init__(
        self, subject: Subject, expected: Values, rtol: float | None, atol: float | None
    ) -> None:
        self._subject, self.expected, self._rtol, self._atol = subject, expected, rtol, atol
        self.masks = Masks(subject, expected, rtol)
        self._rounds = [_Evidence()]
        self._lenient: dict[int, _Evidence] = {}
        self._hazard: str | None = None  # the first that a replay met

    def base(self, place: Place, strayed: Array | None = None) -> Tolerance:
        return tolerance(self.expected[place], strayed, self._rtol, self._atol)

    def allowance(self, rounds: int, *, writes_back: bool) -> Allowance:
        """What is allowed after so many rounds. It only grows with their number."""
        masks = merged(self.masks.after(rounds), self.masks.varying)
        if rounds == ROUNDS and not writes_back:
            for further in self.masks.of_inference.values():
                masks = merged(masks, further)
        evidence = self._after(rounds)
        if rounds >= ROUNDS - 1 and not evidence.completed:  # so nothing is known of its rounding
            evidence = _Evidence(dict.fromkeys(self.expected))
        return Allowance(self, evidence, masks, rounds)

    def lenient(self, strict: Allowance) -> Allowance:
        """The allowance within which a failure is only minor."""
        if not self.masks.survey.has_minor_liberties:
            return strict
        if strict.rounds not in self._lenient:
            evidence = strict.evidence
            for number in _LENIENT if strict.rounds == ROUNDS else _LENIENT[:2]:
                evidence = self._with(evidence, Nudging(number, self._rtol, lenient=True))
            self._lenient[strict.rounds] = evidence
        return replace(strict, evidence=self._lenient[strict.rounds], lenient=True)

    def hazard(self) -> str | None:
        """Why a backend may raise or crash without being wrong, if it may."""
        self._after(ROUNDS - 1)  # by now the extremes have been tried
        return self._hazard

    @cached_property
    def variants(self) -> list[Values]:
        """The values of runs in which operators give the other results that they may."""
        count = Alternative.COUNT if self.masks.survey.has_alternatives else 0
        return [replayed(self._subject, Alternative(n)) or {} for n in range(count)]

    @cached_property
    def following_nan(self) -> Spread | None:
        """What changes with a number in place of each NaN. `None` if all values are finite."""
        spread: Spread = {}
        for stand_in in STAND_INS:
            mode = WithoutNaN(stand_in)
            values = rerun(self._subject, mode.around)
            if not mode.met_nonfinite:
                return None
            spread = widen(spread, self.expected, values or self.expected)
        return spread

    @cached_property
    def _unnudged(self) -> Values:
        """The values from which the straying of a replay is measured.

        A few of PyTorch's functions compute something else under any mode, and so in every replay.
        That difference from eager is not rounding, and must not widen the tolerance.
        """
        comparable = {
            at: value
            for at, value in self.masks.baseline.items()
            if at in self.expected and value.array.shape == self.expected[at].array.shape
        }
        return {**self.expected, **comparable}

    def _after(self, rounds: int) -> _Evidence:
        for numbers in _ROUNDS[len(self._rounds) - 1 : rounds]:
            evidence = self._rounds[-1]
            for number in numbers:
                replay = Nudging(number, self._rtol)
                before, evidence = evidence, self._with(evidence, replay)
                if evidence is before:
                    self._hazard = self._hazard or _MAY_RAISE
                else:
                    self._hazard = self._hazard or replay.hazard
            spread = self._masking_kinks(evidence.spread, numbers)
            self._rounds.append(replace(evidence, spread=spread))
        return self._rounds[rounds]

    def _with(self, evidence: _Evidence, replay: Nudging) -> _Evidence:
        """The evidence with one more replay taken in, or as it was if the model raised."""
        if (values := replayed(self._subject, replay)) is None:
            return evidence
        sources, made = {}, replay.selections.found
        linked = self.masks.survey.links.values() if made else ()
        for link in (link for links in linked for link in links if link.key in made):
            if link.key in evidence.sources or not evidence.completed:
                pair = (value_of(each.source).array for each in (link.selection, made[link.key]))
                strayed = torch.from_numpy(np.asarray(distance(*pair), np.float64))
                sources[link.key] = strayed.maximum(evidence.sources.get(link.key, strayed))
        spread = widen(evidence.spread, self._unnudged, values)
        return _Evidence(spread, sources, evidence.completed + 1)

    def _masking_kinks(self, spread: Spread, numbers: range) -> Spread:
        """There is no derivative where a gradient is not finite, or jumps as the inputs move."""
        inside = self.masks.survey.differentiates  # Then any result may hold a derivative.
        gradients = {
            at: value
            for at, value in self._unnudged.items()
            if at.role == "gradient" or (inside and value.is_tensor and "float" in value.dtype)
        }
        if not gradients:
            return spread
        finite = {
            place: replace(value, array=np.asarray(np.nan_to_num(value.array, posinf=0, neginf=0)))
            for place, value in gradients.items()
        }
        moved = dict(widen(spread, gradients, finite))
        for number in numbers[:_KINK_REPLAYS]:
            replay = Nudging(number, self._rtol, off_kinks=lambda x: inside or x.requires_grad)
            if values := replayed(self._subject, replay):
                moved = dict(widen(moved, gradients, values))
        for place, value in gradients.items():
            if (strayed := moved.get(place)) is not None:
                allowed = tolerance(value, spread.get(place), self._rtol, None).allowed(value.array)
                moved[place] = np.where(strayed / _JUMP > allowed, np.inf, strayed)
        return moved
