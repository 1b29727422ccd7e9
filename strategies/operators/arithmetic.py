"""Arithmetic on two or three operands, under broadcasting and type promotion."""

from typing import Any

import torch
from torch import Tensor

from strategies.dtypes import ALL, FLOATS, INTEGERS, NUMBERS, Dtypes
from strategies.generate.choices import OMIT, RejectedDrawError
from strategies.generate.draw import Draw
from strategies.generate.family import Drawn, Family, Rule
from strategies.generate.values import UNBOUNDED
from strategies.operators.elementwise import POSITIVE, binary, infix

family = Family(__name__)

_SIGNED: Dtypes = tuple(dtype for dtype in NUMBERS if dtype.is_signed)


def factor(draw: Draw, dtype: torch.dtype, probability: float = 0.5) -> Any:
    """Draw an optional `alpha`, `beta` or `value`. It is a float only if `dtype` is."""
    fractions = (0.5, 0.0, -1.5, 1.0) if dtype.is_floating_point else ()
    return draw.maybe(draw.pick(2, 0, -1, 3, *fractions), probability)


def _scaled(dtypes: Dtypes) -> Rule:
    def rule(draw: Draw) -> Drawn:
        drawn = binary(dtypes)(draw)
        return dict(drawn, alpha=factor(draw, torch.result_type(*drawn.values()), 0.25))

    return rule


@family.operator()
def rsub(draw: Draw) -> Drawn:
    input = draw.tensor(NUMBERS)
    other = draw.scalar(input) if draw.chance(0.5) else draw.operand(input)
    return dict(input=input, other=other, alpha=factor(draw, input.dtype))


family.add("add", _scaled(ALL), *infix("+"), common=True)
family.add("sub", _scaled(NUMBERS), "subtract", *infix("-"), common=True)
family.add("mul", binary(), "multiply", *infix("*"), common=True)


def _division(draw: Draw, dtypes: Dtypes, reflected: float = 0.12) -> Drawn:
    """Draw a dividend and a divisor. Zero divisors are avoided unless NaN and Inf are wanted."""
    input = draw.tensor(dtypes)
    if draw.chance(reflected) and input.all():
        return dict(input=draw.scalar(input), other=input)
    if draw.chance(0.3):
        number = draw.scalar(input)
        return dict(
            input=input, other=number if draw.profile.palette == "nonfinite" else number or 2
        )
    if input.is_floating_point() and draw.chance(0.5):
        return dict(input=input, other=draw.operand(input, FLOATS))
    if input.dtype.is_signed and draw.chance(0.4):
        return dict(input=input, other=draw.operand(input, _SIGNED, within=(None, -1)))
    return dict(input=input, other=draw.operand(input, dtypes, within=POSITIVE))


def _rounded_division(draw: Draw, reflected: float = 0.12) -> Drawn:
    drawn = _division(draw, NUMBERS, reflected)
    dtype = torch.result_type(*drawn.values())
    if dtype in INTEGERS and dtype.is_signed:
        dividend, divisor = (torch.as_tensor(value).to(dtype) for value in drawn.values())
        if (dividend == torch.iinfo(dtype).min).any() and (divisor == -1).any():
            raise RejectedDrawError("dividing the minimum integer by -1 overflows, and may trap")
    return drawn


@family.operator("divide", "true_divide", *infix("/"), common=True)
def div(draw: Draw) -> Drawn:
    if draw.chance(0.35):
        return dict(_rounded_division(draw), rounding_mode=draw.pick("floor", "trunc"))
    return dict(_division(draw, ALL), rounding_mode=draw.maybe(None, 0.05))


family.add("floor_divide", _rounded_division, *infix("//"), common=True)
family.add("remainder", _rounded_division, *infix("%"), common=True)
family.add("fmod", lambda draw: _rounded_division(draw, reflected=0), common=True)


def _power(draw: Draw) -> Drawn:
    match draw.pick("whole", "whole", "real", "tensor", "counts", "base"):
        case "whole":
            input = draw.tensor(ALL)
            inverse = (-1, -2) if input.is_floating_point() else ()
            return dict(input=input, exponent=draw.pick(2, 3, 1, 0, 2.0, 4, 5, 0.0, *inverse))
        case "real":
            input = draw.tensor(NUMBERS, within=POSITIVE)
            return dict(input=input, exponent=draw.pick(0.5, -0.5, 1.5, -1.0, 0.3, -2.5, 1.0))
        case "tensor":
            input = draw.tensor(FLOATS, within=POSITIVE)
            return dict(input=input, exponent=draw.operand(input, within=(-3, 3)))
        case "counts":
            input = draw.tensor(NUMBERS)
            dtypes = draw.pick(INTEGERS, NUMBERS) if input.dtype in INTEGERS else INTEGERS
            return dict(input=input, exponent=draw.operand(input, dtypes, within=(0, 4)))
    return dict(input=draw.pick(2, 2.0, 0.5, 10, 1, 1.5), exponent=draw.tensor(within=(None, 9)))


family.add("pow", _power, *infix("**", "exponent"), common=True)
family.add("float_power", _power)

_tensors = binary(scalars="none")
_floats = binary(FLOATS, scalars="none")

family.add("maximum", _tensors, "max", common=True)
family.add("minimum", _tensors, "min", common=True)
family.add("fmax", _tensors)
family.add("fmin", _tensors)
family.add("atan2", _tensors, "arctan2")
family.add("hypot", _floats)
family.add("logaddexp", _floats)
family.add("logaddexp2", _floats)
family.add("copysign", binary(scalars="right"))
family.add("xlogy", binary(scalars="right", right=POSITIVE), "torch.special.xlogy")


def _small_integers(draw: Draw) -> Drawn:
    """Draw two integer tensors whose product fits even in int8."""
    input = draw.tensor(INTEGERS, within=(-11, 11))
    return dict(input=input, other=draw.operand(input, INTEGERS, within=(-11, 11)))


family.add("gcd", _small_integers)
family.add("lcm", _small_integers)


@family.operator()
def ldexp(draw: Draw) -> Drawn:
    input = draw.tensor(NUMBERS)
    return dict(input=input, other=draw.operand(input, INTEGERS, within=(-4, 4)))


@family.operator()
def heaviside(draw: Draw) -> Drawn:
    input = draw.tensor(ALL)
    return dict(input=input, values=draw.like(input, draw.broadcast(input.shape, grow=True)))


def _bound(draw: Draw, input: Tensor, as_tensor: bool) -> Any:
    return draw.operand(input) if as_tensor else draw.element(input)


@family.operator("clip", common=True)
def clamp(draw: Draw) -> Drawn:
    input, as_tensors = draw.tensor(NUMBERS), draw.chance(0.25)
    low, high = _bound(draw, input, as_tensors), _bound(draw, input, as_tensors)
    # Reversed bounds are defined: every element becomes `max`.
    if not as_tensors and not draw.chance(0.2):
        low, high = sorted((low, high))
    low, high = draw.pick((low, high), (low, high), (low, high), (low, OMIT), (OMIT, high))
    return dict(input=input, min=low, max=high)


def _one_sided(side: str) -> Rule:
    def rule(draw: Draw) -> Drawn:
        input = draw.tensor(NUMBERS)
        return {"input": input, side: _bound(draw, input, draw.chance(0.3))}

    return rule


family.add("clamp_min", _one_sided("min"), common=True)
family.add("clamp_max", _one_sided("max"), common=True)


@family.operator()
def lerp(draw: Draw) -> Drawn:
    input = draw.tensor(FLOATS)
    end = draw.like(input, draw.broadcast(input.shape))
    if draw.chance(0.5):
        return dict(input=input, end=end, weight=draw.like(input, draw.broadcast(input.shape)))
    return dict(input=input, end=end, weight=draw.scalar(input))


@family.operator()
def addcmul(draw: Draw) -> Drawn:
    input = draw.tensor(NUMBERS)
    first, second = draw.operand(input), draw.like(input, draw.broadcast(input.shape))
    return dict(input=input, tensor1=first, tensor2=second, value=factor(draw, input.dtype))


@family.operator()
def addcdiv(draw: Draw) -> Drawn:
    input = draw.tensor(FLOATS)
    first = draw.operand(input)
    second = draw.like(input, draw.broadcast(input.shape), within=draw.pick(POSITIVE, UNBOUNDED))
    return dict(input=input, tensor1=first, tensor2=second, value=factor(draw, input.dtype))
