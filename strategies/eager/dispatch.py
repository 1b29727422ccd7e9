"""Lets a dispatch mode run operators on tensors whose values are not those in their memory."""

from contextlib import AbstractContextManager

import torch
from torch._C import DispatchKey, DispatchKeySet

_LAZY = (
    DispatchKeySet(DispatchKey.Conjugate)
    | DispatchKeySet(DispatchKey.Negative)
    | DispatchKeySet(DispatchKey.ZeroTensor)
)


def lazy_values_resolved() -> AbstractContextManager[object]:
    """Return the context in which a mode's handler must run.

    `conj` only sets a bit, and a zero tangent has no memory. PyTorch turns off the handling of both
    inside a handler, so an operator that is called there would ignore the bit, or crash.
    """
    included = torch._C._dispatch_tls_local_include_set()
    excluded = torch._C._dispatch_tls_local_exclude_set()
    return torch._C._ForceDispatchKeyGuard(included, excluded - _LAZY)
