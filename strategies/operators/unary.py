"""Elementwise functions of one tensor. Most also accept integers and bools, and promote them."""

from strategies.dtypes import ALL, FLOATS, NUMBERS
from strategies.generate.choices import OMIT
from strategies.generate.draw import Draw
from strategies.generate.family import Drawn, Family
from strategies.operators.elementwise import NOT_NEGATIVE, POSITIVE, unary
from strategies.program.model import Bounds

family = Family(__name__)

_UNIT: Bounds = (-1, 1)
_INSIDE_UNIT: Bounds = (-0.99, 0.99)
_SMALL: Bounds = (-11, 11)  # The exponential of these values fits even in float16.

family.add("abs", unary(NUMBERS), "absolute", "abs({input})", common=True)
family.add("neg", unary(NUMBERS), "negative", "-{input}", common=True)
family.add("positive", unary(NUMBERS), "+{input}", view=True)
family.add("sign", unary(), "sgn", common=True)
family.add("signbit", unary())
family.add("angle", unary())

family.add("ceil", unary(NUMBERS), common=True)
family.add("floor", unary(NUMBERS), common=True)
family.add("trunc", unary(NUMBERS), "fix")
family.add("frac", unary(FLOATS))
family.add("frexp", unary(FLOATS))
family.add(
    "nan_to_num", unary(nan=(1.0, 0.0, -2.5), posinf=(100.0, 0.0, -1.0), neginf=(-100.0, 0.0, 1.0))
)

family.add("square", unary(), common=True)
family.add("sqrt", unary(within=NOT_NEGATIVE), common=True)
family.add("rsqrt", unary(within=POSITIVE), common=True)

family.add("exp", unary(within=(None, 80)), common=True)
family.add("exp2", unary(within=(None, 120)), "torch.special.exp2")
family.add("expm1", unary(within=(None, 80)), "torch.special.expm1")
family.add("log", unary(within=POSITIVE), common=True)
family.add("log2", unary(within=POSITIVE))
family.add("log10", unary(within=POSITIVE))
family.add("log1p", unary(within=(-0.99, None)), "torch.special.log1p")

family.add("sin", unary(), common=True)
family.add("cos", unary(), common=True)
family.add("tan", unary())
family.add("sinc", unary(), "torch.special.sinc")
family.add("asin", unary(within=_UNIT), "arcsin")
family.add("acos", unary(within=_UNIT), "arccos")
family.add("atan", unary(), "arctan")
family.add("sinh", unary(within=_SMALL))
family.add("cosh", unary(within=_SMALL))
family.add("asinh", unary(), "arcsinh")
family.add("acosh", unary(within=(1, None)), "arccosh")
family.add("atanh", unary(NUMBERS, _INSIDE_UNIT), "arctanh")
family.add("deg2rad", unary())
family.add("rad2deg", unary())

family.add("erf", unary(), "torch.special.erf", common=True)
family.add("erfc", unary(), "torch.special.erfc")
family.add("erfinv", unary(NUMBERS, _INSIDE_UNIT), "torch.special.erfinv")
family.add("lgamma", unary(within=POSITIVE), "torch.special.gammaln")
family.add("digamma", unary(within=POSITIVE), "torch.special.digamma")
family.add("i0", unary(within=_SMALL), "torch.special.i0")


@family.operator(common=True)
def round_(draw: Draw) -> Drawn:
    input = draw.tensor(NUMBERS)
    has_decimals = input.is_floating_point() and draw.chance(0.3)
    decimals = draw.pick(1, 0, 2, -1, 3)
    return dict(input=input, decimals=decimals if has_decimals else OMIT)


@family.operator(common=True)
def reciprocal(draw: Draw) -> Drawn:
    if draw.chance(0.5):
        return dict(input=draw.tensor(FLOATS))
    return dict(input=draw.tensor(ALL, within=POSITIVE))


@family.operator("torch.special.logit")
def logit(draw: Draw) -> Drawn:
    if draw.chance(0.5):
        return dict(input=draw.tensor(ALL), eps=draw.pick(0.1, 0.01, 0.3, 1e-6))
    return dict(input=draw.tensor(FLOATS, within=(0.01, 0.99)))
