"""Imports the user's code, in the sandbox and in reproducers alike."""

import sys
from importlib import import_module
from pathlib import Path
from types import ModuleType


def load_module(place: str) -> ModuleType:
    """Import a module by its name or its path. What lies beside it can be imported too."""
    path = Path(place)
    folder = str(path.parent.absolute())
    if folder not in sys.path:
        sys.path.append(folder)
    if path.suffix != ".py":
        return import_module(place)
    name = f"backend_{path.stem}"
    if getattr(sys.modules.get(name), "__file__", None) != place:
        if not path.is_file():
            raise ImportError(f"There is no file {place}")
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = place
        exec(compile(path.read_bytes(), place, "exec"), vars(module))
    return sys.modules[name]
