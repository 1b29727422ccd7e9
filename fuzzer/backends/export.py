"""`torch.export`, lowered to Core ATen and run by eager kernels."""

import typing
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from fuzzer.backends.base import Backend, Stage, Traits
from fuzzer.backends.refusals import CAPTURE, Refusal, Refusals

REFUSALS = (
    *CAPTURE,
    Refusal("NotImplementedError"),
    # The program was exported for some of the sizes only, and says so.
    Refusal("AssertionError", text="^Guard failed"),
    Refusal("RuntimeError", text="^Runtime assertion failed|^Expected input at"),
)


def run(model: nn.Module, inputs: list[Tensor]) -> Any:
    program = torch.export.export(model, tuple(inputs))
    return program.run_decompositions().module()(*inputs)


def run_captured(model: nn.Module, inputs: list[Tensor]) -> Any:
    return torch.export.export(model, tuple(inputs)).module()(*inputs)


def run_dynamic(model: nn.Module, input_sets: list[list[Tensor]]) -> list[Any]:
    module = export_dynamic(model, input_sets).run_decompositions().module()
    return [module(*inputs) for inputs in input_sets]


def export_dynamic(
    model: nn.Module, input_sets: list[list[Tensor]]
) -> torch.export.ExportedProgram:
    shapes: Any = torch.export.AdditionalInputs()
    for inputs in input_sets:
        shapes.add(tuple(inputs))
    return torch.export.export(model, tuple(input_sets[-1]), dynamic_shapes=shapes)


@cache
def apply_speedups() -> None:
    """Spare each decomposition the bookkeeping that is two thirds of its time on a small program.

    None of it bears on the graph. Reproducers run without this.
    """
    from torch import _ops
    from torch._export import utils
    from torch.export import exported_program

    with suppress(AttributeError):  # another torch is only slower
        # Both depend only on which operators exist, and our programs register none.
        utils._materialize_cpp_cia_ops = cache(utils._materialize_cpp_cia_ops)
        utils._check_valid_to_preserve = cache(utils._check_valid_to_preserve)
        # It overrides hundreds of operators for each kind of device, and we export on the CPU.
        for keys in (
            exported_program._BACKEND_KEYS_TO_OVERRIDE,
            exported_program._AUTOGRAD_ALIAS_BACKEND_KEYS_TO_OVERRIDE,
        ):
            keys[:] = [key for key in keys if key.name.endswith(("CPU", "Meta"))]
        vars(_ops)["Callable"] = typing.Callable  # caches the annotations of each override


CAPTURED = Stage("capture", ("torch/export/", "torch/_export/"), run_captured, is_shared=True)
DECOMPOSED = Stage("decompositions", ("torch/_decomp/", "torch/_refs/"), run, is_shared=True)


def backend() -> Backend:
    apply_speedups()
    return Backend(
        "export",
        run,
        traits=Traits(writes_back=True, keeps_structure=True),
        run_dynamic=run_dynamic,
        stages=(CAPTURED, replace(DECOMPOSED, run=None)),
        refuses=Refusals(REFUSALS),
        forks=True,
    )
