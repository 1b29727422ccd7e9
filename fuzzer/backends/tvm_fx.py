"""TVM through torch.fx: trace, import with `from_fx`, build for LLVM, run on the Relax VM."""

import torch
from torch import nn

from fuzzer.backend import Backend
from fuzzer.backends.tvm_compiled import compiled


def run(model: nn.Module, inputs: list[torch.Tensor], weights: str = "embedded") -> object:
    import tvm.relax.frontend.torch

    frontend, keep = tvm.relax.frontend, weights == "parameters"
    traced, types = torch.fx.symbolic_trace(model), [(x.shape, str(x.dtype)[6:]) for x in inputs]
    module = frontend.torch.from_fx(traced, types, keep_params_as_input=keep)
    module, params = frontend.detach_params(module)
    main = tvm.relax.VirtualMachine(tvm.compile(module, "llvm"), tvm.cpu())["main"]
    compact = [x.detach().clone(memory_format=torch.contiguous_format) for x in inputs]

    def unpack(x: object) -> object:
        if isinstance(x, tvm.runtime.Tensor):
            return torch.from_dlpack(x)
        return tuple(map(unpack, x)) if isinstance(x, (tvm.ir.Array, tuple)) else x

    return unpack(main(*compact, *params.get("main", [])))


def run_dynamic(
    model: nn.Module, input_sets: list[list[torch.Tensor]], weights: str = "embedded"
) -> list[object]:
    import tvm.relax.frontend.torch

    # Dimensions that have the same size in every set share a symbol.
    dims = [list(zip(*(x.shape for x in xs), strict=True)) for xs in zip(*input_sets, strict=True)]
    varying = sorted({sizes for shape in dims for sizes in shape if len(set(sizes)) > 1})
    symbols = {sizes: tvm.tirx.Var(f"n{i}", "int64") for i, sizes in enumerate(varying)}
    shapes = [[symbols.get(sizes, sizes[0]) for sizes in shape] for shape in dims]
    types = [(shape, str(x.dtype)[6:]) for shape, x in zip(shapes, input_sets[0], strict=True)]
    frontend, keep = tvm.relax.frontend, weights == "parameters"
    traced = torch.fx.symbolic_trace(model)
    module = frontend.torch.from_fx(traced, types, keep_params_as_input=keep)
    module, params = frontend.detach_params(module)
    main = tvm.relax.VirtualMachine(tvm.compile(module, "llvm"), tvm.cpu())["main"]
    sets = [[x.detach().contiguous().clone() for x in inputs] for inputs in input_sets]

    def unpack(x: object) -> object:
        if isinstance(x, tvm.runtime.Tensor):
            return torch.from_dlpack(x)
        return tuple(map(unpack, x)) if isinstance(x, (tvm.ir.Array, tuple)) else x

    return [unpack(main(*inputs, *params.get("main", []))) for inputs in sets]


def backend(weights: str = "embedded") -> Backend:
    return compiled("fx", run, run_dynamic, weights)
