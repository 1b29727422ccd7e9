"""Which of several equal elements an index points to is the backend's choice."""

import torch
from torch import Tensor

from fuzzer.oracle.aten import AtenCall, names
from fuzzer.oracle.noise import Noise

_RANKING = names("""
    adaptive_max_pool2d adaptive_max_pool3d argmax argmin cummax cummin kthvalue max
    max_pool2d_with_indices max_pool3d_with_indices median min nanmedian sort topk
""")
_HUGE = 1e300


def other_indices(call: AtenCall, noise: Noise) -> Tensor | None:
    """The indices that the call returns when its ties are broken another way, if it has any."""
    if call.name == "mode":
        return _other_mode(call, noise)
    if call.name not in _RANKING or call.arguments.get("stable"):
        return None
    if not call.name.startswith("arg") and call.operator.returns < 2:
        return None
    # A NaN has no rank: it may count as the greatest element or as the least.
    nan = torch.nan if call.name == "nanmedian" else noise.sign * _HUGE
    keys = call.arguments["self"].double().nan_to_num(nan, _HUGE, -_HUGE)
    keys = keys + (keys.abs() * 1e-10 + 1 / _HUGE) * noise.order(keys)
    return call.having(self=keys).without_outs().evaluate()[-1]


def _other_mode(call: AtenCall, noise: Noise) -> Tensor:
    values, dim = call.arguments["self"], call.arguments.get("dim", -1)
    others = values != values.mode(dim, keepdim=True).values
    ranks = noise.order(values).masked_fill(others, -2)
    return ranks.argmax(dim, call.arguments.get("keepdim", False))
