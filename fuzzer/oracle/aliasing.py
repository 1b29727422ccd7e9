"""Which outputs must share memory with inputs or with each other, and which must not.

Eager shares more than PyTorch documents, as where an inactive dropout returns its operand. It also
copies where it need not, as in a `reshape` that other strides would have let be a view. One replay
tells those cases from the rest.
"""

from collections.abc import Mapping
from functools import cache, cached_property
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from fuzzer.observation.memory import Memory, Pair, memory_of, storage_key
from fuzzer.oracle.replay.interception import InterceptingFunctions
from fuzzer.oracle.replay.rerun import rerun
from fuzzer.subject import Subject
from fuzzer.verdict import Place
from strategies.semantics.call import tensors_in
from strategies.semantics.operators import semantics
from strategies.semantics.record import Sharing


class Aliasing:
    def __init__(self, subject: Subject, expected: Memory) -> None:
        self._subject, self._expected = subject, expected

    def violations(self, actual: Memory) -> dict[Pair, bool]:
        """The pairs that are wrong, each with whether it should have shared memory."""
        if actual.has_the_groups_of(self._expected):
            return {}
        shared = actual.overlapping()
        differing = sorted(self._shared ^ shared, key=lambda pair: (pair[0].run, repr(pair)))
        demands = {p: self._demand(p) for p in differing if actual.unknown.isdisjoint(p)}
        return {pair: demand for pair, demand in demands.items() if demand is not None}

    def _demand(self, pair: Pair) -> bool | None:
        """Whether the two must share memory or must not. None if either is allowed."""
        if not self._expected.unknown.isdisjoint(pair) or (copying := self._copying) is None:
            return None
        if pair in self._shared:
            return pair in copying.shared or None
        return None if copying.may_share(pair) else False

    @cached_property
    def _shared(self) -> set[Pair]:
        return self._expected.overlapping()

    @cached_property
    def _copying(self) -> "_Copying | None":
        copying = _Copying()
        intercepting = InterceptingFunctions(copying.call)
        values = rerun(self._subject, lambda _: intercepting, inspect=copying.inspect)
        return None if values is None else copying


class _Copying:
    """A replay that copies every result whose sharing is not documented, and notes its source."""

    def __init__(self) -> None:
        self.shared: set[Pair] = set()
        self._sources: dict[object, object] = {}  # for each copy, the storage that it could share
        self._origins: dict[Place, list[object]] = {}
        self._kept: list[Tensor] = []  # so that no address is used twice

    def inspect(self, leaves: Mapping[Place, Any]) -> None:
        self.shared = memory_of(leaves).overlapping()
        for place, leaf in leaves.items():
            chain: list[object] = [storage_key(leaf)]
            while chain[-1] in self._sources:
                chain.append(self._sources[chain[-1]])
            self._origins[place] = chain
        self._kept.clear()

    def may_share(self, pair: Pair) -> bool:
        """Whether the two would have one storage if some optional copies were views."""
        first, second = (self._origins.get(place, [None]) for place in pair)
        return first[-1] == second[-1] and first[0] != second[0]

    def call(self, function: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        operands = {storage_key(t): t for t in reversed(tensors_in([*args, *kwargs.values()]))}
        operands.pop(None, None)
        versions = {key: tensor._version for key, tensor in operands.items()}
        returned = function(*args, **kwargs)
        if not operands:
            return returned
        sharing = semantics(name).sharing
        if sharing is Sharing.VIEW or (sharing is Sharing.SCHEMA and _is_view(name)):
            return returned

        def separated(result: Tensor) -> Tensor:
            if (key := storage_key(result)) in operands:
                if operands[key]._version != versions[key]:
                    return result  # the call works in place
                source, result = operands[key], result.clone()
            elif sharing is Sharing.SCHEMA or kwargs.get("copy"):
                return result
            else:
                source = next(reversed(operands.values()))
            if source.dtype == result.dtype and (key := storage_key(result)):
                self._sources[key] = storage_key(source)
                self._kept += (source, result)
            return result

        return tree_map_only(Tensor, separated, returned) if tensors_in([returned]) else returned


@cache
def _is_view(name: str) -> bool:
    """Whether the schema of this ATen operator declares that it returns a view."""
    packet = getattr(torch.ops.aten, name, None) if name else None
    overloads: list[str] = getattr(packet, "overloads", list)()
    return any(getattr(packet, overload).is_view for overload in overloads)
