"""How exact each floating dtype is expected to be."""

from dataclasses import dataclass
from functools import cache

import torch

# By the dtype's width in bits: the relative error that always passes, and the size of a nudge.
_WIDE = {32: (1e-5, 2e-6), 64: (1e-12, 2e-13)}


@dataclass(frozen=True)
class Precision:
    rtol: float  # the relative error that passes without a replay
    nudge: float  # the relative error that a replay gives one operator
    negligible: float  # below this lie the denormals, which a backend may flush to zero


@cache
def precision(dtype: torch.dtype, rtol: float | None = None) -> Precision:
    """The precision of a dtype. A user's `rtol` replaces the base, and may enlarge the nudges."""
    is_quantised = not (dtype.is_floating_point or dtype.is_complex)  # and so compared as float32
    info = torch.finfo(torch.float32 if is_quantised else dtype)
    base, nudge = _WIDE.get(info.bits, (2 * info.eps, 1.5 * info.eps))
    # Hardware computes float16 in float32, where its denormals are ordinary numbers.
    negligible = min(info.tiny, torch.finfo(torch.float32).tiny)
    if rtol is None:
        return Precision(base, nudge, negligible)
    return Precision(rtol, max(nudge, rtol / 5), negligible)
