"""How much of each output was compared, how large its errors were, and why if it was not."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from fuzzer.observation.observe import Observation
from fuzzer.observation.values import Array, Value
from fuzzer.oracle.allowance import Allowance
from fuzzer.oracle.differences import wrong_type
from fuzzer.oracle.tolerance import Errors, Spread, as_float64, distance, merged
from fuzzer.verdict import OutputSummary, Place

VARIES = "eager itself gives different results from run to run: seed or remove what is random"
_ROUNDING = "rounding, overflow or a tie could make it anything"


class Summaries:
    """A `thorough` summary also leaves out the undefined elements that happen to agree."""

    def __init__(self, expected: Observation, allowance: Allowance, thorough: bool) -> None:
        self._expected, self._allowance, self._thorough = expected, allowance, thorough
        self._masks = masks = allowance.replays.masks
        self._undefined: Spread = merged(masks.after(allowance.rounds), masks.varying)
        if thorough:
            self._undefined = merged(self._undefined, masks.complete)

    def of(
        self, found: Mapping[Place, Value | None], agreeing: Mapping[Place, Errors]
    ) -> Iterator[OutputSummary]:
        """One for each output. The errors of those that plainly agree are known already."""
        for place, expected in self._expected.values.items():
            if place.role != "output":
                continue
            name, size = self._expected.name_of(place), expected.array.size
            errors = None if self._undefined and place in self._undefined else agreeing.get(place)
            if not expected.is_tensor and expected.is_opaque:
                cause = f"an object of type {expected.dtype}, which holds no tensors or numbers"
                yield OutputSummary(name, size, 0, None, None, cause)
            elif errors and size:
                yield OutputSummary(name, size, size, *errors)
            elif actual := found.get(place):
                yield self._in_detail(place, name, expected, actual)
            else:
                yield OutputSummary(name, size, 0, None, None)

    def _in_detail(self, place: Place, name: str, expected: Value, actual: Value) -> OutputSummary:
        allowance, size = self._allowance, expected.array.size
        allowed = allowance.tolerance(place)
        if wrong_type(place, name, expected, actual):
            return OutputSummary(name, size, 0, None, None, None if allowed else self._cause(place))
        pair, mask = (expected.array, actual.array), self._undefined.get(place, 0)
        is_compared = np.full(expected.array.shape, mask is not None and np.isfinite(mask))
        error = distance(*pair)
        if allowance.rounds:
            # What agrees with eager was compared, even if the replays would have allowed anything.
            is_bounded = allowed is not None and np.isfinite(allowed.allowed(expected.array))
            is_compared &= is_bounded | ~allowance.replays.base(place).exceeded(*pair)
            if allowed and allowed.choices:  # another allowed answer is no error
                error = np.where(allowed.exceeded(*pair) & ~allowed.wrong(*pair), 0, error)
        summary = _measured(name, size, expected.array[is_compared], error[is_compared])
        if place in self._masks.varying or (size and not summary.compared):
            return replace(summary, unjudged=self._cause(place))
        if self._thorough and 2 * summary.compared < size:
            cause = f"under half of it was compared, because of {self._cause(place)}"
            return replace(summary, unjudged=cause)
        return summary

    def _cause(self, place: Place) -> str:
        """Why an output went unjudged."""
        masks = self._masks
        if place in masks.varying:
            return VARIES
        if place in self._undefined:
            return masks.cause(place) if self._thorough else " or ".join(masks.survey.causes)
        if place in self._allowance.masks:
            return next(cause for cause, found in masks.of_inference.items() if place in found)
        return _ROUNDING


def _measured(name: str, size: int, expected: Array, error: Array) -> OutputSummary:
    """The summary of the compared elements, given eager's value and the error of each."""
    magnitude = np.abs(as_float64(expected))
    with np.errstate(all="ignore"):
        relative = np.where((error == 0) | (magnitude == 0), 0, error / magnitude)
    return OutputSummary(name, size, error.size, _largest(error), _largest(relative))


def _largest(errors: Array) -> float | None:
    largest = float(errors.max()) if errors.size else math.nan
    return largest if math.isfinite(largest) else None
