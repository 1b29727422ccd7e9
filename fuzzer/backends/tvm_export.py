"""TVM through torch.export: import with `from_exported_program`, build for LLVM, run on the VM."""

import torch
from torch import nn

from fuzzer.backend import Backend
from fuzzer.backends.tvm_compiled import compiled


def run(model: nn.Module, inputs: list[torch.Tensor], weights: str = "embedded") -> object:
    import tvm.relax.frontend.torch

    frontend, keep = tvm.relax.frontend, weights == "parameters"
    compact = tuple(x.detach().clone(memory_format=torch.contiguous_format) for x in inputs)
    exported = torch.export.export(model, compact)
    module = frontend.torch.from_exported_program(exported, keep_params_as_input=keep)
    module, params = frontend.detach_params(module)
    main = tvm.relax.VirtualMachine(tvm.compile(module, "llvm"), tvm.cpu())["main"]
    outputs = main(*compact, *params.get("main", []))
    return [torch.from_dlpack(y) if isinstance(y, tvm.runtime.Tensor) else y for y in outputs]


def run_dynamic(
    model: nn.Module, input_sets: list[list[torch.Tensor]], weights: str = "embedded"
) -> list[object]:
    import tvm.relax.frontend.torch

    frontend, keep = tvm.relax.frontend, weights == "parameters"
    sets = [tuple(x.detach().contiguous().clone() for x in inputs) for inputs in input_sets]
    sizes = torch.export.AdditionalInputs()
    for inputs in sets:
        sizes.add(inputs)
    # The last set is the largest, and export takes a size of 0 or 1 for a constant.
    exported = torch.export.export(model, sets[-1], dynamic_shapes=sizes)
    module = frontend.torch.from_exported_program(exported, keep_params_as_input=keep)
    module, params = frontend.detach_params(module)
    main = tvm.relax.VirtualMachine(tvm.compile(module, "llvm"), tvm.cpu())["main"]
    runs = [main(*inputs, *params.get("main", [])) for inputs in sets]
    own = tvm.runtime.Tensor
    return [[torch.from_dlpack(y) if isinstance(y, own) else y for y in ys] for ys in runs]


def backend(weights: str = "embedded") -> Backend:
    return compiled("export", run, run_dynamic, weights)
