"""Convolutions."""

from collections.abc import Mapping
from typing import Any

from torch import nn

from strategies.catalogue import Drawn, Family
from strategies.draw import Draw
from strategies.dtypes import FLOATS
from strategies.spelling import Module

family = Family(__name__)


def _sizes(given: Mapping[str, Any]) -> Drawn:
    out_channels, per_group, *kernel = given["weight"].shape
    return dict(
        in_channels=per_group * given.get("groups", 1),
        out_channels=out_channels,
        kernel_size=tuple(kernel),
        bias=given.get("bias") is not None,
    )


@family.operator(Module(nn.Conv2d, _sizes), common=True)
def conv2d(draw: Draw) -> Drawn:
    input = draw.tensor(FLOATS, (3, 4), least=1)
    channels, *image = input.shape[-3:]
    filters = draw.size()
    kernel = [draw.integer(1, min(size, 3)) for size in image]
    return dict(
        input=input,
        weight=draw.weight(input, (filters, channels, *kernel)),
        bias=draw.maybe(draw.weight(input, (filters,))),
        stride=draw.option(2, (1, 2)),
        padding=draw.option(1, (0, 1)),
    )
