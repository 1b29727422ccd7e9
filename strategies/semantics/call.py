"""One call of an ATen operator, with its arguments by name."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from math import isfinite
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from strategies.dtypes import ALL, COMPLEX

# Batch norm updates these in training, although its schema does not say so.
STATISTICS = ("running_mean", "running_var")
_ORDINARY = frozenset(ALL + COMPLEX)


def is_inexact(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point or dtype.is_complex


def is_ordinary(tensor: Tensor) -> bool:
    """Whether it has plain memory on the CPU, and a dtype that arithmetic works on."""
    is_dense = tensor.layout == torch.strided and not (tensor.is_nested or tensor._is_zerotensor())
    return (
        is_dense and tensor.is_cpu and tensor.dtype in _ORDINARY and torch._C._has_storage(tensor)
    )


def is_finite(tensor: Tensor) -> bool:
    """Whether every element is finite. One sum is quicker than a mask, and mostly settles it."""
    if not is_inexact(tensor.dtype):
        return True
    return isfinite(abs(tensor.sum().item())) or bool(tensor.isfinite().all())


def widened(tensor: Tensor) -> Tensor:
    """A copy in double precision."""
    return tensor.to(torch.complex128 if tensor.is_complex() else torch.float64, copy=True)


def storage_of(tensor: Tensor) -> Tensor:
    """All the memory under a tensor, which can be written even if the tensor overlaps itself."""
    return torch.empty(0, dtype=tensor.dtype).set_(tensor.untyped_storage())


def tensors_in(values: Iterable[Any]) -> list[Tensor]:
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, (list, tuple)):
            found += (item for item in value if isinstance(item, Tensor))
    return found


@dataclass(frozen=True)
class AtenOperator:
    """The facts of an overload's schema, which are slow to look up each time."""

    function: Any  # an overload, a packet of them, or a function of torch's Python API
    name: str  # the same for every overload, in place or not: `add`, `softmax`
    parameters: tuple[str, ...]
    outs: frozenset[str] = frozenset()
    writes: frozenset[str] = frozenset()
    is_view: bool = False
    is_pointwise: bool = False
    may_draw: bool = False  # random numbers


@cache
def described(overload: OpOverload) -> AtenOperator:
    parameters = overload._schema.arguments
    return AtenOperator(
        function=overload,
        name=overload.overloadpacket.__name__.strip("_"),
        parameters=tuple(p.name for p in parameters),
        outs=frozenset(p.name for p in parameters if p.is_out),
        writes=frozenset(p.name for p in parameters if p.alias_info and p.alias_info.is_write),
        is_view=overload.is_view or torch.Tag.inplace_view in overload.tags,
        is_pointwise=torch.Tag.pointwise in overload.tags,
        may_draw=torch.Tag.nondeterministic_seeded in overload.tags,
    )


@dataclass(frozen=True)
class AtenCall:
    operator: AtenOperator
    arguments: dict[str, Any]  # the dispatcher leaves out those at their defaults
    positional: int

    @classmethod
    def bound(
        cls, operator: AtenOperator, args: Sequence[Any], kwargs: dict[str, Any] | None
    ) -> "AtenCall":
        named = dict(zip(operator.parameters, args, strict=False))
        return cls(operator, named | kwargs if kwargs else named, len(args))

    @property
    def name(self) -> str:
        return self.operator.name

    @cached_property
    def operands(self) -> list[Tensor]:
        outs = self.operator.outs
        return tensors_in(value for name, value in self.arguments.items() if name not in outs)

    @cached_property
    def written(self) -> list[Tensor]:
        return tensors_in(map(self.arguments.get, self.operator.writes))

    @property
    def statistics(self) -> list[Tensor]:
        """The running statistics that the call updates."""
        updated = STATISTICS if self.arguments.get("training") else ()
        return tensors_in(map(self.arguments.get, updated))

    def run(self) -> Any:
        items = list(self.arguments.items())
        args = [value for _, value in items[: self.positional]]
        return self.operator.function(*args, **dict(items[self.positional :]))

    def results(self, returned: Any) -> list[Tensor]:
        """The tensors that a run has made or changed."""
        return tensors_in([returned]) + self.statistics

    def evaluate(self) -> list[Tensor]:
        return self.results(self.run())

    def in_float64(
        self, results: list[Tensor], widen: Callable[[Tensor], Tensor] = widened
    ) -> list[Tensor]:
        """The results of widened operands. Without a float64 kernel, they are narrowed again."""

        def wide() -> AtenCall:
            call = self.map(lambda t: widen(t) if is_inexact(t.dtype) else t.clone())
            dtype = self.arguments.get("dtype")
            return call.having(dtype=torch.float64) if dtype and dtype.is_floating_point else call

        def narrow() -> AtenCall:
            return self.map(lambda t: widen(t).to(t.dtype) if is_inexact(t.dtype) else t.clone())

        for attempt in (wide, narrow):
            try:
                values = attempt().evaluate()
            except RuntimeError:  # there is no kernel, or `widen` has left a checked range
                continue
            if [value.shape for value in values] == [result.shape for result in results]:
                return values
        return results

    def snapshot(self) -> "AtenCall":
        """The call as it stands now, which running it will not change."""
        return self.map(torch.clone) if self.written or self.statistics else self

    def map(
        self, change: Callable[[Tensor], Tensor], except_for: Sequence[Tensor] = ()
    ) -> "AtenCall":
        """The same call on changed tensors."""
        kept = set(map(id, except_for))

        def visit(value: Any) -> Any:
            if isinstance(value, (list, tuple)):
                return [visit(item) for item in value]
            return change(value) if isinstance(value, Tensor) and id(value) not in kept else value

        changed = {name: visit(value) for name, value in self.arguments.items()}
        return AtenCall(self.operator, changed, self.positional)

    def having(self, /, **arguments: Any) -> "AtenCall":
        """The same call with other values for those of these arguments that it has."""
        changed = {name: arguments.get(name, value) for name, value in self.arguments.items()}
        return AtenCall(self.operator, changed, self.positional)

    def without_outs(self) -> "AtenCall":
        """The same call, returning new tensors rather than writing to `out=`."""
        if not (outs := self.operator.outs):
            return self
        packet = self.operator.function.overloadpacket
        operator = replace(self.operator, function=packet, outs=frozenset(), writes=frozenset())
        kept = {name: value for name, value in self.arguments.items() if name not in outs}
        return AtenCall(operator, kept, self.positional)

    def binary_operands(self) -> tuple[Tensor, Tensor]:
        """`self` and `other` in float64, whether they are tensors or numbers."""
        first, second = (
            torch.as_tensor(self.arguments.get(name, 1), dtype=torch.float64)
            for name in ("self", "other")
        )
        return first, second
