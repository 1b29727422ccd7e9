"""TVM through torch.fx: trace, import with `from_fx`, build for LLVM, run on the Relax VM."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from fuzzer.backends.base import Compiled, Inputs, Template
from fuzzer.backends.tvm.compiled import manifest, on_vm

if TYPE_CHECKING:
    from torch import nn

CALLS = """\
import tvm
from tvm.relax.frontend.torch import from_fx
mod = from_fx(torch.fx.symbolic_trace(model), {list:(t.shape, t.dtype)})
"""


def compile_model(
    model: nn.Module, examples: list[Inputs], keep_params: bool = False, **options: str
) -> Compiled:
    return on_vm(to_relax(model, examples, keep_params), **options)


def to_relax(model: nn.Module, examples: list[Inputs], keep_params: bool = False) -> Any:
    import torch
    from tvm import tirx
    from tvm.relax.frontend.torch import from_fx

    # Dimensions that vary in step share a symbol.
    dims = [list(zip(*(x.shape for x in xs), strict=True)) for xs in zip(*examples, strict=True)]
    varying = sorted({sizes for shape in dims for sizes in shape if len(set(sizes)) > 1})
    symbols = {sizes: tirx.Var(f"n{i}", "int64") for i, sizes in enumerate(varying)}
    shapes = [[symbols.get(sizes, sizes[0]) for sizes in shape] for shape in dims]
    types = [(shape, str(x.dtype)[6:]) for shape, x in zip(shapes, examples[0], strict=True)]
    return from_fx(torch.fx.symbolic_trace(model), types, keep_params_as_input=keep_params)


IMPORTING = Template(CALLS, to_torch="torch.from_dlpack({})")
MANIFEST = manifest("fx", to_relax, compile_model, IMPORTING)
