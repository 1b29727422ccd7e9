"""What our dispatch modes have in common. They only ever run in eager."""

from contextlib import AbstractContextManager

import torch
from torch._C import DispatchKey, DispatchKeySet
from torch.utils._python_dispatch import TorchDispatchMode

_LAZY = (
    DispatchKeySet(DispatchKey.Conjugate)
    | DispatchKeySet(DispatchKey.Negative)
    | DispatchKeySet(DispatchKey.ZeroTensor)
)


class DispatchMode(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Shielding the mode from Dynamo would import it, which takes seconds.


def lazy_values_resolved() -> AbstractContextManager[object]:
    """Return the context in which a mode's handler must run.

    `conj` only sets a bit, and a zero tangent has no memory. PyTorch turns off the handling of both
    inside a handler, so an operator that is called there would ignore the bit, or crash.
    """
    included = torch._C._dispatch_tls_local_include_set()
    excluded = torch._C._dispatch_tls_local_exclude_set()
    return torch._C._ForceDispatchKeyGuard(included, excluded - _LAZY)
