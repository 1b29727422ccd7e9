"""`torch.export`, lowered to Core ATen and run by eager kernels."""

from __future__ import annotations

import io
from functools import partial
from typing import TYPE_CHECKING, Any

from fuzzer.backends import speedups
from fuzzer.backends.base import Backend, Option, Run, Stage, Traits, static
from fuzzer.backends.manifest import Manifest
from fuzzer.backends.refusals import CAPTURE, Refusal, Refusals
from strategies.features import STRAIGHT_LINE, Feature

if TYPE_CHECKING:
    from torch import Tensor, nn
    from torch.export import ExportedProgram

REFUSALS = (
    *CAPTURE,
    Refusal("NotImplementedError"),
    # The program was exported for some of the sizes only, and says so.
    Refusal("AssertionError", text="^Guard failed"),
    Refusal("RuntimeError", text="^Runtime assertion failed|^Expected input at"),
)
# A graph that is exported once cannot follow Python inputs, or other strides in a later call.
FEATURES = STRAIGHT_LINE | {Feature.SIZES, Feature.CONTROL_FLOW}
OPTIONS = (Option("strict", (False, True), cost=1.5), Option("reload", (False, True), cost=2))
CAPTURE_SOURCES = ("torch/export/", "torch/_export/")
DECOMPOSITION_SOURCES = ("torch/_decomp/", "torch/_refs/")


def run(model: nn.Module, inputs: list[Tensor], **options: Any) -> Any:
    import torch

    program = torch.export.export(model, tuple(inputs), **options)
    return program.run_decompositions().module()(*inputs)


def run_dynamic(model: nn.Module, input_sets: list[list[Tensor]], **options: Any) -> list[Any]:
    module = export_dynamic(model, input_sets, **options).run_decompositions().module()
    return [module(*inputs) for inputs in input_sets]


def run_reloaded(model: nn.Module, inputs: list[Tensor], **options: Any) -> Any:
    import torch

    program = torch.export.export(model, tuple(inputs), **options)
    return reloaded(program.run_decompositions(), model)(*inputs)


def run_dynamic_reloaded(model: nn.Module, input_sets: list[list[Tensor]], **options: Any) -> Any:
    module = reloaded(export_dynamic(model, input_sets, **options).run_decompositions(), model)
    return [module(*inputs) for inputs in input_sets]


def reloaded(program: ExportedProgram, model: nn.Module) -> nn.Module:
    """Save and load a program. The model takes over the loaded buffers, where writes then show."""
    import torch

    torch.export.save(program, file := io.BytesIO())
    module = torch.export.load(io.BytesIO(file.getvalue())).module()
    model.load_state_dict(dict(module.named_buffers()), strict=False, assign=True)
    return module


def export_dynamic(
    model: nn.Module, input_sets: list[list[Tensor]], **options: Any
) -> ExportedProgram:
    import torch

    shapes: Any = torch.export.AdditionalInputs()
    for inputs in input_sets:
        shapes.add(tuple(inputs))
    return torch.export.export(model, tuple(input_sets[-1]), dynamic_shapes=shapes, **options)


def exported(model: nn.Module, input_sets: list[list[Tensor]], **options: Any) -> ExportedProgram:
    """Export with static shapes for one set of inputs, and with dynamic ones for several."""
    import torch

    if len(input_sets) > 1:
        return export_dynamic(model, input_sets, **options)
    return torch.export.export(model, tuple(input_sets[0]), **options)


def run_captured(model: nn.Module, input_sets: list[list[Tensor]], **options: Any) -> list[Any]:
    module = exported(model, input_sets, **options).module()
    return [module(*inputs) for inputs in input_sets]


def run_decomposed(model: nn.Module, input_sets: list[list[Tensor]], **options: Any) -> list[Any]:
    module = exported(model, input_sets, **options).run_decompositions().module()
    return [module(*inputs) for inputs in input_sets]


def stage(run_dynamic: Run = run_decomposed) -> Stage:
    """Return PyTorch's part of a translator that starts from `torch.export`."""
    sources = CAPTURE_SOURCES + DECOMPOSITION_SOURCES
    return Stage("export", sources, static(run_dynamic), is_shared=True, run_dynamic=run_dynamic)


def configure(reload: bool = False, **options: Any) -> Backend:
    captured, decomposed = partial(run_captured, **options), partial(run_decomposed, **options)
    stages = [Stage("capture", CAPTURE_SOURCES, static(captured), True, captured)]
    if reload:
        stages += [
            Stage("decompositions", DECOMPOSITION_SOURCES, static(decomposed), True, decomposed),
            Stage("serialisation", ("torch/_export/serde/", "torch/export/pt2_archive/")),
        ]
    else:
        stages += [Stage("decompositions", DECOMPOSITION_SOURCES, is_shared=True)]
    return Backend(
        "export",
        run_reloaded if reload else run,
        options,
        Traits(writes_back=True, keeps_structure=True, features=FEATURES | {Feature.COMPLEX}),
        run_dynamic_reloaded if reload else run_dynamic,
        stages=tuple(stages),
        options=OPTIONS,
        refuses=Refusals(REFUSALS),
        speedups=speedups.EXPORT,
        forks=True,
    )


MANIFEST = Manifest(
    configure,
    options=OPTIONS,
    variables=("TORCHDYNAMO_", "TORCHEXPORT_"),
    entry_point="torch.export",
)
