"""TorchScript, by scripting or by tracing."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import Any, Literal

import torch
from torch import Tensor, nn

from fuzzer.backends.base import Backend, Stage, Traits
from fuzzer.backends.refusals import Refusal, Refusals

TRACER = (
    Refusal("RuntimeError", text="Only tensors, lists, tuples of tensors|Tracer cannot infer type"),
    Refusal("RuntimeError", text="cannot be traced|cannot be understood by the tracer"),
    Refusal("TypeError", site="torch/jit/_trace.py"),  # a size is a tensor while it is traced
)
FRONTEND = (
    Refusal("FrontendError"),
    Refusal("RuntimeError", site="torch/jit/_recursive.py"),
    Refusal("RuntimeError", text="Input must be of ints, floats, or bools"),  # tuples, in a literal
)


def run_script(model: nn.Module, inputs: list[Tensor]) -> Any:
    return warmed(torch.jit.script(model), inputs)(*inputs)


def run_trace(model: nn.Module, inputs: list[Tensor]) -> Any:
    with rehearsal(model, inputs) as copies:
        traced = torch.jit.trace(model, copies, check_trace=False, strict=False)
    return warmed(traced, inputs)(*inputs)


def warmed(module: nn.Module, inputs: list[Tensor]) -> nn.Module:
    """The executor profiles a first run, and only then optimises."""
    with rehearsal(module, inputs) as copies:
        module(*copies)
    return module


@contextmanager
def rehearsal(model: nn.Module, inputs: list[Tensor]) -> Iterator[tuple[Tensor, ...]]:
    """Yields copies of the inputs for an extra run, and then undoes its writes to the model."""
    state = [x.untyped_storage() for x in (*model.parameters(), *model.buffers())]
    before = [storage.clone() for storage in state]
    yield deepcopy(tuple(x.detach() if torch.is_tensor(x) else x for x in inputs))
    for storage, saved in zip(state, before, strict=True):
        storage.copy_(saved)


TRACED = Stage("tracer", run=run_trace, is_shared=True)


def backend(*, mode: Literal["script", "trace"] = "script") -> Backend:
    return Backend(
        "torchscript",
        run_script if mode == "script" else run_trace,
        traits=Traits(writes_back=True),
        refuses=Refusals(FRONTEND if mode == "script" else TRACER),
        forks=True,
    )
