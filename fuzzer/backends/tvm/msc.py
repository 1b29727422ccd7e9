"""TVM's own round trip, MSC: torch to an MSC graph, and back to generated torch.

NEVER RUN. No installable wheel has MSC, so this follows the source of TVM 0.19 and 0.23.
"""

from importlib import import_module
from typing import Literal

import torch

from fuzzer.backends.base import Backend, UnavailableError
from fuzzer.backends.tvm.capture import guarded
from fuzzer.backends.tvm.refusals import refuses


def run(model: torch.nn.Module, inputs: list[torch.Tensor], route: str = "direct") -> object:
    from tvm.contrib.msc.framework.torch.codegen import to_torch
    from tvm.contrib.msc.framework.torch.frontend.translate import from_torch

    types = [(list(x.shape), str(x.dtype)[6:]) for x in inputs]
    options = {"via_relax": False} if route == "relay" else {}  # the keyword left with Relay
    graph, weights = from_torch(model, types, **options)
    generated = to_torch(graph, weights).train(all(part.training for part in model.modules()))
    return generated(*inputs) if graph.get_inputs() else generated()


def backend(route: Literal["direct", "relay"] = "direct") -> Backend:
    version = import_module("tvm").__version__
    require("tvm.contrib.msc", f"TVM {version} has no MSC: build 0.23 or older with USE_MSC=ON")
    if import_module("tvm").get_global_func("msc.core.BuildFromRelax", allow_missing=True) is None:
        raise UnavailableError(f"TVM {version} was built without MSC: build it with USE_MSC=ON")
    if route == "relay":
        require("tvm.relay", f"TVM {version} has no Relay: build 0.19 or older with USE_MSC=ON")
    return Backend(
        name="tvm-msc",
        run=guarded(run, "fx") if route == "direct" else run,
        settings={"route": route},
        refuses=refuses,
    )


def require(module: str, otherwise: str) -> None:
    try:
        import_module(module)
    except ImportError as error:
        raise UnavailableError(otherwise) from error
