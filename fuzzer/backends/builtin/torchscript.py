"""TorchScript, by scripting or by tracing."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from functools import wraps
from typing import TYPE_CHECKING, Any

from fuzzer.backends.base import Backend, Example, Option, Run, Stage, Traits
from fuzzer.backends.manifest import Manifest, Setting
from fuzzer.backends.refusals import Refusal, Refusals

if TYPE_CHECKING:
    from torch import Tensor, nn

TRACER = (
    Refusal("NotImplementedError", text="can be frozen$"),
    Refusal("RuntimeError", text="Only tensors, lists, tuples of tensors|Tracer cannot infer type"),
    Refusal("RuntimeError", text="cannot be traced|cannot be understood by the tracer"),
    Refusal("TypeError", site="torch/jit/_trace.py"),  # a size is a tensor while it is traced
)
FRONTEND = (
    Refusal("NotImplementedError", text="can be frozen$"),
    Refusal("FrontendError"),
    Refusal("RuntimeError", site="torch/jit/_recursive.py"),
    Refusal("RuntimeError", text="Input must be of ints, floats, or bools"),  # tuples, in a literal
)
OPTIONS = (Option("freeze", (False, True)),)


def run_script(model: nn.Module, inputs: list[Tensor], freeze: bool = False) -> Any:
    import torch

    return optimised(torch.jit.script(model), inputs, freeze)(*inputs)


def run_trace(model: nn.Module, inputs: list[Tensor], freeze: bool = False) -> Any:
    import torch

    with rehearsal(model, inputs) as copies:
        traced = torch.jit.trace(model, copies, check_trace=False, strict=False)
    return optimised(traced, inputs, freeze)(*inputs)


def optimised(module: Any, inputs: list[Tensor], freeze: bool) -> Any:
    """Run a module once, since the executor optimises only after it has profiled a run."""
    import torch

    with rehearsal(module, inputs) as copies:
        if freeze:
            module.training = False  # not `eval()`, which would change the submodules too
            module = torch.jit.freeze(module)
        module(*copies)
    return module


@contextmanager
def rehearsal(model: nn.Module, inputs: list[Tensor]) -> Iterator[tuple[Tensor, ...]]:
    """Yield copies of the inputs for an extra run, and then undo its writes to the model."""
    state = [x.untyped_storage() for x in (*model.parameters(), *model.buffers())]
    before = [storage.clone() for storage in state]
    yield deepcopy(tuple(x.detach() if hasattr(x, "detach") else x for x in inputs))
    for storage, saved in zip(state, before, strict=True):
        storage.copy_(saved)


def for_inference(run: Run) -> Run:
    """Return `run`, made to refuse a model that freezing would switch out of training mode."""

    @wraps(run)
    def guard(model: nn.Module, inputs: list[Tensor], **settings: Any) -> Any:
        if model.training and "training" in type(model).forward.__code__.co_names:
            raise NotImplementedError("only a model in eval mode can be frozen")
        return run(model, inputs, **settings)

    return guard


def example_script(model: nn.Module, inputs: list[Tensor]) -> Any:
    import torch

    return torch.jit.script(model)(*inputs)


def example_trace(model: nn.Module, inputs: list[Tensor]) -> Any:
    import torch

    traced = torch.jit.trace(model, tuple(t.clone() for t in inputs), check_trace=False)
    return traced(*inputs)


TRACED = Stage("tracer", run=run_trace, is_shared=True, needs=("torch.jit.trace",))


def configure(mode: str = "script", freeze: bool = False) -> Backend:
    run = run_script if mode == "script" else run_trace
    return Backend(
        "torchscript",
        for_inference(run) if freeze else run,
        {"freeze": True} if freeze else {},
        Traits(writes_back=True),
        options=OPTIONS,
        refuses=Refusals(FRONTEND if mode == "script" else TRACER),
        forks=True,
        example=Example(example_script if mode == "script" else example_trace),
    )


MANIFEST = Manifest(
    configure,
    needs=("torch.jit.script", "torch.jit.trace", "torch.jit.freeze"),
    options=OPTIONS,
    settings=(Setting("mode", ("script", "trace")),),
    variables=("PYTORCH_JIT", "PYTORCH_TENSOREXPR"),
    entry_point="torch.jit",
)
