"""What the backends that go through `torch.compile` share."""

from __future__ import annotations

import os
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial, wraps
from importlib import import_module
from typing import TYPE_CHECKING, Any

from fuzzer.backends import graph_passes
from fuzzer.backends.base import (
    Compile,
    Compiled,
    Inputs,
    Option,
    Stage,
    Template,
    Traits,
    UnavailableError,
)
from strategies.features import ALL_FEATURES

if TYPE_CHECKING:
    from torch import nn

TRAITS = Traits(
    writes_back=True,
    keeps_structure=True,
    keeps_aliasing=True,
    trains=True,
    features=ALL_FEATURES,
    dynamic=True,
)
DYNAMIC = Option("dynamic", (False, True), cost=3)
VARIABLES = ("TORCHDYNAMO_", "TORCH_COMPILE_", "TORCHINDUCTOR_", "PYTORCH_TENSORIFY_")
OFF_SWITCHES = ("TORCHDYNAMO_DISABLE", "TORCH_COMPILE_DISABLE")
_NO_CACHED_GRAPHS = """\
import uuid
torch.compiler.config.cache_key_tag = uuid.uuid4().hex  # ignore cached graphs
"""

# The stages before Inductor, by the `torch.compile` backend that stops after each.
STAGES = {
    "eager": Stage("dynamo", ("torch/_dynamo/variables/",), is_shared=True),
    "aot_eager": Stage(
        "aot",
        (
            "torch/_functorch/_aot_autograd/",
            "torch/_subclasses/",
            "torch/_decomp/",
            "torch/_refs/",
            "torch/_meta_registrations.py",
        ),
        is_shared=True,
    ),
    "aot_eager_decomp_partition": Stage(
        "decompositions",
        ("torch/_inductor/decomposition.py", "torch/_decomp/", "torch/_refs/"),
        is_shared=True,
    ),
}
PASSES = Stage(
    "graph-passes",
    ("torch/_inductor/fx_passes/", "torch/_inductor/freezing"),
    is_shared=True,
    is_quick=True,
    watch_rewrites=graph_passes.watch_rewrites,
)
# These parts hold the rules. The rest, such as the pattern matcher, only runs them, and would
# outrank them as a location because it runs far more lines.
_RULES = "fx_passes/ decomposition lowering mkldnn freezing kernel/ codegen/ cpp_builder"
_LOOPS = "graph.py ir.py scheduler dependencies sizevars index_propagation"
INDUCTOR = Stage(
    "inductor", tuple(f"torch/_inductor/{part}" for part in f"{_RULES} {_LOOPS}".split())
)


def compile_model(model: nn.Module, examples: list[Inputs], **settings: Any) -> Compiled:
    import torch
    from torch._inductor import config

    torch.compiler.reset()
    compiled = torch.compile(model, fullgraph=getattr(model, "fullgraph", True), **settings)
    shapes = [[getattr(x, "shape", ()) for x in xs] for xs in zip(*examples, strict=True)]

    def run(inputs: Inputs) -> Any:
        for x, seen in zip(inputs, shapes, strict=True):
            for dim, sizes in enumerate(zip(*seen, strict=True)):
                if len(set(sizes)) > 1:
                    torch._dynamo.maybe_mark_dynamic(x, dim)
        # Dynamo reads some options as it traces, such as freezing.
        with config.patch(settings.get("options", {})):
            return compiled(*inputs)

    return run


def template(settings: Mapping[str, Any], caches_graphs: bool = False) -> Template:
    fresh = _NO_CACHED_GRAPHS if caches_graphs else ""
    symbolic = "" if "dynamic" in settings else ", dynamic=True"
    return Template(
        fresh + "torch.compile(model, fullgraph=True{settings})({args})",
        f"{fresh}compiled = torch.compile(model, fullgraph=True{{settings}}{symbolic})\n"
        "compiled({args})",
    )


def stages(compile: Compile = compile_model, **settings: Any) -> list[Stage]:
    """Return the stages before Inductor's code generator, for these keywords of `torch.compile`.

    The stages that PyTorch shares get none of Inductor's `mode` and `options`.
    """

    def stopping(stage: Stage, **keywords: Any) -> Stage:
        return replace(stage, compile=partial(compiling(compile), **keywords))

    shared = {name: settings[name] for name in settings.keys() - {"mode", "options"}}
    return [
        *(stopping(stage, backend=backend, **shared) for backend, stage in STAGES.items()),
        stopping(PASSES, backend=graph_passes.compile_graph, **settings),
    ]


def compiling(compile: Compile) -> Compile:
    """Return `compile`, made to refuse if Dynamo compiled nothing. Scripts print `compile` alone.

    That happens if a model sets the stance "force_eager", for example. Comparing eager with eager
    would then pass whatever the compiler's bugs.
    """

    def checked(run: Compiled, inputs: Inputs) -> Any:
        from torch._dynamo import convert_frame

        outputs = run(inputs)
        if not convert_frame.FRAME_COUNTER:  # `torch.compiler.reset` sets it to zero
            raise NotImplementedError("torch.compile compiled nothing, and ran the model in eager")
        return outputs

    @wraps(compile)
    def guard(*arguments: Any, **settings: Any) -> Compiled:
        return partial(checked, compile(*arguments, **settings))

    return guard


@contextmanager
def empty_graph_cache() -> Iterator[None]:
    """Hide the graphs that were cached earlier. They outlive a rebuild under the same version."""
    from torch.compiler import config

    with config.patch(cache_key_tag=secrets.token_hex(8)):  # type: ignore[attr-defined]
        yield


def start() -> tuple[str, ...]:
    """Import what many compiles import on first use and the canary does not, before any fork."""
    for module in ("sympy.physics.units", "torch.distributed.tensor.experimental"):
        with suppress(ImportError):  # torch may be built without `distributed`
            import_module(module)
    return ()


def off_switch() -> str | None:
    """Return the environment variable that turns `torch.compile` off, if one is set."""
    return next((name for name in OFF_SWITCHES if os.environ.get(name) == "1"), None)


def probe() -> dict[str, str]:
    if name := off_switch():
        raise UnavailableError(f"{name}=1 is set, so torch.compile compiles nothing. Unset it.")
    return {}
