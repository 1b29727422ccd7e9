"""NNPACK's convolution in place of the ordinary one, wherever it applies."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from fuzzer.backends.base import Backend, Compiled, Inputs, Traits, UnavailableError
from fuzzer.backends.manifest import Manifest

if TYPE_CHECKING:
    from torch import Tensor, nn


def compile_model(model: nn.Module, examples: list[Inputs]) -> Compiled:
    import torch
    from torch.utils._python_dispatch import TorchDispatchMode

    class Nnpack(TorchDispatchMode):
        def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
            if op is torch.ops.aten.convolution.default and applies(*args):
                x, weight, bias, stride, padding = args[:5]
                return torch._nnpack_spatial_convolution(x, weight, bias, padding, stride)
            return op(*args, **kwargs or {})

    def run(inputs: Inputs) -> Any:
        with Nnpack():  # type: ignore[no-untyped-call]
            return model(*inputs)

    return run


def applies(x: Tensor, weight: Tensor, bias: Any, stride: Any, padding: Any, *rest: Any) -> bool:
    import torch

    dilation, transposed, _, groups = rest
    if x.dim() != 4 or x.dtype != torch.float32 or transposed or {*dilation, groups} != {1}:
        return False
    fits = all(pad < size <= 16 for pad, size in zip(padding * 2, weight.shape[2:], strict=False))
    # By design its result is contiguous, and its transforms spread a NaN over a whole tile.
    plain = all(t.numel() and t.is_contiguous() and t.isfinite().all() for t in (x, weight))
    return fits and plain and torch._nnpack_available()


def probe() -> dict[str, str]:
    import torch

    if not torch._nnpack_available():
        raise UnavailableError(
            f"It is not available in torch {torch.__version__} on this CPU. NNPACK needs a torch"
            " built with it, and a CPU with AVX2 or NEON."
        )
    return {}


def configure() -> Backend:
    traits = Traits(writes_back=True, keeps_structure=True)
    return Backend(compile_model, traits=traits, probe=probe, forks=True)


MANIFEST = Manifest(
    configure, needs=("torch._nnpack_available",), entry_point="torch._nnpack_spatial_convolution"
)
