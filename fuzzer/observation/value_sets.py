"""Puts other values into a subject's inputs, so that one compile serves several sets of them."""

from collections.abc import Iterable

import torch
from torch import Tensor

from fuzzer.backends.base import Inputs
from fuzzer.subject import ValueSet
from strategies.program.storage import Storage


def value_set(inputs: Iterable[Tensor]) -> ValueSet:
    return tuple(Storage.of(0, tensor).data for tensor in inputs)


def fill(inputs: Inputs, values: ValueSet) -> None:
    """Give the inputs these values. Their shapes, strides and aliasing stay as they are."""
    for tensor, data in zip(inputs, values, strict=False):
        if data:
            overwrite(tensor, torch.frombuffer(bytearray(data), dtype=tensor.dtype))


def overwrite(tensor: Tensor, values: Tensor) -> None:
    """Copy values into a tensor, even one that is expanded or requires a gradient."""
    stored = tuple(slice(None) if stride else slice(1) for stride in tensor.stride())
    tensor.data[stored] = values.reshape(tensor.shape)[stored]
