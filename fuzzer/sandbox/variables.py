"""The environment variables of a sandbox."""

import hmac
import os
import re
import secrets
import shlex
import sys
from collections.abc import Mapping
from contextlib import suppress
from ctypes.util import find_library
from functools import cache

from fuzzer.backends import registry
from fuzzer.backends.manifest import Manifest
from fuzzer.sandbox.scratch import cache_entry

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
HIDDEN = "(not-recorded)"
CHECKSUM = "checksum of unrecorded values"
# A value is recorded only if it is a switch or a level, or belongs to one of these settings.
_SWITCH = re.compile(r"(?i)|-?\d{1,2}|true|false|on|off|yes|no")
_SETTINGS = re.compile(
    r"ATEN_CPU_CAPABILITY|MKL_CBWR|MKL_ENABLE_INSTRUCTIONS|CXX|CUBLAS_WORKSPACE_CONFIG"
    r"|(ONEDNN|DNNL)_(MAX_CPU_ISA|CPU_ISA_HINTS|DEFAULT_FPMATH_MODE)"
    r"|TORCHINDUCTOR_MAX_AUTOTUNE_(GEMM|CONV)_BACKENDS|PYTORCH_(CUDA_)?ALLOC_CONF"
)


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
    """Return the user's variables that change a backend. Any value may be `HIDDEN`."""
    ours = {*FIXED, *_FOLDERS, *manifest.environment, *registry.telemetry_off()}
    return {
        name: recorded(name, value)
        for name, value in sorted(os.environ.items())
        if name.startswith((*_TORCH, *manifest.variables)) and name not in ours
    }


def described(variables: Mapping[str, str]) -> dict[str, str]:
    """Return what a failure's environment says of the variables that `changing` gave.

    Hidden values get a checksum, with a key that never leaves this machine. It tells a retest
    whether they have changed, and tells nobody what they are.
    """
    hidden = {name: os.environ.get(name) for name, value in variables.items() if value == HIDDEN}
    found = {"variables": spelled(variables)}
    if hidden:
        found[CHECKSUM] = hmac.new(_key(), ascii(hidden).encode(), "sha256").hexdigest()[:12]
    return found


def _key() -> bytes:
    """If the key cannot be kept, each is new, and so no pass is taken for a fix."""
    path, key = cache_entry("keys", "variables"), secrets.token_bytes()
    with suppress(OSError):
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        with suppress(FileExistsError), path.open("xb") as file:
            file.write(key)
        return path.read_bytes() or key
    return key


def recorded(name: str, value: str) -> str:
    """Return a value if it is known to be a setting. Any other could be a key or a password."""
    is_setting = _SETTINGS.fullmatch(name) and re.fullmatch(r"[\w ,:+./-]+", value)
    return value if is_setting or _SWITCH.fullmatch(value) else HIDDEN


def spelled(variables: Mapping[str, str]) -> str:
    values = (x if x == HIDDEN else shlex.quote(x) for x in variables.values())
    return " ".join(map("{}={}".format, variables, values)) or "none"


def parsed(text: str) -> dict[str, str]:
    """Return the variables that `spelled` wrote, without values that an older release kept."""
    pairs = (word.partition("=") for word in shlex.split(text) if "=" in word)
    return {name: recorded(name, value) for name, _, value in pairs}
