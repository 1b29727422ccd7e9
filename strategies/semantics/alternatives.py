"""Results other than eager's that an operator may give. Each function returns a list of them.

Most follow a documented formula whose steps eager skips or rearranges.
"""

import torch
from torch import Tensor

from strategies.semantics.call import AtenCall, is_finite, is_inexact
from strategies.semantics.reach import blended, convolved_with_zeros, grown, scores


def cast_first(call: AtenCall, result: Tensor) -> list[Tensor]:
    """A reduction is documented to cast its operand to `dtype` before anything else."""
    operand = call.arguments["self"]
    if not is_inexact(result.dtype) or operand.dtype == result.dtype:
        return []
    return [call.without_outs().having(self=operand.to(result.dtype)).evaluate()[0]]


def scaled_by_zero(call: AtenCall, result: Tensor) -> list[Tensor]:
    """With `alpha=0`, BLAS skips the product. Only `beta=0` is documented to keep NaN out."""
    if call.arguments.get("alpha") != 0:
        return []
    pure, term = call.without_outs(), call.operands[0]
    skipped = pure.map(torch.zeros_like, except_for=[term]).map(torch.clone).run()
    product = pure.having(self=torch.zeros_like(result), alpha=1).run()
    return [] if is_finite(product) else [skipped, skipped + 0 * product]


def lerp_formula(call: AtenCall, result: Tensor) -> list[Tensor]:
    """Eager leaves the documented formula for weights from 0.5 on, which shows at Inf."""
    if is_finite(result):
        return []
    start, end, weight = (call.arguments[name] for name in ("self", "end", "weight"))
    return [result.where(result.isfinite(), (start + weight * (end - start)).to(result.dtype))]


def linspace_formula(call: AtenCall, result: Tensor) -> list[Tensor]:
    """For integers, eager truncates the ends first, which the documented formula does not."""
    ends = [float(call.arguments[name]) for name in ("start", "end")]
    if is_inexact(result.dtype) or all(end.is_integer() for end in ends):
        return []
    true = torch.linspace(ends[0], ends[1], len(result), dtype=torch.float64)
    # A point after the start that is a whole number may be computed on either side of it.
    margin = 1e-6 * max(map(abs, ends)) * (torch.arange(len(result)) > 0)
    return [(true + shift).to(result.dtype) for shift in (margin, -margin)]


def margin_formula(call: AtenCall, result: Tensor) -> list[Tensor]:
    """The documented `max(0, …)` passes a NaN on, while eager's kernel makes it 0."""
    scores = call.arguments["self"]
    if is_finite(scores):
        return []
    rows = scores.isnan().any(-1) | (scores.isinf().sum(-1) > 1)
    lost = rows.view(result.shape) if rows.numel() == result.numel() else rows.any()
    return [result.masked_fill(lost, torch.nan)]


def attention_formula(call: AtenCall, result: Tensor) -> list[Tensor]:
    """The documented formula passes on a NaN score, which the fused kernel may mask or drop."""
    query, key = call.arguments["query"], call.arguments["key"]
    if is_finite(query) and is_finite(key):
        return []
    rows = scores(query.double(), key.double()).isnan().any(-1, keepdim=True)
    return [result.masked_fill(rows, torch.nan)]


def neighbouring_bins(call: AtenCall, result: Tensor) -> list[Tensor]:
    """A bin is computed from the distance to `min`, whose rounding can lose a small value."""
    values, low, high = (call.arguments.get(name, 0) for name in ("self", "min", "max"))
    if low == high or not values.is_floating_point():
        return []
    is_lost = (values != 0) & (values - low == -low)
    shift = values.sign() * (high - low) * 4 * torch.finfo(values.dtype).eps
    moved = values.where(~is_lost, shift)
    return call.without_outs().having(self=moved).evaluate()[:1] if is_lost.any() else []


def unsigned_zeros(call: AtenCall, result: Tensor) -> list[Tensor]:
    """Only `signbit` and `copysign` are documented to tell -0 from +0."""
    floats = [operand for operand in call.operands if operand.is_floating_point()]
    if not any((operand.signbit() & (operand == 0)).any() for operand in floats):
        return []
    return call.map(lambda t: t.masked_fill(t == 0, 0)).evaluate()[:1]


def multiplied_zeros(call: AtenCall, result: Tensor) -> list[Tensor]:
    """A convolution may multiply NaN or Inf by the zeros that it pads or dilates with."""
    image, weight = call.arguments["input"], call.arguments["weight"]
    if is_finite(image) and is_finite(weight):
        return []
    reached = convolved_with_zeros(call, ~image.isfinite(), ~weight.isfinite())
    return [result.masked_fill(reached, torch.nan)]


def multiplied_neighbours(call: AtenCall, result: Tensor) -> list[Tensor]:
    """An interpolation may multiply NaN or Inf by a weight of zero."""
    image = call.operands[0]
    is_nearest, is_cubic = (call.arguments.get("interpolation_mode") == mode for mode in (1, 2))
    if is_finite(image) or is_nearest:
        return []
    near = grown(~image.isfinite(), 2 if is_cubic or "cubic" in call.name else 1)
    return [result.masked_fill(blended(call, near).abs() > 1e-4, torch.nan)]
