"""Runs in another environment: `python borrower.py MODULE ARGUMENT...` is like `python -m`.

It first makes the modules importable that `interpreter.py` lends. Without arguments, it prints the
packages that are still missing. It imports only the standard library, and an old Python must get as
far as the message about its version.
"""

from __future__ import annotations

import json
import os
import runpy
import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, spec_from_file_location

VARIABLE = "DISSENT_LENT_MODULES"
UNDER_TEST = ("torch", "numpy")  # These are never lent, and neither is a backend.
_NATIVE = ("hypothesis", "psutil")  # Jobs need these, and they may not load in another Python.
_OURS = ("fuzzer", "strategies", "service", "torchdissent")


class Finder:
    def __init__(self, files: dict[str, str]) -> None:
        self._files = files

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return spec_from_file_location(name, self._files[name]) if name in self._files else None


def borrow() -> None:
    """Prefer the environment's own packages, since the backend may depend on their versions."""
    loan = json.loads(os.environ[VARIABLE])
    is_same_python = loan["tag"] == sys.implementation.cache_tag
    # Hypothesis is an exception: PyTorch's developers pin a version that is too old for us.
    preferred = {
        name: file
        for name, file in loan["modules"].items()
        if name.partition(".")[0] in _OURS or ("hypothesis" in name and is_same_python)
    }
    sys.meta_path[:] = [Finder(preferred), *sys.meta_path, Finder(loan["modules"])]


def missing() -> list[str]:
    absent = [name for name in UNDER_TEST if not find_spec(name)]
    for name in _NATIVE:
        try:
            import_module(name)
        except ImportError:
            absent.append(name)
    return absent


def main() -> None:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit(f"It is Python {sys.version.split()[0]}.")
    if not sys.flags.safe_path:
        del sys.path[0]  # This file's folder has modules named like backends.
    borrow()
    del sys.argv[0]
    if sys.argv:
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    else:
        print("\nlacks:", *missing())


if __name__ == "__main__":
    main()
