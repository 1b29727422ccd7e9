"""Converts an observed call of an `nn.Module` into a `Call`.

The arguments of its constructor are recovered from the module's attributes.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from torch import nn

from fuzzer.capture.functions import bound, without_defaults
from fuzzer.capture.tape import Tape, UncapturedError
from strategies.catalogue.declarations import operators_with
from strategies.catalogue.spelling import Module
from strategies.program.model import Argument, Call


def is_in_catalogue(module: nn.Module) -> bool:
    """Return whether the module can be recorded as a single call.

    A subclass or a patched `forward` may do anything, so the calls inside it are recorded instead.
    """
    return type(module) in _spellings() and "forward" not in vars(module)


def module_call(
    tape: Tape, module: nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Call:
    op, spelling = _spellings()[type(module)]
    named = {key: tape.argument(value) for key, value in kwargs.items()}
    passed = bound(spelling.forward, tuple(map(tape.argument, args)), named)
    if passed is None:
        raise UncapturedError("no spelling in the catalogue takes these arguments")
    state = {
        name.replace(".", "__"): tape.ref(tensor)
        for name, tensor in (*module.named_parameters(), *module.named_buffers())
        if name != "num_batches_tracked"
    }
    leaves = {key: tape.leaf(ref) for key, ref in state.items()}
    settings = _settings(tape, module, spelling)
    derived = spelling.derive(settings | leaves)

    def is_derived(key: str) -> bool:
        if key not in derived:
            return False
        rest = {other: value for other, value in settings.items() if other != key}
        return spelling.derive(rest | leaves)[key] in (derived[key], settings[key])

    arguments = {
        **without_defaults(spelling.forward, passed),
        **state,
        **{key: value for key, value in settings.items() if not is_derived(key)},
        **({"training": True} if module.training else {}),
    }
    return Call(0, op, spelling.name, arguments)


def _settings(tape: Tape, module: nn.Module, spelling: Module) -> dict[str, Argument]:
    """Return the constructor arguments that differ from their defaults.

    Parameters are not in `vars(module)`, so a `bias` tensor is not mistaken for the `bias` flag.
    """
    held = {p.key: vars(module).get(p.keyword) for p in spelling.constructor}
    given = {key: tape.argument(value) for key, value in held.items() if value is not None}
    return without_defaults(spelling.constructor, given)


@cache
def _spellings() -> dict[type, tuple[str, Module]]:
    return {
        spelling.cls: (op, spelling)
        for op, operator in operators_with().items()
        for spelling in operator.spellings.values()
        if isinstance(spelling, Module)
    }
