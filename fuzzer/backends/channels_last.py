"""The CPU's channels-last kernels, which are chosen by the strides of an operator's arguments."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from fuzzer.backends.base import Backend, Traits


class ChannelsLast(TorchDispatchMode):
    """Each result keeps its ordinary strides, which a view further on may rely on."""

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        images = any(torch.is_tensor(x) and x.dim() in (4, 5) for x in tree_leaves(args))
        aliases = any(argument.alias_info for argument in op._schema.arguments)
        # PyTorch calls these only after a look at the strides, on which they then rely.
        trusts = "attention" in op.name() or op is torch.ops.aten._unsafe_view.default
        if aliases or trusts or not images:
            return op(*args, **kwargs)
        ordinary = op(*tree_map_only(Tensor, Tensor.clone, args), **kwargs)
        results = op(*tree_map_only(Tensor, channels_last, args), **kwargs)
        return tree_map(restrided, results, ordinary)


def restrided(y: Any, like: Any) -> Any:
    alike = torch.is_tensor(y) and (y.shape, y.dtype) == (like.shape, like.dtype)
    return torch.empty_like(like).copy_(y) if alike else y


def channels_last(x: Tensor) -> Tensor:
    layout = {4: torch.channels_last, 5: torch.channels_last_3d}.get(x.dim())
    return x.contiguous(memory_format=layout) if layout else x


def run(model: nn.Module, inputs: list[Tensor]) -> Any:
    with ChannelsLast():  # type: ignore[no-untyped-call]
        return model(*inputs)


def backend() -> Backend:
    traits = Traits(writes_back=True, keeps_structure=True)
    return Backend("channels-last", run, traits=traits, forks=True)
