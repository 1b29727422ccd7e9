"""TVM through torch.export: import with `from_exported_program`, build for LLVM, run on the VM."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from fuzzer.backends.base import Example
from fuzzer.backends.builtin.export import export_dynamic, exported
from fuzzer.backends.capture import compact
from fuzzer.backends.tvm.compiled import manifest, run_on_each, to_tvm, unpack

if TYPE_CHECKING:
    from torch import Tensor, nn


def run(model: nn.Module, inputs: list[Tensor]) -> object:
    import torch
    import tvm
    from tvm.relax.frontend.torch import from_exported_program

    program = torch.export.export(model, tuple(map(compact, inputs)))
    module = from_exported_program(program)
    vm = tvm.relax.VirtualMachine(tvm.compile(module, "llvm"), tvm.cpu())
    return unpack(vm["main"](*map(to_tvm, inputs)))


def run_tuned(
    model: nn.Module, inputs: list[Tensor], keep_params: bool = False, **options: str
) -> object:
    import torch
    from tvm.relax.frontend.torch import from_exported_program

    program = torch.export.export(model, tuple(map(compact, inputs)))
    module = from_exported_program(program, keep_params_as_input=keep_params)
    return run_on_each(module, [inputs], **options)[0]


def run_dynamic(
    model: nn.Module, input_sets: list[list[Tensor]], keep_params: bool = False, **options: str
) -> list[object]:
    from tvm.relax.frontend.torch import from_exported_program

    program = export_dynamic(model, [[compact(x) for x in inputs] for inputs in input_sets])
    module = from_exported_program(program, keep_params_as_input=keep_params)
    return run_on_each(module, input_sets, **options)


def to_relax(model: nn.Module, input_sets: list[list[Tensor]], keep_params: bool = False) -> Any:
    from tvm.relax.frontend.torch import from_exported_program

    program = exported(model, [[compact(x) for x in inputs] for inputs in input_sets])
    return from_exported_program(program, keep_params_as_input=keep_params)


def example(model: nn.Module, inputs: list[Tensor]) -> Any:
    import torch
    import tvm
    from tvm.relax.frontend.torch import from_exported_program

    mod = from_exported_program(torch.export.export(model, tuple(t.contiguous() for t in inputs)))
    vm = tvm.relax.VirtualMachine(tvm.compile(mod, target="llvm"), tvm.cpu())
    return vm["main"](*[tvm.runtime.from_dlpack(t.detach().contiguous()) for t in inputs])


def example_dynamic(model: nn.Module, input_sets: list[list[Tensor]]) -> Any:
    import tvm
    from tvm.relax.frontend.torch import from_exported_program

    mod = from_exported_program(export_dynamic(model, input_sets))
    vm = tvm.relax.VirtualMachine(tvm.compile(mod, target="llvm"), tvm.cpu())
    return [vm["main"](*map(tvm.runtime.from_dlpack, inputs)) for inputs in input_sets]


EXAMPLE = Example(example, example_dynamic, "flat", "torch.from_dlpack({})")
MANIFEST = manifest("export", to_relax, run, run_tuned, run_dynamic, EXAMPLE)
