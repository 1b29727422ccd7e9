"""TorchScript, by scripting or by tracing."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from functools import wraps
from typing import TYPE_CHECKING, Any

from fuzzer.backends.base import Backend, Compile, Compiled, Inputs, Option, Stage, Template, Traits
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

CALLS = {
    "script": "torch.jit.script(model)({args})",
    "trace": "torch.jit.trace(model, {tuple:t.clone()}, check_trace=False)({args})",
}


def compile_script(model: nn.Module, examples: list[Inputs], freeze: bool = False) -> Compiled:
    import torch

    return optimised(torch.jit.script(model), examples[0], freeze)


def compile_trace(model: nn.Module, examples: list[Inputs], freeze: bool = False) -> Compiled:
    import torch

    with rehearsal(model, examples[0]) as copies:
        traced = torch.jit.trace(model, copies, check_trace=False, strict=False)
    return optimised(traced, examples[0], freeze)


def optimised(module: Any, example: Inputs, freeze: bool) -> Compiled:
    """Run a module once, since the executor optimises only after it has profiled a run."""
    import torch

    with rehearsal(module, example) as copies:
        if freeze:
            module.training = False  # not `eval()`, which would change the submodules too
            module = torch.jit.freeze(module)
        module(*copies)
    return lambda inputs: module(*inputs)


@contextmanager
def rehearsal(model: nn.Module, inputs: list[Tensor]) -> Iterator[tuple[Tensor, ...]]:
    """Yield copies of the inputs for an extra run, and then undo its writes to the model."""
    state = [x.untyped_storage() for x in (*model.parameters(), *model.buffers())]
    before = [storage.clone() for storage in state]
    yield deepcopy(tuple(x.detach() if hasattr(x, "detach") else x for x in inputs))
    for storage, saved in zip(state, before, strict=True):
        storage.copy_(saved)


def for_inference(compile: Compile) -> Compile:
    """Return `compile`, made to refuse a model that freezing would switch out of training mode."""

    @wraps(compile)
    def guard(model: nn.Module, examples: list[Inputs], **settings: Any) -> Compiled:
        if model.training and "training" in type(model).forward.__code__.co_names:
            raise NotImplementedError("only a model in eval mode can be frozen")
        return compile(model, examples, **settings)

    return guard


TRACED = Stage("tracer", compile=compile_trace, is_shared=True, needs=("torch.jit.trace",))


def configure(mode: str = "script", freeze: bool = False) -> Backend:
    compile = compile_script if mode == "script" else compile_trace
    return Backend(
        for_inference(compile) if freeze else compile,
        {"freeze": True} if freeze else {},
        Traits(writes_back=True),
        refuses=Refusals(FRONTEND if mode == "script" else TRACER),
        forks=True,
        template=None if freeze else Template(CALLS[mode]),
    )


MANIFEST = Manifest(
    configure,
    needs=("torch.jit.script", "torch.jit.trace", "torch.jit.freeze"),
    options=OPTIONS,
    settings=(Setting("mode", ("script", "trace")),),
    variables=("PYTORCH_JIT", "PYTORCH_TENSOREXPR"),
    entry_point="torch.jit",
)
