"""Spellings are the ways to write a call: a function, a method, a template, a block or a module."""

import inspect
import math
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
    of_overload,
    of_python,
)
from strategies.program import literals
from strategies.program.literals import Namer
from strategies.program.model import Argument, Call, Leaf, Ref, refs

Arguments = Mapping[str, Argument]
NAMESPACES = {"torch": torch, "F": F, "nn": nn, "Tensor": torch.Tensor, "math": math}


def resolve(path: str) -> Any:
    """Return the object at a dotted path such as "F.relu", or None if there is none."""
    root, *names = path.split(".")
    return reduce(lambda owner, name: getattr(owner, name, None), names, NAMESPACES[root])


@dataclass(frozen=True)
class Function:
    """A function or method, such as `torch.add`, `F.relu` or `Tensor.add_`.

    A method is called on the argument `input`.
    """

    name: str
    # A function whose signature is used instead, when torch provides no usable one.
    like: Callable[..., Any] | None = None
    renames: Mapping[str, str] = field(default_factory=dict)
    # Arguments that the name implies. For example, `Tensor.half` implies a dtype.
    implied: Arguments = field(default_factory=dict)

    @property
    def writes(self) -> bool:
        return self.name.endswith("_")

    @property
    def is_method(self) -> bool:
        return self.name.startswith("Tensor.")

    @cached_property
    def signatures(self) -> tuple[Signature, ...]:
        """Its overloads. A function that this torch lacks has none, so no call fits it."""
        if resolve(self.name) is None:
            return ()
        function = self.like or resolve(self.name)
        if inspect.isfunction(function):
            found: tuple[Signature, ...] = (of_python(function, {"self": "input", **self.renames}),)
        else:
            found = of_aten(function.__name__, self.renames)
        if not self.is_method:
            return found
        # A method's `input` comes first, even if the function takes it later, like `torch.where`.
        return tuple(
            tuple(sorted((p for p in signature if p.key != "out"), key=lambda p: p.key != "input"))
            for signature in found
        )

    def signature(self, arguments: Arguments) -> Signature | None:
        """Return the first signature that accepts these arguments, or None."""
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
        least = 1 if self.is_method else 0
        passed = _argument_texts(signature, call.arguments, call.positional, name, least)
        if self.is_method:
            return f"{passed[0]}{self.name.removeprefix('Tensor')}({', '.join(passed[1:])})"
        return f"{self.name}({', '.join(passed)})"


@dataclass(frozen=True)
class Overload(Function):
    """One overload of an ATen operator, such as `torch.ops.aten.add.Scalar`."""

    @property
    def writes(self) -> bool:
        return self.name.rpartition(".")[0].endswith("_")

    @cached_property
    def signatures(self) -> tuple[Signature, ...]:
        return (of_overload(resolve(self.name)),)

    def is_meant_for(self, arguments: Arguments) -> bool:
        """Whether it takes the arguments as they are. Eager also reads a tensor as a number."""
        schema = zip(self.signatures[0], resolve(self.name)._schema.arguments, strict=True)
        numbers = [parameter.key for parameter, each in schema if "Tensor" not in str(each.type)]
        has_tensor = any(refs(tuple(arguments.get(key) for key in numbers)))
        return self.signature(arguments) is not None and not has_tensor


@dataclass(frozen=True)
class Template:
    """Source text with a field for each argument, such as `{input} + {other}`.

    A field written as `{size:*}` renders a tuple without its parentheses.
    """

    name: str

    @property
    def code(self) -> str:
        return self.name

    @cached_property
    def writes(self) -> bool:
        """Whether the template is an assignment, which is a statement and has no result."""
        return re.search(r" (|[-+*/%&|^@]|//|\*\*|<<|>>)= ", self.name) is not None

    @cached_property
    def signatures(self) -> tuple[Signature, ...]:
        keys = dict.fromkeys(key for _, key, _, _ in Formatter().parse(self.code) if key)
        return (tuple(Parameter(key, key) for key in keys if key != "result"),)

    def signature(self, arguments: Arguments) -> Signature | None:
        if self.writes and not isinstance(arguments.get("input"), Ref):
            return None
        # With no tensor operand, or with a string or tuple beside an infix operator, Python would
        # evaluate the expression itself and torch would not be tested.
        values = tuple(arguments.values())
        is_infix = self.name.startswith("{input} ")
        lacks_tensor = not self.name.startswith("torch.") and not any(refs(values))
        if lacks_tensor or (is_infix and any(isinstance(v, str | tuple) for v in values)):
            return None
        return self.signatures[0] if accepts(self.signatures[0], arguments) else None

    def text(self, call: Call, name: Namer, fields: Mapping[str, str] | None = None) -> str:
        """`fields` holds the text of those fields that are not rendered from an argument."""
        text, fields = "", fields or {}
        for before, key, spec, _ in Formatter().parse(self.code):
            write = literals.items if spec == "*" else literals.argument
            value = (fields.get(key) or write(call.arguments[key], name)) if key else ""
            needs_parentheses = value.startswith("-") and f"{{{key}}} **" in self.name
            text += before + (f"({value})" if needs_parentheses else value)
        return text


@dataclass(frozen=True)
class Expression(Template):
    """A template of Python's own arithmetic, whose operands are numbers and never tensors."""

    def signature(self, arguments: Arguments) -> Signature | None:
        are_numbers = all(isinstance(value, Ref | int | float) for value in arguments.values())
        fits = are_numbers and accepts(self.signatures[0], arguments)
        return self.signatures[0] if fits else None


@dataclass(frozen=True)
class Block(Template):
    """Statements that assign to the field `{result}`. Its `name` is only for people.

    The fields `{function}` and `{otherwise}` are functions: see `strategies.source.functions`.
    """

    statements: str
    definition: str = ""  # a class that the statements use

    @property
    def code(self) -> str:
        return self.statements


@dataclass(frozen=True)
class Module:
    """An `nn.Module` class.

    Each argument goes to `forward` or to the constructor, whichever has a parameter of that name.
    Any other tensor is module state, and is assigned to the attribute of its name (`out_proj__bias`
    means `out_proj.bias`). The argument `training` sets the module's mode.
    """

    cls: type[nn.Module]
    # Computes the constructor arguments that follow from the others, such as `in_features` from the
    # shape of `weight`. It receives state tensors as `Leaf` objects.
    derive: Callable[[Mapping[str, Any]], Mapping[str, Any]] = lambda arguments: {}
    # A function whose signature is used in place of the constructor's.
    like: Callable[..., Any] | None = None
    renames: Mapping[str, str] = field(default_factory=dict)
    writes = False

    @property
    def name(self) -> str:
        return f"nn.{self.cls.__name__}"

    @cached_property
    def forward(self) -> Signature:
        """The signature of `forward`, with the key `input` for its first parameter."""
        _, first, *rest = of_python(self.cls.forward, self.renames)
        return (replace(first, key="input"), *rest)

    @cached_property
    def constructor(self) -> Signature:
        return of_python(self.like or self.cls, self.renames)

    @property
    def signatures(self) -> tuple[Signature, ...]:
        return (self.forward + self.constructor,)

    def state(self, arguments: Arguments) -> dict[str, Ref]:
        """Return the tensor arguments that are parameters or buffers of the module."""
        passed = {p.key for p in self.forward}
        return {k: v for k, v in arguments.items() if isinstance(v, Ref) and k not in passed}

    def signature(self, arguments: Arguments) -> Signature | None:
        state = self.state(arguments)
        given = {k for k, v in arguments.items() if v is not None and k not in state}
        keys = {"training", *(p.key for p in self.signatures[0])}
        if "out" in arguments or given - keys:
            return None
        # A call holds `bias` as a tensor or None, whereas the constructor takes a flag of the same
        # name. Such arguments replace the constructor's parameter in the signature.
        held = {key: Parameter(key, key, None) for key in arguments if key not in given}
        rest = (p for p in self.signatures[0] if p.key not in held)
        return (*rest, *held.values(), Parameter("training", "training", False))

    def construction(self, call: Call, leaves: Mapping[int, Leaf]) -> str:
        """Return the expression that constructs the module, leaving out default arguments."""
        state = {key: leaves[ref.id] for key, ref in self.state(call.arguments).items()}
        given = {k: v for k, v in call.arguments.items() if k not in state and v is not None}
        given |= self.derive({**call.arguments, **state})
        kept = {
            p.key: given[p.key]
            for p in self.constructor
            if p.key in given and not p.is_default(given[p.key])
        }
        passed = _argument_texts(self.constructor, kept, None, str)
        return f"{self.name}({', '.join(passed)})"

    def text(self, call: Call, name: Namer) -> str:
        """Return the expression that calls the module, whose name is stored under `~call.id`."""
        passed = _argument_texts(self.forward, call.arguments, None, name)
        return f"{name(Ref(~call.id))}({', '.join(passed)})"


Spelling = Function | Template | Module


def positional_range(signature: Signature, arguments: Arguments) -> tuple[int, int]:
    """Return the usual and the largest number of arguments that are passed by position.

    Usually just the required ones are. The largest number runs up to the last argument that is
    given and is not keyword-only.
    """
    slots = [p for p in signature if not p.keyword_only]
    most = max((i + 1 for i, p in enumerate(slots) if p.key in arguments), default=0)
    return sum(p.default is REQUIRED for p in slots), most


def _argument_texts(
    signature: Signature, arguments: Arguments, positional: int | None, name: Namer, least: int = 0
) -> list[str]:
    """Render the arguments, the first `positional` by position and the rest by keyword."""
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
