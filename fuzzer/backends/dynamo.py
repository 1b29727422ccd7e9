"""What the backends that go through `torch.compile` share."""

from __future__ import annotations

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial, wraps
from importlib import import_module
from typing import TYPE_CHECKING, Any

from fuzzer.backends import graph_passes
from fuzzer.backends.base import Option, Run, Stage, Traits, UnavailableError
from strategies.features import ALL_FEATURES

if TYPE_CHECKING:
    from torch import Tensor, nn

TRAITS = Traits(
    writes_back=True, keeps_structure=True, keeps_aliasing=True, trains=True, features=ALL_FEATURES
)
DYNAMIC = Option("dynamic", (False, True), cost=3)
VARIABLES = ("TORCHDYNAMO_", "TORCH_COMPILE_", "TORCHINDUCTOR_", "PYTORCH_TENSORIFY_")
OFF_SWITCHES = ("TORCHDYNAMO_DISABLE", "TORCH_COMPILE_DISABLE")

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
    options=("dynamic", "freezing"),
    watch_rewrites=graph_passes.watch_rewrites,
)
# These parts hold the rules. The rest, such as the pattern matcher, only runs them, and would
# outrank them as a location because it runs far more lines.
_RULES = "fx_passes/ decomposition lowering mkldnn freezing kernel/ codegen/ cpp_builder"
_LOOPS = "graph.py ir.py scheduler dependencies sizevars index_propagation"
INDUCTOR = Stage(
    "inductor", tuple(f"torch/_inductor/{part}" for part in f"{_RULES} {_LOOPS}".split())
)


def run(model: nn.Module, inputs: list[Tensor], **settings: Any) -> Any:
    import torch
    from torch._inductor import config

    torch.compiler.reset()
    compiled = torch.compile(model, fullgraph=getattr(model, "fullgraph", True), **settings)
    # Dynamo reads some options as it traces, such as freezing.
    with config.patch(settings.get("options", {})):
        return compiled(*inputs)


def run_dynamic(model: nn.Module, input_sets: list[list[Tensor]], **settings: Any) -> list[Any]:
    import torch
    from torch._inductor import config

    torch.compiler.reset()
    for tensors in zip(*input_sets, strict=True):
        for dim, sizes in enumerate(zip(*(getattr(x, "shape", ()) for x in tensors), strict=True)):
            if len(set(sizes)) > 1:
                for x in tensors:
                    torch._dynamo.maybe_mark_dynamic(x, dim)
    compiled = torch.compile(model, fullgraph=getattr(model, "fullgraph", True), **settings)
    with config.patch(settings.get("options", {})):
        return [compiled(*inputs) for inputs in input_sets]


def stages(run: Run = run, run_dynamic: Run = run_dynamic, **settings: Any) -> list[Stage]:
    """Return the stages before Inductor's code generator, for these keywords of `torch.compile`.

    The stages that PyTorch shares get none of Inductor's `mode` and `options`.
    """

    def stopping(stage: Stage, **keywords: Any) -> Stage:
        return replace(
            stage,
            run=partial(compiling(run), **keywords),
            run_dynamic=partial(compiling(run_dynamic), **keywords),
        )

    shared = {name: settings[name] for name in settings.keys() - {"mode", "options"}}
    return [
        *(stopping(stage, backend=backend, **shared) for backend, stage in STAGES.items()),
        stopping(PASSES, backend=graph_passes.compile_graph, **settings),
    ]


def compiling(run: Run) -> Run:
    """Return `run`, made to refuse if Dynamo compiled nothing. Reproducers print `run` alone.

    That happens if a model sets the stance "force_eager", for example. Comparing eager with eager
    would then pass whatever the compiler's bugs.
    """

    @wraps(run)
    def guard(*arguments: Any, **settings: Any) -> Any:
        from torch._dynamo import convert_frame

        outputs = run(*arguments, **settings)
        if not convert_frame.FRAME_COUNTER:  # `torch.compiler.reset` sets it to zero
            raise NotImplementedError("torch.compile compiled nothing, and ran the model in eager")
        return outputs

    return guard


@contextmanager
def empty_graph_cache() -> Iterator[None]:
    """Hide the graphs that were cached earlier. They outlive a rebuild under the same version."""
    from torch.compiler import config

    before, config.cache_key_tag = config.cache_key_tag, secrets.token_hex(8)
    try:
        yield
    finally:
        config.cache_key_tag = before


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
