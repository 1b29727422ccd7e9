"""AOTInductor on the CPU: export, compile to a package, load the package and run it."""

from __future__ import annotations

from copy import deepcopy
from dataclasses import replace
from functools import partial
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from fuzzer.backends import dynamo, speedups
from fuzzer.backends.base import Backend, Example, Stage, Traits, static
from fuzzer.backends.builtin import export, inductor
from fuzzer.backends.builtin.export import export_dynamic
from fuzzer.backends.manifest import THREADS, Manifest, Setting
from fuzzer.backends.refusals import Refusals
from fuzzer.backends.spec import positive_integer

if TYPE_CHECKING:
    from torch import Tensor, nn
    from torch.export import ExportedProgram

OPTIONS = (inductor.FREEZING, THREADS)


def run(model: nn.Module, inputs: list[Tensor], **settings: Any) -> Any:
    import torch

    return run_packaged(torch.export.export(model, tuple(inputs)), model, [inputs], **settings)[0]


def run_dynamic(model: nn.Module, input_sets: list[list[Tensor]], **settings: Any) -> list[Any]:
    program = export_dynamic(model, input_sets)
    # The module raises on sizes outside its guards, which the package leaves out.
    for inputs in input_sets:
        deepcopy(program).module()(*deepcopy(inputs))
    return run_packaged(program, model, input_sets, **settings)


def run_packaged(
    program: ExportedProgram, model: nn.Module, input_sets: list[list[Tensor]], options: Any = ()
) -> list[Any]:
    from torch._inductor import aoti_compile_and_package, aoti_load_package

    with TemporaryDirectory() as folder:
        path = f"{folder}/model.pt2"
        aoti_compile_and_package(program, package_path=path, inductor_configs=dict(options))
        loaded = aoti_load_package(path)
    # The package would write to its own copy of the buffers.
    if buffers := {k: v for k, v in model.named_buffers() if k in loaded.get_constant_fqns()}:
        loaded.load_constants(buffers, check_full_update=False, user_managed=True)
    return [loaded(*inputs) for inputs in input_sets]


def example(model: nn.Module, inputs: list[Tensor]) -> Any:
    import torch

    package = torch._inductor.aoti_compile_and_package(torch.export.export(model, tuple(inputs)))
    return torch._inductor.aoti_load_package(package)(*inputs)


def run_compiled(model: nn.Module, input_sets: list[list[Tensor]], **settings: Any) -> list[Any]:
    """Give the exported program to `torch.compile`, which shares most stages with AOTInductor."""
    return dynamo.run_dynamic(export.exported(model, input_sets).module(), input_sets, **settings)


def stage(shared: Stage, **settings: Any) -> Stage:
    run = partial(run_compiled, **settings)
    return replace(shared, run=static(run), run_dynamic=run)


def configure(threads: int | None = None, **rest: Any) -> Backend:
    settings = inductor.compile_settings(**rest)
    return Backend(
        "aoti",
        run,
        settings,
        Traits(writes_back=True, keeps_structure=True, features=export.FEATURES),
        run_dynamic,
        stages=(
            export.stage(export.run_captured),
            *(stage(dynamo.STAGES[name], backend=name) for name in list(dynamo.STAGES)[1:]),
            stage(dynamo.INDUCTOR, **settings),
            Stage("aoti", (*dynamo.INDUCTOR.sources, "torch/export/pt2_archive/")),
        ),
        options=OPTIONS,
        threads=threads,
        refuses=Refusals(export.REFUSALS + inductor.REFUSALS),
        speedups=speedups.AOTI,
        start=dynamo.start,
        probe=lambda: inductor.probe(settings) | {"c++": inductor.cpp_compiler()},
        forks=True,
        uses_dynamo=True,
        example=Example(example),
    )


MANIFEST = Manifest(
    configure,
    options=OPTIONS,
    settings=(Setting("threads", (1,), positive_integer), inductor.ANY_OPTION),
    variables=(*inductor.VARIABLES, "AOT_INDUCTOR_", "AOTI_", "TORCHEXPORT_"),
    entry_point="torch._inductor.aoti_compile_and_package",
)
