"""Reads the parameters of torch's functions from their Python signatures or ATen schemas."""

import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch

REQUIRED: Any = inspect.Parameter.empty


@dataclass(frozen=True)
class Parameter:
    key: str  # The name in `Call.arguments`, which all spellings of an operator share.
    keyword: str  # The name that this particular function gives the parameter.
    default: Any = REQUIRED
    keyword_only: bool = False

    def is_default(self, value: object) -> bool:
        """Return whether `value` is the default. A tuple such as (1, 1) counts as equal to 1."""
        if self.default is REQUIRED:
            return False
        return _distinct(value) == _distinct(self.default)


Signature = tuple[Parameter, ...]


def _distinct(value: object) -> set[object]:
    return set(value) if isinstance(value, tuple) else {value}


def accepts(signature: Signature, keys: Collection[str]) -> bool:
    """Return whether `keys` names only parameters of the signature, and all its required ones."""
    required = (p.key for p in signature if p.default is REQUIRED)
    return {p.key for p in signature} >= set(keys) and all(key in keys for key in required)


def of_python(function: Callable[..., Any], renames: Mapping[str, str]) -> Signature:
    """Return the signature of a Python function, without its `*args` and `**kwargs`."""
    return tuple(
        Parameter(renames.get(name, name), name, p.default, p.kind is p.KEYWORD_ONLY)
        for name, p in inspect.signature(function).parameters.items()
        if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    )


def overloads(name: str) -> list[Any]:
    """Return the overloads of the ATen operator `name` that have a kernel."""
    packet = getattr(torch.ops.aten, name, None)
    found = [getattr(packet, overload) for overload in packet.overloads()] if packet else []
    # Overloads without a kernel belong to TorchScript, and work on Python numbers and lists.
    return [overload for overload in found if torch._C._dispatch_has_kernel(overload.name())]


def of_aten(name: str, renames: Mapping[str, str]) -> tuple[Signature, ...]:
    """Return a signature for each overload of an ATen operator.

    Torch's built-in functions have no Python signature, but they are generated from these schemas.
    """
    signatures = []
    for overload in overloads(name):
        arguments = overload._schema.arguments
        has_out = any(argument.is_out for argument in arguments)
        if has_out and torch.Tag.generated in overload.tags:
            continue  # Generated `out=` overloads have no Python binding.
        parameters = [_of_schema(a, renames) for a in arguments if not a.is_out]
        out = [Parameter("out", "out", keyword_only=True)] if has_out else []
        signatures.append((*parameters, *out))
    return tuple(signatures)


def of_overload(overload: Any) -> Signature:
    """Return the signature with which an overload is called directly, through `torch.ops`."""
    arguments = overload._schema.arguments
    return tuple(replace(_of_schema(each, {}), keyword=each.name) for each in arguments)


def _of_schema(argument: Any, renames: Mapping[str, str]) -> Parameter:
    keyword = "input" if argument.name == "self" else argument.name
    default = argument.default_value if argument.has_default_value() else REQUIRED
    default = tuple(default) if isinstance(default, list) else default
    return Parameter(renames.get(keyword, keyword), keyword, default, argument.kwarg_only)
