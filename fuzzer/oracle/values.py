"""Whatever a model returns, as a flat sequence of NumPy arrays, which are cheap to pickle."""

from collections.abc import Mapping
from dataclasses import dataclass, is_dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

Array = NDArray[Any]

_NUMPY_LACKS = {torch.bfloat16: torch.float32, torch.complex32: torch.complex64}


@dataclass(frozen=True)
class Value:
    """One leaf of a result."""

    dtype: str  # a tensor's dtype, or else the name of the Python type
    array: Array  # may be wider than `dtype`; holds text for what is no number
    is_tensor: bool = True

    @property
    def is_text(self) -> bool:
        return self.array.dtype.kind == "U"

    @property
    def type(self) -> str:
        return f"{self.dtype}{list(self.array.shape)}" if self.is_tensor else self.dtype

    def is_identical(self, other: "Value") -> bool:
        """Bit for bit, which is far quicker to tell than whether two values are close."""
        same_type = (self.dtype, self.array.shape) == (other.dtype, other.array.shape)
        return same_type and self.array.tobytes() == other.array.tobytes()


def leaves(result: Any) -> list[Any]:
    """The tensors and other values in a result, in order. A `torch.Size` is one value."""
    if is_dataclass(result):
        result = vars(result)
    if isinstance(result, Mapping):
        result = list(result.values())
    if isinstance(result, tuple | list) and not isinstance(result, torch.Size):
        return [leaf for part in result for leaf in leaves(part)]
    return [result]


def outline(result: Any) -> str:
    """How the leaves of a result nest, as in `(_, {'loss': _})`. Lists count as tuples."""
    if is_dataclass(result):
        result = vars(result)
    if isinstance(result, Mapping):
        return "{" + ", ".join(f"{key!r}: {outline(part)}" for key, part in result.items()) + "}"
    if isinstance(result, tuple | list) and not isinstance(result, torch.Size):
        return "(" + ", ".join(map(outline, result)) + ")"
    return "_"


def value_of(leaf: Any) -> Value:
    """A copy of a leaf, on the CPU."""
    match leaf:
        case torch.Tensor():
            return Value(str(leaf.dtype).removeprefix("torch."), _array_of(leaf))
        case np.ndarray() | np.generic():
            # NumPy holds bfloat16 only as another package's opaque type.
            opaque = leaf.dtype.kind == "V"
            return Value(leaf.dtype.name, np.array(leaf, np.float32 if opaque else None))
        case torch.Size():
            return Value("Size", np.array(leaf, np.int64), is_tensor=False)
        case int() | float() | complex():
            return Value(type(leaf).__name__, np.array(leaf), is_tensor=False)
        case None | str() | torch.dtype():
            return Value(type(leaf).__name__, np.array(repr(leaf)), is_tensor=False)
    # The text of any other object may hold an address or a device, so only its type counts.
    return Value(type(leaf).__name__, np.array("…"), is_tensor=False)


def _array_of(tensor: torch.Tensor) -> Array:
    tensor = tensor.detach().cpu()
    if tensor.layout != torch.strided:
        tensor = tensor.to_dense()
    if tensor.is_quantized:
        tensor = tensor.dequantize()
    if tensor.is_floating_point() and tensor.itemsize == 1:
        tensor = tensor.float()
    return tensor.to(_NUMPY_LACKS.get(tensor.dtype, tensor.dtype)).numpy(force=True).copy()
