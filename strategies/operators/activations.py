"""Activation functions, the softmax family, and dropout in the modes where it drops nothing."""

from collections.abc import Mapping
from typing import Any

from torch import nn

from strategies.catalogue.spelling import Module
from strategies.dtypes import ALL, FLOATS, NUMBERS
from strategies.generate.choices import OMIT
from strategies.generate.draw import Draw, Ranks
from strategies.generate.family import Drawn, Family, Rule
from strategies.operators.casts import result_dtype
from strategies.operators.elementwise import unary

family = Family(__name__)

_IN_PLACE = 0.12


def _with_inplace(rule: Rule) -> Rule:
    """Extend a rule to sometimes pass `inplace=True`."""
    return lambda draw: dict(rule(draw), inplace=draw.maybe(True, _IN_PLACE))


_plain = _with_inplace(unary(FLOATS))
_rectifier = _with_inplace(unary(NUMBERS))
_exponential = _with_inplace(unary(FLOATS, alpha=(2.0, 0.5, 1.0, -1.0, 0.1, 3)))
_leaky = _with_inplace(unary(FLOATS, negative_slope=(0.2, 0.1, 0.0, 1.0, -0.5, 2.0, 3)))
_shrink = unary(FLOATS, lambd=(1.0, 0.0, 0.3, 1.5, 2))

family.add("relu", _rectifier, nn.ReLU, common=True)
family.add("relu6", _rectifier, nn.ReLU6, common=True)
family.add("leaky_relu", _leaky, nn.LeakyReLU, common=True)
family.add("elu", _exponential, nn.ELU, common=True)
family.add("celu", _exponential, nn.CELU, "torch.celu", common=True)
family.add("selu", _plain, nn.SELU, "torch.selu")
family.add("gelu", unary(FLOATS, approximate=("tanh", "none")), nn.GELU, common=True)
family.add("silu", _plain, nn.SiLU, common=True)
family.add("mish", _plain, nn.Mish)
family.add("sigmoid", unary(ALL), nn.Sigmoid, "torch.special.expit", common=True)
family.add("logsigmoid", unary(FLOATS), nn.LogSigmoid)
family.add("hardsigmoid", _plain, nn.Hardsigmoid, common=True)
family.add("hardswish", _plain, nn.Hardswish, common=True)
family.add("tanh", unary(ALL), nn.Tanh, common=True)
family.add("tanhshrink", unary(NUMBERS), nn.Tanhshrink)
family.add("hardshrink", _shrink, nn.Hardshrink)
family.add("softshrink", _shrink, nn.Softshrink)
family.add("softsign", unary(NUMBERS), nn.Softsign)
family.add(
    "softplus",
    unary(FLOATS, beta=(2.0, 0.5, -1.0, 10, 1.0), threshold=(1.0, 0.0, 5, -1.0, 50.0)),
    nn.Softplus,
    common=True,
)


@family.operator(nn.Hardtanh, common=True)
def hardtanh(draw: Draw) -> Drawn:
    drawn = _rectifier(draw)
    signed = drawn["input"].dtype.is_signed
    if signed and not draw.chance(0.7):
        return dict(drawn, min_val=draw.option(0.0, -2.0, -0.5), max_val=draw.option(6.0, 0.5, 2))
    low = draw.pick(0.0, -2.0, 1, -0.5, 1.5, -3) if signed else draw.pick(0, 1, 2)
    return dict(drawn, min_val=low, max_val=low + draw.pick(1, 6, 0.5, 2))


@family.operator(nn.Threshold, "torch.threshold")
def threshold(draw: Draw) -> Drawn:
    drawn = _rectifier(draw)
    return dict(drawn, threshold=draw.element(drawn["input"]), value=draw.element(drawn["input"]))


@family.operator(nn.RReLU)
def rrelu(draw: Draw) -> Drawn:
    """Training mode is never drawn, so the slope is the mean of the bounds and is not random."""
    drawn = _plain(draw)
    return dict(drawn, lower=draw.option(0.1, 0.0, -0.5), upper=draw.option(0.5, 0.2, 2.0))


def _slopes(given: Mapping[str, Any]) -> Drawn:
    return dict(num_parameters=given["weight"].shape[0])


@family.operator(Module(nn.PReLU, _slopes), common=True)
def prelu(draw: Draw) -> Drawn:
    input = draw.tensor(FLOATS)
    channels = input.shape[1] if input.ndim > 1 else 1
    return dict(input=input, weight=draw.weight(input, (draw.pick(channels, channels, 1),)))


@family.operator(nn.GLU)
def glu(draw: Draw) -> Drawn:
    input = draw.tensor(FLOATS, (1, 5))
    if all(size % 2 for size in input.shape):
        input = draw.like(input, (*input.shape[:-1], input.shape[-1] + 1))
    even = [dim for dim in range(-input.ndim, input.ndim) if input.shape[dim] % 2 == 0]
    dim = draw.pick(*reversed(even))
    return dict(input=input, dim=OMIT if dim == -1 else dim)


def _softmax(draw: Draw) -> Drawn:
    input = draw.tensor(ALL if draw.chance(0.15) else FLOATS)
    # An integer input needs a `dtype`. If `dim` is left out, torch chooses one from the rank.
    dtype = result_dtype(draw, input, FLOATS, 0.2 if input.is_floating_point() else 1)
    return dict(input=input, dim=OMIT if draw.chance(0.06) else draw.dim(input), dtype=dtype)


family.add("softmax", _softmax, nn.Softmax, "torch.special.softmax", common=True)
family.add("log_softmax", _softmax, nn.LogSoftmax, "torch.special.log_softmax", common=True)
family.add("softmin", _softmax, nn.Softmin)


def _inactive_dropout(rank: Ranks = (0, 5)) -> Rule:
    def rule(draw: Draw) -> Drawn:
        input = draw.tensor(FLOATS, rank)
        if draw.chance(0.25):
            return dict(input=input, p=0.0, training=True)
        return dict(input=input, p=draw.maybe(draw.pick(0.2, 0.9, 0.0, 1.0), 0.8), training=False)

    return _with_inplace(rule)


family.add(
    "dropout",
    _inactive_dropout(),
    nn.Dropout,
    "torch.dropout",
    renames={"train": "training"},
    common=True,
    view=True,
)
family.add("dropout1d", _inactive_dropout((2, 3)), nn.Dropout1d, view=True)
family.add("dropout2d", _inactive_dropout(4), nn.Dropout2d, view=True)
family.add("dropout3d", _inactive_dropout((4, 5)), nn.Dropout3d, view=True)
family.add("alpha_dropout", _inactive_dropout(), nn.AlphaDropout, view=True)
family.add("feature_alpha_dropout", _inactive_dropout((2, 5)), nn.FeatureAlphaDropout, view=True)
