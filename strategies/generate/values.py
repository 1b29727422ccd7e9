"""Generates the elements of tensors.

They come from a NumPy generator with one drawn seed, because Hypothesis limits the number of
choices in an example.
"""

from collections.abc import Sequence
from typing import Literal, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from strategies.program.model import Bounds

Palette = Literal[
    "moderate", "whole", "ties", "zeros", "constant", "wide", "tiny", "extreme", "nonfinite"
]
UNBOUNDED: Bounds = (None, None)
N = TypeVar("N", np.float64, np.int64)


def values(
    rng: np.random.Generator,
    count: int,
    dtype: torch.dtype,
    palette: Palette,
    within: Bounds,
    constants: Sequence[float] = (),
) -> torch.Tensor:
    """Return a flat tensor of `count` values from the palette. Floats may tie with `constants`."""
    if palette == "constant":
        return values(rng, 1, dtype, "ties", within).repeat(count)
    if dtype == torch.bool:
        low, high = within
        drawn = rng.random(count) < (0.1 if palette == "zeros" else 0.5)
        drawn |= low is not None and low > 0
        return torch.from_numpy(drawn & (high is None or high >= 1))
    if dtype.is_complex:
        parts = (values(rng, count, dtype.to_real(), palette, within) for _ in range(2))
        return torch.complex(*parts)
    if not dtype.is_floating_point:
        return torch.from_numpy(_integers(rng, count, dtype, palette, within)).to(dtype)
    floats = _floats(rng, count, dtype, palette, within)
    if palette == "ties" and constants:
        tied = _mixed_with(rng, floats, np.array(constants))
        floats = np.where(_inside(tied, within), tied, floats)
    return torch.from_numpy(floats).to(dtype)


def _floats(
    rng: np.random.Generator, count: int, dtype: torch.dtype, palette: Palette, within: Bounds
) -> NDArray[np.float64]:
    low, high = _moderate_range(within, 3)
    moderate = rng.uniform(low, high, count).round(2).clip(low, high)
    info = torch.finfo(dtype)
    match palette:
        case "moderate":
            return moderate
        case "whole":
            drawn = rng.integers(-9, 10, count).astype(float)
        case "ties" | "constant":
            drawn = rng.integers(-6, 7, count) / 2
        case "zeros":
            drawn = moderate * (rng.random(count) < 0.3)
        case "wide":
            drawn = rng.uniform(-150, 150, count).round(1)
        case "tiny":
            drawn = moderate * max(float(rng.choice([1e-4, 1e-6, 1e-9, 1e-20])), info.tiny * 100)
        case "extreme":
            # At the largest float any order of additions overflows, so that one is left out.
            edges = np.array([0.0, 1e4, 2.0**24, 1e10, 1e30, info.tiny]).clip(0, info.max)
            drawn = _mixed_with(rng, moderate, np.concatenate([edges, -edges]))
        case "nonfinite":
            drawn = _mixed_with(rng, moderate, np.array([np.nan, np.nan, np.inf, -np.inf, 0.0]))
            # Fill whole rows with one such value, as masking does in real models.
            drawn[: rng.choice([0, 0, count // 2, count])] = rng.choice([np.nan, np.inf, -np.inf])
            return drawn
    return np.where(_inside(drawn, within), drawn, moderate)


def _integers(
    rng: np.random.Generator, count: int, dtype: torch.dtype, palette: Palette, within: Bounds
) -> NDArray[np.int64]:
    info = torch.iinfo(dtype)
    low, high = _moderate_range(within, 9)
    least = max(int(np.ceil(low)), info.min)
    moderate = rng.integers(least, max(int(high), least) + 1, count)
    match palette:
        case "moderate" | "whole":
            return moderate
        case "zeros":
            drawn = moderate * (rng.random(count) < 0.3)
        case "wide":
            reach = int(rng.choice([120, 30_000, 2_100_000_000]))
            drawn = rng.integers(max(-reach, info.min), min(reach, info.max), count)
        case "extreme":
            # These overflow int32, or are rounded by a conversion to float32 or float64.
            edges = [2**24 + 1, -(2**24) - 3, 2**31 + 5, 2**53 + 1]
            edges += [info.max - 1, info.max, info.min]
            drawn = _mixed_with(rng, moderate, np.array(edges).clip(info.min, info.max))
        case _:
            drawn = rng.integers(max(-2, info.min), 3, count)
    return np.where(_inside(drawn, within), drawn, moderate)


def _moderate_range(within: Bounds, reach: float) -> tuple[float, float]:
    """Return the range of moderate values within the bounds. `reach` limits an open end."""
    low, high = within
    if low is not None and high is not None:
        return low, high
    if low is not None:
        return low, max(low, 0) + reach
    return (-reach, reach) if high is None else (min(high, 0) - reach, high)


def _inside(drawn: NDArray[np.generic], within: Bounds) -> NDArray[np.bool_]:
    low, high = within
    above = np.greater_equal(drawn, -np.inf if low is None else low)
    return np.asarray(above & np.less_equal(drawn, np.inf if high is None else high))


def _mixed_with(rng: np.random.Generator, base: NDArray[N], special: NDArray[N]) -> NDArray[N]:
    return np.where(rng.random(len(base)) < 0.35, rng.choice(special, len(base)), base)
