"""`torch.export`, lowered to Core ATen and run by eager kernels."""

from __future__ import annotations

import io
from copy import deepcopy
from functools import partial
from typing import TYPE_CHECKING, Any

from fuzzer.backends import speedups
from fuzzer.backends.base import Backend, Compile, Compiled, Inputs, Option, Stage, Template, Traits
from fuzzer.backends.manifest import Manifest
from fuzzer.backends.refusals import CAPTURE, Refusal, Refusals
from strategies.features import STRAIGHT_LINE, Feature

if TYPE_CHECKING:
    from torch import nn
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


# The statements of a template that make `program` from `input_sets`.
DYNAMIC_EXPORT = """\
shapes = torch.export.AdditionalInputs()
for inputs in input_sets:
    shapes.add(tuple(inputs))
program = torch.export.export(model, tuple(input_sets[-1]), dynamic_shapes=shapes)
"""
CALLS = """\
program = torch.export.export(model, {tuple}{settings})
program.run_decompositions().module()({args})"""


def compile_captured(model: nn.Module, examples: list[Inputs], **options: Any) -> Compiled:
    module = exported(model, examples, **options).module()
    return lambda inputs: module(*inputs)


def compile_model(model: nn.Module, examples: list[Inputs], **options: Any) -> Compiled:
    module = exported(model, examples, **options).run_decompositions().module()
    return lambda inputs: module(*inputs)


def compile_reloaded(model: nn.Module, examples: list[Inputs], **options: Any) -> Compiled:
    module = reloaded(exported(model, examples, **options).run_decompositions(), model)
    return lambda inputs: module(*inputs)


def reloaded(program: ExportedProgram, model: nn.Module) -> nn.Module:
    """Save and load a program. The model takes over the loaded buffers, where writes then show."""
    import torch

    torch.export.save(program, file := io.BytesIO())
    module = torch.export.load(io.BytesIO(file.getvalue())).module()
    model.load_state_dict(dict(module.named_buffers()), strict=False, assign=True)
    return module


def exported(model: nn.Module, examples: list[Inputs], **options: Any) -> ExportedProgram:
    """Export with static shapes for one example, and with dynamic ones for several."""
    import torch

    if len(examples) > 1:
        shapes: Any = torch.export.AdditionalInputs()
        for inputs in examples:
            shapes.add(tuple(inputs))
        options["dynamic_shapes"] = shapes
    return torch.export.export(model, tuple(examples[-1]), **options)


def check_guards(program: ExportedProgram, examples: list[Inputs]) -> None:
    """Raise if the program was exported for only some of the sizes. Translators drop its guards."""
    for inputs in deepcopy(examples) if len(examples) > 1 else ():
        deepcopy(program).module()(*inputs)


def stage(compile: Compile = compile_model) -> Stage:
    """Return PyTorch's part of a translator that starts from `torch.export`."""
    return Stage("export", CAPTURE_SOURCES + DECOMPOSITION_SOURCES, compile, is_shared=True)


def configure(reload: bool = False, **options: Any) -> Backend:
    decomposed = partial(compile_model, **options) if reload else None
    stages = [
        Stage("capture", CAPTURE_SOURCES, partial(compile_captured, **options), is_shared=True),
        Stage("decompositions", DECOMPOSITION_SOURCES, decomposed, is_shared=True),
    ]
    if reload:
        stages.append(Stage("serialisation", ("torch/_export/serde/", "torch/export/pt2_archive/")))
    features = FEATURES | {Feature.COMPLEX}
    template = Template(CALLS, DYNAMIC_EXPORT + "program.run_decompositions().module()({args})")
    return Backend(
        compile_reloaded if reload else compile_model,
        options,
        Traits(writes_back=True, keeps_structure=True, features=features, dynamic=True),
        stages=tuple(stages),
        refuses=Refusals(REFUSALS),
        speedups=speedups.EXPORT,
        forks=True,
        template=None if reload else template,
    )


MANIFEST = Manifest(
    configure,
    options=OPTIONS,
    variables=("TORCHDYNAMO_", "TORCHEXPORT_"),
    entry_point="torch.export",
)
