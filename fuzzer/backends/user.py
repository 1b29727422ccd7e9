"""The user's own `function(model, inputs) -> outputs`.

It must preserve only the values of the outputs, unless a setting asks for more. A reproducer
imports the function from where it lies, and so passes once the bug is fixed.
"""

import inspect
import json
import pkgutil
import sys
import traceback
from collections.abc import Callable, Mapping
from functools import wraps
from importlib.util import find_spec
from keyword import iskeyword
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any

from torch import nn

from fuzzer.backends.base import (
    Backend,
    Compiled,
    Inputs,
    Option,
    Stage,
    Template,
    Traits,
    UnavailableError,
)
from fuzzer.backends.loader import OURS, load_module, modules_of
from fuzzer.backends.refusals import Refusal, Refusals
from fuzzer.backends.spec import Value, is_dotted
from fuzzer.tracing import package_path
from strategies.errors import InputError, unknown_name
from strategies.features import Features, parse_features

TRAITS = ("writes_back", "keeps_structure", "keeps_aliasing", "trains")
DEFAULTS = "default options"  # in a failure's environment, since a later build may have others


def compile_model(
    model: nn.Module, examples: list[Inputs], /, *, function: str, **settings: Any
) -> Compiled:
    place, _, name = function.rpartition(":")
    module = load_module(place)
    if len(examples) == 1:
        return lambda inputs: attrgetter(name)(module)(model, inputs, **settings)
    results = list(attrgetter(f"{name}_dynamic")(module)(model, examples, **settings))
    # A result that is missing is then reported as a wrong structure.
    return lambda inputs: results.pop(0) if results else ()


@wraps(compile_model)
def compile_checked(*arguments: Any, **settings: Any) -> Compiled:
    """Refuse a run in which `torch.compile` took a model and gave the compiler no graph.

    Without `fullgraph=True`, Dynamo runs what it cannot trace in eager, which would always pass.
    """
    before = _dynamo_counts()
    run = compile_model(*arguments, **settings)

    def checked(inputs: Inputs) -> Any:
        outputs = run(inputs)
        frames, graphs = (new - old for new, old in zip(_dynamo_counts(), before, strict=True))
        if frames > 0 and not graphs:
            raise NotImplementedError("torch.compile compiled nothing, and ran the model in eager")
        return outputs

    return checked


def _dynamo_counts() -> tuple[int, int]:
    """Return how many frames Dynamo has looked at in this process, and how many graphs it made."""
    if not (utils := sys.modules.get("torch._dynamo.utils")):
        return 0, 0
    return utils.counters["frames"]["total"], utils.counters["stats"]["unique_graphs"]


def configure(function: str, /, **settings: Any) -> Backend:
    place, _, name = function.rpartition(":")
    traits = {trait: settings.pop(trait, False) for trait in TRAITS}
    for trait, value in traits.items():
        if not isinstance(value, bool):
            raise InputError(f"{trait} is true or false, not {value!r}.")
    try:
        module = load_module(place)
    except (Exception, SystemExit) as error:
        cause = traceback.format_exception_only(error)[-1].strip()
        raise UnavailableError(f"Importing {place} failed: {cause}") from error
    static = _find(module, name)
    if static is None:
        functions = [key for key, _ in inspect.getmembers(module, inspect.isfunction)]
        raise unknown_name("function", name, functions, f"{place} does not define it.")
    options = _options(static, name)
    defaults = {option.name: option.values[0] for option in options}
    settings = defaults | settings
    try:
        inspect.signature(static).bind("model", "inputs", **settings)
    except TypeError as error:
        raise InputError(f"Cannot call {name}(model, inputs): {error}.") from error
    return Backend(
        compile_checked,
        {"function": function, **settings},
        Traits(
            **traits,
            features=_features(static, name),
            dynamic=_find(module, f"{name}_dynamic") is not None,
            reusable=False,
        ),
        stages=(Stage("", _sources(module)),),  # the one stage has no name to show
        options=options,
        refuses=Refusals((Refusal("NotImplementedError"),)),  # also when torch.compile wraps it
        start=lambda: modules_of(place),
        probe=lambda: {DEFAULTS: json.dumps(defaults)} if defaults else {},
        template=_template(place, name, settings),
        takes_any_model=True,
    )


def _template(place: str, name: str, settings: Mapping[str, Any]) -> Template | None:
    """Return a call of the user's function, or None if no import statement can name its file."""
    path = Path(place)
    module, is_file = place.removesuffix(".py").rpartition("/")[2], path.suffix == ".py"
    if not is_dotted(module) or any(map(iskeyword, module.split("."))):
        return None
    lines = [
        *(["import sys", f"sys.path.append({str(path.parent)!r})"] if is_file else []),
        f"from {module} import {name.partition('.')[0]}",
        f"{name}(model, INPUTS{''.join(f', {key}={value!r}' for key, value in settings.items())})",
    ]
    *head, call = (line.replace("{", "{{").replace("}", "}}") for line in lines)
    calls = "\n".join([*head, call.replace("(model, INPUTS", "(model, {list}", 1)])
    return Template(calls, returns="unknown")


def _find(module: object, name: str) -> Callable[..., Any] | None:
    try:
        function = attrgetter(name)(module)
    except AttributeError:
        return None
    return function if callable(function) else None


def _features(function: Callable[..., Any], name: str) -> Features:
    """Return the features that a function declares, as in `run.features = "numbers,repeats"`."""
    declared = getattr(function, "features", ()) if inspect.isfunction(function) else ()
    if not isinstance(declared, str | list | tuple | set | frozenset):
        raise InputError(f'{name}.features must name features, as in "numbers,repeats" or "all".')
    return parse_features(declared)


def _options(function: Callable[..., Any], name: str) -> tuple[Option, ...]:
    """Return the options that a function declares, as in `run.options = {"level": [0, 1, 2]}`."""
    declared = getattr(function, "options", {}) if inspect.isfunction(function) else {}
    if not isinstance(declared, Mapping) or not all(map(_is_option, declared.items())):
        raise InputError(
            f"{name}.options must map each keyword to a list of bools, numbers or strings, with"
            ' the default first, as in {"level": [0, 1, 2]}.'
        )
    return tuple(Option(key, tuple(values)) for key, values in declared.items())


def _is_option(item: tuple[Any, Any]) -> bool:
    key, values = item
    is_free = isinstance(key, str) and key.isidentifier() and key not in (*TRAITS, "function")
    is_list = isinstance(values, list | tuple | range) and len(values) > 0
    return is_free and is_list and all(isinstance(value, Value) for value in values)


def _sources(module: ModuleType) -> tuple[str, ...]:
    """Return the package that holds a module, or else its file and the modules beside it."""
    if module.__package__:
        return (f"{module.__package__.partition('.')[0]}/",)
    if not module.__file__:
        return ()
    folder = Path(module.__file__).parent
    if folder.name in ("site-packages", "dist-packages"):  # its neighbours are other projects
        return (package_path(module.__file__),)
    files = [(found.name, found.ispkg) for found in pkgutil.iter_modules([str(folder)])]
    folders = [(path.name, True) for path in sorted(folder.glob("*/"))]
    beside = (
        f"{name}/" if is_package else f"{name}.py"
        for name, is_package in files + folders
        if _is_imported_from(folder, name)
    )
    return tuple(dict.fromkeys([package_path(module.__file__), *beside]))


def _is_imported_from(folder: Path, name: str) -> bool:
    """Return whether `import name` finds this folder's module, and not another of that name."""
    if not name.isidentifier() or name.startswith("__") or name in OURS:
        return False
    spec = find_spec(name)
    places = (spec.submodule_search_locations or [spec.origin or ""]) if spec else []
    return any(Path(place).parent == folder for place in places)
