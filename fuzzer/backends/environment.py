"""What a backend ran on: versions, hardware, and a fingerprint of the build."""

import hashlib
import os
import platform
import re
import subprocess
import sys
from collections.abc import Iterator
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch

from fuzzer.backends.base import Backend
from fuzzer.jobs import BuildInfo

CODE = re.compile(r"\.(py|h|pyd|dll|dylib|so(\.\d+)*)$")
SAMPLE = 1 << 14


def build_info(backend: Backend) -> BuildInfo:
    modules = [name for name in dict.fromkeys([*backend.modules, "torch"]) if root(name)]
    versions = {name: found for name in modules if (found := version(name))}
    build = fingerprint(modules)
    name, number = next(iter(versions.items()))
    environment = {
        **versions,
        "numpy": np.__version__,
        "python": platform.python_version(),
        "platform": platform.platform(),
        "cpu": f"{cpu_model()} ({torch.backends.cpu.get_cpu_capability()})",
        **device_facts(str(backend.settings.get("device", "cpu"))),
    }
    filed_under = backend.traits.confirmed_on or backend.name
    return BuildInfo(filed_under, f"{name} {number} (build {build})", environment)


def root(module: str) -> Path | None:
    """The folder of the package that holds a module, or the file of one that stands alone."""
    top = module.partition(".")[0]
    if file := getattr(sys.modules.get(top), "__file__", None):
        path = Path(file)
    elif spec := find_spec(top):
        path = Path(spec.origin or sys.modules[module].__file__ or top)  # a namespace has no file
    else:
        return None
    return path.parent if path.name == "__init__.py" else path


def version(module: str) -> str | None:
    top = module.partition(".")[0]
    if number := getattr(sys.modules.get(top), "__version__", None):
        return str(number)
    try:
        return metadata.version(top)
    except metadata.PackageNotFoundError:
        return None


def fingerprint(modules: list[str]) -> str:
    """Changes with the code, and is the same for one build on two machines."""
    digest = hashlib.sha256()
    for place in filter(None, map(root, modules)):
        if place.is_file():
            digest.update(place.read_bytes())
        for path in code_files(place):
            digest.update(contents(path))
    return digest.hexdigest()[:10]


def code_files(folder: Path) -> Iterator[Path]:
    for parent, folders, files in os.walk(folder, followlinks=True):
        folders[:] = sorted(set(folders) - {"__pycache__", "include"})
        yield from (Path(parent, name) for name in sorted(files) if CODE.search(name))


def contents(path: Path) -> bytes:
    """All of a source file. Of a library, its size and its ends, where the linker's build id is."""
    with path.open("rb") as file:
        if path.suffix in (".py", ".h"):
            return file.read()
        head = file.read(SAMPLE)
        size = file.seek(0, os.SEEK_END)
        file.seek(max(0, size - SAMPLE))
        return b"%d%b%b" % (size, head, file.read())


def cpu_model() -> str:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    return model[1] if model else platform.processor() or platform.machine()


def device_facts(device: str) -> dict[str, str]:
    kind = device.partition(":")[0]
    driver = getattr(torch, kind, None)
    if driver is None or not hasattr(driver, "get_device_name") or not driver.is_available():
        return {}
    facts = {"device": str(driver.get_device_name(torch.device(device)))}
    if kind == "cuda":
        facts["cuda"] = str(torch.version.cuda or f"ROCm {torch.version.hip}")
        facts["cudnn"] = str(torch.backends.cudnn.version())
        facts["driver"] = nvidia_driver()
    if kind == "xpu":
        facts["driver"] = torch.xpu.get_device_properties(device).driver_version
    return facts


def nvidia_driver() -> str:
    query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    try:
        return subprocess.check_output(query, text=True, timeout=20).partition("\n")[0]
    except (OSError, subprocess.SubprocessError):
        return "unknown"
