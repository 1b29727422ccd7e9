"""Rules for one or two operands, which several families share. No operator is declared here."""

from typing import Literal

from strategies.dtypes import ALL, Dtypes
from strategies.generate.draw import Draw, Ranks
from strategies.generate.family import Drawn, Rule
from strategies.generate.values import UNBOUNDED
from strategies.program.model import Bounds

POSITIVE: Bounds = (0.01, None)
NOT_NEGATIVE: Bounds = (0, None)


def unary(
    dtypes: Dtypes = ALL,
    within: Bounds = UNBOUNDED,
    rank: Ranks = (0, 5),
    **options: tuple[object, ...],
) -> Rule:
    """Return a rule that draws one tensor. `options` lists values for optional parameters."""

    def rule(draw: Draw) -> Drawn:
        input = draw.tensor(dtypes, rank, within=within)
        return dict(input=input, **{key: draw.option(*values) for key, values in options.items()})

    return rule


def binary(
    dtypes: Dtypes = ALL,
    *,
    scalars: Literal["none", "right", "both"] = "both",
    right: Bounds = UNBOUNDED,
) -> Rule:
    """Return a rule for two operands that broadcast.

    `scalars` says which operands may be Python numbers, and `right` bounds the second operand.
    """

    def rule(draw: Draw) -> Drawn:
        input = draw.tensor(dtypes)
        if scalars == "none" or not draw.chance(0.35):
            return dict(input=input, other=draw.operand(input, dtypes, within=right))
        if scalars == "both" and draw.chance(0.25):
            return dict(input=draw.scalar(input), other=input)
        return dict(input=input, other=draw.scalar(input, right))

    return rule


def infix(symbol: str, right: str = "other") -> tuple[str, str]:
    """Return the templates of a Python operator and its augmented assignment, as `+` and `+=`."""
    return f"{{input}} {symbol} {{{right}}}", f"{{input}} {symbol}= {{{right}}}"
