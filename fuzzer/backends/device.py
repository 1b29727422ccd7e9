"""Any torch device, in eager mode. `npu`, `xpu` and `mps` have never run on hardware."""

import os
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch._lazy import ts_backend
from torch.utils._pytree import tree_leaves, tree_map_only

from fuzzer.backends.base import Backend, Run, Stage, Traits, UnavailableError
from fuzzer.backends.loader import load_module, modules_of
from fuzzer.backends.refusals import Refusal, Refusals

# Ascend's storage formats, with the ranks that each can hold.
FORMATS = {0: range(5), 2: range(9), 3: range(5), 4: range(5), 29: range(2, 9), 30: range(5, 6)}

# Those that hold under a compiler too.
LACKS = (Refusal("OutOfMemoryError"), Refusal("RuntimeError", text=r"not implemented for '\w+'"))
REFUSALS = (
    *LACKS,
    Refusal("NotImplementedError"),
    Refusal("RuntimeError", text=r"(?i)not (yet |currently )?(implemented|supported)|unsupported"),
    Refusal("RuntimeError", text=r"(?i)(does not|doesn't|only) support"),
    Refusal("RuntimeError", text="CPU fallback is disabled"),
    Refusal("RuntimeError", text="NNPack"),  # which is for the CPU alone
    # Made under `torch.device(...)`, an argument that must stay on the CPU lands on the device.
    Refusal("RuntimeError", text=r"to be on cpu|should be a 1D CPU int64 tensor"),
    Refusal("TypeError", text="MPS framework doesn't support|MPS backend but it does not have"),
)

INSTALL = {
    "cuda": "It needs an NVIDIA or AMD GPU, its driver, and a CUDA or ROCm build of torch.",
    "npu": "It needs an Ascend card, CANN and torch_npu.",
    "xpu": "It needs an Intel GPU, its driver, and an XPU build of torch.",
    "mps": "It needs a Mac with Apple silicon.",
}


def run(model: nn.Module, inputs: list[Tensor], device: str) -> Any:
    move(model, inputs, device)
    with torch.device(device):
        outputs = model(*inputs)
    torch.get_device_module(device).synchronize()
    return outputs


def run_cuda(model: nn.Module, inputs: list[Tensor], device: str) -> Any:
    full_precision(device)
    return run(model, inputs, device)


def run_lazy(model: nn.Module, inputs: list[Tensor], device: str) -> Any:
    start_lazy()
    move(model, inputs, device)
    with torch.device(device):
        outputs = model(*inputs)
    torch._lazy.mark_step()
    return outputs


def run_npu(model: nn.Module, inputs: list[Tensor], device: str, plugin: str = "torch_npu") -> Any:
    os.environ.update(ASCEND_LAUNCH_BLOCKING="1", TORCH_NPU_FALLBACK_CPU_DISABLE="1")
    load_module(plugin)
    npu = torch.get_device_module(device)
    npu.conv.allow_hf32 = npu.matmul.allow_hf32 = False
    formats = [getattr(x, "storage_format", -1) for x in inputs]
    move(model, inputs, device)
    for i, (x, code) in enumerate(zip(inputs, formats, strict=True)):
        # A cast makes a new storage, which would cut a view from its base.
        if code in FORMATS and x.dim() in FORMATS[code] and x._base is None:
            inputs[i] = torch.ops.npu.npu_format_cast(x.detach(), code)
            inputs[i].requires_grad_(x.requires_grad)
            print(f"input {i} has storage format {torch.ops.npu.get_npu_format(inputs[i])}")
    with torch.device(device):
        outputs = model(*inputs)
    npu.synchronize()
    return outputs


def run_plugin(model: nn.Module, inputs: list[Tensor], device: str, plugin: str) -> Any:
    load_module(plugin)
    return run(model, inputs, device)


def move(model: nn.Module, inputs: list[Tensor], device: str) -> None:
    """Move each storage and rebuild its views, since `.to(device)` would compact them."""
    owners = [x.untyped_storage() for x in set(filter(torch.is_tensor, tree_leaves(inputs)))]

    @cache
    def base(storage: torch.UntypedStorage, dtype: torch.dtype) -> Tensor:
        return torch.empty(0, dtype=dtype).set_(storage).to(device)

    @cache
    def moved(x: Tensor) -> Tensor:
        storage = x.untyped_storage()
        if owners.count(storage) == 1 and x.is_contiguous() and x.nbytes == storage.nbytes():
            y = x.detach().to(device).requires_grad_(x.requires_grad)
            return y if x.is_leaf else y.clone()  # only a leaf forbids a write
        y = base(storage, x.dtype).as_strided(x.shape, x.stride(), x.storage_offset())
        return y.requires_grad_(x.requires_grad)

    inputs[:] = tree_map_only(Tensor, moved, inputs)
    for state in map(vars, model.to(device).modules()):
        state.update({name: x.to(device) for name, x in state.items() if torch.is_tensor(x)})
    if device.partition(":")[2] not in ("", "0"):
        torch.get_device_module(device).set_device(device)


def full_precision(device: str) -> None:
    if device.startswith("cuda"):
        matmul = torch.backends.cuda.matmul
        matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
        matmul.allow_fp16_reduced_precision_reduction = False
        matmul.allow_bf16_reduced_precision_reduction = False


def start_lazy() -> None:
    if not torch._C._dispatch_has_backend_fallback(torch.DispatchKey.Lazy):
        ts_backend.init()


def backend(device: str, /, *, plugin: str | None = None) -> Backend:
    kind = device.partition(":")[0]
    modules = start(device, plugin)
    formats = tuple(FORMATS) if kind == "npu" else ()
    runs: dict[str, Run] = {"cuda": run_cuda, "lazy": run_lazy, "npu": run_npu}
    return Backend(
        device,
        runs.get(kind, run) if kind == "npu" or not plugin else run_plugin,
        {"device": device} | ({"plugin": plugin} if plugin else {}),
        Traits(writes_back=True, keeps_structure=True, trains=True, is_eager=True, formats=formats),
        # A few of PyTorch's functions lose an argument under any `torch.device(...)`.
        stages=(Stage("torch.device", run=partial(run, device="cpu")), Stage("device")),
        refuses=Refusals(REFUSALS),
        survives_errors=False,
        modules=modules,
    )


def start(device: str, plugin: str | None = None) -> tuple[str, ...]:
    """Make the device ready, or say why it is not here. Returns the modules that provide it."""
    kind, _, index = device.partition(":")
    advice = INSTALL.get(kind, "If a module registers it, add ,plugin=MODULE or ,plugin=FILE.py.")
    if kind == "npu":
        os.environ.update(ASCEND_LAUNCH_BLOCKING="1", TORCH_NPU_FALLBACK_CPU_DISABLE="1")
        plugin = plugin or "torch_npu"
    if kind == "lazy":
        start_lazy()
        forbid_fallback(kind)
        return ()
    try:
        modules = modules_of(plugin) if plugin else ()
        driver = torch.get_device_module(kind)
        count = driver.device_count() if driver.is_available() else 0
    except Exception as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise UnavailableError(f"Cannot start {kind}: {cause}. {advice}") from error
    if not count:
        raise UnavailableError(f"torch {torch.__version__} finds no {kind} device. {advice}")
    if int(index or 0) >= count:
        raise UnavailableError(f"There is no {device}: the last is {kind}:{count - 1}.")
    if kind not in ("cpu", "cuda"):
        forbid_fallback(kind)
    provider = getattr(driver, "__name__", type(driver).__module__).partition(".")[0]
    return tuple(dict.fromkeys(name for name in [*modules, provider] if name != "torch"))


@cache
def forbid_fallback(kind: str) -> torch.library.Library:
    """Make a refusal of PyTorch's CPU fallback, which alone fetches its arguments by `_to_cpu`.

    The registration lasts as long as the library that is returned, and so cached.
    """

    def refuse(tensors: list[Tensor]) -> list[Tensor]:
        raise NotImplementedError(f"{kind} has no kernel for it, and would fall back to the CPU")

    library = torch.library.Library("aten", "IMPL")
    library.impl("_to_cpu", refuse, torch._C._dispatch_key_for_device(kind))
    return library
