"""From the text given to `-b` to a backend. Only `load` imports torch or runs a user's code."""

import ast
import re
import subprocess
import sys
from dataclasses import replace
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points
from importlib.util import find_spec
from pathlib import Path

from fuzzer.backends.base import Backend, UnavailableError
from fuzzer.backends.spec import Spec, Value, parse, spell
from strategies.errors import InputError, unknown_name

TVM = {"tvm": "apache-tvm"}
ONNX = {"onnxruntime": "onnxruntime", "onnx": "onnx"}

# Each is the function `backend(**settings)` in the file of its name. With it go the modules that
# it needs beside torch, and the package that holds each.
BUILT_IN: dict[str, dict[str, str]] = {
    "tvm-fx": TVM,
    "tvm-export": TVM,
    "tvm-roundtrip": TVM,
    "tvm-msc": TVM,
    "onnx": ONNX | {"onnxscript": "onnxscript"},
    "onnx-legacy": ONNX,
    "openvino": {"openvino": "openvino"},
    "inductor": {},
    "aot-eager": {},
    "export": {},
    "torchscript": {},
    "onednn-off": {},
    "channels-last": {},
    "nnpack": {},
}
MAIN = ("tvm-fx", "tvm-export", "onnx", "openvino", "inductor")
DEVICES = ("cuda", "npu", "xpu", "mps", "lazy")
ENTRY_POINTS = "torchdissent.backends"
LISTING = "`dissent backends` lists them; your own is file.py:function, and any device is name:0."


def names() -> list[str]:
    plugins = sorted(entry_points(group=ENTRY_POINTS).names)
    return list(dict.fromkeys([*BUILT_IN, *DEVICES, *plugins]))


def canonical(text: str) -> str:
    """The one spelling of a backend, under which its failures are filed."""
    return str(resolve(text))


def is_users(text: str) -> bool:
    """Whether loading it would run code from a path or a module that the text names."""
    spec = parse(text)
    return "plugin" in spec.settings or (":" in spec.name and not is_device(spec))


def defaults() -> list[str]:
    return [name for name in MAIN if not missing(name)] + accelerators()


def load(text: str) -> Backend:
    spec = resolve(text)
    if spec.name in BUILT_IN:
        if absent := missing(spec.name):
            raise UnavailableError(f"{absent[0]} is not installed: pip install {' '.join(absent)}")
        backend = build(spec.name, **spec.settings)
        backend = replace(backend, modules=(*BUILT_IN[spec.name], *backend.modules))
    elif is_device(spec):
        backend = build("device", spec.name, **spec.settings)
    elif ":" in spec.name:
        backend = build("user", spec.name, **spec.settings)
    else:
        point = entry_points(group=ENTRY_POINTS)[spec.name]
        backend = build("user", f"{point.module}:{point.attr}", **spec.settings)
    return replace(backend, name=str(spec))


def build(name: str, /, *arguments: str, **settings: Value) -> Backend:
    module = import_module(f"{__package__}.{module_of(name)}")
    backend: Backend = module.backend(*arguments, **settings)
    return backend


def module_of(name: str) -> str:
    return name.replace("tvm-", "tvm.").replace("-", "_")


def resolve(text: str) -> Spec:
    spec = parse(text)
    if (name := spec.name.lower().replace("_", "-")) in BUILT_IN:
        return Spec(name, checked(name, spec))
    if is_device(spec):
        return Spec(spec.name.lower(), checked("device", spec))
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


def is_dotted(name: str) -> bool:
    return all(part.isidentifier() for part in name.split("."))


def located(place: str) -> str:
    """A module's name as it is, or a file's absolute path."""
    if is_dotted(place) and not place.endswith(".py"):
        return place
    try:
        path = Path(place).expanduser().resolve()
        if path.suffix == ".py" and path.is_file():
            return str(path)
    except (OSError, RuntimeError, ValueError) as error:
        raise InputError(f"Cannot look for {place!r}: {error}") from error
    raise InputError(f"There is no Python file at {str(path)!r}.")


def checked(name: str, spec: Spec) -> dict[str, Value]:
    """The settings that differ from their defaults."""
    accepted = signature(name)
    settings = {}
    for key, value in spec.settings.items():
        if key not in accepted:
            takes = f"{spec.name} takes {', '.join(accepted) or 'none'}."
            raise unknown_name("setting", key, accepted, takes)
        default, choices = accepted[key]
        if key == "plugin":
            value = located(str(value))
        elif key == "device":
            value = str(value).lower()
            if not re.fullmatch(r"[a-z_]\w*(:\d+)?", value):
                raise InputError(f"{value!r} is no device. Write it as cuda or cuda:1.")
        elif choices and spell(value) not in choices:
            raise InputError(f"{key} is {' or '.join(choices)}, not {spell(value)!r}.")
        if value != default:
            settings[key] = value
    return settings


@cache
def signature(name: str) -> dict[str, tuple[object, list[str]]]:
    """Each setting's default and choices. Read from the source, as an import would bring torch."""
    source = Path(__file__).parent.joinpath(f"{module_of(name).replace('.', '/')}.py").read_bytes()
    (arguments,) = (
        node.args
        for node in ast.parse(source).body
        if isinstance(node, ast.FunctionDef) and node.name == "backend"
    )
    parameters = [*arguments.args, *arguments.kwonlyargs]
    values = [ast.literal_eval(v) for v in (*arguments.defaults, *arguments.kw_defaults) if v]
    return {
        parameter.arg: (default, ["true", "false"] if type(default) is bool else texts(parameter))
        for parameter, default in zip(parameters, values, strict=True)
    }


def texts(parameter: ast.arg) -> list[str]:
    """The strings in an annotation such as `Literal["script", "trace"]`."""
    constants = (node.value for node in ast.walk(parameter) if isinstance(node, ast.Constant))
    return [value for value in constants if isinstance(value, str)]


def missing(name: str) -> list[str]:
    return [package for module, package in BUILT_IN[name].items() if not find_spec(module)]


def accelerators() -> list[str]:
    """Asked of a child, so that the caller holds neither torch nor a device context."""
    torch = find_spec("torch")
    if torch and torch.origin and sys.platform != "darwin":
        libraries = {path.stem for path in Path(torch.origin).with_name("lib").iterdir()}
        has_device = libraries & {"libtorch_cuda", "libtorch_hip", "libtorch_xpu", "torch_cuda"}
        if not has_device and not entry_points(group="torch.backends"):
            return []  # a CPU build, which spares the seconds that importing torch takes
    ask = "import torch; print('found', torch.accelerator.current_accelerator(True) or '')"
    answer = subprocess.run([sys.executable, "-P", "-c", ask], capture_output=True, text=True)
    found = re.findall(r"^found (\w+)", answer.stdout, re.MULTILINE)
    return [name if name in DEVICES else f"{name}:0" for name in found]
