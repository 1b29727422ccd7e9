"""Logical and bitwise operators, and `where`."""

import torch

from strategies.dtypes import ALL, BOOL, EXACT, INTEGERS
from strategies.generate.draw import Draw
from strategies.generate.family import Drawn, Family
from strategies.operators.elementwise import binary, infix, unary

family = Family(__name__)


def _logical(draw: Draw) -> Drawn:
    return binary(draw.pick(ALL, BOOL), scalars="none")(draw)


family.add("logical_not", unary(), common=True)
family.add("logical_and", _logical, common=True)
family.add("logical_or", _logical, common=True)
family.add("logical_xor", _logical)


def _bitwise(draw: Draw) -> Drawn:
    input = draw.tensor(draw.pick(EXACT, EXACT, BOOL))
    if not draw.chance(0.3):
        return dict(input=input, other=draw.operand(input, EXACT))
    number = draw.pick(True, False) if input.dtype in BOOL else draw.pick(1, 3, 0, 6, -1, -4, 127)
    return dict(input=number, other=input) if draw.chance(0.2) else dict(input=input, other=number)


family.add("bitwise_not", unary(EXACT), "~{input}", common=True)
family.add("bitwise_and", _bitwise, *infix("&"), common=True)
family.add("bitwise_or", _bitwise, *infix("|"), common=True)
family.add("bitwise_xor", _bitwise, *infix("^"))


def _shift(draw: Draw) -> Drawn:
    """Draw a shift whose count is not negative and is below the bit width, and so is defined."""
    if draw.chance(0.1):
        return dict(input=draw.pick(1, 5, 64), other=draw.tensor(INTEGERS, within=(0, 6)))
    input = draw.tensor(INTEGERS)
    if draw.chance(0.4):
        return dict(input=input, other=draw.pick(1, 2, 0, 3, 8 * input.itemsize - 1))
    return dict(input=input, other=draw.operand(input, INTEGERS, within=(0, draw.pick(3, 7))))


family.add("bitwise_left_shift", _shift, *infix("<<"))
family.add("bitwise_right_shift", _shift, *infix(">>"))


@family.operator(common=True)
def where(draw: Draw) -> Drawn:
    """The first tensor drawn is usually the condition if it is bool, and otherwise a branch."""
    tensor = draw.tensor(ALL)
    if tensor.dtype in BOOL and not draw.chance(0.2):
        condition = tensor
        tensor = draw.like(tensor, draw.broadcast(tensor.shape), dtype=draw.dtype())
    else:
        condition = draw.like(tensor, draw.broadcast(tensor.shape), dtype=torch.bool)
    other = draw.scalar(tensor) if draw.chance(0.35) else draw.operand(tensor, ALL)
    input = draw.scalar(tensor) if draw.chance(0.1) else tensor
    if draw.chance(0.3):
        input, other = other, input
    return dict(input=input, condition=condition, other=other)
