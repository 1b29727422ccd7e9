"""Rules that find the elements of a result that may hold anything."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from strategies.semantics.call import AtenCall, is_finite, is_inexact, tensors_in
from strategies.semantics.reach import blended, convolved, scores

Where = Callable[[AtenCall, Tensor], Tensor | None]
"""Given a call and one of its results, returns a mask that broadcasts to it, or None."""

DROPOUT = "dropout"


@dataclass(frozen=True)
class Undefined:
    cause: str  # in words, for the user
    where: Where


def in_training(what: str) -> str:
    """The cause of values that are random only in training mode."""
    return f"{what} in training mode: call `eval()`"


def _because(cause: str) -> Callable[[Where], Undefined]:
    return partial(Undefined, cause)


@_because("a NaN that eager's formula makes of Inf")
def nan_from_inf(call: AtenCall, result: Tensor) -> Tensor | None:
    """Another formula may reach the limit, so only a NaN that comes from a NaN is demanded."""
    if is_finite(result) or not result.isnan().any():
        return None
    if not any(operand.isinf().any() for operand in call.operands):
        return None
    tamed = call.map(lambda t: t.nan_to_num(torch.nan, 1, -1)).evaluate()
    return result.isnan() & ~next((t for t in tamed if t.shape == result.shape), result).isnan()


@_because("a NaN that a convolution makes of Inf or of its padding")
def nan_from_zero_tap(call: AtenCall, result: Tensor) -> Tensor | None:
    if is_finite(result):
        return None
    image, weight, bias = map(call.arguments.get, ("input", "weight", "bias"))
    assert image is not None and weight is not None
    has_nan = convolved(call, image.isnan(), weight.isnan())
    if bias is not None:
        has_nan |= bias.isnan().view(-1, *[1] * (result.dim() - 2))
    return result.isnan() & ~has_nan


@_because("NaN or Inf beside a sample, where its weight is zero")
def weightless_neighbour(call: AtenCall, result: Tensor) -> Tensor | None:
    image = call.operands[0]
    if is_finite(result) or is_finite(image):
        return None
    # Rounding decides whether a weight as small as this is zero.
    has_nan, has_inf = (blended(call, bad).abs() > 1e-4 for bad in (image.isnan(), image.isinf()))
    return ~has_nan & (result.isnan() | (result.isinf() & ~has_inf))


@_because("an infinite position in a grid")
def infinite_position(call: AtenCall, result: Tensor) -> Tensor:
    grid: Tensor = call.arguments["grid"]
    return grid.isinf().any(-1).unsqueeze(1)


@_because("attention scores that are infinite, or that may overflow")
def infinite_scores(call: AtenCall, result: Tensor) -> Tensor | None:
    """PyTorch's own kernels disagree on whether such a row gives NaN or zeros."""
    query, key = (
        call.arguments[name].double().abs().nan_to_num(0, math.inf) for name in ("query", "key")
    )
    if not (query.numel() and key.numel()):
        return None
    scale = max(abs(call.arguments.get("scale") or 1), 1)
    limit = torch.finfo(call.arguments["query"].dtype).max / scale
    if query.max() * key.max() * query.shape[-1] < limit:
        return None
    rows = ~(scores(query, key) < limit).all(-1, keepdim=True)
    return rows if result.dim() >= rows.dim() else None  # a fused kernel also returns row sums


@_because(in_training(DROPOUT))
def drops_everything(call: AtenCall, result: Tensor) -> Tensor:
    """Eager draws no random numbers for `p=1`, where the documented scale is 1 / 0."""
    trains = call.arguments.get("training", call.arguments.get("train"))
    return torch.tensor(bool(trains) and call.arguments.get("p") == 1)


@_because("a search in a sequence that is not sorted")
def unsorted(call: AtenCall, result: Tensor) -> Tensor:
    given = call.arguments
    edges: Tensor = given["boundaries" if "boundaries" in given else "sorted_sequence"]
    if given.get("sorter") is not None:
        edges = edges.gather(-1, given["sorter"])
    return ~(edges[..., :-1] <= edges[..., 1:]).all(-1, keepdim=edges.dim() > 1)


_OUT_OF_RANGE = "a cast of NaN, Inf or a number that is out of range to an integer"


@_because(_OUT_OF_RANGE)
def cast_out_of_range(call: AtenCall, result: Tensor) -> Tensor | None:
    source = torch.as_tensor(call.arguments.get("src", call.arguments["self"]))
    return _out_of_range(source, result.dtype)


@_because(_OUT_OF_RANGE)
def reduces_cast_out_of_range(call: AtenCall, result: Tensor) -> Tensor | None:
    """A reduction first casts its operand to the dtype of its result."""
    cast = _out_of_range(call.arguments["self"], result.dtype)
    if cast is None or not cast.any():
        return None
    marked = torch.ones_like(cast, dtype=torch.float64).masked_fill_(cast, math.inf)
    reached: Tensor = call.without_outs().having(self=marked, dtype=torch.float64).run()
    return reached.isinf()


def _out_of_range(source: Tensor, dtype: torch.dtype) -> Tensor | None:
    if is_inexact(dtype) or dtype in (torch.bool, source.dtype):
        return None
    if not is_inexact(source.dtype):  # unsigned integers wrap around, by definition
        return source.to(dtype).long() != source.long() if dtype.is_signed else None
    info, whole = torch.iinfo(dtype), source.real.double().trunc()
    return ~((whole >= float(info.min)) & (whole < float(info.max + 1)))


OVERFLOW = "overflow of a signed integer"


@_because(OVERFLOW)
def signed_overflow(call: AtenCall, result: Tensor) -> Tensor | None:
    if not _is_signed_integer(result.dtype):
        return None
    indices = tensors_in(map(call.arguments.get, ("index", "indices")))
    wide = call.map(lambda t: t.to(torch.float64, copy=True), except_for=indices)
    true = wide.having(dtype=torch.float64).evaluate()[0]
    # Wrapping around moves a result by the whole range, far more than float64 can be off.
    return ~((true - result).abs() < torch.iinfo(result.dtype).max)


def least_over_minus_one(call: AtenCall) -> tuple[AtenCall, Tensor] | None:
    """The least integer over -1 traps. Returns the call with zero for it, and where it was."""
    dividend, divisor = call.arguments["self"], call.arguments["other"]
    dtype = torch.result_type(dividend, divisor)
    if not _is_signed_integer(dtype):
        return None
    converted = torch.as_tensor(dividend).to(dtype)
    traps = (converted == torch.iinfo(dtype).min) & (torch.as_tensor(divisor).to(dtype) == -1)
    if not traps.any():
        return None
    if not isinstance(dividend, Tensor):
        return call.having(self=0), torch.tensor(True)
    if any(dividend is target for target in call.written):
        return call.having(self=dividend.masked_fill_(traps, 0)), traps
    return call.having(self=converted.masked_fill(traps, 0)), traps


def _is_signed_integer(dtype: torch.dtype) -> bool:
    return dtype.is_signed and not is_inexact(dtype)


@_because("a shift by a negative count, or by the width of the dtype or more")
def shift_out_of_range(call: AtenCall, result: Tensor) -> Tensor:
    _, count = call.binary_operands()
    return (count < 0) | (count >= torch.iinfo(result.dtype).bits)


@_because(OVERFLOW)
def shift_overflow(call: AtenCall, result: Tensor) -> Tensor | None:
    if not result.dtype.is_signed:
        return None
    value, count = call.binary_operands()
    overflows: Tensor = (value * 2**count - result).abs() >= torch.iinfo(result.dtype).max
    return overflows


@_because("a quotient that underflows before it is floored")
def quotient_underflow(call: AtenCall, result: Tensor) -> Tensor | None:
    """A negative quotient that is too small to hold floors to -1, or to -0 once it is rounded."""
    if not result.is_floating_point() or call.arguments.get("rounding_mode") == "trunc":
        return None
    quotient = torch.div(*call.binary_operands())
    return (quotient < 0) & (quotient > -torch.finfo(result.dtype).tiny)


@_because("a product that overflows or underflows in some order")
def product_out_of_range(call: AtenCall, result: Tensor) -> Tensor | None:
    if not result.is_floating_point():
        return None
    factors, info = call.arguments["self"].double().abs(), torch.finfo(result.dtype)
    factors = factors.where(factors.isfinite() & (factors > 0), 1)
    large, small = (
        call.without_outs().having(self=part, dtype=torch.float64).run()
        for part in (factors.clamp(min=1), factors.clamp(max=1))
    )
    found: Tensor = (large > info.max) | (small < info.tiny)
    return found


@_because("autocast, which reaches into eager's kernel but not into another backend's")
def autocast_inside(call: AtenCall, result: Tensor) -> Tensor:
    """The kernel multiplies in autocast's dtype, although its result has a wider one."""
    return torch.tensor(torch.is_autocast_enabled("cpu") and result.dtype == torch.float32)
