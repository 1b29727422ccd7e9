"""Relax's neural network layers, in channels-first layout.

These functions are copied into the generated source, so they may use only torch.
"""

import torch
import torch.nn.functional as F
from torch import Tensor


def conv(
    x: Tensor,
    weight: Tensor,
    *,
    strides: tuple[int, ...],
    padding: tuple[int, ...],
    dilation: tuple[int, ...],
    groups: int,
    dtype: torch.dtype,
) -> Tensor:
    """Convolve `x`. `padding` lists the leading padding of every axis, and then the trailing."""
    rank = len(strides)
    x = F.pad(x, [padding[i + side] for i in reversed(range(rank)) for side in (0, rank)])
    convolve = (F.conv1d, F.conv2d, F.conv3d)[rank - 1]
    return convolve(x.to(dtype), weight.to(dtype), None, strides, 0, dilation, groups)


def conv_transpose(
    x: Tensor,
    weight: Tensor,
    *,
    strides: tuple[int, ...],
    padding: tuple[int, ...],
    output_padding: tuple[int, ...],
    dilation: tuple[int, ...],
    groups: int,
    dtype: torch.dtype,
) -> Tensor:
    rank = len(strides)
    convolve = (F.conv_transpose1d, F.conv_transpose2d, F.conv_transpose3d)[rank - 1]
    y = convolve(x.to(dtype), weight.to(dtype), None, strides, 0, 0, groups, dilation)
    y = F.pad(y, [n for extra in reversed(output_padding) for n in (0, extra)])
    return F.pad(y, [-padding[i + side] for i in reversed(range(rank)) for side in (0, rank)])


def max_pool(
    x: Tensor,
    *,
    pool_size: tuple[int, ...],
    strides: tuple[int, ...],
    dilation: tuple[int, ...],
    padding: tuple[int, ...],
    shape: tuple[int, ...],
) -> Tensor:
    """Pool one axis at a time. The result's `shape` accounts for `ceil_mode`."""
    lowest = -torch.inf if x.is_floating_point() else torch.iinfo(x.dtype).min
    for i, (size, stride, gap) in enumerate(zip(pool_size, strides, dilation, strict=True)):
        span = (size - 1) * gap + 1
        row = F.pad(x.movedim(i + 2, -1), (padding[i], span + stride), value=lowest)
        x = row.unfold(-1, span, stride)[..., : shape[i + 2], ::gap].amax(-1).movedim(-1, i + 2)
    return x


def avg_pool(
    x: Tensor,
    *,
    pool_size: tuple[int, ...],
    strides: tuple[int, ...],
    dilation: tuple[int, ...],
    padding: tuple[int, ...],
    count_include_pad: bool,
    shape: tuple[int, ...],
) -> Tensor:
    """Pool one axis at a time. The extra padding of `ceil_mode` never counts in the divisor."""
    y = x.double()
    for i, (size, stride, gap) in enumerate(zip(pool_size, strides, dilation, strict=True)):
        span, sides = (size - 1) * gap + 1, padding[i :: len(strides)]
        row = F.pad(y.movedim(i + 2, -1), sides)
        counted = F.pad(torch.ones(x.shape[i + 2]), sides, value=count_include_pad)
        total, count = (
            F.pad(t, (0, span + stride))
            .unfold(-1, span, stride)[..., : shape[i + 2], ::gap]
            .sum(-1)
            for t in (row, counted)
        )
        y = (total / count.clamp(min=1)).movedim(-1, i + 2)
    return y.to(x.dtype)


def pad(x: Tensor, *, pad_width: tuple[int, ...], pad_value: float, pad_mode: str) -> Tensor:
    """Pad `x`. `pad_width` has a pair for every axis, and every mode works on every axis."""
    pairs = list(zip(pad_width[::2], pad_width[1::2], strict=True))
    if pad_mode == "constant":
        return F.pad(x, [n for pair in reversed(pairs) for n in pair], value=pad_value)
    for axis, (before, after) in enumerate(pairs):
        size = x.shape[axis]
        at = torch.arange(-before, size + after)
        sources = {
            "reflect": size - 1 - (size - 1 - at.abs()).abs(),
            "replicate": at.clamp(0, size - 1),
            "circular": at % max(size, 1),
        }
        x = x.index_select(axis, sources[pad_mode])
    return x


def resize(
    x: Tensor,
    size: tuple[int, ...],
    *,
    method: str,
    coordinate_transformation_mode: str,
    rounding_method: str,
    cubic_alpha: float,
) -> Tensor:
    """Resize one axis at a time. Positions are float32, and samples are clamped to the edge."""
    mode, y = coordinate_transformation_mode, x.double()
    for axis, new in enumerate(size, start=2):
        old, steps = x.shape[axis], torch.arange(new, dtype=torch.float32)
        at = {
            "half_pixel": (steps + 0.5) * (old / new) - 0.5,
            "asymmetric": steps * (old / new),
            "align_corners": steps * ((old - 1) / max(new - 1, 1)),
        }[mode]
        if method == "nearest_neighbor":
            rounds = rounding_method == "round" or (not rounding_method and mode == "align_corners")
            at = at.round() if rounds else (at + 1e-5).floor()
        offsets = {"nearest_neighbor": [0], "linear": [0, 1], "cubic": [-1, 0, 1, 2]}[method]
        taps = at.floor()[:, None] + torch.tensor(offsets)
        away = (taps - at[:, None]).abs().double()
        near = ((cubic_alpha + 2) * away - (cubic_alpha + 3)) * away**2 + 1
        far = cubic_alpha * (((away - 5) * away + 8) * away - 4)
        weights = torch.where(away <= 1, near, far) if method == "cubic" else 1 - away
        y = (y.movedim(axis, -1)[..., taps.clamp(0, old - 1).long()] * weights).sum(-1)
        y = y.movedim(-1, axis)
    return y.to(x.dtype)


def batch_norm(
    x: Tensor,
    gamma: Tensor,
    beta: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    axis: int,
    epsilon: float,
    center: bool,
    scale: bool,
    momentum: float,
    training: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the output and the new running statistics. Unlike torch's, the variance is biased."""
    y, used = x.movedim(axis, -1).double(), (variance, mean)
    if training:
        used = torch.var_mean(y.reshape(-1, y.shape[-1]), 0, correction=0)
        variance = variance.lerp(used[0].to(variance), momentum)
        mean = mean.lerp(used[1].to(mean), momentum)
    y = (y - used[1]) / (used[0].double() + epsilon).sqrt()
    y = y * (gamma if scale else 1) + (beta if center else 0)
    return y.movedim(-1, axis).to(x.dtype), mean, variance


def layer_norm(
    x: Tensor, gamma: Tensor, beta: Tensor, *, axes: tuple[int, ...], epsilon: float
) -> Tensor:
    last = tuple(range(-len(axes), 0))
    y = x.movedim(axes, last)
    return F.layer_norm(y, y.shape[-len(axes) :], gamma, beta, epsilon).movedim(last, axes)


def group_norm(
    x: Tensor,
    gamma: Tensor,
    beta: Tensor,
    *,
    num_groups: int,
    channel_axis: int,
    axes: tuple[int, ...],
    epsilon: float,
) -> Tensor:
    """Normalise over each group's channels and over `axes`."""
    y: Tensor = x.double()[..., None].transpose(channel_axis % x.ndim, -1)
    y = y.unflatten(-1, (num_groups, -1))
    over = [*(axis % x.ndim for axis in axes), -1]
    variance, mean = torch.var_mean(y, over, correction=0, keepdim=True)
    y = ((y - mean) / (variance + epsilon).sqrt()).flatten(-2) * gamma + beta
    return y.transpose(channel_axis % x.ndim, -1)[..., 0].to(x.dtype)


def instance_norm(
    x: Tensor,
    gamma: Tensor,
    beta: Tensor,
    *,
    channel_axis: int,
    axes: tuple[int, ...],
    epsilon: float,
) -> Tensor:
    variance, mean = torch.var_mean(x.double(), axes, correction=0, keepdim=True)
    y = ((x - mean) / (variance + epsilon).sqrt()).movedim(channel_axis, -1) * gamma + beta
    return y.movedim(-1, channel_axis).to(x.dtype)


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None = None,
    *,
    scale: float | None,
    causal_mask: str | None,
) -> Tensor:
    """Compute attention on tensors whose axes are batch, position, head and feature."""
    scores = torch.einsum("bqhd,bkhd->bhqk", query.double(), key.double())
    scores = scores * (query.shape[-1] ** -0.5 if scale is None else scale)
    if bias is not None:
        scores = scores + bias
    if causal_mask:
        scores = scores.masked_fill(torch.ones(scores.shape[-2:]).triu(1).bool(), -torch.inf)
    return torch.einsum("bhqk,bkhd->bqhd", scores.softmax(-1), value.double()).to(query.dtype)


def nll_loss(
    x: Tensor, target: Tensor, weight: Tensor | None = None, *, reduction: str, ignore_index: int
) -> Tensor:
    return F.nll_loss(x, target.long(), weight, ignore_index=ignore_index, reduction=reduction)
