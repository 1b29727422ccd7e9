"""PyTorch's own CPU kernels, where the reference takes oneDNN's."""

from typing import Any

import torch
from torch import Tensor, nn

from fuzzer.backends.base import Backend, Traits, UnavailableError


def run(model: nn.Module, inputs: list[Tensor]) -> Any:
    with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
        return model(*inputs)


def backend() -> Backend:
    if not torch.backends.mkldnn.is_available():
        raise UnavailableError("This torch is built without oneDNN. Its x86 wheels have it.")
    traits = Traits(writes_back=True, keeps_structure=True)
    return Backend("onednn-off", run, traits=traits, forks=True)
