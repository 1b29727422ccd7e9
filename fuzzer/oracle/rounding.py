"""How an honest backend may round one operator differently.

The operator runs again in float64, on operands that are nudged as a stable algorithm would
disturb them, and its result is nudged in turn. An operator that no table here names gets
just that, so a new operator raises no alarm.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from fuzzer.oracle.call import Call, is_inexact, names
from fuzzer.oracle.noise import Noise
from fuzzer.oracle.precision import precision

# These only move or choose values. They round when a constant or another dtype comes in.
_CHOOSING = names("""
    abs adaptive_max_pool2d adaptive_max_pool3d amax amin aminmax cat ceil clamp clamp_max
    clamp_min clone constant_pad_nd copy copysign cummax cummin diag_embed diagonal_scatter
    embedding eye fill flip floor fmax fmin frac full full_like gather hardshrink hardtanh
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
_CONSTANTS = names("fill_value max max_val min min_val nan neginf posinf s value")
_CONVERTING = names("cat clamp copy maximum minimum stack to_copy where")  # integers too
# Arguments that make arithmetic of one of those.
_COMPUTING = ("accumulate", "reduce", "decimals")
# Every backend gets these right to the last bit when the true result fits the dtype.
_CORRECTLY_ROUNDED = names("add arange mul rsub sub")
_QUOTIENTS = names("floor_divide fmod remainder")
# Sums, whose error is relative to the sum of the magnitudes of their terms.
_CONVOLUTIONS = names("convolution convolution_backward nnpack_spatial_convolution")
_PRODUCTS = names("addbmm addmm addmv baddbmm bmm dot mm mv vdot")
_SUMS = names("""
    adaptive_avg_pool2d adaptive_avg_pool3d avg_pool2d avg_pool3d col2im cumsum embedding_bag
    embedding_dense_backward index_add index_put mean nansum scatter_add sum trace trilinear
""")
# Approximated, or rewritten, with an error that is small beside 1 rather than beside the result.
_NEAR_ONE = names("""
    acos acosh asin asinh atan atanh binary_cross_entropy binary_cross_entropy_with_logits celu
    cos elu erf erfc expm1 hardsigmoid log1p log_sigmoid_forward log_softmax logaddexp logaddexp2
    logcumsumexp logit logsumexp mish mkldnn_rnn_layer sigmoid sin sinh soft_margin_loss softplus
    tan tanh
""")
# The first operand times one of those.
_GATED = names("""
    elu_backward gelu gelu_backward hardswish hardswish_backward log_sigmoid_backward mish
    mish_backward silu silu_backward softplus_backward
""")
# These compute positions, whose error grows with the size of the image or range.
_INTERPOLATING = ("upsample_", "grid_sampler", "linspace", "arange")
_PROBABILITIES = names("hardsigmoid sigmoid softmax")
_EPS32 = torch.finfo(torch.float32).eps


def nudge(call: Call, results: list[Tensor], noise: Noise, rtol: float | None) -> None:
    """Overwrite the results of a call with others that are just as right."""
    dtype = next((r.dtype for r in results if is_inexact(r.dtype) and r.numel()), None)
    chooses = call.name in _CHOOSING and not any(map(call.arguments.get, _COMPUTING))
    if dtype is None or (chooses and _keeps_dtype(call, dtype)):
        return
    size = precision(dtype, rtol).nudge

    def disturbed(operand: Tensor) -> Tensor:
        return _widen(operand).mul_(noise.like(operand).mul_(size).add_(1))

    may_be_exact = chooses or call.name in _CORRECTLY_ROUNDED
    overflows = not all(map(_finite, results))
    plain = _in_float64(call, _widen, results) if may_be_exact or overflows else results
    moved = plain if chooses else _in_float64(call, disturbed, results)
    sums = _magnitudes(call, results)
    for result, true, value, magnitude in zip(results, plain, moved, sums, strict=True):
        if not is_inexact(result.dtype) or not result.numel():
            continue
        # A nudged operand may have left the operator's domain, where the real one did not.
        value = _widen(value) if _finite(value) else _widen(value.where(value.isfinite(), result))
        value += _error(call, value, magnitude, result.dtype, rtol) * noise.like(result)
        if call.name in _PROBABILITIES:
            value.clamp_(0, 1)
        if may_be_exact:
            value = result.where(_is_exact(result, true, chooses), value)
        elif call.name in _QUOTIENTS or call.arguments.get("rounding_mode"):
            value = result.where(_divides_evenly(call), value)
        if overflows:
            # What overflows here need not on a backend that keeps it wider or fuses it away.
            lost = noise.arbitrary(result).where(true.isfinite(), result)
            value = value.where(result.isfinite(), lost)
        result.copy_(value)


def _keeps_dtype(call: Call, dtype: torch.dtype) -> bool:
    if any(isinstance(call.arguments.get(name), float | int) for name in _CONSTANTS):
        return False
    if call.name in _CONVERTING:
        return all(operand.dtype == dtype for operand in call.operands)
    return all(operand.dtype == dtype for operand in call.operands if is_inexact(operand.dtype))


def _finite(tensor: Tensor) -> bool:
    return math.isfinite(abs(tensor.sum().item())) or bool(tensor.isfinite().all())


def _widen(tensor: Tensor) -> Tensor:
    return tensor.to(torch.complex128 if tensor.is_complex() else torch.float64, copy=True)


def _in_float64(
    call: Call, widen: Callable[[Tensor], Tensor], results: list[Tensor]
) -> list[Tensor]:
    """The call's results from widened operands, or failing that from the same narrowed again."""

    def wide() -> Call:
        widened = call.map(lambda t: widen(t) if is_inexact(t.dtype) else t.clone())
        dtype = call.arguments.get("dtype")
        return widened.having(dtype=torch.float64) if dtype and dtype.is_floating_point else widened

    def narrow() -> Call:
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


def _divides_evenly(call: Call) -> Tensor:
    dividend, divisor = (
        torch.as_tensor(call.arguments[name], dtype=torch.float64) for name in ("self", "other")
    )
    return (dividend.fmod(divisor) == 0) & (dividend.abs() <= 256 * divisor.abs())


def _magnitudes(call: Call, results: list[Tensor]) -> list[Tensor | None]:
    """For a sum, what it would be if no terms cancelled."""
    if call.name not in _SUMS | _PRODUCTS | _CONVOLUTIONS:
        return [None] * len(results)
    scales = {name: abs(call.arguments.get(name, 1)) for name in ("alpha", "beta")}
    sums = _in_float64(call.having(**scales), lambda t: _widen(t).abs().to(_widen(t)), results)
    sizes = [total.abs().double().nan_to_num(0, 0) for total in sums]
    # Winograd and FFT convolutions spread each term's error over its neighbours.
    return [size + size.mean() if call.name in _CONVOLUTIONS else size for size in sizes]


def _error(
    call: Call, value: Tensor, magnitude: Tensor | None, dtype: torch.dtype, rtol: float | None
) -> Tensor:
    """How far from `value` an honest kernel may land."""
    info, nudge = torch.finfo(dtype), precision(dtype, rtol).nudge
    size = value.abs()
    error = size * (nudge + _drift(_terms(call, value), info.eps))
    if magnitude is not None:
        # In some order of its terms, a sum of such magnitudes overflows.
        overflows = magnitude > max(info.max, torch.finfo(torch.float32).max)
        error += (magnitude * (nudge / 6)).masked_fill(overflows, math.inf)
    if call.name in _NEAR_ONE:
        error += nudge / 4
    if call.name in _GATED and call.operands[0].shape == value.shape:
        error += call.operands[0].abs().double().nan_to_num(0, 0) * (nudge / 4)
    if call.name.startswith(_INTERPOLATING):
        reach = max(call.operands[0].shape[2:], default=1) if call.operands else 1
        error += size.nan_to_num(0, 0).max() * (nudge / 4 + reach * min(info.eps, _EPS32))
    # Among the denormals a step is no longer relative.
    return error.clamp(min=size.sign() * (info.tiny * info.eps))


def _terms(call: Call, result: Tensor) -> int:
    """Roughly how many terms are accumulated into one element."""
    operands = call.operands
    if not operands or call.is_pointwise:
        return 1
    if call.name in _PRODUCTS:
        return operands[-2].shape[-1]
    if call.name in _CONVOLUTIONS:
        return math.prod(call.arguments["weight"].shape[1:])
    if operands[0].shape != result.shape or not result.dim():
        return operands[0].numel() // result.numel()
    if isinstance(dim := call.arguments.get("dim"), int):
        return result.shape[dim]
    if "norm" in call.name:  # its statistics, among the results, tell over how many
        return result.numel() // min(result.shape[:2])
    return 1


def _drift(terms: int, eps: float) -> float:
    """The relative error of adding terms one by one. Like terms round alike, so it is linear."""
    return min(math.sqrt(terms) / 4, 8) * eps + terms * min(eps, _EPS32) / 16
