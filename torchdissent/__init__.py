"""Property-based fuzzing of PyTorch translators and devices.

These names are the whole public API. Each loads on first use, since torch is slow to import.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torchdissent._testing import Program, assert_agrees, programs, tensors

__all__ = ["Program", "assert_agrees", "programs", "tensors"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'torchdissent' has no attribute {name!r}")
    return getattr(import_module("torchdissent._testing"), name)


def __dir__() -> list[str]:
    return __all__
