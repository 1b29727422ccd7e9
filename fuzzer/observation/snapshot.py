"""Gives every run of a user's model the inputs and weights of its first run.

Seeding does not reach everything: `np.random.default_rng()`, a clock or a file may differ each
time. So the first run saves its values, and later runs overwrite those of theirs that differ. The
file is mapped into memory, so a model that is the same each time costs one comparison.
"""

import os
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten, tree_unflatten

from fuzzer.observation.values import leaves
from strategies.errors import InputError
from strategies.semantics.call import is_ordinary

_NUMBERS = (bool, int, float, complex)


def share_values(
    folder: Path, module: ModuleType, model: nn.Module, input_sets: list[list[Any]]
) -> list[list[Any]]:
    """Save the values of a first run, or give them to a later one. Returns the inputs to use."""
    file = folder / f"{module.__name__}.pt"  # the name stands for the source
    tensors = dict(_tensors(module, model, input_sets))
    given, structure = tree_flatten(input_sets)
    numbers = {i: leaf for i, leaf in enumerate(given) if type(leaf) in _NUMBERS}
    if not file.exists():
        _save({name: _described(tensor) for name, tensor in tensors.items()}, numbers, file)
        return input_sets

    saved, saved_numbers = torch.load(file, mmap=True, weights_only=True)
    unmatched = sorted(saved.keys() ^ tensors.keys())
    if unmatched or saved_numbers.keys() != numbers.keys():
        what = unmatched[0] if unmatched else "a number among the inputs"
        raise InputError(f"{what} is there in one run and not in the next; seed what decides that")
    for name, tensor in tensors.items():
        _restore(tensor, *saved[name])
    if saved_numbers == numbers:
        return input_sets
    return list(tree_unflatten([saved_numbers.get(i, x) for i, x in enumerate(given)], structure))


def _tensors(
    module: ModuleType, model: nn.Module, input_sets: list[list[Any]]
) -> Iterator[tuple[str, Tensor]]:
    """The inputs, the tensors that the model's modules hold, and the file's global tensors."""
    held = {f"input {i}": leaf for i, leaf in enumerate(leaves(input_sets))}
    for path, part in model.named_modules(prefix="model"):
        own = dict([*part._parameters.items(), *part._buffers.items(), *vars(part).items()])
        held |= {f"{path}.{name}": value for name, value in own.items()}
    held |= vars(module)
    for name, value in held.items():
        items = value if isinstance(value, list | tuple) else [value]
        for i, item in enumerate(items):
            if isinstance(item, np.ndarray) and item.flags.carray and item.dtype.kind in "biufc":
                item = torch.from_numpy(item)
            if type(item) in (Tensor, nn.Parameter) and is_ordinary(item):
                yield (f"{name}[{i}]" if items is value else name), item


def _described(tensor: Tensor) -> tuple[Tensor, tuple[Any, ...]]:
    """All the bytes under a tensor, and how it views them. Views of one storage save it once."""
    data = torch.empty(0, dtype=torch.uint8).set_(tensor.untyped_storage())
    return data, (tensor.dtype, tensor.storage_offset(), tuple(tensor.shape), tensor.stride())


def _save(tensors: dict[str, Any], numbers: dict[int, Any], file: Path) -> None:
    partial = file.with_suffix(f".{os.getpid()}")
    try:
        torch.save((tensors, numbers), partial)
    except (OSError, RuntimeError) as error:
        advice = "set TMPDIR to a folder with more room"
        raise InputError(f"its weights cannot be saved in {file.parent}; {advice}") from error
    partial.replace(file)


def _restore(tensor: Tensor, data: Tensor, view: tuple[Any, ...]) -> None:
    ours, our_view = _described(tensor)
    if our_view != view or len(ours) != len(data):
        dtype, *layout = view
        tensor.data = torch.empty(0, dtype=dtype).set_(data.untyped_storage(), *layout)
    elif not _as_words(ours).equal(_as_words(data)):
        ours.copy_(data)


def _as_words(data: Tensor) -> Tensor:
    """The same bytes as fewer and wider elements, which are quicker to compare."""
    return data.view(torch.int64) if len(data) and len(data) % 8 == 0 else data
