"""The user's own `function(model, inputs) -> outputs`.

It owes the values of the outputs and nothing more, unless a setting says so. A reproducer calls it
where it lies, and so passes once it is mended.
"""

import inspect
import traceback
from operator import attrgetter
from typing import Any

from torch import Tensor, nn

from fuzzer.backends.base import Backend, Run, Traits, UnavailableError
from fuzzer.backends.loader import load_module, modules_of
from fuzzer.backends.refusals import Refusal, Refusals
from strategies.errors import InputError, unknown_name

TRAITS = ("writes_back", "keeps_structure", "trains")


def run(model: nn.Module, inputs: list[Tensor], *, function: str, **settings: Any) -> Any:
    place, _, name = function.rpartition(":")
    return attrgetter(name)(load_module(place))(model, inputs, **settings)


def run_dynamic(model: nn.Module, sets: list[list[Tensor]], *, function: str, **rest: Any) -> Any:
    place, _, name = function.rpartition(":")
    return attrgetter(f"{name}_dynamic")(load_module(place))(model, sets, **rest)


def backend(function: str, /, **settings: Any) -> Backend:
    place, _, name = function.rpartition(":")
    owed = {trait: settings.pop(trait, False) for trait in TRAITS}
    for trait, value in owed.items():
        if not isinstance(value, bool):
            raise InputError(f"{trait} is true or false, not {value!r}.")
    try:
        module = load_module(place)
    except (Exception, SystemExit) as error:
        cause = traceback.format_exception_only(error)[-1].strip()
        raise UnavailableError(f"Importing {place} failed: {cause}") from error
    static = find(module, name)
    if static is None:
        functions = [key for key, _ in inspect.getmembers(module, inspect.isfunction)]
        raise unknown_name("function", name, functions, f"{place} does not define it.")
    try:
        inspect.signature(static).bind("model", "inputs", **settings)
    except TypeError as error:
        raise InputError(f"Cannot call {name}(model, inputs): {error}.") from error
    return Backend(
        function,
        run,
        {"function": function, **settings},
        Traits(**owed),
        run_dynamic if find(module, f"{name}_dynamic") else None,
        refuses=Refusals((Refusal("NotImplementedError"),)),  # also as torch.compile wraps it
        modules=modules_of(place),
    )


def find(module: object, name: str) -> Run | None:
    try:
        function = attrgetter(name)(module)
    except AttributeError:
        return None
    return function if callable(function) else None
