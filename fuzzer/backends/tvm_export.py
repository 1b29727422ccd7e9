"""TVM through torch.export: import with `from_exported_program`, build for LLVM, run on the VM."""

from typing import Literal

import torch

from fuzzer.backend import Backend
from fuzzer.backends.export import export_dynamic
from fuzzer.backends.tvm_capture import compact
from fuzzer.backends.tvm_compiled import compiled, run_on_each


def run(model: torch.nn.Module, inputs: list[torch.Tensor], weights: str = "embedded") -> object:
    import tvm.relax.frontend.torch

    frontend, keep = tvm.relax.frontend, weights == "parameters"
    copies = tuple(x.detach().clone(memory_format=torch.contiguous_format) for x in inputs)
    exported = torch.export.export(model, copies)
    module = frontend.torch.from_exported_program(exported, keep_params_as_input=keep)
    module, params = frontend.detach_params(module)
    main = tvm.relax.VirtualMachine(tvm.compile(module, "llvm"), tvm.cpu())["main"]
    outputs = main(*copies, *params.get("main", []))
    return [torch.from_dlpack(y) if isinstance(y, tvm.runtime.Tensor) else y for y in outputs]


def run_dynamic(
    model: torch.nn.Module, input_sets: list[list[torch.Tensor]], weights: str = "embedded"
) -> list[object]:
    from tvm.relax.frontend.torch import from_exported_program

    exported = export_dynamic(model, [[compact(x) for x in inputs] for inputs in input_sets])
    keep = weights == "parameters"
    return run_on_each(from_exported_program(exported, keep_params_as_input=keep), input_sets)


def backend(weights: Literal["embedded", "parameters"] = "embedded") -> Backend:
    return compiled("export", weights, run, run_dynamic)
