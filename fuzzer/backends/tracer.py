"""The programs that backends which start from `torch.jit.trace` cannot take."""

from functools import wraps
from typing import Any

from fuzzer.backends.base import Compile, Compiled, Inputs
from fuzzer.backends.refusals import Refusal

# A translator is not to blame for a program that never reaches it.
UNTRACEABLE = (Refusal("NotImplementedError"), Refusal("Exception", site="torch/jit/_trace.py"))
# A run that writes to these buffers does not read them, so its outputs are still right.
STATISTICS = ("running_mean", "running_var", "num_batches_tracked")


def stateless(compile: Compile) -> Compile:
    """Return `compile`, made to refuse a model with state. Scripts print `compile` alone.

    Tracing runs the model, and the translator then stores each buffer as that run has left it.
    """

    @wraps(compile)
    def guard(model: Any, examples: list[Inputs], **settings: Any) -> Compiled:
        import torch

        if not all(map(torch.is_tensor, examples[0])):
            raise NotImplementedError("a traced graph takes only tensors")
        buffers = [x for name, x in model.named_buffers() if not name.endswith(STATISTICS)]
        versions = [x._version for x in buffers]
        compiled = compile(model, examples, **settings)
        if versions != [x._version for x in buffers]:
            raise NotImplementedError("the model writes to a buffer, and the graph has no state")
        return compiled

    return guard
