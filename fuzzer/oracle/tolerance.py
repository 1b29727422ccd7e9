"""The error that is allowed at each element: a base for its dtype, or what the replays show."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch

from fuzzer.oracle.precision import precision
from fuzzer.oracle.values import Array, Value
from fuzzer.verdict import Place

Spread = Mapping[Place, Array | None]
"""How far the replays strayed at each element: infinitely far where PyTorch promises nothing,
and `None` where it promises not even the shape. A place that never strayed is left out."""

_MARGIN = 2  # a few replays do not reach the worst case


@dataclass(frozen=True)
class Tolerance:
    """An element passes if it is equal, or off by less than the larger of the base and `slack`."""

    rtol: float = 0
    atol: float = 0
    slack: Array | None = None  # powers of two, which a script can hold exactly in little space

    def base(self, expected: Array) -> Array:
        size = np.abs(_widened(expected))
        return np.asarray(self.atol + self.rtol * np.where(np.isfinite(size), size, 0))

    def allowed(self, expected: Array) -> Array:
        base = self.base(expected)
        return base if self.slack is None else np.asarray(np.maximum(base, self.slack))

    def wrong(self, expected: Array, actual: Array) -> Array:
        error, allowed = distance(expected, actual), self.allowed(expected)
        return np.asarray((error > 0) & (error >= allowed) & (allowed < np.inf))


def tolerance(
    expected: Value, strayed: Array | None, rtol: float | None, atol: float | None
) -> Tolerance:
    slack = None
    if strayed is not None:
        with np.errstate(divide="ignore", over="ignore"):
            slack = np.asarray(np.exp2(np.ceil(np.log2(strayed * _MARGIN))))
    if expected.array.dtype.kind not in "fc":
        return Tolerance(slack=slack)
    # A Python float most often comes from a float32 tensor.
    base = precision(getattr(torch, expected.dtype) if expected.is_tensor else torch.float32, rtol)
    if atol is None:
        # The absolute part shrinks with the result, or it would hide every error in a tiny one.
        size = np.minimum(np.abs(_widened(expected.array)), 1)
        typical = size[np.isfinite(expected.array)].sum() / max(size.size, 1)
        atol = float(f"{max(base.rtol * typical, base.negligible):.1e}")
    return Tolerance(base.rtol, atol, slack)


def distance(expected: Array, actual: Array) -> Array:
    """Zero where the two agree, NaN with NaN included, and infinite where only one is finite."""
    same = (expected == actual) | ((expected != expected) & (actual != actual))
    with np.errstate(invalid="ignore", over="ignore"):
        error = np.abs(_widened(expected) - _widened(actual))
    if expected.dtype.kind not in "fc":
        error = np.maximum(error, 1)  # float64 cannot tell large integers apart
    return np.where(same, 0, np.where(np.isnan(error), np.inf, error))


def widen(
    spread: Spread, expected: Mapping[Place, Value], replayed: Mapping[Place, Value]
) -> Spread:
    """The spread with one more replay taken in."""
    wider = dict(spread)
    for place, value in expected.items():
        other, so_far = replayed.get(place), spread.get(place, np.zeros(()))
        if other is None or so_far is None or other.array.shape != value.array.shape:
            wider[place] = None
        elif value.array.tobytes() != other.array.tobytes():
            # An integer that can change at all is past a step or a tie, and may land anywhere.
            if value.array.dtype.kind in "fc":
                strayed = distance(value.array, other.array)
            else:
                strayed = np.where(value.array == other.array, 0, np.inf)
            wider[place] = np.maximum(so_far, strayed)
    return wider


def _widened(array: Array) -> Array:
    if array.dtype.kind == "U":
        return np.zeros(array.shape)
    with np.errstate(invalid="ignore"):  # a signalling NaN
        return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)
