"""How far from the true result an honest kernel may land."""

import math
import re

import torch
from torch import Tensor

from fuzzer.oracle.aten import AtenCall, names

_CONVOLUTIONS = names("convolution convolution_backward nnpack_spatial_convolution")
_PRODUCTS = names("addbmm addmm addmv baddbmm bmm dot mm mv vdot")
# The error of these is relative to the sum of the magnitudes of their terms.
SUMS = _CONVOLUTIONS | _PRODUCTS | names("""
    adaptive_avg_pool2d adaptive_avg_pool3d avg_pool2d avg_pool3d col2im cumsum embedding_bag
    embedding_bag_forward_only embedding_dense_backward index_add index_put mean nansum
    scatter_add sum trace trilinear
""")  # fmt: skip
# Any pointwise function but these may be approximated, or rewritten, with an error that is small
# beside 1 rather than beside the result.
_RELATIVE = names("""
    add addcdiv addcmul clamp clamp_max clamp_min copysign deg2rad div exp exp2 floor_divide fmax
    fmin fmod hardshrink hardtanh hypot ldexp leaky_relu leaky_relu_backward lerp masked_fill
    maximum minimum mul nan_to_num nextafter pow rad2deg reciprocal remainder round rsqrt rsub
    sigmoid_backward softshrink sqrt sub tanh_backward threshold threshold_backward where
""")
# So may these, which are not marked as pointwise.
_ABSOLUTE = names("""
    binary_cross_entropy binary_cross_entropy_with_logits celu elu hardsigmoid log_sigmoid_forward
    log_softmax logcumsumexp logsumexp mkldnn_rnn_layer soft_margin_loss softplus
""")
# The first operand times such a function.
_GATED = names("""
    elu_backward gelu gelu_backward glu hardswish hardswish_backward log_sigmoid_backward mish
    mish_backward silu silu_backward softplus_backward
""")
# These may be taken from their value at -x, by adding x, which cancels.
_MIRRORED = names("log_sigmoid_forward softplus")
# These weigh the neighbours of a position.
BLENDING = ("upsample_bi", "upsample_linear", "upsample_tri", "grid_sampler")
# These compute positions, whose error grows with the size of the image or of the range.
_INTERPOLATING = (*BLENDING, "linspace", "arange")
# These sum squares, and need not do so in a wider dtype.
_SQUARING = re.compile("norm|^var|^std|dist|mse_loss")
_ROOTS = re.compile("vector_norm|^norm|^std|dist|hypot")
_AVERAGING = re.compile("mean|avg_pool")
_REMAINDERS = names("fmod remainder")
_SINGLE = torch.finfo(torch.float32)


def error(
    call: AtenCall, value: Tensor, magnitude: Tensor | None, dtype: torch.dtype, nudge: float
) -> Tensor:
    """`magnitude` is what a sum would be if none of its terms cancelled."""
    info, size = torch.finfo(dtype), value.abs()
    found = size * (nudge + _drift(_terms(call, value), info.eps))
    if magnitude is not None:
        if call.name in _CONVOLUTIONS:  # Winograd and FFT spread errors over the neighbours
            magnitude = magnitude + magnitude.mean()
            found += magnitude.mean() * (32 * min(info.eps, _SINGLE.eps))
        total = magnitude * (_terms(call, value) if _AVERAGING.search(call.name) else 1)
        overflows_in_some_order = total > max(info.max, _SINGLE.max)
        found += (magnitude * max(nudge / 6, info.eps)).masked_fill_(
            overflows_in_some_order, math.inf
        )
    if _SQUARING.search(call.name) and _squares_overflow(call, max(info.max, _SINGLE.max)):
        found += math.inf
    if _ROOTS.search(call.name):  # squares that are denormal have lost digits
        found += math.sqrt(min(info.tiny, _SINGLE.tiny))
    if call.name in _ABSOLUTE or (call.operator.is_pointwise and call.name not in _RELATIVE):
        found += nudge / 4
    if call.name in _REMAINDERS:
        found += _lost_in_the_quotient(call, info)
    if call.name in _MIRRORED:
        found += call.operands[0].abs().double().nan_to_num_(0, 0) * info.eps
    if call.name in _GATED:
        gated = call.operands[0][tuple(map(slice, value.shape))]  # glu gates its first half
        found += gated.abs().double().nan_to_num_(0, 0) * (nudge / 4)
    if call.name.startswith(_INTERPOLATING):
        reach = max(call.operands[0].shape[2:], default=1) if call.operands else 1
        found += size.nan_to_num(0, 0).max() * (nudge / 4 + reach * min(info.eps, _SINGLE.eps))
    # Among the denormals a step is no longer relative.
    return found.clamp_(min=size.sign().mul_(info.tiny * info.eps))


def _lost_in_the_quotient(call: AtenCall, info: torch.finfo) -> Tensor:
    """PyTorch documents a remainder as `a - a.div(b, rounding_mode=…) * b`, which cancels."""
    dividend, divisor = (
        torch.as_tensor(call.arguments[name], dtype=torch.float64).abs()
        for name in ("self", "other")
    )
    lost = (dividend * info.eps).where(dividend >= divisor, 0).nan_to_num(0, 0)
    overflows = torch.maximum(dividend / divisor, dividend + lost) > info.max
    return lost.masked_fill(overflows & (divisor > 0), math.inf)


def _squares_overflow(call: AtenCall, most: float) -> bool:
    operands = (operand for operand in call.operands if operand.is_floating_point())
    return any(
        (operand.double().nan_to_num(0, 0, 0).abs() > math.sqrt(most)).any() for operand in operands
    )


def _terms(call: AtenCall, result: Tensor) -> int:
    """Roughly how many terms are accumulated into one element."""
    if call.operator.is_pointwise or not (operands := call.operands):
        return 1
    if call.name in _PRODUCTS:
        return operands[-2].shape[-1]
    if call.name in _CONVOLUTIONS:
        return math.prod(call.arguments["weight"].shape[1:])
    if operands[0].shape != result.shape or not result.dim():
        return operands[0].numel() // result.numel()
    if isinstance(dim := call.arguments.get("dim"), int):
        return result.shape[dim]
    if "normalized_shape" in call.arguments:
        return math.prod(call.arguments["normalized_shape"])
    if "group" in call.arguments or call.arguments.get("training"):
        return result.numel() // result.shape[:2][-1]
    return 1


def _drift(terms: int, eps: float) -> float:
    """The relative error of adding terms one by one. Like terms round alike, so it is linear."""
    return min(math.sqrt(terms) / 4, 8) * eps + terms * min(eps, _SINGLE.eps) / 16
