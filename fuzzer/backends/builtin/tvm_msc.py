"""TVM's own round trip, MSC: torch to an MSC graph, and back to generated torch.

No installable wheel has MSC. This was run once, on TVM 0.19.0 built from source, and is not in CI.
"""

from __future__ import annotations

from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING

from fuzzer.backends.base import Backend, Compiled, Inputs, UnavailableError
from fuzzer.backends.capture import guarded
from fuzzer.backends.manifest import Manifest, Setting
from fuzzer.backends.tvm import compiled
from fuzzer.backends.tvm.refusals import refuses

if TYPE_CHECKING:
    from torch import nn


def compile_model(model: nn.Module, examples: list[Inputs], route: str = "direct") -> Compiled:
    import torch
    from tvm.contrib.msc.framework.torch.codegen import to_torch
    from tvm.contrib.msc.framework.torch.frontend.translate import from_torch
    from tvm.runtime.container import String
    from tvm.runtime.object import Object, _new_object

    types = [(list(x.shape), str(x.dtype)[6:]) for x in examples[0]]
    options = {"via_relax": False} if route == "relay" else {}  # versions after 0.19 lack it
    graph, weights = from_torch(model, types, **options)
    # MSC saves its weights under TVM's strings, which `torch.load` has rejected since torch 2.6.
    with torch.serialization.safe_globals([String, Object, _new_object]):
        generated = to_torch(graph, weights)
    generated.train(all(part.training for part in model.modules()))
    return lambda inputs: generated(*inputs) if graph.get_inputs() else generated()


def configure(route: str = "direct") -> Backend:
    return Backend(
        guarded(compile_model, "fx") if route == "direct" else compile_model,
        {"route": route},
        refuses=refuses,
        start=partial(start, route),
    )


def start(route: str) -> tuple[str, ...]:
    version = import_module("tvm").__version__
    require("tvm.contrib.msc", f"TVM {version} has no MSC: build 0.23 or older with USE_MSC=ON")
    if import_module("tvm").get_global_func("msc.core.BuildFromRelax", allow_missing=True) is None:
        raise UnavailableError(f"TVM {version} was built without MSC: build it with USE_MSC=ON")
    if route == "relay":
        require("tvm.relay", f"TVM {version} has no Relay: build 0.19 or older with USE_MSC=ON")
    return ()


def require(module: str, otherwise: str) -> None:
    try:
        import_module(module)
    except ImportError as error:
        raise UnavailableError(otherwise) from error


MANIFEST = Manifest(
    configure,
    compiled.PACKAGES,
    settings=(Setting("route", ("direct", "relay")),),
    environment=compiled.ENVIRONMENT,
    variables=compiled.VARIABLES,
    entry_point="tvm.contrib.msc",
)
