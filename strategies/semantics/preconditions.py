"""Requirements on arguments that eager does not always check. Each returns what is wrong.

They are given the arguments of an ATen operator, or those of the Python function that calls it.
"""

from collections.abc import Mapping
from typing import Any

import torch

Arguments = Mapping[str, Any]


def positive_steps(given: Arguments) -> str | None:
    for name in ("kernel_size", "stride", "dilation", "groups"):
        value = given.get(name)
        sizes = value if isinstance(value, (tuple, list)) else (value,)
        if any(size is not None and size <= 0 for size in sizes):
            return f"its {name} is not positive"
    return None


def fractional_momentum(given: Arguments) -> str | None:
    return None if 0 <= (given.get("momentum") or 0) <= 1 else "its momentum is not between 0 and 1"


def ordered_offsets(given: Arguments) -> str | None:
    offsets, indices = given.get("offsets"), given.get("indices", given.get("self"))
    if offsets is None or not offsets.numel():
        return None
    if given.get("include_last_offset") and offsets[-1] != len(indices):
        return "its last offset is not the number of indices"
    return "its offsets go back" if (offsets.diff() < 0).any() else None


def one_value_for_each_key(given: Arguments) -> str | None:
    is_even = given["key"].shape[-2] == given["value"].shape[-2]
    return None if is_even else "its keys and values differ in number"


def one_target_for_each_sample(given: Arguments) -> str | None:
    target = given["target"]
    is_batch = not target.is_floating_point() and target.dim() == given["self"].dim()
    return "it has a batch of targets for one sample" if is_batch else None


def regular_matrix(given: Arguments) -> str | None:
    """Eager checks only for a pivot of exactly zero, which is a matter of rounding."""
    matrix = given.get("A", given.get("self"))
    if matrix is None or not matrix.numel() or not matrix.isfinite().all():
        return None
    if matrix.dim() < 2 or not (matrix.is_floating_point() or matrix.is_complex()):
        return None  # Eager does check these.
    sizes = torch.linalg.svdvals(matrix.detach().to(torch.complex128))
    is_singular = (sizes[..., -1] <= sizes[..., 0] * torch.finfo(matrix.dtype).eps).any()
    return "its matrix is singular to working precision" if is_singular else None


def whole_floats(given: Arguments) -> str | None:
    """The low bits of a float depend on rounding, and no tolerance holds for them alone."""
    tensor = given["self"]
    splits = tensor.is_floating_point() and given["dtype"].itemsize < tensor.itemsize
    return "it splits a float into parts" if splits else None
