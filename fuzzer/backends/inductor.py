"""`torch.compile` with Inductor, on the CPU or on a device."""

import ctypes
import re
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from fuzzer.backends import aot_eager
from fuzzer.backends import device as devices
from fuzzer.backends.aot_eager import mark_dynamic
from fuzzer.backends.base import Backend, Stage, Traits
from fuzzer.backends.device import full_precision, move
from fuzzer.backends.refusals import CAPTURE, Refusal, Refusals

# The stages before Inductor itself, by the `torch.compile` backend that stops after each.
STAGES = {
    "eager": aot_eager.DYNAMO,
    "aot_eager": aot_eager.AOT,
    "aot_eager_decomp_partition": Stage(
        "decompositions",
        ("torch/_inductor/decomposition.py", "torch/_decomp/", "torch/_refs/"),
        is_shared=True,
    ),
}
INDUCTOR = Stage("inductor", ("torch/_inductor/",))
REFUSALS = (*CAPTURE, Refusal("MissingOperatorWithoutDecomp"))


def run(model: nn.Module, inputs: list[Tensor]) -> Any:
    torch.compiler.reset()
    return torch.compile(model, fullgraph=True)(*inputs)


def run_dynamic(model: nn.Module, input_sets: list[list[Tensor]]) -> list[Any]:
    torch.compiler.reset()
    mark_dynamic(input_sets)
    compiled = torch.compile(model, fullgraph=True)
    return [compiled(*inputs) for inputs in input_sets]


def run_on(model: nn.Module, inputs: list[Tensor], device: str, backend: str = "inductor") -> Any:
    full_precision(device)
    move(model, inputs, device)
    torch.compiler.reset()
    with torch.device(device):
        outputs = torch.compile(model, backend=backend, fullgraph=True)(*inputs)
    torch.get_device_module(device).synchronize()
    return outputs


def run_dynamic_on(model: nn.Module, input_sets: list[list[Tensor]], device: str) -> list[Any]:
    full_precision(device)
    for inputs in input_sets:
        move(model, inputs, device)
    with torch.device(device):
        outputs = run_dynamic(model, input_sets)
    torch.get_device_module(device).synchronize()
    return outputs


def backend(*, device: str = "cpu") -> Backend:
    tune()
    traits = Traits(writes_back=True, keeps_structure=True, trains=True)
    if device == "cpu":
        apply_speedups()
        return Backend(
            "inductor",
            run,
            traits=traits,
            run_dynamic=run_dynamic,
            stages=(
                *(replace(s, run=partial(aot_eager.run, backend=to)) for to, s in STAGES.items()),
                INDUCTOR,
            ),
            refuses=Refusals(REFUSALS),
            forks=aot_eager.backend().forks,
        )
    return Backend(
        "inductor",
        run_on,
        {"device": device},
        traits,
        run_dynamic_on,
        # A kernel that is wrong in eager mode on the device is no fault of the compiler.
        stages=(
            Stage("device", run=partial(devices.run_cuda, device=device)),
            *(
                replace(s, run=partial(run_on, device=device, backend=to))
                for to, s in STAGES.items()
            ),
            INDUCTOR,
        ),
        refuses=Refusals(REFUSALS + devices.LACKS),
        survives_errors=False,
        modules=("torch", *devices.start(device), "triton"),
    )


def tune() -> None:
    """Spare the work that pays only for a program that is compiled twice, or is large."""
    from torch._functorch import config as aot
    from torch._inductor import config

    config.compile_threads = 1
    # These caches outlive a rebuild that keeps its version string. That of the C++ kernels stays.
    config.fx_graph_cache = aot.enable_autograd_cache = False
    torch._dynamo.config.automatic_dynamic_local_pgo = False


@cache
def apply_speedups() -> None:
    """Halve what a C++ kernel costs, and leave its machine code as it is.

    That half goes on linking to libraries that this process has loaded already, and on wording
    hundreds of warnings about torch's own headers.
    """
    from torch._inductor import cpp_builder

    build = getattr(cpp_builder, "run_compile_cmd", None)
    library = Path(torch.__file__).with_name("lib") / "libtorch_python.so"
    if build is None or not library.exists():
        return
    ctypes.CDLL(str(library), ctypes.RTLD_GLOBAL)

    def build_lean(command: str, cwd: str) -> None:
        if ".main.cpp " in command:  # not the probes of the CPU, which load in other processes
            command = re.sub(r" -ltorch\w*", "", command) + " -Wno-overflow"
        build(command, cwd)

    cpp_builder.run_compile_cmd = build_lean  # type: ignore[assignment]
