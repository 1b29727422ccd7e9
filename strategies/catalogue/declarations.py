"""The catalogue of operators, and the function that adds an operator to it."""

import pkgutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache
from importlib import import_module
from inspect import isfunction
from typing import Any

import torch
from torch import nn

from strategies.catalogue.signature import Signature, overloads
from strategies.catalogue.spelling import (
    Arguments,
    Block,
    Expression,
    Function,
    Module,
    Overload,
    Spelling,
    Template,
    resolve,
)
from strategies.features import NO_FEATURES, Feature, Features
from strategies.program.model import Call, Ref, refs

Spelled = str | type[nn.Module] | Spelling


@dataclass(frozen=True)
class Operator:
    name: str
    family: str
    spellings: Mapping[str, Spelling]  # The ways to write a call, with the simplest first.
    common: bool = False  # Whether everyday models use it. Common operators are drawn more often.
    view: bool = False  # Whether a result may share memory with the argument `input`.
    feature: Feature | None = None  # It is drawn only if this feature is turned on.
    has_kernel: bool = True  # Whether this torch was built with the library that it runs on.

    @cached_property
    def is_available(self) -> bool:
        """Whether this torch can run it. If not, it stays declared, so that case files open."""
        return self.has_kernel and any(each.signatures for each in self.spellings.values())

    @cached_property
    def stands_alone(self) -> bool:
        """Whether one call of it is a whole program. A loop, for one, needs calls for its body."""
        return not any(isinstance(each, Block | Expression) for each in self.spellings.values())

    @cached_property
    def is_pointwise(self) -> bool:
        return any(torch.Tag.pointwise in overload.tags for overload in overloads(self.name))

    @property
    def is_binary(self) -> bool:
        """Whether the operator is in a family that promotes and broadcasts two operands."""
        return self.family in ("arithmetic", "comparisons", "logical")

    @cached_property
    def overloads(self) -> Mapping[str, Overload]:
        """The ATen overloads behind its built-in functions, as further spellings.

        A view also has those that return a copy, such as `narrow_copy`.
        """
        functions = (each for each in self.spellings.values() if isinstance(each, Function))
        built_in = (each for each in functions if not (each.like or each.implied or each.renames))
        names = {_aten_name(x.name) for x in built_in if not isfunction(resolve(x.name))}
        names |= {f"{name}_copy" for name in names if self.view}
        found = (each for name in sorted(names) for each in overloads(name))
        without_out = (x for x in found if not any(each.is_out for each in x._schema.arguments))
        return {f"torch.ops.{each}": Overload(f"torch.ops.{each}") for each in without_out}

    @cached_property
    def every_spelling(self) -> Mapping[str, Spelling]:
        return {**self.spellings, **self.overloads}

    def fitting(self, arguments: Arguments) -> list[Spelling]:
        """Return the spellings that accept these arguments."""
        return [s for s in self.spellings.values() if s.signature(arguments) is not None]


_declared: dict[str, Operator] = {}


def declare(
    name: str,
    *spelled: Spelled,
    renames: Mapping[str, str] | None = None,
    without: tuple[str, ...] = (),
    **fields: Any,
) -> None:
    """Add an operator to the catalogue.

    Every torch function and method called `name`, including the in-place ones, becomes a spelling
    unless it is listed in `without`. Each item of `spelled` adds more: an alias ("subtract"), a
    path ("torch.linalg.norm"), a template ("{input} - {other}") or a module class. `renames` maps a
    spelling's parameter names to the names that the operator's rule uses. The other keywords are
    fields of `Operator`.
    """
    spellings = {
        spelling.name: spelling
        if isinstance(spelling, Template)
        else replace(spelling, renames={**(renames or {}), **spelling.renames})
        for item in (name, *spelled)
        for spelling in _spellings(item)
        if spelling.name not in without
    } or {f"torch.{name}": Function(f"torch.{name}")}  # This torch lacks the operator.
    if name in _declared:
        raise ValueError(f"{name} is declared twice")
    _declared[name] = Operator(name, spellings=spellings, **fields)


def _spellings(item: Spelled) -> Iterator[Spelling]:
    if isinstance(item, type):
        yield Module(item)
    elif not isinstance(item, str):
        yield item
    elif "{" in item:
        yield Template(item)
    elif "." in item:
        yield Function(item)
    else:
        # If `F.x` exists and `Tensor.x` does not, then `torch.x` is the low-level kernel behind
        # `F.x`, which users do not call.
        raw = resolve(f"F.{item}") and not resolve(f"Tensor.{item}")
        seen = []
        for suffix in ("", "_"):
            for owner in ("F", "Tensor") if raw else ("torch", "F", "Tensor"):
                function = resolve(f"{owner}.{item}{suffix}")
                if callable(function) and function not in seen:
                    seen.append(function)
                    yield Function(f"{owner}.{item}{suffix}")


@cache
def catalogue() -> Mapping[str, Operator]:
    """Return all operators by name. The first call imports the files that declare them."""
    operators = import_module("strategies.operators")
    for family in pkgutil.iter_modules(operators.__path__):
        import_module(f"{operators.__name__}.{family.name}")
    return dict(sorted(_declared.items()))


@lru_cache(maxsize=64)
def operators_with(features: Features = NO_FEATURES) -> Mapping[str, Operator]:
    """Return the operators of this torch that need no feature, and those of these features."""
    available = (op for op in catalogue().values() if op.is_available)
    return {op.name: op for op in available if op.feature in (None, *features)}


def spelling_of(call: Call) -> Spelling:
    operator = catalogue()[call.op]
    return operator.spellings.get(call.spelling) or operator.overloads[call.spelling]


def signature_of(call: Call) -> Signature:
    return spelling_of(call).signature(call.arguments) or ()


def written(call: Call) -> tuple[Ref, ...]:
    """Return the operands that a call overwrites."""
    if spelling_of(call).writes or call.arguments.get("inplace"):
        return tuple(refs(call.arguments.get("input")))
    return tuple(refs(call.arguments.get("out")))


def _aten_name(function: str) -> str:
    """Return `linalg_norm` for `torch.linalg.norm`, and `norm` for `torch.norm`."""
    *_, module, name = function.split(".")
    return f"{module}_{name}" if module in ("linalg", "special", "fft") else name
