"""PyTorch's own CPU kernels, where the reference takes oneDNN's."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from fuzzer.backends.base import Backend, Compiled, Inputs, Template, Traits, UnavailableError
from fuzzer.backends.manifest import Manifest

if TYPE_CHECKING:
    from torch import nn

CALLS = """\
with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
    model({args})"""


def compile_model(model: nn.Module, examples: list[Inputs]) -> Compiled:
    import torch

    def run(inputs: Inputs) -> Any:
        with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
            return model(*inputs)

    return run


def probe() -> dict[str, str]:
    import torch

    if not torch.backends.mkldnn.is_available():
        raise UnavailableError("This torch is built without oneDNN. Its x86 wheels have it.")
    return {}


def configure() -> Backend:
    traits = Traits(writes_back=True, keeps_structure=True)
    return Backend(
        compile_model,
        traits=traits,
        probe=probe,
        forks=True,
        template=Template(CALLS),
    )


MANIFEST = Manifest(configure, entry_point="torch.backends.mkldnn.flags(enabled=False)")
