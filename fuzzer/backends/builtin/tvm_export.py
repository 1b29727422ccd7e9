"""TVM through torch.export: import with `from_exported_program`, build for LLVM, run on the VM."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from fuzzer.backends.base import Compiled, Inputs, Template
from fuzzer.backends.builtin.export import DYNAMIC_EXPORT, exported
from fuzzer.backends.capture import compacted
from fuzzer.backends.tvm.compiled import manifest, on_vm

if TYPE_CHECKING:
    from torch import nn

IMPORTS = "import tvm\nfrom tvm.relax.frontend.torch import from_exported_program\n"
IMPORTING = Template(
    IMPORTS + "mod = from_exported_program(torch.export.export(model, {tuple:t.contiguous()}))\n",
    IMPORTS + DYNAMIC_EXPORT + "mod = from_exported_program(program)\n",
    "flat",
    "torch.from_dlpack({})",
)


def compile_model(
    model: nn.Module, examples: list[Inputs], keep_params: bool = False, **options: str
) -> Compiled:
    return on_vm(to_relax(model, examples, keep_params), **options)


def to_relax(model: nn.Module, examples: list[Inputs], keep_params: bool = False) -> Any:
    from tvm.relax.frontend.torch import from_exported_program

    program = exported(model, [compacted(inputs) for inputs in examples])
    return from_exported_program(program, keep_params_as_input=keep_params)


MANIFEST = manifest("export", to_relax, compile_model, IMPORTING)
