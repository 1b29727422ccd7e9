"""Limits the memory and the number of operators that an eager run may use."""

from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from strategies.eager.dispatch import DispatchMode, lazy_values_resolved

MAX_BYTES = 1 << 30
MAX_OPERATORS = 200_000
_TOO_MUCH = f"it needs over {MAX_BYTES >> 20} MiB, or runs too many steps"


class OverBudgetError(RuntimeError):
    pass


class Budget(DispatchMode):
    """Raises `OverBudgetError` before running an operator that would exceed a limit.

    Results are counted as if they were never freed. A view adds nothing to the total, but is
    refused if a contiguous copy of it would not fit.
    """

    def __init__(self) -> None:
        super().__init__()
        self.bytes = self.operators = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with lazy_values_resolved():
            size = _result_bytes(func, args, kwargs or {})
            self.operators += 1
            if self.bytes + size > MAX_BYTES or self.operators > MAX_OPERATORS:
                raise OverBudgetError(_TOO_MUCH)
            self.bytes += 0 if func.is_view else size
            return func(*args, **kwargs or {})


def _result_bytes(func: Any, args: Any, kwargs: dict[str, Any]) -> int:
    """Predict the size of an operator's results by running it on meta tensors."""
    if func is torch.ops.aten.repeat_interleave.Tensor:
        return 8 * int(args[0].double().abs().sum())
    args, kwargs = tree_map_only(Tensor, lambda tensor: tensor.to("meta"), (args, kwargs))
    if any(argument.name == "device" for argument in func._schema.arguments):
        kwargs = {**kwargs, "device": torch.device("meta")}
    try:
        results = func(*args, **kwargs)
    except Exception:
        # The shape of the result depends on the values. Such a result is at most a few times as
        # large as the operands, so their size serves as the estimate.
        results = args
    return sum(r.numel() * r.itemsize for r in tree_leaves(results) if isinstance(r, Tensor))
