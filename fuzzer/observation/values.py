"""Whatever a model returns, as a flat sequence of NumPy arrays, which are cheap to pickle."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass
from enum import Enum
from types import ModuleType
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils._pytree import SUPPORTED_NODES

Array = NDArray[Any]

_NUMPY_LACKS = {torch.bfloat16: torch.float32, torch.complex32: torch.complex64}
_OPAQUE = "…"


@dataclass(frozen=True)
class Value:
    """One leaf of a result."""

    dtype: str  # a tensor's dtype, or else the name of the Python type
    array: Array  # may be wider than `dtype`; holds text for what is not a number
    is_tensor: bool = True

    @property
    def is_text(self) -> bool:
        return self.array.dtype.kind == "U"

    @property
    def is_opaque(self) -> bool:
        """Whether it is an object of which only the type can be compared."""
        return self.is_text and self.array.shape == () and self.array.item() == _OPAQUE

    @property
    def type(self) -> str:
        return f"{self.dtype}{list(self.array.shape)}" if self.is_tensor else self.dtype

    def is_identical(self, other: "Value") -> bool:
        """Whether the two agree bit for bit, which is far quicker to tell than closeness."""
        same_type = self.dtype == other.dtype and self.array.shape == other.array.shape
        return same_type and self.array.tobytes() == other.array.tobytes()


def parts(result: Any, parents: tuple[Any, ...] = ()) -> Any:
    """A container's parts as a mapping or a sequence, or None for a leaf such as a `torch.Size`."""
    numeric = (torch.Tensor, np.ndarray, np.generic, torch.Size, int, float, complex)
    if isinstance(result, (*numeric, Enum, ModuleType)) or any(result is p for p in parents):
        return None
    if isinstance(result, (Mapping, tuple, list)):
        return result
    if is_dataclass(result) and not isinstance(result, type):
        return {field.name: getattr(result, field.name) for field in fields(result)}
    if node := SUPPORTED_NODES.get(type(result)):  # exporters flatten it in this order
        if node.flatten_with_keys_fn is None:
            return node.flatten_fn(result)[0]
        keyed = node.flatten_with_keys_fn(result)[0]
        return {str(key).strip(".[]'"): part for key, part in keyed}
    # Any other object counts by those of its attributes that hold tensors or numbers.
    state = {} if callable(result) else object.__getstate__(result)
    halves = state if isinstance(state, tuple) else (state,)  # the second holds the slots
    held = {
        name: part
        for half in halves
        for name, part in (half or {}).items()
        if any(isinstance(leaf, numeric) for leaf in leaves(part, (*parents, result)))
    }
    return held or None


def leaves(result: Any, parents: tuple[Any, ...] = ()) -> list[Any]:
    """The tensors and other values in a result, in order."""
    if isinstance(result, torch.Tensor) or (found := parts(result, parents)) is None:
        return [result]
    inner = (*parents, result)
    items = found.values() if isinstance(found, Mapping) else found
    return [leaf for part in items for leaf in leaves(part, inner)]


def tensor_leaves(result: Any) -> list[torch.Tensor]:
    return [leaf for leaf in leaves(result) if isinstance(leaf, torch.Tensor)]


def outline(result: Any, parents: tuple[Any, ...] = ()) -> str:
    """How the leaves of a result nest, as in `(_, {'loss': _})`. Lists count as tuples."""
    if isinstance(result, torch.Tensor) or (found := parts(result, parents)) is None:
        return "_"
    inner = (*parents, result)
    if isinstance(found, Mapping):
        return "{" + ", ".join(f"{k!r}: {outline(part, inner)}" for k, part in found.items()) + "}"
    return "(" + ", ".join(outline(part, inner) for part in found) + ")"


def names(result: Any) -> list[str | None]:
    """A name for each leaf, as in `hidden_states[2]`, or None if only positions lead to it."""

    def name(path: tuple[int | str, ...]) -> str:
        text = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
        return text[1:] if text.startswith(".") else f"output{text}"

    return [name(path) if str in map(type, path) else None for path in _paths(result, (), ())]


def _paths(
    result: Any, path: tuple[int | str, ...], parents: tuple[Any, ...]
) -> Iterator[tuple[int | str, ...]]:
    if isinstance(result, torch.Tensor) or (found := parts(result, parents)) is None:
        yield path
        return
    steps: Sequence[int | str]
    if isinstance(found, Mapping):
        steps, found = list(map(str, found)), found.values()
    else:  # named tuples have fields, and so have the results of functions such as `torch.max`
        steps = getattr(found, "__match_args__", None) or range(len(found))
    for step, part in zip(steps, found, strict=True):
        yield from _paths(part, (*path, step), (*parents, result))


def value_of(leaf: Any) -> Value:
    """A copy of a leaf, on the CPU."""
    match leaf:
        case torch.Tensor():
            return Value(str(leaf.dtype).removeprefix("torch."), _array_of(leaf))
        case np.ndarray() | np.generic() if leaf.dtype.kind != "O":
            # NumPy holds bfloat16 only as another package's opaque type.
            opaque = leaf.dtype.kind == "V"
            return Value(leaf.dtype.name, np.array(leaf, np.float32 if opaque else None))
        case torch.Size():
            return Value("Size", np.array(leaf, np.int64), is_tensor=False)
        case None | str() | bytes() | Enum() | torch.dtype():
            text = repr(leaf)
        case int() | float() | complex():
            return Value(type(leaf).__name__, np.array(leaf), is_tensor=False)
        case torch.device():
            text = "any"  # a backend has its own
        case _:
            text = _OPAQUE  # its own text may hold an address
    return Value(type(leaf).__name__, np.array(text), is_tensor=False)


def _array_of(tensor: torch.Tensor) -> Array:
    if wider := _NUMPY_LACKS.get(tensor.dtype):
        tensor = tensor.detach().cpu().to(wider)
    try:
        return tensor.numpy().copy()
    except (TypeError, RuntimeError):  # it is not plain memory on the CPU that NumPy can view
        tensor = tensor.detach().cpu()
    if tensor.layout != torch.strided:
        tensor = tensor.to_dense()
    if tensor.is_quantized:
        tensor = tensor.dequantize()
    if tensor.is_floating_point() and tensor.itemsize == 1:
        tensor = tensor.float()
    return tensor.numpy(force=True).copy()
