"""The functions that standalone scripts hold. They are printed, and never called from here."""

import base64
import gc
import multiprocessing
import os
import sys
import zlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor


def agrees(name: str, actual: Any, expected: Any, allowed: Any = 0) -> bool:
    """Print both results, and return whether each element is within its allowed error."""
    actual, expected = torch.as_tensor(actual), torch.as_tensor(expected)
    print(f"{name}\n  expected {expected.dtype} {expected}")
    print(f"  actual   {actual.dtype} {actual}")
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return False
    both_nan = actual.isnan() & expected.isnan()
    error = (actual.cdouble() - expected.cdouble()).abs().nan_to_num(1e308)
    close = error < torch.as_tensor(allowed, dtype=error.dtype)
    return bool(((actual == expected) | both_nan | close).all())


def settled(actual: Any, expected: Any, answers: Mapping[int, list[tuple[float, float]]]) -> Any:
    """Replace each answer that is as right as eager's, as in a tie, with eager's."""
    actual = torch.as_tensor(actual).contiguous().clone()
    for i, allowed in answers.items():
        if any(abs(actual.view(-1)[i].item() - value) <= error for value, error in allowed):
            actual.view(-1)[i] = torch.as_tensor(expected).flatten()[i]
    return actual


def decoded(like: Tensor, text: str) -> Tensor:
    """Return the allowed error of each element, from its compressed exponent."""
    exponents = np.frombuffer(zlib.decompress(base64.b85decode(text)), "<f2")
    return torch.tensor(exponents).double().exp2().reshape(like.shape)


def split_numbers(results: list[Any], positions: list[int]) -> None:
    """Python numbers may come back joined in one tensor, and in any dtype."""
    for i in positions:
        results[i : i + 1] = torch.as_tensor(results[i]).double().flatten()


def shares_memory(a: Tensor, b: Tensor) -> bool:
    return a.untyped_storage().data_ptr() == b.untyped_storage().data_ptr()


def in_child(test: Callable[[], int]) -> int:
    """Run the test in a child process. If the child crashes or exits, that is the bug."""
    context = multiprocessing.get_context("fork")
    status = context.Value("i", 1)

    def run_test() -> None:
        result = test()
        gc.collect()  # a corrupted heap shows only when memory is freed
        status.value = result

    child = context.Process(target=run_test)
    child.start()
    child.join()
    if child.exitcode:
        print(f"The test's process ended with status {child.exitcode}.")
    return int(status.value)


def restart_with(variables: Mapping[str, str]) -> None:
    """Start again with glibc's heap check, which aborts after a write out of bounds."""
    if sys.platform == "linux" and "MALLOC_CHECK_" not in os.environ:
        os.execve(sys.executable, sys.orig_argv, {**os.environ, **variables})
