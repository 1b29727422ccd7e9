"""How an honest backend may round one operator differently.

The operator runs again in float64, on operands that are nudged as a stable algorithm would
disturb them, and its result is nudged in turn. An operator that no table here names gets
just that, so a new operator raises no alarm.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from fuzzer.oracle.accuracy import SUMS, error
from fuzzer.oracle.aten import AtenCall, is_inexact, names
from fuzzer.oracle.noise import Noise
from fuzzer.oracle.precision import precision

# These only move or choose values. They round when a constant or another dtype comes in.
_CHOOSING = names("""
    abs adaptive_max_pool2d adaptive_max_pool3d amax amin aminmax cat ceil clamp clamp_max
    clamp_min clone constant_pad_nd copy copysign cummax cummin diag_embed diagonal_scatter
    embedding eye fill flip floor fmax fmin full full_like gather hardshrink hardtanh
    heaviside im2col index index_copy index_fill index_put index_put_impl index_select kthvalue
    lift_fresh_copy masked_fill masked_scatter masked_select max max_pool2d max_pool2d_with_indices
    max_pool3d_with_indices max_unpool2d max_unpool3d maximum median min minimum mode nan_to_num
    nanmedian neg new_full new_ones new_zeros ones ones_like pixel_shuffle pixel_unshuffle put
    channel_shuffle reflection_pad1d reflection_pad2d reflection_pad3d relu repeat
    replication_pad1d replication_pad2d replication_pad3d roll rot90 round scalar_tensor scatter
    select_scatter sgn sign slice_scatter sort stack take threshold to_copy topk tril triu trunc
    unique2 unique_consecutive unique_dim unsafe_index unsafe_split unsafe_split_with_sizes
    unsafe_view upsample_nearest1d upsample_nearest2d upsample_nearest3d upsample_nearest_exact1d
    upsample_nearest_exact2d upsample_nearest_exact3d where zero zeros zeros_like
""")
_COMPARING = names("""
    bucketize eq ge gt isin le logical_and logical_not logical_or logical_xor lt ne searchsorted
""")
_CONVERTING = names("cat clamp copy maximum minimum stack to_copy where")  # integers too
# Arguments that make arithmetic of one of those.
_COMPUTING = ("accumulate", "reduce", "decimals")
# Every backend gets these right to the last bit when the true result fits the dtype.
_CORRECTLY_ROUNDED = names("add arange mul rsub sub")
_QUOTIENTS = names("floor_divide fmod frac remainder")
_PROBABILITIES = names("hardsigmoid sigmoid softmax")
# Their third result is one over the standard deviation.
_NORMS = names("native_batch_norm native_batch_norm_legit native_group_norm native_layer_norm")
_ALWAYS_EXACT = 256  # every dtype holds the integers up to this


def nudge(call: AtenCall, results: list[Tensor], noise: Noise, rtol: float | None) -> bool:
    """Overwrite a call's results with others that are just as right. False if it is exact."""
    dtype = next((r.dtype for r in results if is_inexact(r.dtype) and r.numel()), None)
    chooses = call.name in _CHOOSING and not any(map(call.arguments.get, _COMPUTING))
    if call.name in _COMPARING:
        # A constant may or may not be rounded to the tensor's dtype before the comparison.
        if not _keeps_dtype(call, call.operands[0].dtype):
            results[0].copy_(_in_float64(call, _widen, results)[0])
        return False
    if dtype is None or (chooses and _keeps_dtype(call, dtype)):
        return False
    size = precision(dtype, rtol).nudge

    def disturbed(operand: Tensor) -> Tensor:
        return _widen(operand).mul_(noise.like(operand).mul_(size).add_(1))

    may_be_exact = chooses or call.name in _CORRECTLY_ROUNDED
    overflows = not all(map(_finite, results))
    # A sum's magnitudes already allow for more than its operands could.
    undisturbed = chooses or noise.snaps or call.name in SUMS
    needs_true = may_be_exact or overflows or undisturbed
    plain = _in_float64(call, _widen, results) if needs_true else results
    moved = plain if undisturbed else _in_float64(call, disturbed, results)
    sums, all_exact = _magnitudes(call, results), False
    for result, true, value, magnitude in zip(results, plain, moved, sums, strict=True):
        if not is_inexact(result.dtype) or not result.numel():
            continue
        # A nudged operand may have left the operator's domain, where the real one did not.
        value = _widen(value) if _finite(value) else _widen(value.where(value.isfinite(), result))
        reach = error(call, value, magnitude, result.dtype, size)
        if noise.snaps:
            value.masked_fill_(value.abs() <= reach.nan_to_num(0, 0), 0)
        else:
            value += reach * noise.like(result)
        if call.name in _PROBABILITIES:
            value.clamp_(0, 1)
        if may_be_exact:
            exact = _is_exact(result, true, chooses)
            value, all_exact = result.where(exact, value), bool(exact.all())
        elif call.name in _QUOTIENTS or call.arguments.get("rounding_mode"):
            if noise.snaps and call.name in ("fmod", "remainder"):
                value.masked_fill_(_nearly_divides(call, size), 0)
            value = result.where(_divides_evenly(call, result.dtype), value)
        if overflows:
            # What overflows here need not on a backend that keeps it wider or fuses it away.
            lost = noise.arbitrary(result).where(true.isfinite(), true.to(result.dtype))
            value = value.where(result.isfinite(), lost)
        result.copy_(value)
    return not all_exact


def coincide(call: AtenCall, result: Tensor, rtol: float | None) -> None:
    """Take nearly equal operands as equal. Rounding may make them so, and a nudge hardly ever."""
    if call.name not in ("eq", "ne", "add", "sub", "rsub"):
        return
    first, second = call.arguments["self"], call.arguments["other"]
    dtype = torch.result_type(first, second)
    if not dtype.is_floating_point:
        return
    first, second = (torch.as_tensor(each, dtype=torch.float64) for each in (first, second))
    compares = call.name in ("eq", "ne")
    near = (first - second if compares else result).abs() < first.abs() * (
        4 * precision(dtype, rtol).nudge
    )
    result.masked_fill_(near, call.name == "eq")


def _keeps_dtype(call: AtenCall, dtype: torch.dtype) -> bool:
    """Whether no constant or operand has to be rounded to `dtype`."""
    for value in call.arguments.values():
        if isinstance(value, float) or (isinstance(value, int) and abs(value) > _ALWAYS_EXACT):
            return False
    if call.name in _CONVERTING:
        return all(operand.dtype == dtype for operand in call.operands)
    return all(operand.dtype == dtype for operand in call.operands if is_inexact(operand.dtype))


def _finite(tensor: Tensor) -> bool:
    return math.isfinite(abs(tensor.sum().item())) or bool(tensor.isfinite().all())


def _widen(tensor: Tensor) -> Tensor:
    return tensor.to(torch.complex128 if tensor.is_complex() else torch.float64, copy=True)


def _in_float64(
    call: AtenCall, widen: Callable[[Tensor], Tensor], results: list[Tensor]
) -> list[Tensor]:
    """The call's results from widened operands, or failing that from the same narrowed again."""

    def wide() -> AtenCall:
        widened = call.map(lambda t: widen(t) if is_inexact(t.dtype) else t.clone())
        dtype = call.arguments.get("dtype")
        return widened.having(dtype=torch.float64) if dtype and dtype.is_floating_point else widened

    def narrow() -> AtenCall:
        return call.map(lambda t: widen(t).to(t.dtype) if is_inexact(t.dtype) else t.clone())

    for attempt in (wide, narrow):
        try:
            values = attempt().evaluate()
        except RuntimeError:  # no float64 kernel, or an operand was nudged out of a checked range
            continue
        if [value.shape for value in values] == [result.shape for result in results]:
            return values
    return results


def _is_exact(result: Tensor, true: Tensor, chooses: bool) -> Tensor:
    if result.dtype == torch.float64 and not chooses:
        return result == result.float()  # nothing is wider, but a short result has lost no bits
    return result == true


def _divides_evenly(call: AtenCall, dtype: torch.dtype) -> Tensor:
    """Where the quotient is a whole number, and not just because the dtype holds no fraction."""
    dividend, divisor = _divided(call)
    is_fine = dividend.abs() * (8 * torch.finfo(dtype).eps) < divisor.abs()
    return (dividend.fmod(divisor) == 0) & is_fine


def _nearly_divides(call: AtenCall, nudge: float) -> Tensor:
    quotient = torch.div(*_divided(call))
    return (quotient - quotient.round()).abs() < quotient.abs() * nudge


def _divided(call: AtenCall) -> tuple[Tensor, Tensor]:
    dividend, divisor = (
        torch.as_tensor(call.arguments.get(name, 1), dtype=torch.float64)
        for name in ("self", "other")
    )
    return dividend, divisor


def _magnitudes(call: AtenCall, results: list[Tensor]) -> list[Tensor | None]:
    if call.name in _NORMS and len(results) > 2 and results[2].numel() and results[0].numel():
        return [_norm_terms(call, results[2].double()), *[None] * (len(results) - 1)]
    if call.name not in SUMS:
        return [None] * len(results)
    scales = {name: abs(call.arguments.get(name, 1)) for name in ("alpha", "beta")}
    sums = _in_float64(call.having(**scales), lambda t: _widen(t.abs().to(t.dtype)), results)
    return [total.abs().double().nan_to_num(0, 0) for total in sums]


def _norm_terms(call: AtenCall, scale: Tensor) -> Tensor:
    """As x * scale - mean * scale, a norm's terms cancel where there is little variance."""
    size, weight = call.operands[0].double().abs(), call.arguments.get("weight")
    # Batch norm has a scale for each channel. The others have theirs on the leading axes.
    rows = (len(size), len(scale), -1) if "batch" in call.name else (1, scale.numel(), -1)
    terms = (size.reshape(rows) * scale.reshape(-1, 1)).reshape(size.shape)
    return (terms * (1 if weight is None else weight.abs().max())).nan_to_num(0, 0)
