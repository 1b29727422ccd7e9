"""One call of an ATen operator, as a replay sees it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Self

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

# These update their running statistics although their schemas do not say so.
_UNDECLARED_WRITES = ("running_mean", "running_var")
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
class _Schema:
    name: str
    parameters: tuple[str, ...]
    outs: frozenset[str]
    writes: frozenset[str]
    is_view: bool
    is_pointwise: bool
    may_draw: bool


@cache
def _schema(operator: OpOverload) -> _Schema:
    parameters = operator._schema.arguments
    return _Schema(
        operator.overloadpacket.__name__.strip("_"),
        tuple(p.name for p in parameters),
        frozenset(p.name for p in parameters if p.is_out),
        frozenset(p.name for p in parameters if p.alias_info and p.alias_info.is_write),
        operator.is_view or torch.Tag.inplace_view in operator.tags,
        torch.Tag.pointwise in operator.tags,
        torch.Tag.nondeterministic_seeded in operator.tags,
    )


@dataclass(frozen=True)
class Call:
    operator: OpOverload
    arguments: dict[str, Any]  # by name; the dispatcher leaves out those at their defaults
    positional: int

    @classmethod
    def of(cls, operator: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Self:
        named = dict(zip(_schema(operator).parameters, args, strict=False))
        return cls(operator, named | kwargs, len(args))

    @property
    def name(self) -> str:
        """The same for every overload, in place or not: `add`, `softmax`."""
        return _schema(self.operator).name

    @property
    def is_view(self) -> bool:
        return _schema(self.operator).is_view

    @property
    def is_pointwise(self) -> bool:
        return _schema(self.operator).is_pointwise

    @property
    def may_draw(self) -> bool:
        return _schema(self.operator).may_draw

    @property
    def operands(self) -> list[Tensor]:
        outs = _schema(self.operator).outs
        return tensors_in(value for name, value in self.arguments.items() if name not in outs)

    @property
    def written(self) -> list[Tensor]:
        return tensors_in(self.arguments.get(name) for name in _schema(self.operator).writes)

    def run(self) -> Any:
        items = list(self.arguments.items())
        args = [value for _, value in items[: self.positional]]
        return self.operator(*args, **dict(items[self.positional :]))

    def results(self, returned: Any) -> list[Tensor]:
        """The tensors that a run has made or changed."""
        updated = _UNDECLARED_WRITES if self.arguments.get("training") else ()
        return tensors_in([returned, *map(self.arguments.get, updated)])

    def evaluate(self) -> list[Tensor]:
        return self.results(self.run())

    def snapshot(self) -> Self:
        """The call as it stands now, which running it will not change."""
        writes = _schema(self.operator).writes or "running_mean" in self.arguments
        return self.map(torch.clone) if writes else self

    def map(self, change: Callable[[Tensor], Tensor], except_for: Sequence[Tensor] = ()) -> Self:
        """The same call on changed tensors."""

        def visit(value: Any) -> Any:
            if isinstance(value, list | tuple):
                return [visit(item) for item in value]
            changes = isinstance(value, Tensor) and not any(value is kept for kept in except_for)
            return change(value) if changes else value

        return replace(self, arguments={name: visit(v) for name, v in self.arguments.items()})

    def having(self, /, **arguments: Any) -> Self:
        """The same call with other values for those of these arguments that it has."""
        changed = {name: arguments.get(name, value) for name, value in self.arguments.items()}
        return replace(self, arguments=changed)

    def without_outs(self) -> Self:
        """The same call, returning new tensors rather than writing to `out=`."""
        outs = _schema(self.operator).outs
        if not outs:
            return self
        kept = {name: value for name, value in self.arguments.items() if name not in outs}
        return replace(self, operator=self.operator.overloadpacket, arguments=kept)


class Intercepting(TorchDispatchMode):
    """While this context is active, `intercept` runs in place of each ATen operator."""

    def intercept(self, call: Call) -> Any:
        raise NotImplementedError

    def __torch_dispatch__(
        self,
        func: OpOverload,
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        return self.intercept(Call.of(func, args, kwargs or {}))

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # shielding the mode from Dynamo would import it, which takes seconds
