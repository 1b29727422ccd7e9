"""Arithmetic on two operands, under broadcasting and type promotion."""

from strategies.catalogue import Drawn, Family, Rule
from strategies.draw import Draw
from strategies.dtypes import ALL, NUMBERS, Dtypes
from strategies.values import UNBOUNDED, Bounds

family = Family(__name__)


def binary(dtypes: Dtypes = NUMBERS, *, scalars: bool = True, right: Bounds = UNBOUNDED) -> Rule:
    def rule(draw: Draw) -> Drawn:
        input = draw.tensor(dtypes)
        if scalars and draw.chance(0.3):
            return dict(input=input, other=draw.scalar(input, right))
        return dict(input=input, other=draw.operand(input, dtypes, within=right))

    return rule


def infix(symbol: str) -> tuple[str, str]:
    return f"{{input}} {symbol} {{other}}", f"{{input}} {symbol}= {{other}}"


@family.operator(*infix("+"), common=True)
def add(draw: Draw) -> Drawn:
    return dict(binary(ALL)(draw), alpha=draw.maybe(draw.pick(2, 3, -1, 0), 0.3))


family.add("mul", binary(ALL), "multiply", *infix("*"), common=True)
