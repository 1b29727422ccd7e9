"""Extracts some calls of a program, and replaces the others with the values they computed."""

from collections.abc import Collection
from dataclasses import replace
from itertools import count

import torch
from torch import Tensor

from strategies.catalogue.declarations import written
from strategies.eager.interpreter import Interpreter, shares_storage
from strategies.edits.modes import dynamic_sizes, requiring_gradients, varying
from strategies.program.model import Argument, Call, Change, Leaf, Program, Ref
from strategies.program.storage import Storage
from strategies.source.functions import reconnected


def excerpt(program: Program, kept: Collection[int]) -> Program:
    """Return a program of only the calls whose ids are in `kept`.

    The results that they read from other calls become inputs, or constants if they are Python
    values. Tensors that shared memory in the original program still share it.
    """
    cut = _Cut(program, kept)
    last = max((i for i, call in enumerate(program.calls) if call.id in kept), default=-1)
    calls: dict[int, Call] = {}
    results = []
    overwritten: list[Ref] = []
    for call in program.calls[: last + 1]:
        if call.id not in kept:
            cut.skip(call)
            continue
        calls[call.id] = reconnected(call.rewired(cut.argument), calls)
        cut.interpreter.run(call)
        targets = [cut.interpreter[ref] for ref in written(call)]
        overwritten += map(cut.stand_in, written(call))
        for ref, value in list(cut.interpreter.results(call))[:4]:
            if not any(value is target for target in targets):
                results.append(ref)
    read = {ref for call in calls.values() for ref in call.operands}
    outputs = [
        cut.stand_in(ref)
        for ref in program.outputs
        if ref.id in kept or ref in cut.refs or (not kept and ref.id in cut.interpreter.leaves)
    ]
    outputs += [ref for ref in results if ref not in read] + overwritten
    part = replace(program, leaves=tuple(cut.leaves), calls=tuple(calls.values()))
    part = replace(part, outputs=tuple(dict.fromkeys(outputs))).without_unused_leaves()
    if program.is_dynamic:
        part = varying(part, dynamic_sizes(program))
    return requiring_gradients(part) if program.has_gradients else part


class _Cut:
    """Creates a leaf for each tensor that a kept call reads from outside the excerpt.

    The leaf holds the values that the tensor has when it is first read.
    """

    def __init__(self, program: Program, kept: Collection[int]) -> None:
        self.interpreter = Interpreter.loaded(program)
        self.leaves: list[Leaf] = []
        self.refs: dict[Ref, Ref] = {}
        self._kept, self._ids = kept, count(program.next_id)
        self._storages: list[tuple[Tensor, Storage]] = []
        self._overwritten: list[Tensor] = []
        # What is computed from inputs that change in later calls changes too.
        changes = (leaf.later is Change.VALUES for leaf in program.leaves)
        self._later = Change.VALUES if any(changes) else None

    def skip(self, call: Call) -> None:
        """Run a call that is not kept, and remember what it overwrites."""
        self.interpreter.run(call)
        self._overwritten += map(self.interpreter.__getitem__, written(call))

    def argument(self, ref: Ref) -> Argument:
        """Return what replaces an operand in the excerpt."""
        if ref.id in self._kept or ref.id in self.interpreter.numbers:
            return ref
        is_tensor = isinstance(self.interpreter[ref], Tensor)
        return self.stand_in(ref) if is_tensor else self.interpreter.value(ref)

    def stand_in(self, ref: Ref) -> Ref:
        """Return the reference that replaces `ref` in the excerpt."""
        if ref.id not in self._kept and ref not in self.refs:
            tensor, leaf = self.interpreter[ref], self.interpreter.leaves.get(ref.id)
            if tensor._is_zerotensor():  # A derivative may be such a zero, which has no memory.
                tensor = torch.zeros(tensor.shape, dtype=tensor.dtype)
            storage = self._storage(tensor, leaf)
            leaf = leaf or replace(
                Leaf.viewing(next(self._ids), storage, tensor), later=self._later
            )
            self.leaves.append(replace(leaf, storage=storage, requires_grad=False))
            self.refs[ref] = Ref(leaf.id)
        return self.refs.get(ref, ref)

    def _storage(self, tensor: Tensor, leaf: Leaf | None) -> Storage:
        for seen, storage in self._storages:
            if shares_storage(seen, tensor) and seen.dtype == tensor.dtype:
                return storage
        if leaf and not any(shares_storage(target, tensor) for target in self._overwritten):
            storage = leaf.storage
        else:
            storage = Storage.under(next(self._ids), tensor)
        self._storages.append((tensor, storage))
        return storage
