"""How much of an output was compared, and how large its errors were."""

import math

import numpy as np

from fuzzer.oracle.tolerance import as_float64, distance
from fuzzer.oracle.values import Array, Value
from fuzzer.verdict import OutputSummary


def identical(name: str, value: Value) -> OutputSummary:
    size = value.array.size
    return OutputSummary(name, size, size, *((0.0, 0.0) if size else (None, None)))


def uncompared(name: str, value: Value, cause: str | None = None) -> OutputSummary:
    return OutputSummary(name, value.array.size, 0, None, None, cause)


def compared(
    name: str, expected: Value, actual: Value, mask: Array, chosen: Array
) -> OutputSummary:
    """The summary of the elements in `mask`. Those in `chosen` are other allowed answers."""
    error = np.where(chosen, 0, distance(expected.array, actual.array))[mask]
    size = np.abs(as_float64(expected.array))[mask]
    with np.errstate(all="ignore"):
        relative = np.where(error == 0, 0, error / size)[size != 0]
    return OutputSummary(name, expected.array.size, error.size, _largest(error), _largest(relative))


def _largest(errors: Array) -> float | None:
    largest = float(errors.max()) if errors.size else math.nan
    return largest if math.isfinite(largest) else None
