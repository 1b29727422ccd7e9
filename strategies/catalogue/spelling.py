"""The ways to write a call: a function or method, a template such as `x + y`, or a module."""

import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from string import Formatter
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from strategies.catalogue.signature import (
    REQUIRED,
    Parameter,
    Signature,
    accepts,
    of_aten,
    of_python,
)
from strategies.program import literals
from strategies.program.literals import Namer
from strategies.program.model import Argument, Call, Leaf, Ref, refs

Arguments = Mapping[str, Argument]
NAMESPACES = {"torch": torch, "F": F, "nn": nn, "Tensor": torch.Tensor}


def resolve(path: str) -> Any:
    root, *names = path.split(".")
    return reduce(lambda owner, name: getattr(owner, name, None), names, NAMESPACES[root])


@dataclass(frozen=True)
class Function:
    """`torch.add`, `F.relu` or `Tensor.add_`. A method is called on the argument `input`."""

    name: str
    like: Callable[..., Any] | None = None  # lends its signature, where torch gives none
    renames: Mapping[str, str] = field(default_factory=dict)
    implied: Arguments = field(default_factory=dict)  # by its name, as `half` implies a dtype

    @property
    def writes(self) -> bool:
        return self.name.endswith("_")

    @property
    def is_method(self) -> bool:
        return self.name.startswith("Tensor.")

    @cached_property
    def signatures(self) -> tuple[Signature, ...]:
        function = self.like or resolve(self.name)
        if inspect.isfunction(function):
            found: tuple[Signature, ...] = (of_python(function, {"self": "input", **self.renames}),)
        else:
            found = of_aten(function.__name__, self.renames)
        if not self.is_method:
            return found
        # The receiver comes first even where the function has it later, as `where` does.
        return tuple(
            tuple(sorted((p for p in signature if p.key != "out"), key=lambda p: p.key != "input"))
            for signature in found
        )

    def signature(self, arguments: Arguments) -> Signature | None:
        if self.is_method and not isinstance(arguments.get("input"), Ref):
            return None
        keys = frozenset(arguments)
        if keys not in self._by_keys:
            self._by_keys[keys] = next((s for s in self.signatures if accepts(s, keys)), None)
        return self._by_keys[keys]

    @cached_property
    def _by_keys(self) -> dict[frozenset[str], Signature | None]:
        return {}

    def text(self, call: Call, name: Namer) -> str:
        signature = self.signature(call.arguments) or ()
        passed = _passed(signature, call.arguments, call.positional, name, least=self.is_method)
        if self.is_method:
            return f"{passed[0]}{self.name.removeprefix('Tensor')}({', '.join(passed[1:])})"
        return f"{self.name}({', '.join(passed)})"


@dataclass(frozen=True)
class Template:
    """Source with a field for each argument. `{size:*}` drops a tuple's parentheses."""

    name: str

    @cached_property
    def writes(self) -> bool:
        """An assignment, and so a statement with no result."""
        return re.search(r" (|[-+*/%&|^@]|//|\*\*|<<|>>)= ", self.name) is not None

    @cached_property
    def signatures(self) -> tuple[Signature, ...]:
        keys = dict.fromkeys(key for _, key, _, _ in Formatter().parse(self.name) if key)
        return (tuple(Parameter(key, key) for key in keys),)

    def signature(self, arguments: Arguments) -> Signature | None:
        if self.writes and not isinstance(arguments.get("input"), Ref):
            return None
        # Without a tensor, or with text or a tuple as an operand, Python itself would compute.
        values = tuple(arguments.values())
        is_infix = self.name.startswith("{input} ")
        lacks_tensor = not self.name.startswith("torch.") and not any(refs(values))
        if lacks_tensor or (is_infix and any(isinstance(v, str | tuple) for v in values)):
            return None
        return self.signatures[0] if accepts(self.signatures[0], arguments) else None

    def text(self, call: Call, name: Namer) -> str:
        text = ""
        for before, key, spec, _ in Formatter().parse(self.name):
            write = literals.items if spec == "*" else literals.argument
            value = write(call.arguments[key], name) if key else ""
            binds_tighter = value.startswith("-") and f"{{{key}}} **" in self.name
            text += before + (f"({value})" if binds_tighter else value)
        return text


@dataclass(frozen=True)
class Module:
    """An `nn.Module`.

    Arguments go to `forward` or to the constructor by name. Any other tensor is state, assigned
    to the attribute of its name (`out_proj__bias` is `out_proj.bias`), and `training` is the mode.
    """

    cls: type[nn.Module]
    # Gives the constructor arguments that follow from the others. It sees state as leaves.
    derive: Callable[[Mapping[str, Any]], Mapping[str, Any]] = lambda arguments: {}
    like: Callable[..., Any] | None = None  # lends its signature to the constructor
    renames: Mapping[str, str] = field(default_factory=dict)
    writes = False

    @property
    def name(self) -> str:
        return f"nn.{self.cls.__name__}"

    @cached_property
    def forward(self) -> Signature:
        """Its first parameter is `input`, whatever the class calls it."""
        _, first, *rest = of_python(self.cls.forward, self.renames)
        return (replace(first, key="input"), *rest)

    @cached_property
    def constructor(self) -> Signature:
        return of_python(self.like or self.cls, self.renames)

    @property
    def signatures(self) -> tuple[Signature, ...]:
        return (self.forward + self.constructor,)

    def state(self, arguments: Arguments) -> dict[str, Ref]:
        passed = {p.key for p in self.forward}
        return {k: v for k, v in arguments.items() if isinstance(v, Ref) and k not in passed}

    def signature(self, arguments: Arguments) -> Signature | None:
        state = self.state(arguments)
        given = {k for k, v in arguments.items() if v is not None and k not in state}
        keys = {"training", *(p.key for p in self.signatures[0])}
        if "out" in arguments or given - keys:
            return None
        # What the constructor takes as `bias=True`, the call holds as a tensor or not at all.
        held = {key: Parameter(key, key, None) for key in arguments if key not in given}
        rest = (p for p in self.signatures[0] if p.key not in held)
        return (*rest, *held.values(), Parameter("training", "training", False))

    def construction(self, call: Call, leaves: Mapping[int, Leaf]) -> str:
        state = {key: leaves[ref.id] for key, ref in self.state(call.arguments).items()}
        given = {k: v for k, v in call.arguments.items() if k not in state and v is not None}
        given |= self.derive({**call.arguments, **state})
        kept = {
            p.key: given[p.key]
            for p in self.constructor
            if p.key in given and not p.is_default(given[p.key])
        }
        return f"{self.name}({', '.join(_passed(self.constructor, kept, None, str))})"

    def text(self, call: Call, name: Namer) -> str:
        """The complement of the call's id names its module."""
        passed = _passed(self.forward, call.arguments, None, name)
        return f"{name(Ref(~call.id))}({', '.join(passed)})"


Spelling = Function | Template | Module


def positional_range(signature: Signature, arguments: Arguments) -> tuple[int, int]:
    """How many arguments are passed by position as people write it, and at the most."""
    slots = [p for p in signature if not p.keyword_only]
    most = max((i + 1 for i, p in enumerate(slots) if p.key in arguments), default=0)
    return sum(p.default is REQUIRED for p in slots), most


def _passed(
    signature: Signature, arguments: Arguments, positional: int | None, name: Namer, least: int = 0
) -> list[str]:
    usual, most = positional_range(signature, arguments)
    count = max(least, min(usual if positional is None else positional, most))
    return [
        *(literals.argument(arguments.get(p.key, p.default), name) for p in signature[:count]),
        *(
            f"{p.keyword}={literals.argument(arguments[p.key], name)}"
            for p in signature[count:]
            if p.key in arguments
        ),
    ]
