"""`torch.compile` up to AOTAutograd: functionalised graphs, run by eager kernels."""

from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from fuzzer.backends.base import Backend, Stage, Traits
from fuzzer.backends.refusals import CAPTURE, Refusals


def run(model: nn.Module, inputs: list[Tensor], backend: str = "aot_eager") -> Any:
    torch.compiler.reset()
    return torch.compile(model, backend=backend, fullgraph=True)(*inputs)


def run_dynamic(model: nn.Module, input_sets: list[list[Tensor]]) -> list[Any]:
    torch.compiler.reset()
    mark_dynamic(input_sets)
    compiled = torch.compile(model, backend="aot_eager", fullgraph=True)
    return [compiled(*inputs) for inputs in input_sets]


def mark_dynamic(input_sets: list[list[Tensor]]) -> None:
    for tensors in zip(*input_sets, strict=True):
        for dim, sizes in enumerate(zip(*(getattr(x, "shape", ()) for x in tensors), strict=True)):
            if len(set(sizes)) > 1:
                for x in tensors:
                    torch._dynamo.maybe_mark_dynamic(x, dim)


DYNAMO = Stage(
    "dynamo", ("torch/_dynamo/variables/",), partial(run, backend="eager"), is_shared=True
)
AOT = Stage(
    "aot",
    (
        "torch/_functorch/_aot_autograd/",
        "torch/_subclasses/",
        "torch/_decomp/",
        "torch/_refs/",
        "torch/_meta_registrations.py",
    ),
    run,
    is_shared=True,
)


def backend() -> Backend:
    return Backend(
        "aot-eager",
        run,
        traits=Traits(writes_back=True, keeps_structure=True, trains=True),
        run_dynamic=run_dynamic,
        stages=(DYNAMO, replace(AOT, run=None)),
        refuses=Refusals(CAPTURE),
        forks=not torch.cuda.is_available(),  # Dynamo opens a context on any GPU that it finds
    )
