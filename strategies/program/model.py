"""A program: an immutable list of operator calls over inputs and weights."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from types import EllipsisType
from typing import Any, Literal, TypeAlias

import torch

from strategies.program.storage import Storage

Shape = tuple[int, ...]
Bounds = tuple[float | None, float | None]
Role = Literal["input", "parameter", "buffer"]
Options = tuple[tuple[str, bool | int | float | str], ...]  # Names and values, sorted by name.


@dataclass(frozen=True)
class Ref:
    """A reference to a leaf, a number or a call's result. `path` selects one of several results."""

    id: int
    path: tuple[int, ...] = ()


@dataclass(frozen=True)
class Slice:
    start: int | Ref | None = None
    stop: int | Ref | None = None
    step: int | None = None


Constant = bool | int | float | str | torch.dtype | torch.memory_format | EllipsisType | None
Argument: TypeAlias = "Constant | Slice | Ref | tuple[Argument, ...]"


class Change(StrEnum):
    """How an input differs in the later calls of a module."""

    VALUES = "values"
    STRIDES = "strides"
    ALIASING = "aliasing"  # It is the same tensor as an earlier input.


@dataclass(frozen=True)
class Number:
    """An input that is a Python number or flag. These are passed after the tensors."""

    id: int
    value: bool | int | float
    varies: bool = False  # Whether it has other values in later calls.


@dataclass(frozen=True)
class Leaf:
    """An input, parameter or buffer. Leaves that have the same storage alias each other."""

    id: int
    storage: Storage
    shape: Shape
    strides: Shape
    offset: int = 0
    role: Role = "input"
    requires_grad: bool = False
    dynamic: tuple[int, ...] = ()  # The dimensions whose size varies between runs.
    format: int | None = None  # A device-specific storage format, such as Ascend's.
    later: Change | None = None
    # The bounds within which its values may be replaced. None means that they must not change.
    domain: Bounds | None = field(default=None, compare=False, repr=False)

    @classmethod
    def of(cls, id: int, tensor: torch.Tensor, role: Role = "input") -> "Leaf":
        """Return a contiguous leaf that holds a copy of the tensor's values."""
        shape = tuple(tensor.shape)
        return cls(id, Storage.of(id, tensor), shape, contiguous_strides(shape), role=role)

    @classmethod
    def viewing(cls, id: int, storage: Storage, like: torch.Tensor) -> "Leaf":
        """Return a view of `storage` with the shape, strides and offset of `like`."""
        return cls(id, storage, tuple(like.shape), like.stride(), int(like.storage_offset()))

    @property
    def dtype(self) -> torch.dtype:
        return self.storage.dtype

    @property
    def is_compact(self) -> bool:
        """Whether the leaf is contiguous and covers its whole storage."""
        whole = self.storage.size == torch.Size(self.shape).numel()
        return whole and self.offset == 0 and self.strides == contiguous_strides(self.shape)

    def holding(self, tensor: torch.Tensor) -> "Leaf":
        """Return this leaf with the values of `tensor`, in a contiguous storage of its own."""
        plain = Leaf.of(self.id, tensor, self.role)
        gradient = self.requires_grad and tensor.is_floating_point()
        kept = replace(plain, dynamic=self.dynamic, format=self.format, later=self.later)
        return replace(kept, requires_grad=gradient)

    def tensor(self) -> torch.Tensor:
        return self.storage.tensor().as_strided(self.shape, self.strides, self.offset)


@dataclass(frozen=True)
class Call:
    """One call of an operator from the catalogue, written in one of its spellings."""

    id: int
    op: str
    spelling: str
    arguments: Mapping[str, Argument]  # Keyed by `Parameter.key`, whatever the spelling.
    # How many arguments are passed by position. None means the required ones.
    positional: int | None = None

    @cached_property
    def operands(self) -> tuple[Ref, ...]:
        return tuple(refs(tuple(self.arguments.values())))

    def without(self, keys: Collection[str]) -> "Call":
        return replace(self, arguments={k: v for k, v in self.arguments.items() if k not in keys})

    def mapped(self, change: Callable[[str, Argument], Argument]) -> "Call":
        """Return this call with `change(key, item)` for each argument, or each item of a tuple."""

        def visit(key: str, argument: Argument) -> Argument:
            if isinstance(argument, tuple):
                return tuple(visit(key, item) for item in argument)
            return change(key, argument)

        return replace(self, arguments={k: visit(k, v) for k, v in self.arguments.items()})

    def rewired(self, change: Callable[[Ref], Any]) -> "Call":
        """Return this call with `change` applied to each of its references."""

        def visit(key: str, item: Argument) -> Any:
            if isinstance(item, Slice):
                return Slice(visit(key, item.start), visit(key, item.stop), item.step)
            return change(item) if isinstance(item, Ref) else item

        return self.mapped(visit)


@dataclass(frozen=True)
class Program:
    leaves: tuple[Leaf, ...]
    calls: tuple[Call, ...]
    outputs: tuple[Ref, ...]
    tupled: bool = False  # Whether a single output is returned as a tuple of one.
    # The backend's options that it runs with. They are no part of its source, but are held here so
    # that they are packed, shrunk and named in a title like everything else that a failure needs.
    options: Options = ()
    numbers: tuple[Number, ...] = ()
    repeats: bool = False  # Whether one instance of the module is called several times.
    autocast: torch.dtype | None = None  # The dtype of an autocast region around the module.
    invalid: str | None = None  # The documented check by which eager rejects the only call.

    @property
    def inputs(self) -> tuple[Leaf, ...]:
        return tuple(leaf for leaf in self.leaves if leaf.role == "input")

    @property
    def has_gradients(self) -> bool:
        return any(leaf.requires_grad for leaf in self.leaves)

    @property
    def is_dynamic(self) -> bool:
        return any(leaf.dynamic for leaf in self.leaves)

    @property
    def has_later_calls(self) -> bool:
        return self.repeats or self.is_dynamic

    @property
    def has_graph_break(self) -> bool:
        return any(call.op == "graph_break" for call in self.calls)

    @property
    def elements(self) -> int:
        """The number of elements in the storages of all the leaves."""
        return sum(leaf.storage.size for leaf in self.leaves)

    @property
    def next_id(self) -> int:
        ids = (id for leaf in self.leaves for id in (leaf.id, leaf.storage.id))
        return max((*ids, *(node.id for node in self.calls + self.numbers)), default=-1) + 1

    @property
    def used_ids(self) -> set[int]:
        """The ids of the leaves, numbers and calls that are read by a call or are returned."""
        operands = (ref for call in self.calls for ref in call.operands)
        return {ref.id for ref in (*operands, *self.outputs)}

    def call(self, id: int) -> Call:
        return {call.id: call for call in self.calls}[id]

    def leaf(self, id: int) -> Leaf:
        return {leaf.id: leaf for leaf in self.leaves}[id]

    def with_call(self, new: Call) -> "Program":
        """Return this program with `new` in place of the call that has the same id."""
        calls = tuple(new if call.id == new.id else call for call in self.calls)
        return replace(self, calls=calls).without_unused_leaves()

    def with_argument(self, id: int, key: str, value: Argument) -> "Program":
        """Return this program with one argument of a call added or replaced."""
        call = self.call(id)
        return self.with_call(replace(call, arguments={**call.arguments, key: value}))

    def with_leaves(self, *new: Leaf) -> "Program":
        """Return this program with these leaves, which replace any that have the same ids."""
        leaves = {leaf.id: leaf for leaf in (*self.leaves, *new)}
        return replace(self, leaves=tuple(leaves.values()))

    def with_storages(self, new: Mapping[Storage, Storage]) -> "Program":
        """Return this program with each storage in `new` replaced, in every leaf that views it."""
        leaves = (replace(x, storage=new.get(x.storage, x.storage)) for x in self.leaves)
        return replace(self, leaves=tuple(leaves))

    def rewired(self, change: Callable[[Ref], Ref]) -> "Program":
        """Return this program with `change` applied to each operand and output."""
        calls = tuple(call.rewired(change) for call in self.calls)
        return replace(self, calls=calls, outputs=tuple(dict.fromkeys(map(change, self.outputs))))

    def without_unused_leaves(self) -> "Program":
        used = self.used_ids
        leaves = tuple(leaf for leaf in self.leaves if leaf.id in used)
        numbers = tuple(number for number in self.numbers if number.id in used)
        return replace(self, leaves=leaves, numbers=numbers)


def atoms(argument: Argument) -> Iterator[Argument]:
    """Yield the items of an argument, flattening nested tuples."""
    if isinstance(argument, tuple):
        for item in argument:
            yield from atoms(item)
    else:
        yield argument


def refs(argument: Argument) -> Iterator[Ref]:
    for item in argument if isinstance(argument, tuple) else (argument,):
        if isinstance(item, Ref):
            yield item
        elif isinstance(item, tuple):
            yield from refs(item)
        elif isinstance(item, Slice):
            yield from refs((item.start, item.stop))


def contiguous_strides(shape: Shape) -> Shape:
    strides, step = [], 1
    for size in reversed(shape):
        strides.append(step)
        step *= max(size, 1)
    return tuple(reversed(strides))
