"""Any torch device, in eager mode. `npu`, `xpu` and `mps` have never run on hardware."""

from __future__ import annotations

import os
import re
import subprocess
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from fuzzer.backends.base import (
    Backend,
    Compile,
    Compiled,
    Inputs,
    Stage,
    Template,
    Traits,
    UnavailableError,
)
from fuzzer.backends.loader import load_module, modules_of
from fuzzer.backends.manifest import Manifest, Setting
from fuzzer.backends.refusals import Refusal, Refusals
from fuzzer.backends.spec import Value, located
from strategies.errors import InputError
from strategies.features import STRAIGHT_LINE

if TYPE_CHECKING:
    from torch import Tensor, nn

# Ascend's storage formats, with the ranks that each can hold.
FORMATS = {0: range(5), 2: range(9), 3: range(5), 4: range(5), 29: range(2, 9), 30: range(5, 6)}
# Without these, errors surface in a later call, and a missing kernel silently runs on the CPU.
NPU_ENVIRONMENT = {"ASCEND_LAUNCH_BLOCKING": "1", "TORCH_NPU_FALLBACK_CPU_DISABLE": "1"}
LIMITS = {"npu": {"float64": "torch_npu stores and computes float64 as float32, by design."}}
VARIABLES = ("PYTORCH_", "CUBLAS_", "CUDNN_", "TORCH_CUDNN_", "NVIDIA_TF32_", "ASCEND_", "ACL_")

# These refusals hold under a compiler too.
LACKS = (Refusal("OutOfMemoryError"), Refusal("RuntimeError", text=r"not implemented for '\w+'"))
REFUSALS = (
    *LACKS,
    Refusal("NotImplementedError"),
    Refusal("RuntimeError", text=r"(?i)not (yet |currently )?(implemented|supported)|unsupported"),
    Refusal("RuntimeError", text=r"(?i)(does not|doesn't|only) support"),
    Refusal("RuntimeError", text="CPU fallback is disabled"),
    Refusal("RuntimeError", text="NNPack"),  # it runs only on the CPU
    # Under `torch.device(...)`, an argument that must stay on the CPU is made on the device.
    Refusal("RuntimeError", text=r"to be on cpu|should be a 1D CPU int64 tensor"),
    Refusal("TypeError", text="MPS framework doesn't support|MPS backend but it does not have"),
)

INSTALL = {
    "cuda": "It needs an NVIDIA or AMD GPU, its driver, and a CUDA or ROCm build of torch.",
    "npu": "It needs an Ascend card, CANN and torch_npu.",
    "xpu": "It needs an Intel GPU, its driver, and an XPU build of torch.",
    "mps": "It needs a Mac with Apple silicon.",
}
UNKNOWN = "If a module registers it, add ,plugin=MODULE or ,plugin=FILE.py."

CALLS = """\
model.to(%(device)r)
moved = {list:t.to(%(device)r)}
with torch.device(%(device)r):
    model(*moved)"""


def on_device(model: nn.Module, run: Compiled, device: str) -> Compiled:
    """Return `run`, made to move the model and its inputs to the device first."""
    import torch

    def run_there(inputs: Inputs) -> Any:
        move(model, inputs, device)
        with torch.device(device):
            outputs = run(inputs)
        torch.get_device_module(device).synchronize()
        return outputs

    return run_there


def compile_model(model: nn.Module, examples: list[Inputs], device: str) -> Compiled:
    return on_device(model, lambda inputs: model(*inputs), device)


def compile_precisely(model: nn.Module, examples: list[Inputs], device: str) -> Compiled:
    full_precision(device)
    return compile_model(model, examples, device)


def compile_plugin(model: nn.Module, examples: list[Inputs], device: str, plugin: str) -> Compiled:
    load_module(plugin)
    return compile_model(model, examples, device)


def compile_lazy(model: nn.Module, examples: list[Inputs], device: str) -> Compiled:
    import torch

    start_lazy()

    def run(inputs: Inputs) -> Any:
        move(model, inputs, device)
        with torch.device(device):
            outputs = model(*inputs)
        torch._lazy.mark_step()
        return outputs

    return run


def compile_npu(
    model: nn.Module, examples: list[Inputs], device: str, plugin: str = "torch_npu"
) -> Compiled:
    os.environ.update(NPU_ENVIRONMENT)
    import torch

    load_module(plugin)
    npu = torch.get_device_module(device)
    npu.conv.allow_hf32 = npu.matmul.allow_hf32 = False
    if hasattr(npu, "config"):
        npu.config.allow_internal_format = True  # or a format cast does nothing on newer chips
    formats = [getattr(x, "storage_format", -1) for x in examples[0]]

    def run(inputs: Inputs) -> Any:
        for i, (x, code) in enumerate(zip(inputs, formats, strict=True)):
            # A cast makes a new storage, which would separate a view from its base.
            if code in FORMATS and x.dim() in FORMATS[code] and x._base is None:
                inputs[i] = torch.ops.npu.npu_format_cast(x.detach(), code)
                inputs[i].requires_grad_(x.requires_grad)
                print(f"input {i} has storage format {torch.ops.npu.get_npu_format(inputs[i])}")
        return model(*inputs)

    return on_device(model, run, device)


def move(model: nn.Module, inputs: list[Tensor], device: str) -> None:
    """Move each storage and rebuild its views, since `.to(device)` would compact them."""
    import torch
    from torch.utils._pytree import tree_leaves, tree_map_only

    owners = [x.untyped_storage() for x in set(filter(torch.is_tensor, tree_leaves(inputs)))]

    @cache
    def base(storage: torch.UntypedStorage, dtype: torch.dtype) -> Tensor:
        return torch.empty(0, dtype=dtype).set_(storage).to(device)

    @cache
    def moved(x: Tensor) -> Tensor:
        storage = x.untyped_storage()
        if owners.count(storage) == 1 and x.is_contiguous() and x.nbytes == storage.nbytes():
            y = x.detach().to(device).requires_grad_(x.requires_grad)
            return y if x.is_leaf else y.clone()  # autograd forbids writing to a leaf
        y = base(storage, x.dtype).as_strided(x.shape, x.stride(), x.storage_offset())
        return y.requires_grad_(x.requires_grad)

    inputs[:] = tree_map_only(torch.Tensor, moved, inputs)
    for state in map(vars, model.to(device).modules()):
        state.update({name: x.to(device) for name, x in state.items() if torch.is_tensor(x)})
    if device.partition(":")[2] not in ("", "0"):
        torch.get_device_module(device).set_device(device)


def full_precision(device: str) -> None:
    import torch

    if device.startswith("cuda"):
        matmul = torch.backends.cuda.matmul
        matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
        matmul.allow_fp16_reduced_precision_reduction = False
        matmul.allow_bf16_reduced_precision_reduction = False
    if device.startswith("npu"):
        npu = torch.get_device_module(device)
        npu.conv.allow_hf32 = npu.matmul.allow_hf32 = False


def start_lazy() -> None:
    import torch._lazy.ts_backend

    if not torch._C._dispatch_has_backend_fallback(torch.DispatchKey.Lazy):
        torch._lazy.ts_backend.init()


def manifest(device: str) -> Manifest:
    return Manifest(
        partial(configure, device),
        settings=(Setting("plugin", read=located),),
        environment=NPU_ENVIRONMENT if kind_of(device) == "npu" else {},
        variables=VARIABLES,
        entry_point=f"torch.device({kind_of(device)!r})",
    )


def configure(device: str, /, plugin: str | None = None) -> Backend:
    kind = kind_of(device)
    special: dict[str, Compile] = {
        "cuda": compile_precisely,
        "lazy": compile_lazy,
        "npu": compile_npu,
    }
    precision = "torch.backends.cudnn.allow_tf32 = False\n" * (kind == "cuda")
    needs_set_up = plugin or kind in ("lazy", "npu")
    return Backend(
        compile_plugin if plugin and kind != "npu" else special.get(kind, compile_model),
        {"device": device} | ({"plugin": plugin} if plugin else {}),
        Traits(
            writes_back=True,
            keeps_structure=True,
            keeps_aliasing=kind != "lazy",  # lazy tensors have no storages to compare
            trains=True,
            features=STRAIGHT_LINE,
            is_eager=True,
            formats=tuple(FORMATS) if kind == "npu" else (),
            limits=LIMITS.get(kind, {}),
        ),
        stages=(Stage("device"),),
        refuses=Refusals(REFUSALS),
        start=partial(start, device, plugin),
        probe=partial(probe, device),
        survives_errors=False,
        template=None if needs_set_up else Template(precision + CALLS % {"device": device}),
    )


def kind_of(device: str) -> str:
    return device.partition(":")[0]


def read(value: Value) -> str:
    """Return the canonical spelling of a device that a user has typed."""
    device = str(value).lower()
    if not re.fullmatch(r"[a-z_]\w*(:\d+)?", device):
        raise InputError(f"{device!r} is no device. Write it as cuda or cuda:1.")
    return device


def start(device: str, plugin: str | None = None) -> tuple[str, ...]:
    """Register the device without opening it, and return the modules that provide it."""
    import torch

    kind = kind_of(device)
    if kind == "npu":
        os.environ.update(NPU_ENVIRONMENT)
        plugin = plugin or "torch_npu"
    if kind == "lazy":
        start_lazy()
        forbid_fallback(kind)
        return ()
    try:
        modules = modules_of(plugin) if plugin else ()
        driver = torch.get_device_module(kind)
    except Exception as error:
        raise _cannot_start(kind, error) from error
    if kind not in ("cpu", "cuda"):
        forbid_fallback(kind)
    provider = getattr(driver, "__name__", type(driver).__module__).partition(".")[0]
    return tuple(dict.fromkeys(name for name in [*modules, provider] if name != "torch"))


def probe(device: str) -> dict[str, str]:
    """Return the device's model and driver, or raise UnavailableError if it is not here."""
    import torch

    kind, _, index = device.partition(":")
    if kind == "lazy":
        return {}
    driver = torch.get_device_module(kind)
    try:
        count = driver.device_count() if driver.is_available() else 0
    except Exception as error:
        raise _cannot_start(kind, error) from error
    if not count:
        advice = INSTALL.get(kind, UNKNOWN)
        raise UnavailableError(f"torch {torch.__version__} finds no {kind} device. {advice}")
    if int(index or 0) >= count:
        raise UnavailableError(f"There is no {device}: the last is {kind}:{count - 1}.")
    if not hasattr(driver, "get_device_name"):
        return {}
    facts = {"device": str(driver.get_device_name(torch.device(device)))}
    if kind == "cuda":
        facts["cuda"] = str(torch.version.cuda or f"ROCm {torch.version.hip}")
        facts["cudnn"] = str(torch.backends.cudnn.version())
        facts["driver"] = _nvidia_driver()
    if kind == "xpu":
        facts["driver"] = torch.xpu.get_device_properties(device).driver_version
    return facts


@cache
def forbid_fallback(kind: str) -> object:
    """Turn PyTorch's CPU fallback into a refusal. Only that fallback calls `_to_cpu`.

    The registration lasts as long as the library that is returned, which is why it is cached.
    """
    import torch

    def refuse(tensors: list[Tensor]) -> list[Tensor]:
        raise NotImplementedError(f"{kind} has no kernel for it, and would fall back to the CPU")

    library = torch.library.Library("aten", "IMPL")
    library.impl("_to_cpu", refuse, torch._C._dispatch_key_for_device(kind))
    return library


def _cannot_start(kind: str, error: Exception) -> UnavailableError:
    cause = str(error).strip().partition("\n")[0].rstrip(".")
    return UnavailableError(f"Cannot start {kind}: {cause}. {INSTALL.get(kind, UNKNOWN)}")


def _nvidia_driver() -> str:
    query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    try:
        return subprocess.check_output(query, text=True, timeout=20).partition("\n")[0]
    except (OSError, subprocess.SubprocessError):
        return "unknown"
