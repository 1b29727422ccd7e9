"""Pooling over sliding and adaptive windows, and unpooling."""

import torch
import torch.nn.functional as F
from torch import nn

from strategies.catalogue.spelling import Function
from strategies.dtypes import FLOATS, NUMBERS, WIDE_FLOATS, Dtypes
from strategies.generate.choices import OMIT
from strategies.generate.draw import Draw
from strategies.generate.family import Drawn, Family, Rule
from strategies.operators.windows import arguments, for_each, image, scalar_or_tuple, windows

family = Family(__name__)


def _sliding(draw: Draw, axes: int, dtypes: Dtypes, *, dilated: bool, padded: bool = True) -> Drawn:
    input = image(draw, axes, dtypes)
    sizes = input.shape[-axes:]

    def max_padding(kernel: int) -> int:
        # `avg_pool3d` rejects a kernel that fits only with the padding.
        return kernel // 2 if padded and (axes < 3 or kernel <= min(sizes)) else 0

    drawn = windows(draw, sizes, dilated=dilated, padding=max_padding)
    return dict(input=input, **arguments(draw, drawn, tiles=True), ceil_mode=draw.flag())


def _max(axes: int, dtypes: Dtypes = NUMBERS) -> Rule:
    return lambda draw: dict(
        _sliding(draw, axes, dtypes, dilated=True), return_indices=draw.maybe(True, 0.25)
    )


def _average(axes: int, dtypes: Dtypes = (*FLOATS, torch.int64)) -> Rule:
    return lambda draw: dict(
        _sliding(draw, axes, dtypes, dilated=False),
        count_include_pad=draw.option(False, False, True),
        divisor_override=draw.maybe(draw.pick(3, 1, 2, 5, -2), 0.25) if axes > 1 else OMIT,
    )


def _power(axes: int, dtypes: Dtypes = FLOATS) -> Rule:
    def rule(draw: Draw) -> Drawn:
        given = _sliding(draw, axes, dtypes, dilated=False, padded=False)
        if axes == 1 and isinstance(given["kernel_size"], tuple):
            (given["kernel_size"],) = given["kernel_size"]
        return dict(given, norm_type=draw.pick(2, 1, 2.0, 4, 1.0))

    return rule


def _adaptive(axes: int, *, indices: bool = False) -> Rule:
    def rule(draw: Draw) -> Drawn:
        input = image(draw, axes)
        sizes: list[int | None] = for_each(
            draw, input.shape[-axes:], lambda size: draw.pick(1, 2, 3, 1, 4, 5, size, size + 1)
        )
        if axes > 1 and draw.chance(0.1):
            sizes[draw.integer(0, axes - 1)] = None
        return dict(
            input=input,
            output_size=scalar_or_tuple(draw, sizes),
            return_indices=draw.maybe(True, 0.25 if indices else 0),
        )

    return rule


def _unpool(axes: int) -> Rule:
    def rule(draw: Draw) -> Drawn:
        input = image(draw, axes)
        sizes = input.shape[-axes:]
        drawn = for_each(
            draw, sizes, lambda _: draw.pick((2, 2, 0), (3, 2, 1), (2, 1, 0), (3, 3, 0))
        )
        kernel, stride, padding = zip(*drawn, strict=True)
        grown = draw.chance(0.3)
        output = torch.Size(
            (size - 1) * s + k - 2 * p + (1 if grown and s > 1 else 0)
            for size, (k, s, p) in zip(sizes, drawn, strict=True)
        )
        return dict(
            input=input,
            indices=draw.indices(input.shape, output.numel(), unique=axes),
            kernel_size=scalar_or_tuple(draw, kernel),
            stride=OMIT if stride == kernel else scalar_or_tuple(draw, stride),
            padding=scalar_or_tuple(draw, padding) if any(padding) else OMIT,
            output_size=tuple(output) if grown else OMIT,
        )

    return rule


def _dispatching(name: str) -> Function:
    """Return the spelling `F.name`, with the signature of its `_with_indices` variant.

    `F.name` dispatches on `return_indices`, and that wrapper hides its real signature.
    """
    return Function(f"F.{name}", like=getattr(F, f"{name}_with_indices"))


family.add("max_pool1d", _max(1, FLOATS), _dispatching("max_pool1d"), nn.MaxPool1d, common=True)
family.add("max_pool2d", _max(2), _dispatching("max_pool2d"), nn.MaxPool2d, common=True)
family.add("max_pool3d", _max(3), _dispatching("max_pool3d"), nn.MaxPool3d)
family.add("avg_pool1d", _average(1), nn.AvgPool1d, common=True)
family.add("avg_pool2d", _average(2), nn.AvgPool2d, common=True)
family.add("avg_pool3d", _average(3, (*WIDE_FLOATS, torch.int64)), nn.AvgPool3d)
family.add("lp_pool1d", _power(1), nn.LPPool1d)
family.add("lp_pool2d", _power(2), nn.LPPool2d)
family.add("lp_pool3d", _power(3, WIDE_FLOATS), nn.LPPool3d)
family.add("adaptive_avg_pool1d", _adaptive(1), nn.AdaptiveAvgPool1d)
family.add("adaptive_avg_pool2d", _adaptive(2), nn.AdaptiveAvgPool2d, common=True)
family.add("adaptive_avg_pool3d", _adaptive(3), nn.AdaptiveAvgPool3d)
for _axes, _module in enumerate(
    (nn.AdaptiveMaxPool1d, nn.AdaptiveMaxPool2d, nn.AdaptiveMaxPool3d), 1
):
    _name = f"adaptive_max_pool{_axes}d"
    family.add(_name, _adaptive(_axes, indices=True), _dispatching(_name), _module)
family.add("max_unpool1d", _unpool(1), nn.MaxUnpool1d)
family.add("max_unpool2d", _unpool(2), nn.MaxUnpool2d)
family.add("max_unpool3d", _unpool(3), nn.MaxUnpool3d)
