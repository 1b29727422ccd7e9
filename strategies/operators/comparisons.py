"""Comparisons, and predicates such as `isnan` and `isin`."""

from torch import Tensor

from strategies.dtypes import ALL, NUMBERS
from strategies.generate.draw import Draw
from strategies.generate.family import Drawn, Family
from strategies.operators.elementwise import binary, unary

family = Family(__name__)


def _member(draw: Draw, tensor: Tensor) -> float:
    """Draw one of the tensor's own values, so that `<` and `<=` give different results."""
    if not tensor.numel():
        return 0
    element = tensor[tuple(draw.integer(0, size - 1) for size in tensor.shape)].item()
    return float(f"{element:.6g}") if isinstance(element, float) else element


def _comparison(draw: Draw) -> Drawn:
    if not draw.chance(0.15):
        return binary()(draw)
    input = draw.tensor(ALL)
    return dict(input=input, other=_member(draw, input))


family.add("eq", _comparison, "{input} == {other}", common=True)
family.add("ne", _comparison, "not_equal", "{input} != {other}", common=True)
family.add("lt", _comparison, "less", "{input} < {other}", common=True)
family.add("le", _comparison, "less_equal", "{input} <= {other}", common=True)
family.add("gt", _comparison, "greater", "{input} > {other}", common=True)
family.add("ge", _comparison, "greater_equal", "{input} >= {other}", common=True)

family.add("isnan", unary(), common=True)
family.add("isinf", unary())
family.add("isfinite", unary())
family.add("isposinf", unary())
family.add("isneginf", unary())


@family.operator()
def isclose(draw: Draw) -> Drawn:
    input = draw.tensor(ALL)
    return dict(
        input=input,
        other=draw.like(input, draw.broadcast(input.shape, grow=True)),
        rtol=draw.option(0.5, 0.0, 2.0),
        atol=draw.option(1.0, 0.0, 2.5),
        equal_nan=draw.flag(),
    )


@family.operator(renames={"elements": "input", "element": "input", "test_element": "test_elements"})
def isin(draw: Draw) -> Drawn:
    input = draw.tensor(NUMBERS, (0, 3))
    if draw.chance(0.25):
        return dict(input=input, test_elements=_member(draw, input), invert=draw.flag())
    tests = draw.like(input, draw.shape((0, 2)) if draw.chance(0.8) else (draw.integer(10, 40),))
    unique = all(len(tensor.unique()) == tensor.numel() for tensor in (input, tests))
    return dict(
        input=input, test_elements=tests, assume_unique=draw.maybe(unique), invert=draw.flag()
    )
