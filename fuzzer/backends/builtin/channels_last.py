"""The CPU's channels-last kernels, which are chosen by the strides of an operator's arguments."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from fuzzer.backends.base import Backend, Compiled, Inputs, Traits
from fuzzer.backends.manifest import Manifest

if TYPE_CHECKING:
    from torch import Tensor, nn


def compile_model(model: nn.Module, examples: list[Inputs]) -> Compiled:
    from torch.utils._python_dispatch import TorchDispatchMode

    class ChannelsLast(TorchDispatchMode):
        def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
            return call_channels_last(op, args, kwargs or {})

    def run(inputs: Inputs) -> Any:
        with ChannelsLast():  # type: ignore[no-untyped-call]
            return model(*inputs)

    return run


def call_channels_last(op: Any, args: Any, kwargs: Any) -> Any:
    """Each result keeps its ordinary strides, because a later view may rely on them."""
    import torch
    from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

    def channels_last(x: Tensor) -> Tensor:
        layout = {4: torch.channels_last, 5: torch.channels_last_3d}.get(x.dim())
        return x.contiguous(memory_format=layout) if layout else x

    def restrided(y: Any, like: Any) -> Any:
        alike = torch.is_tensor(y) and (y.shape, y.dtype) == (like.shape, like.dtype)
        return torch.empty_like(like).copy_(y) if alike else y

    has_images = any(torch.is_tensor(x) and x.dim() in (4, 5) for x in tree_leaves(args))
    aliases = any(argument.alias_info for argument in op._schema.arguments)
    # PyTorch checks the strides before it calls these, and they do not check again.
    assumes_strides = "attention" in op.name() or op is torch.ops.aten._unsafe_view.default
    if aliases or assumes_strides or not has_images:
        return op(*args, **kwargs)
    ordinary = op(*tree_map_only(torch.Tensor, torch.clone, args), **kwargs)
    results = op(*tree_map_only(torch.Tensor, channels_last, args), **kwargs)
    return tree_map(restrided, results, ordinary)


def configure() -> Backend:
    traits = Traits(writes_back=True, keeps_structure=True)
    return Backend(compile_model, traits=traits, forks=True)


MANIFEST = Manifest(configure, entry_point="torch.channels_last")
