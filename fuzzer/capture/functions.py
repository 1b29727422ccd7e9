"""A call of a function, a method or an operator, in the catalogue's terms and as it was spelled."""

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
from strategies.catalogue.declarations import catalogue
from strategies.catalogue.signature import Signature
from strategies.catalogue.spelling import Arguments, Function, Template, positional_range, resolve
from strategies.program.model import Argument, Call, Ref

_CALLED = re.compile(r"(\{input\}|torch)\.(\w+)\((.*)\)")  # a template that calls something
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
_ALIASES = {"axis": "dim", "keepdims": "keepdim"}  # NumPy's keywords, which torch takes too
# What tells overloads apart that take equally many arguments.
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
    """Raises UncapturedError where the catalogue has no such call."""
    if call := _operator_call(tape, function, args, site):
        return call
    if (name := getattr(function, "__name__", "")).endswith("_with_indices"):
        function = resolve(f"F.{name.removesuffix('_with_indices')}")  # which hands over to it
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
        raise UncapturedError("the catalogue has it, but not with these arguments")
    return min(calls, key=_strangeness)


def bound(
    signature: Signature, given: Sequence[Argument], named: Arguments
) -> dict[str, Argument] | None:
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
    name = getattr(function, "__name__", "")
    if name in ("__getitem__", "__setitem__"):
        text = "{input}[{index:*}]" + " = {value}" * (name == "__setitem__")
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
    named = {**spelling.implied, **named}
    forms = [given]
    receiver, rest = given[: spelling.is_method], given[spelling.is_method :]
    if len(rest) > 1 and all(type(size) is int for size in rest):
        forms.append((*receiver, rest))  # as in torch.zeros(2, 3, dtype=...)
    for form in forms:
        for signature in spelling.signatures:
            arguments = bound(signature, form, named)
            if arguments is None or spelling.signature(arguments) is None:
                continue
            call = Call(0, op, spelling.name, arguments)
            if inspect.isfunction(resolve(spelling.name)):
                # It passes all its arguments on in its own way, to a tracer as it does to us.
                yield replace(call, arguments=without_defaults(signature, arguments))
            else:
                usual, _ = positional_range(spelling.signature(arguments) or (), arguments)
                yield replace(call, positional=None if len(form) == usual else len(form))


def _as_template(
    op: str, template: Template, given: tuple[Argument, ...], named: Arguments, lists: bool
) -> Iterator[Call]:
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


def _strangeness(call: Call) -> tuple[int, bool, int]:
    """Of the ways to read a call, the least strange is the one that torch took."""
    misfits = sum(
        value is not None and type(value) not in _USUAL_TYPES.get(key, (type(value),))
        for key, value in call.arguments.items()
    )
    # `torch.max` spells two operators. With two tensors it is `maximum`, whose own name fits too.
    fitting = len(catalogue()[call.op].fitting(call.arguments))
    return misfits, "{" not in call.spelling, -fitting


@cache
def _templates() -> dict[str, tuple[str, Template]]:
    return {
        spelling.name: (op, spelling)
        for op, operator in catalogue().items()
        for spelling in operator.spellings.values()
        if isinstance(spelling, Template)
    }


@cache
def _spellings() -> dict[Any, list[tuple[str, Function | Template]]]:
    """By the function that they call."""
    found: dict[Any, list[tuple[str, Function | Template]]] = defaultdict(list)
    for text, entry in _templates().items():
        if called := _CALLED.fullmatch(text):
            found[resolve(f"{called[1].replace('{input}', 'Tensor')}.{called[2]}")].append(entry)
    for op, operator in catalogue().items():
        for spelling in operator.spellings.values():
            if isinstance(spelling, Function):
                found[resolve(spelling.name)].append((op, spelling))
    return dict(found)
