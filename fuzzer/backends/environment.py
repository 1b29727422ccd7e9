"""What a backend ran on: versions, hardware, environment variables, and a hash of the build."""

import hashlib
import os
import platform
import re
import sys
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from importlib import metadata
from importlib.util import find_spec
from itertools import accumulate
from pathlib import Path

import numpy as np
import psutil
import torch

from fuzzer.backends.base import Backend
from fuzzer.backends.loader import OURS
from fuzzer.jobs import BuildInfo

LIBRARY = re.compile(r"\.(pyd|dll|dylib|so(\.\d+)*)$")
# Compilers also read headers and templates from their packages.
SOURCE_SUFFIXES = (".py", ".h", ".hpp", ".cuh", ".cpp", ".cu", ".jinja")
# The operating system's libraries are left out, so that a build is the same on two machines.
SYSTEM_FOLDERS = ("/lib/", "/lib64/", "/usr/lib/", "/usr/lib64/")
SAMPLE = 1 << 14  # bytes from each end of a library


def build_info(
    backend: Backend, loaded: Collection[Path] = (), packages: Mapping[str, str] | None = None
) -> BuildInfo:
    """Describe a backend's build.

    `loaded` holds the files that starting it brought in, and `packages` is its manifest's.
    """
    modules = [name for name in dict.fromkeys([*backend.modules, "torch"]) if root(name)]
    packages = packages or {}
    versions = {name: found for name in modules if (found := version(name, packages.get(name)))}
    build = fingerprint([path for name in modules if (path := root(name))], loaded)
    name, number = next(iter(versions.items()))
    environment = {
        **versions,
        "numpy": np.__version__,
        "python": platform.python_version(),
        "platform": platform.platform(),
        "cpu": f"{cpu_model()} ({torch.backends.cpu.get_cpu_capability()})",
        **backend.probe(),
    }
    filed_under = backend.stands_in_for or backend.name
    return BuildInfo(filed_under, f"{name} {number} (build {build})", environment)


def loaded_files() -> set[Path]:
    """Return the third-party Python files and shared libraries that this process has loaded."""
    ignored = {*sys.stdlib_module_names, *OURS, "__main__"}
    files = {
        file
        for name, module in list(sys.modules.items())
        if name.partition(".")[0] not in ignored
        and isinstance(file := getattr(module, "__dict__", {}).get("__file__"), str)
    }
    if sys.platform == "linux":
        mapped = (region.path for region in psutil.Process().memory_maps())
        files |= {
            path
            for path in mapped
            if LIBRARY.search(path)
            and not path.startswith((*SYSTEM_FOLDERS, f"{tempfile.gettempdir()}/"))
            and "/lib-dynload/" not in path
        }
    return {Path(file) for file in files}


def root(module: str) -> Path | None:
    """Return the folder of the package that holds a module, or the file of a lone module.

    Several distributions may share a namespace package, so one counts only if it is itself named.
    """
    folders: Iterable[str] = ()
    for name in accumulate(module.split("."), "{}.{}".format):
        if not (file := getattr(sys.modules.get(name), "__file__", None)):
            if not (spec := find_spec(name)):
                return None
            file, folders = spec.origin, spec.submodule_search_locations or ()
        if file:
            return Path(file).parent if Path(file).name == "__init__.py" else Path(file)
    return next(map(Path, folders), None)


def version(module: str, package: str | None = None) -> str | None:
    top = module.partition(".")[0]
    if number := getattr(sys.modules.get(top), "__version__", None):
        return str(number)
    for name in filter(None, (top, package)):
        with suppress(metadata.PackageNotFoundError):
            return metadata.version(name)
    return None


def fingerprint(roots: Iterable[Path], loaded: Iterable[Path]) -> str:
    """Return a hash of the code in some packages and files, wherever they are installed."""
    files = {file for place in roots for file in code_files(place)}
    files |= {str(path) for path in loaded if path.is_file()}
    return hashlib.sha256(b"".join(sorted(set(map(digest, files))))).hexdigest()[:10]


def code_files(place: Path) -> Iterator[str]:
    if place.is_file():
        yield str(place)
    for parent, _, names in os.walk(place, followlinks=True):
        code = (name for name in names if name.endswith(SOURCE_SUFFIXES) or LIBRARY.search(name))
        yield from (f"{parent}/{name}" for name in code)


def digest(path: str) -> bytes:
    """Hash all of a source file. Of a library, hash its size and its ends, with the build id."""
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123 (this runs 12,000 times)
        if path.endswith(SOURCE_SUFFIXES):
            return hashlib.sha256(file.readall()).digest()
        head = file.read(SAMPLE)
        size = file.seek(0, os.SEEK_END)
        file.seek(max(0, size - SAMPLE))
        return hashlib.sha256(b"%d%b%b" % (size, head, file.readall())).digest()


def cpu_model() -> str:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    return model[1] if model else platform.processor() or platform.machine()
