"""TVM through torch.fx: trace, import with `from_fx`, build for LLVM, run on the Relax VM."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from fuzzer.backends.base import Example
from fuzzer.backends.tvm.compiled import manifest, run_on_each, to_tvm, unpack

if TYPE_CHECKING:
    from torch import Tensor, nn


def run(model: nn.Module, inputs: list[Tensor]) -> object:
    import torch
    import tvm
    from tvm.relax.frontend.torch import from_fx

    types = [(x.shape, str(x.dtype).removeprefix("torch.")) for x in inputs]
    module = from_fx(torch.fx.symbolic_trace(model), types)
    vm = tvm.relax.VirtualMachine(tvm.compile(module, "llvm"), tvm.cpu())
    return unpack(vm["main"](*map(to_tvm, inputs)))


def run_tuned(
    model: nn.Module, inputs: list[Tensor], keep_params: bool = False, **options: str
) -> object:
    import torch
    from tvm.relax.frontend.torch import from_fx

    types = [(x.shape, str(x.dtype)[6:]) for x in inputs]
    module = from_fx(torch.fx.symbolic_trace(model), types, keep_params_as_input=keep_params)
    return run_on_each(module, [inputs], **options)[0]


def run_dynamic(
    model: nn.Module, input_sets: list[list[Tensor]], keep_params: bool = False, **options: str
) -> list[object]:
    return run_on_each(to_relax(model, input_sets, keep_params), input_sets, **options)


def to_relax(model: nn.Module, input_sets: list[list[Tensor]], keep_params: bool = False) -> Any:
    import torch
    from tvm import tirx
    from tvm.relax.frontend.torch import from_fx

    # Dimensions that vary in step share a symbol.
    dims = [list(zip(*(x.shape for x in xs), strict=True)) for xs in zip(*input_sets, strict=True)]
    varying = sorted({sizes for shape in dims for sizes in shape if len(set(sizes)) > 1})
    symbols = {sizes: tirx.Var(f"n{i}", "int64") for i, sizes in enumerate(varying)}
    shapes = [[symbols.get(sizes, sizes[0]) for sizes in shape] for shape in dims]
    types = [(shape, str(x.dtype)[6:]) for shape, x in zip(shapes, input_sets[0], strict=True)]
    return from_fx(torch.fx.symbolic_trace(model), types, keep_params_as_input=keep_params)


def example(model: nn.Module, inputs: list[Tensor]) -> Any:
    import torch
    import tvm
    from tvm.relax.frontend.torch import from_fx

    mod = from_fx(torch.fx.symbolic_trace(model), [(t.shape, t.dtype) for t in inputs])
    vm = tvm.relax.VirtualMachine(tvm.compile(mod, target="llvm"), tvm.cpu())
    return vm["main"](*[tvm.runtime.from_dlpack(t.detach().contiguous()) for t in inputs])


EXAMPLE = Example(example, to_torch="torch.from_dlpack({})")
MANIFEST = manifest("fx", to_relax, run, run_tuned, run_dynamic, EXAMPLE)
