"""The parts of error models: how far from the true result a kernel may land, and why."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from strategies.semantics.call import AtenCall, widened

_SINGLE = torch.finfo(torch.float32)


@dataclass(frozen=True)
class Rounding:
    """One result of a call, before it is rounded."""

    call: AtenCall
    value: Tensor  # in float64
    info: torch.finfo  # of the result's dtype
    nudge: float  # the relative error of one operator
    terms: int  # summed into each element
    magnitude: Tensor | None  # what the sum would be if none of its terms cancelled

    @property
    def accumulator(self) -> torch.finfo:
        """Kernels accumulate 16-bit floats in float32."""
        return self.info if self.info.bits > _SINGLE.bits else _SINGLE


Error = Callable[[Rounding], Tensor | float]
"""An absolute error, for the whole result or for each element."""


def relative(result: Rounding) -> Tensor:
    """The error of every inexact operator. Similar terms round alike, so part of it is linear."""
    drift = min(math.sqrt(result.terms) / 4, 8) * result.info.eps
    drift += result.terms * result.accumulator.eps / 16
    return result.value.abs() * (result.nudge + drift)


def cancellation(result: Rounding) -> Tensor | float:
    """The error of a sum is relative to its terms, and unbounded if they overflow in some order."""
    if (magnitude := result.magnitude) is None:
        return 0
    error = magnitude * max(result.nudge / 6, result.info.eps)
    return error.masked_fill_(magnitude > result.accumulator.max, math.inf)


def overflow_before_dividing(result: Rounding) -> Tensor | float:
    if (magnitude := result.magnitude) is None:
        return 0
    return torch.where(magnitude * result.terms > result.accumulator.max, math.inf, 0.0)


def transform(result: Rounding) -> Tensor | float:
    """Winograd's algorithm and the FFT spread a convolution's errors over neighbouring elements."""
    if (magnitude := result.magnitude) is None:
        return 0
    share = max(result.nudge / 6, result.info.eps) + 32 * result.accumulator.eps
    return magnitude.mean() * share


def absolute(result: Rounding) -> float:
    """An error that is small beside 1 rather than beside the result, as in `exp(x) - 1`."""
    return result.nudge / 4


def gated(result: Rounding) -> Tensor:
    """The first operand times a function that has an absolute error, as in `x * sigmoid(x)`."""
    factor = result.call.operands[0][tuple(map(slice, result.value.shape))]  # glu's first half
    return factor.abs().double().nan_to_num_(0, 0) * (result.nudge / 4)


def mirrored(result: Rounding) -> Tensor:
    """The function may be taken from its value at -x by adding x, which cancels."""
    return result.call.operands[0].abs().double().nan_to_num_(0, 0) * result.info.eps


def poles_of_tangent(result: Rounding) -> Tensor:
    """There is no bound where the operand's own error reaches a pole."""
    angle = result.call.operands[0].abs().double()
    return torch.where(angle.cos().abs() < angle * (2 * result.nudge), math.inf, 0.0)


def positions(result: Rounding) -> Tensor:
    """The error of a computed position grows with the size of the image or of the range."""
    operands = result.call.operands
    size = max(operands[0].shape[2:], default=1) if operands else 1
    share = result.nudge / 4 + size * result.accumulator.eps
    return result.value.abs().nan_to_num(0, 0).max() * share


def denormal_squares(result: Rounding) -> float:
    """Squares that are denormal have lost digits, which the square root shows."""
    return math.sqrt(result.accumulator.tiny)


def overflowing_squares(result: Rounding) -> float:
    """A sum of squares overflows unless it is scaled, or kept in a wider dtype."""
    floats = (operand for operand in result.call.operands if operand.is_floating_point())
    sizes = (operand.double().nan_to_num(0, 0, 0).abs() for operand in floats)
    limit = math.sqrt(result.accumulator.max / max(result.terms, 1)) / 2
    return math.inf if any((size > limit).any() for size in sizes) else 0


def rounded_quotient(result: Rounding) -> Tensor:
    """The error of a remainder that is computed as `a - a.div(b, rounding_mode=…) * b`."""
    dividend, divisor = map(torch.abs, result.call.binary_operands())
    lost = (dividend * result.info.eps).where(dividend >= divisor, 0).nan_to_num(0, 0)
    overflows = torch.maximum(dividend / divisor, dividend + lost) > result.info.max
    return lost.masked_fill(overflows & (divisor > 0), math.inf)


def reduced_terms(call: AtenCall, result: Tensor) -> int:
    """Roughly how many terms are accumulated into one element, going by the shapes."""
    if call.operator.is_pointwise or not (operands := call.operands):
        return 1
    if operands[0].shape != result.shape or not result.dim():
        return operands[0].numel() // result.numel()
    if isinstance(dim := call.arguments.get("dim"), int):
        return result.shape[dim]
    if "normalized_shape" in call.arguments:
        return math.prod(call.arguments["normalized_shape"])
    if "group" in call.arguments or call.arguments.get("training"):
        return result.numel() // result.shape[:2][-1]
    return 1


def product_terms(call: AtenCall, result: Tensor) -> int:
    return call.operands[-2].shape[-1]


def kernel_terms(call: AtenCall, result: Tensor) -> int:
    return math.prod(call.arguments["weight"].shape[1:])


def sum_magnitudes(call: AtenCall, results: list[Tensor]) -> list[Tensor]:
    """Return each result as it would be if none of its terms cancelled.

    It is infinite where the finite terms alone overflow float64.
    """

    def size(operand: Tensor) -> Tensor:
        return widened(operand.abs().nan_to_num_(0, 0).to(operand.dtype))

    scales = {name: abs(call.arguments.get(name, 1)) for name in ("alpha", "beta")}
    sums = call.having(**scales).in_float64(results, size)
    return [total.abs().double().nan_to_num(0, math.inf) for total in sums]


def norm_magnitudes(call: AtenCall, results: list[Tensor]) -> list[Tensor]:
    """As `x * scale - mean * scale`, a norm's terms cancel where there is little variance."""
    if len(results) < 3 or not (results[0].numel() and results[2].numel()):
        return []
    size, scale = call.operands[0].double().abs(), results[2].double()
    # Batch norm has a scale for each channel. The others have theirs on the leading axes.
    rows = (len(size), len(scale), -1) if "training" in call.arguments else (1, scale.numel(), -1)
    terms = (size.reshape(rows) * scale.reshape(-1, 1)).reshape(size.shape)
    if (weight := call.arguments.get("weight")) is not None:
        terms *= weight.abs().nan_to_num(0, 0).max()
    # The other results are the mean, the scale, and any running statistics.
    _, mean, _, *running = sum_magnitudes(call, results)
    return [terms.nan_to_num(0, 0), mean, torch.zeros_like(scale), *running]


def divides_evenly(call: AtenCall, dtype: torch.dtype) -> Tensor:
    """Where the quotient is a whole number, and not just because the dtype holds no fraction."""
    dividend, divisor = call.binary_operands()
    holds_fractions = dividend.abs() * (8 * torch.finfo(dtype).eps) < divisor.abs()
    return (dividend.fmod(divisor) == 0) & holds_fractions


def nearly_divides(call: AtenCall, result: Tensor, distance: float) -> Tensor:
    quotient = torch.div(*call.binary_operands())
    return result.masked_fill((quotient - quotient.round()).abs() < quotient.abs() * distance, 0)


def nearly_cancels(call: AtenCall, result: Tensor, distance: float) -> Tensor:
    first, _ = call.binary_operands()
    return result.masked_fill(result.abs() < first.abs() * (4 * distance), 0)


def nearly_equal(call: AtenCall, result: Tensor, distance: float) -> Tensor:
    first, second = call.binary_operands()
    near = (first - second).abs() < first.abs() * (4 * distance)
    return result.masked_fill(near, call.name == "eq")
