"""Imports the user's code, in the sandbox and in reproducers alike."""

import pkgutil
import sys
from functools import cache
from importlib import import_module
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

OURS = ("fuzzer", "strategies", "service", "torchdissent")


@cache
def load_module(place: str) -> ModuleType:
    """Import a module by its name or its path. The modules beside it become importable too."""
    path = Path(place)
    sys.path.append(str(path.parent.absolute()))
    if path.suffix != ".py":
        return import_module(place)
    if not path.is_file():
        raise ImportError(f"There is no file {place}")
    name = f"backend_{path.stem.replace('.', '_')}"
    module = sys.modules[name] = ModuleType(name)
    module.__file__, module.__spec__ = place, ModuleSpec(name, None, origin=place)
    exec(compile(path.read_bytes(), place, "exec"), vars(module))
    return module


def modules_of(place: str) -> tuple[str, ...]:
    """Return the user's module and the modules that it has imported from its folder."""
    name = load_module(place).__name__
    if not place.endswith(".py"):
        return (name,)
    beside = (module.name for module in pkgutil.iter_modules([str(Path(place).parent)]))
    return (name, *(other for other in beside if lies_in(other, Path(place).parent)))


def lies_in(name: str, folder: Path) -> bool:
    file = getattr(sys.modules.get(name), "__file__", None)
    return file is not None and Path(file).is_relative_to(folder) and name not in OURS
