"""Renders arguments and tensors as Python source."""

import base64
import math
import zlib
from collections.abc import Callable

import torch

from strategies.program.model import Argument, Leaf, Ref, Shape, Slice, contiguous_strides
from strategies.program.storage import Storage

MAX_LITERALS = 64  # A longer storage is written as a pattern or as compressed bytes.
# `torch.tensor` infers these dtypes from its literals.
_INFERRED = (torch.float32, torch.int64, torch.bool)

Namer = Callable[[Ref], str]


def argument(value: Argument, name: Namer) -> str:
    match value:
        case Ref():
            return name(value)
        case tuple() if len(value) == 1:
            return f"({items(value, name)},)"
        case tuple():
            return f"({items(value, name)})" if value else "()"
        case Slice(start, stop, step):
            bounds = (start, stop) if step is None else (start, stop, step)
            return ":".join("" if bound is None else argument(bound, name) for bound in bounds)
        case float():
            return _float(value)
    return "..." if value is Ellipsis else repr(value)


def subscripted(variable: str, ref: Ref) -> str:
    """Render a reference, given the variable that holds all the results of its call."""
    return variable + "".join(f"[{index}]" for index in ref.path)


def items(value: Argument, name: Namer) -> str:
    """Render a tuple without its parentheses, as in `x.view(2, 3)` and `x[0, 1:]`."""
    if isinstance(value, tuple) and value:
        return ", ".join(argument(item, name) for item in value)
    return argument(value, name)


def tensor(leaf: Leaf, shared: str | None = None) -> str:
    """Return an expression that builds the leaf's tensor, with its strides and offset.

    If other leaves view the same storage, `shared` names the variable that holds it.
    """
    if shared is None and leaf.is_compact:
        return storage(leaf.storage, leaf.shape)
    if shared is None and (permuted := _as_permuted(leaf)):
        return permuted
    offset = f", {leaf.offset}" if leaf.offset else ""
    flat = shared or storage(leaf.storage, (leaf.storage.size,))
    return f"{flat}.as_strided({leaf.shape}, {leaf.strides}{offset})"


def _as_permuted(leaf: Leaf) -> str | None:
    """Return the leaf as a contiguous tensor with reordered dimensions, if it is one."""
    order = sorted(range(len(leaf.shape)), key=lambda dim: -leaf.strides[dim])
    shape = tuple(leaf.shape[dim] for dim in order)
    is_dense = tuple(leaf.strides[dim] for dim in order) == contiguous_strides(shape) and all(shape)
    if not is_dense or len(shape) < 2 or leaf.offset or leaf.storage.size != math.prod(shape):
        return None
    dims = tuple(map(order.index, range(len(order))))
    return storage(leaf.storage, shape) + (".t()" if dims == (1, 0) else f".permute{dims}")


def storage(values: Storage, shape: Shape) -> str:
    """Return an expression that builds a contiguous tensor of this shape from the storage."""
    if not values.size:
        return f"torch.zeros({shape}, dtype={values.dtype})"
    if values.size <= MAX_LITERALS:
        return _tensor_literal(values.tensor(), shape)
    pattern = values.pattern()
    if len(pattern) <= MAX_LITERALS:
        text = _tensor_literal(pattern, (len(pattern),))
    else:
        packed = base64.b64encode(zlib.compress(values.data)).decode()
        buffer = f"bytearray(zlib.decompress(base64.b64decode({packed!r})))"
        text = f"torch.frombuffer({buffer}, dtype={values.dtype}).clone()"
    if len(pattern) != values.size:
        text += f".repeat({-(-values.size // len(pattern))})"
        text += f"[:{values.size}].clone()" if values.size % len(pattern) else ""
    return text if len(shape) == 1 else f"{text}.reshape{shape}"


def _tensor_literal(flat: torch.Tensor, shape: Shape) -> str:
    texts = _elements(flat)
    nested = len(shape) <= 2  # With more levels of brackets, the shape is hard to read.
    for size in reversed(shape if nested else (len(texts),)):
        texts = [f"[{', '.join(texts[i : i + size])}]" for i in range(0, len(texts), size)]
    dtype = "" if flat.dtype in _INFERRED else f", dtype={flat.dtype}"
    return f"torch.tensor({texts[0]}{dtype}){'' if nested else f'.reshape{shape}'}"


def _elements(flat: torch.Tensor) -> list[str]:
    if flat.is_complex():
        parts = zip(_elements(flat.real), _elements(flat.imag), strict=True)
        return [f"complex({real}, {imaginary})" for real, imaginary in parts]
    if flat.is_floating_point():
        return [_float(value) for value in _shortest(flat)]
    return [str(value) for value in flat.tolist()]


def _shortest(flat: torch.Tensor) -> list[float]:
    """Return short decimal numbers that round to exactly these values in the tensor's dtype."""
    exact: list[float] = flat.tolist()
    shortest = exact.copy()
    pending = [i for i, value in enumerate(exact) if math.isfinite(value)]
    for digits in range(3, 10):
        if not pending:
            break
        rounded = [float(f"{exact[i]:.{digits}g}") for i in pending]
        restored = torch.tensor(rounded, dtype=flat.dtype).tolist()
        for i, short, back in zip(pending, rounded, restored, strict=True):
            if back == exact[i]:
                shortest[i] = short
        pending = [i for i, back in zip(pending, restored, strict=True) if back != exact[i]]
    return shortest


def _float(value: float) -> str:
    if math.isfinite(value):
        return repr(value)
    return "torch.nan" if math.isnan(value) else "torch.inf" if value > 0 else "-torch.inf"
