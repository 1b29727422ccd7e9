"""Operators that resize, resample or shuffle images."""

import torch
from torch import nn

from strategies.dtypes import ALL, FLOATS, WIDE_FLOATS
from strategies.generate.choices import OMIT
from strategies.generate.draw import Draw
from strategies.generate.family import Drawn, Family
from strategies.operators.windows import for_each, image, scalar_or_tuple

family = Family(__name__)

_SMOOTH = {1: ("linear",), 2: ("bilinear", "bicubic", "bilinear"), 3: ("trilinear",)}
_SCALES = (2, 2.0, 1.5, 0.5, 3, 1.0, 0.7, 1.3, 2.5, 0.34)


@family.operator(nn.Upsample, nn.UpsamplingNearest2d, common=True)
def interpolate(draw: Draw) -> Drawn:
    focus_axes = draw.focus.ndim - 2 if draw.focus is not None else 0
    axes = focus_axes if focus_axes in _SMOOTH else draw.pick(2, 1, 2, 2, 3)
    mode = draw.pick(OMIT, "nearest", "nearest-exact", "area", *_SMOOTH[axes] * (4 - axes))
    smooth = mode in _SMOOTH[axes]
    takes_uint8 = mode != "area" and (axes == 2 or not smooth)
    input = image(draw, axes, (*FLOATS, torch.uint8) if takes_uint8 else FLOATS, batched=True)
    sizes = input.shape[2:]
    given = dict(input=input, mode=mode, align_corners=draw.flag() if smooth else OMIT)
    if smooth and axes == 2 and input.itemsize != 2:
        given["antialias"] = draw.maybe(True, 0.2)
    if draw.chance(0.5):
        new = for_each(draw, sizes, lambda n: draw.pick(2 * n, 5, 1, 3, n, n + 1, 2, 7, 4))
        return given | dict(size=scalar_or_tuple(draw, new))
    scales = for_each(draw, sizes, lambda n: draw.pick(*(s for s in _SCALES if s * n >= 1)))
    return given | dict(
        scale_factor=scalar_or_tuple(draw, scales),
        recompute_scale_factor=draw.maybe(draw.pick(True, False), 0.25),
    )


@family.operator()
def grid_sample(draw: Draw) -> Drawn:
    axes = draw.pick(2, 2, 2, 3)
    input = image(draw, axes, FLOATS, batched=True)
    points = (len(input), *(draw.size() for _ in range(axes)), axes)
    return dict(
        input=input,
        grid=draw.like(input, points, within=(-1.5, 1.5)),
        mode=draw.option("nearest", "bicubic" if axes == 2 else "bilinear"),
        padding_mode=draw.option("border", "reflection"),
        align_corners=draw.flag(),
    )


@family.operator(renames={"theta": "input"})
def affine_grid(draw: Draw) -> Drawn:
    axes = draw.pick(2, 2, 3)
    input = draw.tensor(WIDE_FLOATS, shape=(None, axes, axes + 1), least=1)
    size = (len(input), *(draw.size() for _ in range(axes + 1)))
    return dict(input=input, size=size, align_corners=draw.flag())


@family.operator(nn.PixelShuffle, common=True)
def pixel_shuffle(draw: Draw) -> Drawn:
    factor = draw.pick(2, 2, 3, 1)
    input = draw.tensor(
        ALL,
        (3, 5),
        suits=lambda tensor: tensor.shape[-3] % factor**2 == 0,
        new=lambda: (*draw.shape((0, 1)), draw.pick(1, 2) * factor**2, draw.size(), draw.size()),
    )
    return dict(input=input, upscale_factor=factor)


@family.operator(nn.PixelUnshuffle)
def pixel_unshuffle(draw: Draw) -> Drawn:
    factor = draw.pick(2, 2, 3, 1)
    input = draw.tensor(
        ALL,
        (3, 5),
        least=1,
        suits=lambda tensor: all(size % factor == 0 for size in tensor.shape[-2:]),
        new=lambda: (*draw.shape((1, 2), 1), *(draw.integer(1, 3) * factor for _ in range(2))),
    )
    return dict(input=input, downscale_factor=factor)


@family.operator(nn.ChannelShuffle)
def channel_shuffle(draw: Draw) -> Drawn:
    input = image(draw, draw.pick(2, 1, 2, 3), ALL, batched=True)
    return dict(input=input, groups=draw.divisor(input.shape[1]))
