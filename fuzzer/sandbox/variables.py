"""The environment variables of a sandbox."""

import os
import re
import shlex
import sys
from collections.abc import Mapping
from ctypes.util import find_library
from functools import cache

from fuzzer.backends import registry
from fuzzer.backends.manifest import Manifest

FIXED = {
    # The host must have no pool of threads, since a fork would not inherit it.
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "TORCHINDUCTOR_COMPILE_THREADS": "1",
    "OMP_WAIT_POLICY": "PASSIVE",  # idle threads would otherwise spin, and slow other workers
    "PYTORCH_NVML_BASED_CUDA_CHECK": "1",  # or asking whether there is a GPU would forbid a fork
}
# These choose among torch's own CPU kernels, under any backend.
_TORCH = ("ATEN_CPU_CAPABILITY", "ONEDNN_", "DNNL_", "MKL_CBWR", "MKL_ENABLE_INSTRUCTIONS")
_FOLDERS = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")  # each sandbox has its own
_SECRET = re.compile(r"(URL|KEY|TOKEN|SECRET|PASSWORD)$")


@cache
def heap_check() -> Mapping[str, str]:
    """Return the variables with which glibc aborts on freeing a block that was overrun.

    They must be set before a process starts. Since glibc 2.34 the check is a library of its own.
    """
    if sys.platform != "linux":
        return {}
    library = find_library("c_malloc_debug")
    return {"MALLOC_CHECK_": "3"} | ({"LD_PRELOAD": library} if library else {})


def for_sandbox() -> dict[str, str]:
    variables = os.environ | FIXED | registry.telemetry_off() | dict(heap_check())
    if "LD_PRELOAD" in heap_check() and (users := os.environ.get("LD_PRELOAD")):
        variables["LD_PRELOAD"] = f"{users}:{variables['LD_PRELOAD']}"  # their allocator wins
    return variables


def stop_checking_children() -> None:
    """Let the programs that this process starts, such as compilers, run at their usual speed."""
    os.environ.pop("MALLOC_CHECK_", None)
    others = [each for each in os.getenv("LD_PRELOAD", "").split(":") if "malloc_debug" not in each]
    os.environ["LD_PRELOAD"] = ":".join(others)


def changing(manifest: Manifest) -> dict[str, str]:
    """Return the user's variables that change a backend, without those that may hold secrets."""
    ours = {*FIXED, *_FOLDERS, *manifest.environment, *registry.telemetry_off()}
    return {
        name: value
        for name, value in sorted(os.environ.items())
        if name.startswith((*_TORCH, *manifest.variables))
        and name not in ours
        and not _SECRET.search(name)
    }


def spelled(variables: Mapping[str, str]) -> str:
    return " ".join(f"{name}={shlex.quote(value)}" for name, value in variables.items()) or "none"
