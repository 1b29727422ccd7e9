"""The choices of one replay. They depend on its number alone, so a verdict never changes."""

import math
import random
from functools import cache

import torch
from torch import Tensor

REPLAYS = 16  # at most, of each kind
_POOL = 65_521  # a prime, so the pattern lines up with no tensor's rows


@cache
def _pool() -> Tensor:
    generator = torch.Generator().manual_seed(0)
    uniform = torch.rand(_POOL, generator=generator, dtype=torch.float64, device="cpu") - 0.5
    return (uniform + uniform.sign() / 2).repeat(2)


class Noise:
    """Replays come in pairs that mirror each other, so both sides of every edge are tried.

    The first pair pushes all elements the same way, as a biased approximation does.
    """

    def __init__(self, number: int) -> None:
        self.number = number
        self.sign = -1.0 if number % 2 else 1.0
        # One replay is not nudged. It rounds to zero, or to an equal operand, wherever it may,
        # which a random nudge would almost never do.
        self.snaps = number == 4
        self._random = random.Random(number // 2)

    def like(self, tensor: Tensor) -> Tensor:
        """A factor for each element, between a half and one in size."""
        start, size = self._random.randrange(_POOL), tensor.numel()
        factors = _pool()[start : start + min(size, _POOL)]
        if size > _POOL:
            factors = factors.repeat(math.ceil(size / _POOL))[:size]
        return (factors.abs() if self.number < 2 else factors).view(tensor.shape) * self.sign

    def order(self, tensor: Tensor) -> Tensor:
        """A rank for each element, between -1 and 1: last first, first first, then at random."""
        if self.number >= 2:
            return self.like(tensor)
        ramp = torch.linspace(0, self.sign, tensor.numel(), dtype=torch.float64)
        return ramp.view(tensor.shape)

    def turn(self, count: Tensor) -> Tensor:
        """Which of `count` options to take. The replays take each in turn, or an even sample."""
        sampled = self.number * (count - 1) // (REPLAYS - 1)
        return sampled.where(count > REPLAYS, self.number % count)

    def arbitrary(self, tensor: Tensor) -> Tensor:
        """Stand-ins for elements that may hold anything: first the extremes, then small numbers."""
        extremes: tuple[float, ...]
        if tensor.dtype == torch.bool:
            extremes = (True, False)
        elif tensor.is_floating_point() or tensor.is_complex():
            extremes = (math.nan, 0, math.inf, -math.inf, 1, -1)
        else:
            info = torch.iinfo(tensor.dtype)
            extremes = (info.max, info.min, 0, 1, info.max // 3, -1 if info.min else 2)
        if self.number < len(extremes):
            return torch.full_like(tensor, extremes[self.number])
        factors = self.like(tensor)
        if tensor.dtype == torch.bool:
            return factors > 0
        return (factors * 32 - factors.sign() * 16).long().to(tensor.dtype)
