"""The parameters of torch's functions, read from torch itself."""

import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

import torch

REQUIRED: Any = inspect.Parameter.empty


@dataclass(frozen=True)
class Parameter:
    key: str  # the operator's name for it
    keyword: str  # this function's name for it
    default: Any = REQUIRED
    keyword_only: bool = False

    def is_default(self, value: object) -> bool:
        """True also of (1, 1) for 1, and the other way round."""
        if self.default is REQUIRED:
            return False
        return _distinct(value) == _distinct(self.default)


Signature = tuple[Parameter, ...]


def _distinct(value: object) -> set[object]:
    return set(value) if isinstance(value, tuple) else {value}


def accepts(signature: Signature, keys: Collection[str]) -> bool:
    required = (p.key for p in signature if p.default is REQUIRED)
    return {p.key for p in signature} >= set(keys) and all(key in keys for key in required)


def of_python(function: Callable[..., Any], renames: Mapping[str, str]) -> Signature:
    return tuple(
        Parameter(renames.get(name, name), name, p.default, p.kind is p.KEYWORD_ONLY)
        for name, p in inspect.signature(function).parameters.items()
        if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    )


def overloads(name: str) -> list[Any]:
    packet = getattr(torch.ops.aten, name, None)
    found = [getattr(packet, overload) for overload in packet.overloads()] if packet else []
    # Those without a kernel are TorchScript's, on numbers and lists.
    return [overload for overload in found if torch._C._dispatch_has_kernel(overload.name())]


def of_aten(name: str, renames: Mapping[str, str]) -> tuple[Signature, ...]:
    """Builtins have no Python signature, but are generated from these schemas."""
    signatures = []
    for overload in overloads(name):
        arguments = overload._schema.arguments
        has_out = any(argument.is_out for argument in arguments)
        if has_out and torch.Tag.generated in overload.tags:
            continue  # not bound in Python
        parameters = [_of_schema(a, renames) for a in arguments if not a.is_out]
        out = [Parameter("out", "out", keyword_only=True)] if has_out else []
        signatures.append((*parameters, *out))
    return tuple(signatures)


def _of_schema(argument: Any, renames: Mapping[str, str]) -> Parameter:
    keyword = "input" if argument.name == "self" else argument.name
    default = argument.default_value if argument.has_default_value() else REQUIRED
    default = tuple(default) if isinstance(default, list) else default
    return Parameter(renames.get(keyword, keyword), keyword, default, argument.kwarg_only)
