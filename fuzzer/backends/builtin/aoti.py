"""AOTInductor on the CPU: export, compile to a package, load the package and run it."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from fuzzer.backends import dynamo, speedups
from fuzzer.backends.base import Backend, Compiled, Inputs, Stage, Template, Traits
from fuzzer.backends.builtin import export, inductor
from fuzzer.backends.builtin.export import check_guards, exported
from fuzzer.backends.manifest import THREADS, Manifest, Setting
from fuzzer.backends.refusals import Refusals
from fuzzer.backends.spec import positive_integer

if TYPE_CHECKING:
    from torch import nn

OPTIONS = (inductor.FREEZING, THREADS)


CALLS = """\
package = torch._inductor.aoti_compile_and_package(torch.export.export(model, {tuple}))
torch._inductor.aoti_load_package(package)({args})"""


def compile_model(model: nn.Module, examples: list[Inputs], options: Any = ()) -> Compiled:
    from torch._inductor import aoti_compile_and_package, aoti_load_package

    program = exported(model, examples)
    check_guards(program, examples)
    with TemporaryDirectory() as folder:
        path = f"{folder}/model.pt2"
        aoti_compile_and_package(program, package_path=path, inductor_configs=dict(options))
        loaded = aoti_load_package(path)
    # The package would write to its own copy of the buffers.
    if buffers := {k: v for k, v in model.named_buffers() if k in loaded.get_constant_fqns()}:
        loaded.load_constants(buffers, check_full_update=False, user_managed=True)
    return lambda inputs: loaded(*inputs)


def compile_exported(model: nn.Module, examples: list[Inputs], **settings: Any) -> Compiled:
    """Give the exported program to `torch.compile`, which shares most stages with AOTInductor."""
    return dynamo.compile_model(exported(model, examples).module(), examples, **settings)


def stage(shared: Stage, **settings: Any) -> Stage:
    return replace(shared, compile=partial(compile_exported, **settings))


def configure(threads: int | None = None, **rest: Any) -> Backend:
    settings = inductor.compile_settings(**rest)
    return Backend(
        compile_model,
        settings,
        Traits(writes_back=True, keeps_structure=True, features=export.FEATURES, dynamic=True),
        stages=(
            export.stage(export.compile_captured),
            *(stage(dynamo.STAGES[name], backend=name) for name in list(dynamo.STAGES)[1:]),
            stage(dynamo.INDUCTOR, **settings),
            Stage("aoti", (*dynamo.INDUCTOR.sources, "torch/export/pt2_archive/")),
        ),
        threads=threads,
        refuses=Refusals(export.REFUSALS + inductor.REFUSALS),
        speedups=speedups.AOTI,
        start=dynamo.start,
        probe=lambda: inductor.probe(settings) | {"c++": inductor.cpp_compiler()},
        forks=True,
        uses_dynamo=True,
        template=None if settings else Template(CALLS),
    )


MANIFEST = Manifest(
    configure,
    options=OPTIONS,
    settings=(Setting("threads", (1,), positive_integer), inductor.ANY_OPTION),
    variables=(*inductor.VARIABLES, "AOT_INDUCTOR_", "AOTI_", "TORCHEXPORT_"),
    entry_point="torch._inductor.aoti_compile_and_package",
)
