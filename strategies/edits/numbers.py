"""The shrink pass that makes values easy to read: 1, 2, 3, or as near as the failure allows."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from strategies.edits.edit import Edit, edit
from strategies.edits.shapes import Ids, chosen, groups
from strategies.program.model import Program

Change = Callable[[Tensor, int], Tensor]
"""Takes a storage's values and its position among the leaves, and returns values to repeat."""

# The lengths of repeating patterns. They are primes, so that the rows of most shapes differ.
_PERIOD, _LONG_PERIOD = 7, 61


def plainer_values(program: Program) -> Iterator[Edit]:
    for ids in groups(program):
        for change in (
            _ramp,
            _from_zero,
            _signed,
            _around_special,
            _whole,
            _tenths,
            _leading_digit,
            _first_values,
        ):
            yield edit(_changed, ids, change)


def _changed(program: Program, ids: Ids, change: Change) -> Program:
    storages = dict.fromkeys(leaf.storage for leaf in program.leaves)
    changed = {}
    for place, old in enumerate(storages):
        if old.size and any(leaf.storage == old for leaf in chosen(program, ids)):
            pattern = change(old.pattern(), place).to(old.dtype)[: old.size]
            changed[old] = old.holding(pattern)
    return program.with_storages(changed)


def _ramp(values: Tensor, place: int) -> Tensor:
    """Count upwards. Each leaf starts at another number, so that no two are equal."""
    return 1 + (torch.arange(_PERIOD) + place) % _PERIOD


def _from_zero(values: Tensor, place: int) -> Tensor:
    """Alternate 0 and 1, which suits indices and masks."""
    return torch.arange(2)


def _signed(values: Tensor, place: int) -> Tensor:
    return _ramp(values, place) * (-1) ** torch.arange(1, _PERIOD + 1)


def _around_special(values: Tensor, place: int) -> Tensor:
    """Count upwards, but keep zeros and the values that are large, tiny or not finite."""
    size = values.double().abs()
    ramp = _ramp(values, place).repeat(len(values) // _PERIOD + 1)[: len(values)]
    return torch.where((size > 1e-3) & (size < 64), ramp.to(values.dtype), values)


def _whole(values: Tensor, place: int) -> Tensor:
    return values.round() + 0.0 if values.is_floating_point() else values


def _tenths(values: Tensor, place: int) -> Tensor:
    return values.double().round(decimals=1) + 0.0 if values.is_floating_point() else values


def _leading_digit(values: Tensor, place: int) -> Tensor:
    rounded = [float(f"{value:.1g}") for value in values[:64].double().tolist()]
    return torch.tensor(rounded, dtype=torch.float64)


def _first_values(values: Tensor, place: int) -> Tensor:
    """Repeat the first few values, which keeps the source of a large tensor short."""
    return values[:_LONG_PERIOD]
