"""`torch.cond` as its documentation defines it.

Even in eager mode the real one compiles its branches with Dynamo. That would make the compiler
its own reference, take a tenth of a second, and hide the branches from the oracle's replays.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor

Branch = Callable[..., Any]


def plain_cond(pred: Any, true_fn: Branch, false_fn: Branch, operands: Sequence[Any] = ()) -> Any:
    return true_fn(*operands) if pred else false_fn(*operands)


def checked_cond(pred: Any, true_fn: Branch, false_fn: Branch, operands: Sequence[Tensor]) -> Any:
    """Run both branches, and raise unless they keep to the documented restrictions."""
    first, second = results = true_fn(*operands), false_fn(*operands)
    if isinstance(pred, Tensor) and (pred.dtype != torch.bool or pred.numel() != 1):
        raise ValueError("the condition is not one boolean")
    if (first.dtype, first.shape) != (second.dtype, second.shape):
        raise ValueError("the branches differ in dtype or shape")
    if first.stride() != second.stride() or not first.is_contiguous():
        raise ValueError("the results of the branches are not laid out alike")
    if any(y._base is not None or y.is_set_to(x) for y in results for x in operands):
        raise ValueError("a branch returns an alias")
    return first if pred else second


def cond_replaced(by: Callable[..., Any] = plain_cond) -> AbstractContextManager[object]:
    return patch.object(torch, "cond", by)
