"""Recognises the failures that PyTorch's own `__torch_function__` path causes.

Tracers, compilers and `torch.device(...)` all see calls through it. A few of PyTorch's functions
lose an argument on that path, and no backend is to blame for those.
"""

from collections.abc import Callable
from typing import Any

from torch import nn
from torch.overrides import TorchFunctionMode

from fuzzer.backends.base import Backend, Stage, uncompiled
from fuzzer.observation.observe import BackendError, observe
from fuzzer.run.runner import Runner
from fuzzer.subject import Subject
from fuzzer.tracing import Execution, tracing
from fuzzer.triggers.symptom import symptom_of
from fuzzer.verdict import Verdict

TORCH_FUNCTION = Stage(
    "torch-function",
    ("torch/nn/functional.py", "torch/functional.py", "torch/_tensor.py"),
    is_shared=True,
)


class _PassThrough(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return func(*args, **kwargs or {})


def under_torch_function(runner: Runner, subject: Subject, verdict: Verdict) -> Execution | None:
    """Return what ran, if eager goes wrong in the same way under a mode that changes nothing."""
    execution: Execution = {}

    def run(model: nn.Module, inputs: list[Any]) -> Any:
        nonlocal execution
        with tracing(TORCH_FUNCTION.sources) as execution, _PassThrough():
            return model(*inputs)

    eager = Backend(uncompiled(run), traits=runner.traits, is_reference=True)
    try:
        observed = observe(subject, eager)
    except BackendError:
        return None
    found = runner.reference(subject).judge(observed, runner.traits)
    return execution if symptom_of(found) == symptom_of(verdict) else None
