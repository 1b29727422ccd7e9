"""TVM through torch.export: import with `from_exported_program`, build for LLVM, run on the VM."""

from typing import Literal

import torch

from fuzzer.backends.base import Backend
from fuzzer.backends.export import apply_speedups, export_dynamic
from fuzzer.backends.tvm.capture import compact
from fuzzer.backends.tvm.compiled import compiled, run_on_each


def run(model: torch.nn.Module, inputs: list[torch.Tensor], keep_params: bool = False) -> object:
    import tvm.relax.frontend.torch

    ep = torch.export.export(model, tuple(x.data.contiguous().clone() for x in inputs))
    module = tvm.relax.frontend.torch.from_exported_program(ep, keep_params_as_input=keep_params)
    module, params = tvm.relax.frontend.detach_params(module)
    main = tvm.relax.VirtualMachine(tvm.compile(module, "llvm"), tvm.cpu())["main"]
    xs = [tvm.runtime.from_dlpack(x.data.contiguous().clone()).copyto(tvm.cpu()) for x in inputs]
    ys = main(*xs, *params.get("main", []))
    return [torch.utils.dlpack.from_dlpack(y) if hasattr(y, "__dlpack__") else y for y in ys]


def run_dynamic(
    model: torch.nn.Module, input_sets: list[list[torch.Tensor]], keep_params: bool = False
) -> list[object]:
    from tvm.relax.frontend.torch import from_exported_program

    exported = export_dynamic(model, [[compact(x) for x in inputs] for inputs in input_sets])
    module = from_exported_program(exported, keep_params_as_input=keep_params)
    return run_on_each(module, input_sets)


def backend(weights: Literal["embedded", "parameters"] = "embedded") -> Backend:
    apply_speedups()
    return compiled("export", weights, run, run_dynamic)
