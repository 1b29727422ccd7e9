"""The operators, and how one is declared."""

import pkgutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property
from importlib import import_module

import torch
from torch import nn

from strategies import operators
from strategies.catalogue.signature import Signature, overloads
from strategies.catalogue.spelling import Arguments, Function, Module, Spelling, Template, resolve
from strategies.program.model import Call, Ref, refs

Spelled = str | type[nn.Module] | Spelling


@dataclass(frozen=True)
class Operator:
    name: str
    family: str
    spellings: Mapping[str, Spelling]  # the plainest first
    common: bool  # in everyday models, and so drawn more often
    view: bool  # a result may share the memory of `input`

    @cached_property
    def is_pointwise(self) -> bool:
        return any(torch.Tag.pointwise in overload.tags for overload in overloads(self.name))

    @property
    def is_binary(self) -> bool:
        """Whether it is of the families that promote and broadcast two operands."""
        return self.family in ("arithmetic", "comparisons", "logical")

    def fitting(self, arguments: Arguments) -> list[Spelling]:
        return [s for s in self.spellings.values() if s.signature(arguments) is not None]


_declared: dict[str, Operator] = {}


def declare(
    name: str,
    *spelled: Spelled,
    family: str,
    common: bool = False,
    view: bool = False,
    renames: Mapping[str, str] | None = None,
    without: tuple[str, ...] = (),
) -> None:
    """Add an operator.

    The functions and methods that torch has under `name` are its spellings, in-place ones
    included, unless listed in `without`. `spelled` adds more: an alias ("subtract"), a path
    ("torch.linalg.norm"), a template ("{input} - {other}") or a module. `renames` maps a
    spelling's name for a parameter to the rule's.
    """
    spellings = {
        spelling.name: spelling
        if isinstance(spelling, Template)
        else replace(spelling, renames={**(renames or {}), **spelling.renames})
        for item in (name, *spelled)
        for spelling in _spellings(item)
        if spelling.name not in without
    }
    if name in _declared or not spellings:
        raise ValueError(f"{name} is declared twice, or has no spelling")
    _declared[name] = Operator(name, family, spellings, common, view)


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
        # Where there is no method, `torch.x` beside `F.x` is the raw kernel, which nobody calls.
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
    for family in pkgutil.iter_modules(operators.__path__):
        import_module(f"{operators.__name__}.{family.name}")
    return dict(sorted(_declared.items()))


def spelling_of(call: Call) -> Spelling:
    return catalogue()[call.op].spellings[call.spelling]


def signature_of(call: Call) -> Signature:
    return spelling_of(call).signature(call.arguments) or ()


def written(call: Call) -> tuple[Ref, ...]:
    """The operands that a call overwrites."""
    if spelling_of(call).writes or call.arguments.get("inplace"):
        return tuple(refs(call.arguments.get("input")))
    return tuple(refs(call.arguments.get("out")))
