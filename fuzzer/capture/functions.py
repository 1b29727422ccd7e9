"""Converts an observed call of a function, method or Python operator into a `Call`."""

import inspect
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import torch

from fuzzer.capture.callsite import Site
from fuzzer.capture.tape import Tape, UncapturedError
from strategies.catalogue.declarations import catalogue, operators_with
from strategies.catalogue.signature import Signature
from strategies.catalogue.spelling import Arguments, Function, Template, positional_range, resolve
from strategies.program.model import Argument, Call, Ref

# Matches a template that calls a function or a method.
_CALLED = re.compile(r"(\{input\}|torch)\.(\w+)\((.*)\)")
_OPERATORS = {
    "lt": "<",
    "le": "<=",
    "gt": ">",
    "ge": ">=",
    "eq": "==",
    "ne": "!=",
    "neg": "-",
    "positive": "+",
    "invert": "~",
}
_ALIASES = {"axis": "dim", "keepdims": "keepdim"}  # Torch accepts these NumPy keywords too.
# These types distinguish overloads that take the same number of arguments.
_USUAL_TYPES: Mapping[str, tuple[type, ...]] = {
    "dim": (int, tuple),
    "size": (tuple,),
    "other": (Ref,),
    "dtype": (torch.dtype,),
    "device": (str,),
    "unbiased": (bool,),
}


def function_call(
    tape: Tape, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], site: Site
) -> Call:
    """Return the `Call` that is spelled as the model spelled it.

    Raises UncapturedError if the catalogue has no such call.
    """
    if call := _operator_call(tape, function, args, site):
        return call
    if (name := getattr(function, "__name__", "")).endswith("_with_indices"):
        # The model called a wrapper, such as `F.max_pool2d`, which dispatched to this function.
        function = resolve(f"F.{name.removesuffix('_with_indices')}")
    if function not in _spellings():
        raise UncapturedError("it is outside the catalogue")
    given = tuple(map(tape.argument, args))
    named = {key: tape.argument(value) for key, value in kwargs.items() if key != "requires_grad"}
    lists = any(isinstance(value, list) for value in args)
    calls = [
        call
        for op, spelling in _spellings()[function]
        for call in (
            _as_template(op, spelling, given, named, lists)
            if isinstance(spelling, Template)
            else _as_function(op, spelling, given, named)
        )
    ]
    if not calls:
        raise UncapturedError("no spelling in the catalogue takes these arguments")
    return min(calls, key=_mismatch)


def bound(
    signature: Signature, given: Sequence[Argument], named: Arguments
) -> dict[str, Argument] | None:
    """Bind positional and keyword arguments to the signature's keys. Return None on a mismatch."""
    slots = [p.key for p in signature if not p.keyword_only]
    keys = {p.keyword: p.key for p in signature}
    keys |= {alias: keys[keyword] for alias, keyword in _ALIASES.items() if keyword in keys}
    named = {keyword: v for keyword, v in named.items() if keyword in keys or v is not None}
    if len(given) > len(slots) or not keys.keys() >= named.keys():
        return None
    return dict(zip(slots, given, strict=False)) | {keys[k]: v for k, v in named.items()}


def without_defaults(signature: Signature, arguments: Arguments) -> dict[str, Argument]:
    defaults = {p.key for p in signature if p.key in arguments and p.is_default(arguments[p.key])}
    return {key: value for key, value in arguments.items() if key not in defaults}


def _operator_call(tape: Tape, function: Any, args: Sequence[Any], site: Site) -> Call | None:
    """Return the `Call` for an operator, subscript or property, or None for anything else."""
    name = getattr(function, "__name__", "")
    if name in ("__getitem__", "__setitem__"):
        text = "{input}[{index:*}] = {value}" if name == "__setitem__" else "{input}[{index:*}]"
        args = (args[0], args[1] if isinstance(args[1], tuple) else (args[1],), *args[2:])
    elif name == "__get__":
        text = "{input}." + function.__self__.__name__
    elif site.symbol:
        text = f"{{input}} {site.symbol} {{{'exponent' if '**' in site.symbol else 'other'}}}"
        is_reflected = name.startswith("__r") and name != "__rshift__"
        if is_reflected or (site.leading is not None and site.leading is args[-1]):
            args, text = args[::-1], text.replace("=", "")
    elif site.is_operator and (symbol := _OPERATORS.get(name.strip("_"))):
        text = f"{{input}} {symbol} {{other}}" if args[1:] else f"{symbol}{{input}}"
    else:
        return None
    op, template = _templates().get(text, (None, None))
    arguments = template and bound(template.signatures[0], tuple(map(tape.argument, args)), {})
    return Call(0, op, text, arguments) if op and arguments else None


def _as_function(
    op: str, spelling: Function, given: tuple[Argument, ...], named: Arguments
) -> Iterator[Call]:
    """Yield each way to read the arguments as a call of this function or method."""
    named = {**spelling.implied, **named}
    forms = [given]
    receiver, rest = (given[:1], given[1:]) if spelling.is_method else ((), given)
    if len(rest) > 1 and all(type(size) is int for size in rest):
        forms.append((*receiver, rest))  # Sizes may be separate, as in `torch.zeros(2, 3)`.
    for form in forms:
        for signature in spelling.signatures:
            arguments = bound(signature, form, named)
            if arguments is None or spelling.signature(arguments) is None:
                continue
            call = Call(0, op, spelling.name, arguments)
            if inspect.isfunction(resolve(spelling.name)):
                # A function written in Python forwards all its arguments in a fixed form, so how
                # the model passed them is hidden both from the recorder and from a backend's
                # tracer.
                yield replace(call, arguments=without_defaults(signature, arguments))
            else:
                usual, _ = positional_range(spelling.signature(arguments) or (), arguments)
                yield replace(call, positional=None if len(form) == usual else len(form))


def _as_template(
    op: str, template: Template, given: tuple[Argument, ...], named: Arguments, lists: bool
) -> Iterator[Call]:
    """Yield the call if the arguments fit this template. `lists` says whether any was a list."""
    signature, text = template.signatures[0], template.name
    if ("[" in text) != lists:
        return
    if ":*}" in text and not lists:
        start = text[: text.index(":*}")].count("{") - 1
        if any(isinstance(item, tuple) for item in given[start:]):
            return
        given = (*given[:start], given[start:])
    if named and "={" not in text:
        return
    arguments = bound(signature, given, named)
    if arguments is not None and template.signature(arguments):
        yield Call(0, op, text, arguments)


def _mismatch(call: Call) -> tuple[int, bool, int]:
    """Rank one reading of a call. The lowest is taken to be the overload that torch chose."""
    misfits = sum(
        value is not None and type(value) not in _USUAL_TYPES.get(key, (type(value),))
        for key, value in call.arguments.items()
    )
    # `torch.max` is a spelling of both `max` and `maximum`. With two tensors, more spellings of
    # `maximum` accept the arguments, so that operator wins.
    fitting = len(catalogue()[call.op].fitting(call.arguments))
    return misfits, "{" not in call.spelling, -fitting


@cache
def _templates() -> dict[str, tuple[str, Template]]:
    return {
        spelling.name: (op, spelling)
        for op, operator in operators_with().items()
        for spelling in operator.spellings.values()
        if isinstance(spelling, Template)
    }


@cache
def _spellings() -> dict[Any, list[tuple[str, Function | Template]]]:
    """Map each torch function to the spellings that call it, with their operators."""
    found: dict[Any, list[tuple[str, Function | Template]]] = defaultdict(list)
    for text, entry in _templates().items():
        if called := _CALLED.fullmatch(text):
            found[resolve(f"{called[1].replace('{input}', 'Tensor')}.{called[2]}")].append(entry)
    for op, operator in operators_with().items():
        for spelling in operator.spellings.values():
            if isinstance(spelling, Function):
                found[resolve(spelling.name)].append((op, spelling))
    return dict(found)
