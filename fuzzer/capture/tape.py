"""The program being captured. Each call also runs here, and is checked against the model's."""

from dataclasses import replace
from itertools import count
from numbers import Integral, Real
from types import EllipsisType
from typing import Any

import torch
from torch import Tensor, nn

from fuzzer.observation.values import leaves, tensor_leaves
from strategies.dtypes import ALL, name_of
from strategies.eager.interpreter import Interpreter, InvalidProgramError
from strategies.encoding import MAX_RANK
from strategies.program.model import Argument, Call, Leaf, Program, Ref, Role, Slice
from strategies.program.storage import Storage

_MAX_ITEMS = 256  # The most items in a list argument.
# An input that replaces a left-out call may have another layout, so sums may run in another order.
_TOLERANCE = 1e-3


class UncapturedError(Exception):
    """A call cannot be represented in a program. The message says why."""


class Tape:
    def __init__(self, unseen: Role = "buffer") -> None:
        """`unseen` is the role of a tensor that is neither fed nor computed, nor a parameter."""
        self._unseen = unseen
        self._interpreter = Interpreter()
        self._ids = count(1)
        self._calls: list[Call] = []
        self._outputs: list[Ref] = []
        # Keyed by `id(tensor)`. The tensor is kept alive, so that its id is not reused.
        self._refs: dict[int, tuple[Tensor, Ref]] = {}
        self._storages: dict[tuple[int, torch.dtype], Storage] = {}

    def program(self, result: Any) -> Program:
        """Return the calls so far as a program.

        Its outputs are the model's `result`, and the tensors that left-out calls read.
        """
        outputs = tuple(dict.fromkeys([*self.returned(result).values(), *self._outputs]))
        tupled = isinstance(result, tuple | list) and len(outputs) == 1
        held = tuple(self._interpreter.leaves.values())
        return Program(held, tuple(self._calls), outputs, tupled).without_unused_leaves()

    def returned(self, result: Any) -> dict[int, Ref]:
        """Return the reference of each tensor in the model's result, by its position there."""
        known = ((i, self._refs.get(id(value))) for i, value in enumerate(leaves(result)))
        return {position: entry[1] for position, entry in known if entry}

    def feed(self, tensor: Tensor) -> None:
        """Add an input of the model, preserving its layout and aliasing."""
        if _why_unsupported(tensor) or id(tensor) in self._refs:
            return
        key = tensor.untyped_storage().data_ptr(), tensor.dtype
        if key not in self._storages:
            self._storages[key] = Storage.under(next(self._ids), tensor)
        leaf = Leaf.viewing(next(self._ids), self._storages[key], tensor)
        format = getattr(tensor, "storage_format", None)
        self._add(tensor, replace(leaf, requires_grad=tensor.requires_grad, format=format))

    def ref(self, tensor: Tensor) -> Ref:
        """Return the reference to a tensor. One that was not seen before becomes a leaf."""
        if id(tensor) not in self._refs:
            if reason := _why_unsupported(tensor):
                raise UncapturedError(reason)
            is_trained = isinstance(tensor, nn.Parameter) and tensor.is_floating_point()
            role: Role = "parameter" if is_trained else self._unseen
            self._add(tensor, Leaf.of(next(self._ids), tensor, role))
        return self._refs[id(tensor)][1]

    def leaf(self, ref: Ref) -> Leaf:
        if ref.id not in self._interpreter.leaves:
            raise UncapturedError("its weights are computed")
        return self._interpreter.leaves[ref.id]

    def argument(self, value: Any) -> Argument:
        match value:
            case Tensor():
                return self.ref(value)
            case None | bool() | EllipsisType() | torch.memory_format():
                return value
            case torch.dtype() if value in ALL:
                return value
            case str() | torch.device():
                return str(value)
            case Integral():
                return int(value)
            case Real():
                return float(value)
            case slice():
                bounds = value.start, value.stop, value.step
                return Slice(*(None if bound is None else int(bound) for bound in bounds))
            case tuple() | list() if len(leaves(value)) <= _MAX_ITEMS:
                return tuple(map(self.argument, value))
        raise UncapturedError(f"a program cannot hold its argument {repr(value)[:40]}")

    def execute(self, call: Call) -> Call:
        """Give the call an id and run it on the tape's own tensors, before the model runs it."""
        call = replace(call, id=next(self._ids))
        try:
            self._interpreter.run(call)
        except InvalidProgramError as error:
            raise UncapturedError(str(error).partition("\n")[0]) from error
        return call

    def keep(self, call: Call, result: Any, *, is_discarded: bool) -> None:
        """Append an executed call. Raise UncapturedError if its result is not the model's.

        A statement such as `x += y` has no result in a program, so there is nothing to compare.
        """
        ours = [(ref, v) for ref, v in self._interpreter.results(call) if isinstance(v, Tensor)]
        pairs = list(zip(ours, tensor_leaves(result), strict=False))
        for (_, executed), tensor in pairs:
            if reason := _why_unsupported(tensor):
                raise UncapturedError(reason)
            if not _agree(executed, tensor):
                raise UncapturedError("it gives other values each time, or has hidden state")
        self._calls.append(call)
        for (ref, _), tensor in pairs:
            if not is_discarded or id(tensor) not in self._refs:
                self._refs[id(tensor)] = tensor, ref

    def leave_out(self, operands: Any, result: Any) -> None:
        """Skip a call. The results that it read become outputs, and its own become inputs."""
        read = (self._refs[id(t)][1] for t in tensor_leaves(operands) if id(t) in self._refs)
        self._outputs += (ref for ref in read if ref.id not in self._interpreter.leaves)
        for tensor in tensor_leaves(result):
            if not _why_unsupported(tensor):
                self._add(tensor, Leaf.of(next(self._ids), tensor))

    def forget(self, value: Any) -> None:
        """Have the tensors in a value become new leaves when they are next read."""
        for tensor in tensor_leaves(value):
            self._refs.pop(id(tensor), None)

    def _add(self, tensor: Tensor, leaf: Leaf) -> None:
        self._interpreter.add(leaf)
        self._refs[id(tensor)] = tensor, Ref(leaf.id)


def _why_unsupported(tensor: Tensor) -> str | None:
    if tensor.dtype not in ALL:
        return f"programs have no {name_of(tensor.dtype)} tensors"
    if tensor.dim() > MAX_RANK:
        return f"programs have no tensors of over {MAX_RANK} dimensions"
    is_plain = tensor.layout == torch.strided and tensor.is_cpu and not tensor.is_nested
    return None if is_plain else "programs have only dense tensors on the CPU"


def _agree(ours: Tensor, theirs: Tensor) -> bool:
    alike = ours.dtype == theirs.dtype and ours.shape == theirs.shape
    return alike and (
        ours.equal(theirs) or ours.allclose(theirs, _TOLERANCE, _TOLERANCE, equal_nan=True)
    )
