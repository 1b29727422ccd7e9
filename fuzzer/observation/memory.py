"""Where the tensors of a run lie in memory, as plain data."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from fuzzer.observation.values import Array
from fuzzer.verdict import Place

_WITHOUT_MEMORY = ("lazy", "meta", "xla")  # their tensors stand for computations


@dataclass(frozen=True)
class Layout:
    """The place of a tensor in its storage, in bytes."""

    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    itemsize: int

    def overlaps(self, other: "Layout") -> bool:
        """Whether a write to one could be seen in the other, if they have one storage."""
        if self.offset == other.offset:
            return True
        ours, theirs = self._starts(), other._starts()
        following = np.searchsorted(theirs, ours - other.itemsize, "right")
        return bool((following < np.searchsorted(theirs, ours + self.itemsize)).any())

    def _starts(self) -> Array:
        starts = np.array([self.offset])
        for size, stride in zip(self.shape, self.strides, strict=True):
            starts = (starts[:, None] + stride * np.arange(size if stride else 1)).ravel()
        return np.sort(starts)


Pair = tuple[Place, Place]


@dataclass(frozen=True)
class Memory:
    """Which outputs and inputs have a storage in common."""

    groups: tuple[Mapping[Place, Layout], ...] = ()  # each has two or more, and an output
    unknown: frozenset[Place] = frozenset()  # these are empty, or have no memory to look at

    def has_the_groups_of(self, other: "Memory") -> bool:
        return {frozenset(g) for g in self.groups} == {frozenset(g) for g in other.groups}

    def overlapping(self) -> set[Pair]:
        """Each output, paired with every earlier output and every input that it overlaps."""
        return {
            (place, other)
            for group in self.groups
            for place, layout in group.items()
            for other in group
            if is_paired(place, other) and layout.overlaps(group[other])
        }


def is_paired(place: Place, other: Place) -> bool:
    """Whether the two form a pair, in this order. Each pair is reported once, at an output."""
    if place.role != "output" or place.run != other.run:
        return False
    return other.role == "input" or (other.role == "output" and int(other.key) < int(place.key))


def storage_key(leaf: Any) -> tuple[str, int] | None:
    """The device and the address of a tensor's storage, or None if no write can show there."""
    if not isinstance(leaf, Tensor) or not leaf.numel() or leaf.is_nested:
        return None
    device = "cpu" if leaf.is_cpu else str(leaf.device)
    if device.startswith(_WITHOUT_MEMORY):
        return None
    try:
        address = leaf.untyped_storage().data_ptr()
    except RuntimeError:  # it is sparse, or a subclass that wraps other tensors
        return None
    return (device, address) if address else None


def memory_of(leaves: Mapping[Place, Any]) -> Memory:
    sharers: dict[object, list[Place]] = defaultdict(list)
    for place, leaf in leaves.items():
        if place.role in ("output", "input"):
            sharers[storage_key(leaf)].append(place)
    unknown = frozenset(sharers.pop(None, ()))
    groups = (
        {place: _layout(leaves[place]) for place in places}
        for places in sharers.values()
        if len(places) > 1 and any(place.role == "output" for place in places)
    )
    return Memory(tuple(groups), unknown)


def _layout(tensor: Tensor) -> Layout:
    size = tensor.itemsize
    strides = tuple(stride * size for stride in tensor.stride())
    return Layout(int(tensor.storage_offset()) * size, tuple(tensor.shape), strides, size)
