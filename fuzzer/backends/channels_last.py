"""The CPU's channels-last kernels, which are chosen by the strides of an operator's arguments."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from fuzzer.backend import Backend, Traits


class ChannelsLast(TorchDispatchMode):
    """Converts around each call, as a view further on may need the strides that it had."""

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if any(argument.alias_info for argument in op._schema.arguments) or "_unsafe_view" in str(
            op
        ):
            return op(*args, **kwargs)
        converted = tree_map_only(Tensor, channels_last, args)
        return tree_map_only(Tensor, Tensor.contiguous, op(*converted, **kwargs))


def channels_last(x: Tensor) -> Tensor:
    layout = {4: torch.channels_last, 5: torch.channels_last_3d}.get(x.dim())
    return x.contiguous(memory_format=layout) if layout else x


def run(model: nn.Module, inputs: list[Tensor]) -> Any:
    with ChannelsLast():
        return model(*inputs)


def backend() -> Backend:
    traits = Traits(writes_back=True, keeps_structure=True)
    return Backend("channels-last", run, traits=traits, forks=True)
