"""`torch.export`, lowered to Core ATen and run by eager kernels."""

from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from fuzzer.backend import Backend, Traits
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
def spare_rescans() -> None:
    """Each decomposition scans all of torch's operators once for each namespace: half its time.

    The scan only loads operators that are not loaded yet, and our programs register none.
    """
    from torch._export import utils

    utils._materialize_cpp_cia_ops = cache(utils._materialize_cpp_cia_ops)


def backend() -> Backend:
    spare_rescans()
    return Backend(
        "export",
        run,
        traits=Traits(writes_back=True, keeps_structure=True),
        run_dynamic=run_dynamic,
        stages={"capture": run_captured},
        last_stage="decompositions",
        refuses=Refusals(REFUSALS),
        forks=True,
    )
