"""What the backends that start from `torch.jit.trace` cannot take."""

from functools import wraps
from typing import Any

import torch
from torch import Tensor, nn

from fuzzer.backends.base import Run
from fuzzer.backends.refusals import Refusal

# A translator is not to blame for a program that never reaches it.
UNTRACEABLE = (Refusal("NotImplementedError"), Refusal("Exception", site="torch/jit/_trace.py"))
# A run that writes to these does not read them.
STATISTICS = ("running_mean", "running_var", "num_batches_tracked")


def stateless(run: Run) -> Run:
    """`run`, behind checks that only ever refuse. Reproducers print `run` alone.

    A translator stores each buffer as the trace has left it, which is one run too late.
    """

    @wraps(run)
    def guard(model: nn.Module, inputs: list[Tensor]) -> Any:
        if not all(map(torch.is_tensor, inputs)):
            raise NotImplementedError("a traced graph takes only tensors")
        buffers = [x for name, x in model.named_buffers() if not name.endswith(STATISTICS)]
        versions = [x._version for x in buffers]
        outputs = run(model, inputs)
        if versions != [x._version for x in buffers]:
            raise NotImplementedError("the model writes to a buffer, and the graph has no state")
        return outputs

    return guard
