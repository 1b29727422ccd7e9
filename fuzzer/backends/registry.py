"""Turns the text given to `-b` into a backend.

Only `load` and `for_this_build` import torch. Only they and `configure` run a user's code.
"""

import os
import pkgutil
import re
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from importlib import import_module
from importlib.metadata import entry_points
from importlib.util import find_spec
from pathlib import Path

from fuzzer.backends import builtin, interpreter
from fuzzer.backends.base import Backend, UnavailableError
from fuzzer.backends.manifest import Manifest, Setting
from fuzzer.backends.needs import lacking
from fuzzer.backends.spec import Spec, Value, is_dotted, located, parse, spell
from strategies.errors import InputError, unknown_name

BUILT_IN = tuple(sorted(x.name.replace("_", "-") for x in pkgutil.iter_modules(builtin.__path__)))
MAIN = ("inductor", "onnx", "tvm-fx", "tvm-export", "openvino")  # in the order of their turns
DEVICES = ("cuda", "npu", "xpu", "mps", "lazy")
ENTRY_POINTS = "torchdissent.backends"
LISTING = "`dissent backends` lists them; your own is file.py:function, and any device is name:0."
_PYTHON = Setting("python", read=interpreter.located)  # Every backend takes it.


def names() -> list[str]:
    plugins = sorted(entry_points(group=ENTRY_POINTS).names)
    return list(dict.fromkeys([*BUILT_IN, *DEVICES, *plugins]))


def canonical(text: str) -> str:
    """Return the one spelling of a backend, under which its failures are filed."""
    return str(resolve(text))


def pinned(text: str) -> frozenset[str]:
    """Return the names of the settings in the text, even those that `canonical` leaves out."""
    return frozenset(parse(text).settings)


def is_users(text: str) -> bool:
    """Return whether running it could run code from a path or a module that the text names."""
    return "python" in parse(text).settings or loads_users_code(text)


def loads_users_code(text: str) -> bool:
    """Return whether the backend itself is the user's, whatever interpreter it runs in."""
    spec = parse(text)
    # A text among Inductor's options may be the path of a compiler, or a pass to import.
    configures = any("." in key and isinstance(value, str) for key, value in spec.settings.items())
    return configures or "plugin" in spec.settings or (":" in spec.name and not is_device(spec))


def defaults() -> list[str]:
    return [name for name in MAIN if not missing(name)] + accelerators()


def manifest(text: str) -> Manifest:
    spec = resolve(text)
    if spec.name in BUILT_IN:
        return _built_in(spec.name)
    if is_device(spec):
        return _device(spec.name)
    function = spec.name
    if ":" not in function:
        point = entry_points(group=ENTRY_POINTS)[function]
        function = f"{point.module}:{point.attr}"
    variables = {prefix for name in BUILT_IN for prefix in _built_in(name).variables}
    return Manifest(partial(_configure_users, function), variables=tuple(sorted(variables)))


def telemetry_off(source: str | None = None) -> dict[str, str]:
    """Return the variables that stop the libraries in a script's source from reporting usage.

    Without a source it returns all of them, since a user's code may import any library.
    """
    variables = {} if source else {"HF_HUB_DISABLE_TELEMETRY": "1"}
    for found in map(_built_in, BUILT_IN):
        if not source or any(module in source for module in found.packages):
            variables |= found.telemetry_off
    return variables


def load(text: str, *, threads: int = 1, probe: bool = True) -> Backend:
    """Make a backend ready to run in this process. A process that will fork must not `probe`."""
    spec, found = resolve(text), manifest(text)
    if "python" in spec.settings and not is_function(spec) and not interpreter.current():
        raise InputError("python= is for the `dissent` command. Run this code in that environment.")
    if spec.name in BUILT_IN and (absent := missing(spec.name)):
        advice = interpreter.how_to_install(absent)
        raise UnavailableError(f"{absent[0]} is not installed: {advice}")
    os.environ.update(telemetry_off())
    os.environ.update({k: v.format(threads=threads) for k, v in found.environment.items()})
    if gone := lacking(found.needs):
        torch = import_module("torch")
        raise UnavailableError(
            f"It is not available in torch {torch.__version__}, which has no {gone[0]}."
        )
    backend = for_this_build(text)
    modules = (*found.packages, *backend.start())
    if probe:
        backend.probe()
    return replace(backend, modules=modules)


def for_this_build(text: str, drawn: Mapping[str, Value] | None = None) -> Backend:
    """Configure a backend, without the options and stages that the installed libraries lack.

    A case from another build may still set such an option, and then runs with its fallback.
    """
    backend = configure(text, drawn)
    fixed = {
        option.name: option.values[0] if option.fallback is None else option.fallback
        for option in backend.options
        if lacking(option.needs)
    }
    for name, value in resolve(text).settings.items():
        if fixed.get(name, value) != value:
            raise UnavailableError(f"This build has no choice of {name}, and would ignore it.")
    if fixed:
        backend = configure(text, {**(drawn or {}), **fixed})
    return replace(
        backend,
        options=tuple(option for option in backend.options if option.name not in fixed),
        stages=tuple(stage for stage in backend.stages if not lacking(stage.needs)),
    )


def configure(text: str, drawn: Mapping[str, Value] | None = None) -> Backend:
    """Return the backend with the options drawn for a run. It is not yet ready to run."""
    spec, found = resolve(text), manifest(text)
    settings = dict(spec.settings)
    # Outside another interpreter, `python` is a keyword of the user's function.
    python = (
        settings.pop("python", None) if interpreter.current() or not is_function(spec) else None
    )
    backend = found.configure(**settings)
    options = backend.options or found.options
    if drawn:
        # A case file may hold anything, so only what a campaign could have drawn is accepted.
        choices = {option.name: Setting(option.name, option.values) for option in options}
        backend = found.configure(**_checked(Spec(spec.name, drawn), choices) | settings)
    if python and (other := backend.stands_in_for):
        backend = replace(backend, stands_in_for=canonical(f"{other},python={python}"))
    return replace(backend, name=str(spec), options=options)


def resolve(text: str) -> Spec:
    spec = parse(text)
    if (name := spec.name.lower().replace("_", "-")) in BUILT_IN:
        return Spec(name, _checked(spec, _accepted(_built_in(name))))
    if is_device(spec):
        return Spec(spec.name.lower(), _checked(spec, _accepted(_device(name))))
    if ":" in spec.name:
        place, _, function = (part.strip() for part in spec.name.rpartition(":"))
        if not is_dotted(function):
            raise InputError(f"Name a function after the colon, as in {place}:run.")
        return Spec(f"{located(place)}:{function}", spec.settings)
    if spec.name in names():
        return spec
    if spec.name.endswith(".py"):
        raise InputError(f"Name the function too, as in {spec.name}:run.")
    if "," in spec.name:
        raise InputError(
            f"Cannot read {text!r}. Give -b once for each backend, and settings as name=value."
        )
    raise unknown_name("backend", spec.name, names(), LISTING)


def is_device(spec: Spec) -> bool:
    name, colon, index = spec.name.lower().partition(":")
    if colon:
        return name.isidentifier() and index.isdecimal()
    return name in DEVICES or (name.isidentifier() and "plugin" in spec.settings)


def is_function(spec: Spec) -> bool:
    """Return whether a resolved backend is a user's function, by its path or its entry point."""
    return spec.name not in BUILT_IN and not is_device(spec)


def missing(name: str) -> list[str]:
    """Return the packages that a built-in backend needs and that are not installed."""
    packages = _built_in(name).packages.items()
    return list(dict.fromkeys(package for module, package in packages if not _exists(module)))


def accelerators() -> list[str]:
    """Return the accelerators that torch finds. A child is asked, so no device is opened here."""
    torch = find_spec("torch")
    if torch and torch.origin and sys.platform != "darwin":
        libraries = {path.stem for path in Path(torch.origin).with_name("lib").iterdir()}
        has_device = libraries & {"libtorch_cuda", "libtorch_hip", "libtorch_xpu", "torch_cuda"}
        if not has_device and not entry_points(group="torch.backends"):
            return []  # a CPU build, so the seconds that importing torch takes are saved
    ask = "import torch; print('found', torch.accelerator.current_accelerator(True) or '')"
    answer = subprocess.run([sys.executable, "-P", "-c", ask], capture_output=True, text=True)
    found = re.findall(r"^found (\w+)", answer.stdout, re.MULTILINE)
    return [name if name in DEVICES else f"{name}:0" for name in found]


def _exists(module: str) -> bool:
    """Return whether a module is installed. If it is dotted, its parent must be a namespace."""
    return bool(find_spec(module.partition(".")[0]) and find_spec(module))


def _built_in(name: str) -> Manifest:
    found: Manifest = import_module(f"{builtin.__name__}.{name.replace('-', '_')}").MANIFEST
    return found


def _device(name: str) -> Manifest:
    found: Manifest = import_module(f"{__package__}.device").manifest(name)
    return found


def _configure_users(function: str, /, **settings: Value) -> Backend:
    backend: Backend = import_module(f"{__package__}.user").configure(function, **settings)
    return backend


def _accepted(found: Manifest) -> dict[str, Setting]:
    options = (Setting(option.name, option.values) for option in found.options)
    return {setting.name: setting for setting in (*options, *found.settings, _PYTHON)}


def _checked(spec: Spec, accepted: Mapping[str, Setting]) -> dict[str, Value]:
    """Return the settings that differ from their defaults, in their canonical spelling."""
    settings = {}
    for key, value in spec.settings.items():
        head, dot, _ = key.partition(".")
        if not (setting := accepted.get(head + dot)):
            listed = (f"{name}NAME" if name.endswith(".") else name for name in accepted)
            takes = f"{spec.name} takes {', '.join(listed)}."
            raise unknown_name("setting", key, accepted, takes)
        choices = [spell(choice) for choice in setting.values]
        if spell(value) in choices:
            value = setting.values[choices.index(spell(value))]
        elif setting.read:
            value = setting.read(value)
        else:
            raise InputError(f"{key} is {' or '.join(choices)}, not {spell(value)!r}.")
        if [spell(value)] != choices[:1]:
            settings[key] = value
    return settings
