"""What is allowed at each element: an error, or one of a few other answers."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch

from fuzzer.observation.values import Array, Value
from fuzzer.oracle.precision import Precision, precision
from fuzzer.verdict import Place

Spread = Mapping[Place, Array | None]
"""How far the replays strayed at each element: infinitely far where the value is undefined, and
`None` where even the shape is. A place that never strayed is left out."""

Errors = tuple[float, float]
"""The largest absolute error and the largest relative error."""

MARGIN = 2  # a few replays do not reach the worst case


class Choices(Protocol):
    """Answers other than eager's that are allowed for some elements, by their flat positions."""

    def allows(self, elements: Array, answers: Array) -> Array:
        """Whether each answer is allowed for its element."""

    def listed(self, element: int) -> tuple[Array, Array]:
        """The answers that are allowed for one element, and the allowed error of each."""


@dataclass(frozen=True, eq=False)
class Variant:
    """The value of each element in a run that is as right as eager's."""

    values: Array
    within: Array

    def allows(self, elements: Array, answers: Array) -> Array:
        error = distance(self.values[elements], answers)
        return np.asarray((error == 0) | (error < self.within[elements]))

    def listed(self, element: int) -> tuple[Array, Array]:
        return self.values[element : element + 1], self.within[element : element + 1]


@dataclass(frozen=True, eq=False)
class Tolerance:
    """An element passes if it is equal, is off by less than is allowed, or is among the choices."""

    rtol: float = 0
    atol: float = 0
    slack: Array | None = None  # powers of two, which a script can hold exactly in little space
    # Each comes with its own number for each flat position, which is -1 where it does not apply.
    choices: tuple[tuple[Choices, Array], ...] = ()
    distinct_dim: int | None = None  # along this axis, no more values repeat than in eager

    def base(self, expected: Array) -> Array:
        size = np.abs(as_float64(expected))
        return np.asarray(self.atol + self.rtol * np.where(np.isfinite(size), size, 0))

    def allowed(self, expected: Array) -> Array:
        base = self.base(expected)
        return base if self.slack is None else np.asarray(np.maximum(base, self.slack))

    def exceeded(self, expected: Array, actual: Array) -> Array:
        """Where the error is more than is allowed, whatever other answers there are."""
        error, allowed = distance(expected, actual), self.allowed(expected)
        return np.asarray((error > 0) & (error >= allowed) & (allowed < np.inf))

    def wrong(self, expected: Array, actual: Array) -> Array:
        wrong: Array = self.exceeded(expected, actual).flatten()
        for choices, elements in self.choices:
            positions = np.flatnonzero(wrong & (elements >= 0))
            wrong[positions] = ~choices.allows(elements[positions], actual.ravel()[positions])
        wrong = wrong.reshape(expected.shape)
        if (dim := self.distinct_dim) is not None:
            repeated, usual = _repeated(actual, dim), _repeated(expected, dim)
            wrong |= repeated & (repeated.sum(dim, keepdims=True) > usual.sum(dim, keepdims=True))
        return wrong


def _repeated(array: Array, dim: int) -> Array:
    """Where a value has occurred earlier along the axis."""
    rows = np.moveaxis(array, dim, -1)
    order = np.argsort(rows, kind="stable")
    ordered, repeated = np.take_along_axis(rows, order, -1), np.zeros(rows.shape, bool)
    np.put_along_axis(repeated, order[..., 1:], ordered[..., 1:] == ordered[..., :-1], -1)
    return np.moveaxis(repeated, -1, dim)


def tolerance(
    expected: Value, strayed: Array | None, rtol: float | None, atol: float | None
) -> Tolerance:
    """The base for the value's dtype, widened to what the replays have shown."""
    slack = None
    if strayed is not None:
        with np.errstate(divide="ignore", over="ignore"):
            slack = np.asarray(np.exp2(np.ceil(np.log2(strayed * MARGIN))))
    if expected.array.dtype.kind not in "fc":
        return Tolerance(slack=slack)
    base = _precision_of(expected, rtol)
    if atol is None:
        # The absolute part shrinks with the result, or it would hide every error in a tiny one.
        size = np.minimum(np.abs(as_float64(expected.array)), 1)
        typical = size[np.isfinite(expected.array)].sum() / max(size.size, 1)
        atol = float(f"{max(base.rtol * typical, base.negligible):.1e}")
    return Tolerance(base.rtol, atol, slack)


def plain_errors(expected: Value, actual: Value, rtol: float | None) -> Errors | None:
    """The errors of a value that is identical or within `rtol` throughout, or else None.

    Most values of a passing run are, and this is much quicker to tell than the full tolerance.
    """
    if actual.is_identical(expected):
        return 0.0, 0.0
    wanted, given = expected.array, actual.array
    if wanted.dtype.kind != "f" or (expected.type, wanted.shape) != (actual.type, given.shape):
        return None
    with np.errstate(all="ignore"):
        error = np.abs(np.subtract(wanted, given, dtype=np.float64))
        relative = float(np.fmax.reduce(error / np.abs(wanted), None, initial=0))  # skips 0 / 0
    largest = float(error.max())
    is_close = largest < np.inf and relative < _precision_of(expected, rtol).rtol
    return (largest, relative) if is_close else None


def _precision_of(value: Value, rtol: float | None) -> Precision:
    # A Python float most often comes from a float32 tensor.
    return precision(getattr(torch, value.dtype) if value.is_tensor else torch.float32, rtol)


def distance(expected: Array, actual: Array) -> Array:
    """Zero where the two agree, NaN with NaN included, and infinite where only one is finite."""
    same = (expected == actual) | ((expected != expected) & (actual != actual))
    with np.errstate(invalid="ignore", over="ignore"):
        error = np.abs(as_float64(expected) - as_float64(actual))
        if expected.dtype.kind == "i" and actual.dtype.kind == "f":  # `==` rounds both to floats.
            same = same & (expected == actual.astype(expected.dtype))
    if expected.dtype.kind not in "fc":
        error = np.maximum(error, 1)  # float64 cannot tell large integers apart
    return np.where(same, 0, np.where(np.isnan(error), np.inf, error))


def widen(
    spread: Spread, expected: Mapping[Place, Value], replayed: Mapping[Place, Value]
) -> Spread:
    """The spread with one more replay taken in."""
    wider = dict(spread)
    reshaped = {
        place
        for place, value in expected.items()
        if place not in replayed or replayed[place].array.shape != value.array.shape
    }
    # Nothing is left to demand of a flag or a text that strays. If a shape depends on rounding, the
    # same holds of an integer, since it may be a count or an index along that axis.
    unbounded = "bUiu" if reshaped else "bU"
    for place, value in expected.items():
        so_far = spread.get(place, np.zeros(()))
        if so_far is None or place in reshaped:
            wider[place] = None
        elif value.array.tobytes() != replayed[place].array.tobytes():
            strayed = distance(value.array, replayed[place].array)
            if value.array.dtype.kind in unbounded:
                strayed = np.where(strayed > 0, np.inf, 0)
            wider[place] = np.maximum(so_far, strayed)
    return wider


def merged(first: Spread, second: Spread) -> Spread:
    """The wider of two spreads at each element."""
    wider = dict(first)
    for place, strayed in second.items():
        other = first.get(place, strayed)
        wider[place] = None if other is None or strayed is None else np.maximum(other, strayed)
    return wider


def as_float64(array: Array) -> Array:
    if array.dtype.kind == "U":
        return np.zeros(array.shape)
    with np.errstate(invalid="ignore"):  # a signalling NaN
        return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)
