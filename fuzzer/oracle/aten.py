"""One call of an ATen operator, as a replay sees it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

# Batch norm updates these in training, although its schema does not say so.
_STATISTICS = ("running_mean", "running_var")
_ORDINARY = {
    *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64),
    *(torch.complex64, torch.complex128),
}


def names(text: str) -> frozenset[str]:
    return frozenset(text.split())


def is_inexact(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point or dtype.is_complex


def is_ordinary(tensor: Tensor) -> bool:
    """Whether it has plain memory, and a dtype that arithmetic works on."""
    is_dense = tensor.layout == torch.strided and not (tensor.is_nested or tensor._is_zerotensor())
    return is_dense and tensor.is_cpu and tensor.dtype in _ORDINARY


def storage_of(tensor: Tensor) -> Tensor:
    """All the memory under a tensor, which can be written even if the tensor overlaps itself."""
    return torch.empty(0, dtype=tensor.dtype).set_(tensor.untyped_storage())


def tensors_in(values: Iterable[Any]) -> list[Tensor]:
    nested = (value if isinstance(value, list | tuple) else [value] for value in values)
    return [item for items in nested for item in items if isinstance(item, Tensor)]


@dataclass(frozen=True)
class AtenOperator:
    """What is slow to ask an overload each time."""

    function: Any  # an overload, or a packet of them
    name: str  # the same for every overload, in place or not: `add`, `softmax`
    parameters: tuple[str, ...]
    outs: frozenset[str]
    writes: frozenset[str]
    returns: int
    is_view: bool
    is_pointwise: bool
    may_draw: bool


@cache
def _described(overload: OpOverload) -> AtenOperator:
    parameters = overload._schema.arguments
    return AtenOperator(
        function=overload,
        name=overload.overloadpacket.__name__.strip("_"),
        parameters=tuple(p.name for p in parameters),
        outs=frozenset(p.name for p in parameters if p.is_out),
        writes=frozenset(p.name for p in parameters if p.alias_info and p.alias_info.is_write),
        returns=len(overload._schema.returns),
        is_view=overload.is_view or torch.Tag.inplace_view in overload.tags,
        is_pointwise=torch.Tag.pointwise in overload.tags,
        may_draw=torch.Tag.nondeterministic_seeded in overload.tags,
    )


@dataclass(frozen=True)
class AtenCall:
    operator: AtenOperator
    arguments: dict[str, Any]  # by name; the dispatcher leaves out those at their defaults
    positional: int

    @property
    def name(self) -> str:
        return self.operator.name

    @property
    def operands(self) -> list[Tensor]:
        outs = self.operator.outs
        return tensors_in(value for name, value in self.arguments.items() if name not in outs)

    @property
    def written(self) -> list[Tensor]:
        return tensors_in(map(self.arguments.get, self.operator.writes))

    def run(self) -> Any:
        items = list(self.arguments.items())
        args = [value for _, value in items[: self.positional]]
        return self.operator.function(*args, **dict(items[self.positional :]))

    def results(self, returned: Any) -> list[Tensor]:
        """The tensors that a run has made or changed."""
        updated = _STATISTICS if self.arguments.get("training") else ()
        return tensors_in([returned, *map(self.arguments.get, updated)])

    def evaluate(self) -> list[Tensor]:
        return self.results(self.run())

    def snapshot(self) -> "AtenCall":
        """The call as it stands now, which running it will not change."""
        writes = self.operator.writes or "running_mean" in self.arguments
        return self.map(torch.clone) if writes else self

    def map(
        self, change: Callable[[Tensor], Tensor], except_for: Sequence[Tensor] = ()
    ) -> "AtenCall":
        """The same call on changed tensors."""
        kept = set(map(id, except_for))

        def visit(value: Any) -> Any:
            if isinstance(value, list | tuple):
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


class Intercepting(TorchDispatchMode):
    """While this context is active, `intercept` runs in place of each ATen operator."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]

    def intercept(self, call: AtenCall) -> Any:
        raise NotImplementedError

    def __torch_dispatch__(
        self,
        func: OpOverload,
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        operator = _described(func)
        named = dict(zip(operator.parameters, args, strict=False))
        return self.intercept(AtenCall(operator, named | (kwargs or {}), len(args)))

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # shielding the mode from Dynamo would import it, which takes seconds
