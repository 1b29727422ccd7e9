"""Convolutions, and the `unfold` and `fold` operators that extract and combine patches."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from strategies.catalogue.spelling import Module
from strategies.dtypes import BOOL, FLOATS
from strategies.generate.choices import OMIT
from strategies.generate.draw import Draw
from strategies.generate.family import Drawn, Family, Rule
from strategies.operators.windows import Window, arguments, image, scalar_or_tuple, windows
from strategies.program.model import Shape

family = Family(__name__)


def _filters(
    draw: Draw, input: Tensor, drawn: Sequence[Window], *, transposed: bool = False
) -> Drawn:
    channels = input.shape[-len(drawn) - 1]
    groups = draw.divisor(channels) if draw.chance(0.4) else 1
    per_group = draw.size() if groups == 1 else draw.pick(1, 2)
    filters = groups * per_group
    leading = (channels, per_group) if transposed else (filters, channels // groups)
    return dict(
        input=input,
        weight=draw.weight(input, (*leading, *(window.kernel_size for window in drawn))),
        bias=draw.maybe(draw.weight(input, (filters,))),
        groups=groups if groups > 1 else OMIT,
    )


def _forward(axes: int) -> Rule:
    def rule(draw: Draw) -> Drawn:
        input = image(draw, axes, (*FLOATS, torch.int64))
        sizes = input.shape[-axes:]
        drawn = windows(draw, sizes)
        given = _filters(draw, input, drawn) | arguments(draw, drawn) | dict(kernel_size=OMIT)
        axis_windows = list(zip(sizes, drawn, strict=True))
        if draw.chance(0.15):
            fits = all(window.extent <= size for size, window in axis_windows)
            valid = fits and draw.chance(0.3)
            given |= dict(padding="valid") if valid else dict(padding="same", stride=OMIT)
            margins = [(size, window.extent // 2) for size, window in axis_windows]
        else:
            margins = [(size, window.padding) for size, window in axis_windows]
        if given["padding"] and input.is_floating_point() and draw.chance(0.3):
            wraps = ("reflect", "circular") if all(m < size for size, m in margins) else ()
            given["padding_mode"] = draw.pick("replicate", *wraps)
        return given

    return rule


def _transposed_windows(draw: Draw, sizes: Sequence[int]) -> tuple[list[Window], Shape]:
    """Draw the windows of a transposed convolution, and its output padding."""
    drawn = [
        w._replace(padding=min(w.padding, ((size - 1) * w.stride + w.extent - 1) // 2))
        for size, w in zip(sizes, windows(draw, sizes), strict=True)
    ]
    return drawn, tuple(draw.integer(0, window.stride - 1) for window in drawn)


def _transposed(axes: int) -> Rule:
    def rule(draw: Draw) -> Drawn:
        input = image(draw, axes)
        sizes = input.shape[-axes:]
        drawn, extra = _transposed_windows(draw, sizes)
        given = _filters(draw, input, drawn, transposed=True) | arguments(draw, drawn)
        if draw.chance(0.1):
            spread = zip(sizes, drawn, extra, strict=True)
            given["output_size"] = [w.input_size(size) + more for size, w, more in spread]
        elif any(extra):
            given["output_padding"] = scalar_or_tuple(draw, extra)
        return given | dict(kernel_size=OMIT)

    return rule


def _sizes(given: Mapping[str, Any]) -> Drawn:
    """Derive the constructor arguments of a convolution module from its weight."""
    filters, per_group, *kernel = given["weight"].shape
    return dict(
        in_channels=per_group * given.get("groups", 1),
        out_channels=filters,
        kernel_size=kernel[0] if len(set(kernel)) == 1 else tuple(kernel),
        bias=given.get("bias") is not None,
    )


def _transposed_sizes(given: Mapping[str, Any]) -> Drawn:
    sizes = _sizes(given)
    return sizes | dict(in_channels=sizes["out_channels"], out_channels=sizes["in_channels"])


family.add("conv1d", _forward(1), Module(nn.Conv1d, _sizes), common=True)
family.add("conv2d", _forward(2), Module(nn.Conv2d, _sizes), common=True)
family.add("conv3d", _forward(3), Module(nn.Conv3d, _sizes))
family.add("conv_transpose1d", _transposed(1), Module(nn.ConvTranspose1d, _transposed_sizes))
family.add(
    "conv_transpose2d", _transposed(2), Module(nn.ConvTranspose2d, _transposed_sizes), common=True
)
family.add("conv_transpose3d", _transposed(3), Module(nn.ConvTranspose3d, _transposed_sizes))


@family.operator()
def convolution(draw: Draw) -> Drawn:
    axes, transposed = draw.pick(2, 1, 2, 3), draw.chance(0.4)
    input = image(draw, axes, batched=True)
    sizes = input.shape[2:]
    drawn, extra = (
        _transposed_windows(draw, sizes) if transposed else (windows(draw, sizes), (0,) * axes)
    )
    _, stride, padding, dilation = zip(*drawn, strict=True)
    given = _filters(draw, input, drawn, transposed=transposed)
    return given | dict(
        bias=None if given["bias"] is OMIT else given["bias"],
        stride=stride,
        padding=padding,
        dilation=dilation,
        transposed=transposed,
        output_padding=extra,
        groups=given["groups"] or 1,
    )


# Asking whether NNPACK is there also initialises it.
@family.operator(has_kernel=hasattr(torch, "_nnpack_available") and torch._nnpack_available())
def _nnpack_spatial_convolution(draw: Draw) -> Drawn:
    input = image(draw, 2, (torch.float32,), batched=True)
    drawn = windows(draw, input.shape[2:], dilated=False, padding=lambda kernel: kernel - 1)
    kernel, stride, padding, _ = zip(*drawn, strict=True)
    filters = draw.size()
    return dict(
        input=input,
        weight=draw.weight(input, (filters, input.shape[1], *kernel)),
        bias=draw.weight(input, (filters,)) if draw.chance(0.5) else None,
        padding=scalar_or_tuple(draw, padding),
        stride=draw.maybe(scalar_or_tuple(draw, stride), 0.3),
    )


@family.operator("F.unfold", nn.Unfold)
def im2col(draw: Draw) -> Drawn:
    input = image(draw, 2, FLOATS + BOOL)
    return dict(input=input, **arguments(draw, windows(draw, input.shape[-2:])))


@family.operator("F.fold", nn.Fold)
def col2im(draw: Draw) -> Drawn:
    size = (draw.integer(1, 6), draw.integer(1, 6))
    drawn = windows(draw, size)
    patch = draw.pick(1, 2) * math.prod(window.kernel_size for window in drawn)
    patches = math.prod(map(Window.positions, drawn, size))
    batch = (draw.pick(1, 2),) if draw.chance(0.8) else ()
    input = draw.tensor(FLOATS, shape=(*batch, patch, patches))
    return dict(input=input, output_size=scalar_or_tuple(draw, size), **arguments(draw, drawn))
