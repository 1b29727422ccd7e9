"""Normalisation, with and without weights and running statistics."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor, nn

from strategies.catalogue.spelling import Module
from strategies.dtypes import FLOATS, WIDE_FLOATS
from strategies.generate.choices import OMIT
from strategies.generate.draw import Draw
from strategies.generate.family import Drawn, Family
from strategies.operators.windows import image

family = Family(__name__)

_PER_CHANNEL = ("weight", "bias", "running_mean", "running_var")


def _affine(draw: Draw, input: Tensor, shape: Sequence[int], *, shifts: bool = True) -> Drawn:
    names = draw.pick((), *[("weight", "bias")] * 4, (), ("weight",), ("bias",))
    return {
        **{name: draw.weight(input, shape) for name in names if shifts or name == "weight"},
        "eps": draw.maybe(draw.pick(1e-3, 0.1, 0.5, 1e-6, 1e-12), 0.4),
    }


def _running(draw: Draw, input: Tensor) -> Drawn:
    return dict(
        running_mean=draw.buffer(input, input.shape[1:2], (-1, 1)),
        running_var=draw.buffer(input, input.shape[1:2], (0.25, 2)),
        momentum=draw.maybe(draw.pick(0.5, 0.01, 1.0, 0.0), 0.3),
    )


def _has_weights(given: Mapping[str, Any]) -> Drawn:
    scales = given.get("weight") is not None
    shifts = given.get("bias") is not None
    return dict(affine=scales, elementwise_affine=scales, bias=shifts or not scales)


def _channels(given: Mapping[str, Any]) -> Drawn:
    held = [given[name] for name in _PER_CHANNEL if given.get(name) is not None]
    # A module with no per-channel state accepts any number of channels.
    channels = held[0].shape[0] if held else given.get("num_groups", 1)
    return _has_weights(given) | dict(
        num_features=channels,
        num_channels=channels,
        track_running_stats=given.get("running_mean") is not None,
    )


def _of_channels(*modules: type[nn.Module]) -> list[Module]:
    return [Module(module, _channels) for module in modules]


@family.operator(*_of_channels(nn.BatchNorm2d, nn.BatchNorm1d, nn.BatchNorm3d), common=True)
def batch_norm(draw: Draw) -> Drawn:
    input = draw.tensor(FLOATS, draw.pick((4, 4), (2, 5)), least=1)
    training = input.numel() > input.shape[1] and draw.chance(0.4)
    untracked = training and draw.chance(0.3)
    return dict(
        input=input,
        **dict(running_mean=None, running_var=None) if untracked else _running(draw, input),
        **_affine(draw, input, input.shape[1:2]),
        training=training or OMIT,
    )


@family.operator(
    *_of_channels(nn.InstanceNorm2d, nn.InstanceNorm1d, nn.InstanceNorm3d), common=True
)
def instance_norm(draw: Draw) -> Drawn:
    input = draw.tensor(FLOATS, draw.pick((4, 4), (3, 5)), least=1)
    given = dict(input=input, **_affine(draw, input, input.shape[1:2]))
    varies = math.prod(input.shape[2:]) > 1
    if varies and not draw.chance(0.45):
        return given
    # By default the function uses the input's statistics, and a module its running statistics.
    modes: list[Drawn] = [{}, dict(training=True)] if varies else []
    return given | _running(draw, input) | draw.pick(*modes, dict(use_input_stats=False), {})


@family.operator(*_of_channels(nn.GroupNorm), common=True)
def group_norm(draw: Draw) -> Drawn:
    input = draw.tensor(FLOATS, (2, 5), least=1)
    groups = draw.divisor(input.shape[1])
    return dict(
        input=input,
        num_groups=groups if input.numel() > groups else 1,
        **_affine(draw, input, input.shape[1:2]),
    )


def _trailing(draw: Draw, *, shifts: bool) -> Drawn:
    input = draw.tensor(FLOATS, (1, 5))
    count = 1 if draw.profile.large or not draw.chance(0.4) else draw.integer(1, input.ndim)
    shape = tuple(input.shape[-count:])
    return dict(input=input, normalized_shape=shape, **_affine(draw, input, shape, shifts=shifts))


@family.operator(Module(nn.LayerNorm, _has_weights), common=True)
def layer_norm(draw: Draw) -> Drawn:
    return _trailing(draw, shifts=True)


@family.operator(Module(nn.RMSNorm, _has_weights), common=True)
def rms_norm(draw: Draw) -> Drawn:
    return _trailing(draw, shifts=False)


@family.operator(nn.LocalResponseNorm)
def local_response_norm(draw: Draw) -> Drawn:
    axes = draw.pick(2, 1, 2, 3)
    return dict(
        input=image(draw, axes, FLOATS if axes == 1 else WIDE_FLOATS, batched=True),
        size=draw.pick(3, 2, 1, 5, 4),
        alpha=draw.option(0.5, 1.0, 0.01),
        beta=draw.option(0.5, 1.0, 2.0),
        k=draw.option(2.0, 0.5),
    )


@family.operator(common=True)
def normalize(draw: Draw) -> Drawn:
    input = draw.tensor(FLOATS, (1, 5))
    dim = draw.dims(input) if draw.chance(0.15) else draw.dim(input)
    return dict(
        input=input,
        p=draw.option(1.0, 2, 3.0, 0.5, math.inf),
        dim=draw.maybe(dim, 0.7 if input.ndim > 1 else 1),
        eps=draw.maybe(draw.pick(1e-3, 2.0), 0.3),
    )


@family.operator()
def renorm(draw: Draw) -> Drawn:
    input = draw.tensor(FLOATS, (2, 5))
    p, maxnorm = draw.pick(2, 1, 3.0, math.inf), draw.pick(1.0, 3, 0.5, 10.0, 0)
    return dict(input=input, p=p, dim=draw.dim(input), maxnorm=maxnorm)
