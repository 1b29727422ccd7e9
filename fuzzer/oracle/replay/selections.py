"""Results that are one of several allowed elements, such as the index of a tie.

A replay varies each such choice, which shows how far the results that follow from it may move.
Where an output is the choice itself, the backend's answer is checked against the allowed set.
"""

import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from fuzzer.observation.values import Array, value_of
from fuzzer.oracle.replay.noise import REPLAYS, Noise
from fuzzer.oracle.tolerance import MARGIN, Choices, Tolerance, distance, tolerance
from strategies.semantics.call import AtenCall
from strategies.semantics.choices import Picks, Ranking, Ties
from strategies.semantics.record import Semantics

_HUGE = 1e300


class Selection(Protocol):
    """The choice that one call makes for one of its results."""

    @property
    def source(self) -> Tensor:
        """The values that decide which answers are allowed. Rounding may move them."""

    @property
    def structure(self) -> Hashable:
        """Equal in two runs only if the call chooses among the same elements in both."""

    @property
    def open(self) -> Tensor:
        """A mask that broadcasts to the result, of the elements that may have several answers."""

    def vary(self, result: Tensor, noise: Noise, lenient: bool) -> None:
        """Overwrite the result with another allowed one."""

    def distinct_dim(self, strayed: Tensor) -> int | None:
        """The axis along which no element is chosen twice, if that shows in the result."""

    def choices(self, strayed: Tensor, lenient: bool, base: Tolerance) -> Choices:
        """The allowed answers, given how far each element of `source` strayed in the replays."""


Key = tuple[int, Hashable]
"""Names one selection in every replay: its position in the run, and its structure."""


class Selections:
    """The selections of one run."""

    def __init__(self) -> None:
        self.found: dict[Key, Selection] = {}
        self._count = 0  # also counts the calls that have no choice in this run

    def add(
        self, call: AtenCall, record: Semantics, results: list[Tensor]
    ) -> Iterator[tuple[Selection, Tensor]]:
        """Record the selections of a call, and yield each with its result."""
        if record.picks or record.ranking:
            self._count += 1
        if not results[0].numel():
            return
        if record.picks and (picks := record.picks(call, results[0])):
            yield self._keep(Picked(picks, results[0].shape)), results[0]
        if (ranking := record.ranking) and results[ranking.result :] and call.operands[0].dim():
            indices, keys = results[ranking.result], ranking.keys(call).clone()
            yield self._keep(Ranked(call, ranking, keys, indices.shape)), indices

    def _keep(self, selection: Selection) -> Selection:
        self.found[self._count, selection.structure] = selection
        return selection


@dataclass(frozen=True, eq=False)
class Picked:
    """Each open element of the result is one of a list of values."""

    picks: Picks
    shape: torch.Size

    @property
    def source(self) -> Tensor:
        return self.picks.values

    @property
    def structure(self) -> Hashable:
        return self.shape, self.picks.count.numpy().tobytes(), len(self.source)

    @property
    def open(self) -> Tensor:
        return self.picks.count.view(self.shape) > 1

    def vary(self, result: Tensor, noise: Noise, lenient: bool) -> None:
        picks, is_open = self.picks, self.picks.count > 1
        count = picks.count[is_open]
        turn = (picks.offset[is_open] + noise.turn(count)) % count
        result[self.open] = picks.values[picks.start[is_open] + turn]

    def distinct_dim(self, strayed: Tensor) -> int | None:
        return None if strayed.any() else self.picks.distinct_dim  # rounding may merge two values

    def choices(self, strayed: Tensor, lenient: bool, base: Tolerance) -> Choices:
        values = value_of(self.source)
        slack = tolerance(values, strayed.numpy(), None, None).slack
        within = Tolerance(base.rtol, base.atol, slack).allowed(values.array)
        return _Listed(self.picks.start.numpy(), self.picks.count.numpy(), values.array, within)


@dataclass(frozen=True, eq=False)
class _Listed:
    start: Array
    count: Array
    values: Array
    within: Array

    def allows(self, elements: Array, answers: Array) -> Array:
        def allows_one(element: int, answer: Array) -> bool:
            values, within = self.listed(element)
            error = distance(values, answer)
            return bool(((error == 0) | (error < within) | (within == np.inf)).any())

        return np.array(list(map(allows_one, elements, answers[:, None])), bool)

    def listed(self, element: int) -> tuple[Array, Array]:
        span = slice(self.start[element], self.start[element] + self.count[element])
        return self.values[span], self.within[span]


@dataclass(frozen=True, eq=False)
class Ranked:
    """Each element of the result is the index of an element whose key has a certain rank."""

    call: AtenCall
    ranking: Ranking
    source: Tensor  # the keys
    shape: torch.Size

    @property
    def structure(self) -> Hashable:
        return self.call.name, self.source.shape, self.shape

    @property
    def open(self) -> Tensor:
        return torch.tensor(True)

    def distinct_dim(self, strayed: Tensor) -> int | None:
        return self.ranking.dim(self.call) if self.ranking.distinct else None

    def vary(self, result: Tensor, noise: Noise, lenient: bool) -> None:
        if self._is_ordered(lenient):
            return
        if self.ranking.window:
            keys = self.source.double().nan_to_num(math.nan, _HUGE, -_HUGE)
            keys = keys + (keys.abs() * 1e-10 + 1 / _HUGE) * noise.order(keys)
            result.copy_(self.indices(keys))
        else:
            keys = _ranks(self.source)
            result.copy_(self._rotated(keys, self.indices(keys), noise))

    def _is_ordered(self, lenient: bool) -> bool:
        """Whether an exact tie has one right answer."""
        ties = self.ranking.ties
        return ties is Ties.STABLE or (ties is Ties.FIRST and not lenient)

    def _rotated(self, keys: Tensor, indices: Tensor, noise: Noise) -> Tensor:
        """Move each index on among the elements that tie with it."""
        dim = self.ranking.dim(self.call)
        if dim is None:
            rows, chosen = keys.reshape(1, -1), indices.reshape(1, 1)
        else:
            rows = keys.movedim(dim, -1)
            kept = indices if indices.dim() == keys.dim() else indices.unsqueeze(dim)
            chosen = kept.movedim(dim, -1)
        rows = rows.nan_to_num(_HUGE).contiguous()
        ordered, order = rows.sort(stable=True)
        level = rows.gather(-1, chosen)
        start = torch.searchsorted(ordered, level)
        count = torch.searchsorted(ordered, level, right=True) - start
        place = order.argsort().gather(-1, chosen) - start
        if noise.number in (0, REPLAYS - 1):
            # The replays are too few to rotate a long tie fully, so two take only its ends.
            place.masked_fill_(count > REPLAYS, 0)
        rotated = order.gather(-1, start + (place + noise.turn(count)) % count)
        return (rotated if dim is None else rotated.movedim(-1, dim)).reshape(indices.shape)

    def indices(self, keys: Tensor) -> Tensor:
        return self.ranking.indices(self.call, keys)

    @cached_property
    def addressing(self) -> tuple[Tensor, int, int]:
        """For each element, where index 0 lies in the flat keys; the step; and the index count."""
        keys, dim, pooled = self.source, self.ranking.dim(self.call), self.ranking.pooled
        positions = torch.arange(keys.numel()).view(keys.shape)
        if pooled:
            step, count = 1, math.prod(keys.shape[-pooled:])
            first = positions.flatten()[::count].view(*keys.shape[:-pooled], *[1] * pooled)
        elif dim is None:
            first, step, count = torch.tensor(0), 1, keys.numel()
        else:
            first, step, count = positions.narrow(dim, 0, 1), positions.stride(dim), keys.shape[dim]
            first = first if len(self.shape) == keys.dim() else first.squeeze(dim)
        return first.expand(self.shape).flatten(), step, count

    def choices(self, strayed: Tensor, lenient: bool, base: Tolerance) -> Choices:
        keys, margin = self.source, strayed * MARGIN
        ends = [keys.double() - margin, keys.double() + margin] if strayed.any() else [keys, keys]
        low, high = _ranks(torch.stack(ends))
        low, high = low.masked_fill(margin.isinf(), -_HUGE), high.masked_fill(margin.isinf(), _HUGE)
        by_low, by_high = (self.indices(end).flatten() for end in (low, high))
        # Each operator has now put NaN where it belongs. All that is left is to tie it with itself.
        low, high = (end.nan_to_num(_HUGE).flatten() for end in (low, high))
        return _Indices(self, low, high, by_low, by_high, self._is_ordered(lenient))


@dataclass(frozen=True, eq=False)
class _Indices:
    """Each key is known to lie between `low` and `high`, and so is the key that is chosen.

    An index is allowed if those two ranges meet.
    """

    ranked: Ranked
    low: Tensor
    high: Tensor
    by_low: Tensor  # the indices that the call returns if every key is at its lowest
    by_high: Tensor
    is_ordered: bool  # exact ties have one right answer

    def allows(self, elements: Array, answers: Array) -> Array:
        first, step, count = self.ranked.addressing
        with np.errstate(invalid="ignore"):
            is_index = (answers >= 0) & (answers < count) & (answers % 1 == 0)
        at = torch.from_numpy(elements)
        indices = torch.from_numpy(np.where(is_index, answers, 0).astype(np.int64))
        eagers = self.by_low[at], self.by_high[at]
        # A pool's window may lie wholly in the padding. Eager's index then points outside it.
        is_undefined = torch.maximum(*eagers) >= count
        answer, lowest, highest = (
            first[at] + step * each.clamp(max=count - 1) for each in (indices, *eagers)
        )
        low, high = self.low, self.high
        allowed = (high[answer] >= low[lowest]) & (low[answer] <= high[highest])
        if self.is_ordered:
            is_exact = (low[answer] == high[answer]) & (low[lowest] == high[lowest])
            allowed &= ~(is_exact & (lowest == highest) & (answer != lowest))
        if window := self.ranked.ranking.window:
            places = tuple(map(torch.from_numpy, np.unravel_index(elements, self.ranked.shape)))
            allowed &= window(self.ranked.call, places, indices)
            is_undefined |= ~window(self.ranked.call, places, eagers[0])
        return np.asarray(is_index & allowed.numpy() | is_undefined.numpy())

    def listed(self, element: int) -> tuple[Array, Array]:
        every = np.arange(self.ranked.addressing[2])
        indices = every[self.allows(np.full(len(every), element), every)]
        return indices, np.zeros(len(indices))


def _ranks(values: Tensor) -> Tensor:
    """Small float64 numbers in the same order as the values. A NaN stays NaN."""
    is_nan = values.isnan()
    if values.is_floating_point():
        values = values.double().masked_fill(is_nan, 0)
    ranks: Tensor = values.unique(return_inverse=True)[1]
    return ranks.double().masked_fill_(is_nan, math.nan)
