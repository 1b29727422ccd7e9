"""Cumulative operators and differences along one dimension."""

from strategies.dtypes import ALL, FLOATS, NUMBERS, Dtypes
from strategies.generate.draw import Draw
from strategies.generate.family import Drawn, Family, Rule
from strategies.operators.casts import result_dtype

family = Family(__name__)


def _scan(dtypes: Dtypes) -> Rule:
    def rule(draw: Draw) -> Drawn:
        input = draw.tensor(dtypes)
        return dict(input=input, dim=draw.dim(input))

    return rule


def _accumulation(draw: Draw) -> Drawn:
    drawn = _scan(ALL)(draw)
    return dict(drawn, dtype=result_dtype(draw, drawn["input"], NUMBERS, 0.4))


family.add("cumsum", _accumulation, common=True)
family.add("cumprod", _accumulation, common=True)
family.add("cummax", _scan(ALL))
family.add("cummin", _scan(ALL))
family.add("logcumsumexp", _scan(FLOATS))


@family.operator()
def diff(draw: Draw) -> Drawn:
    input = draw.tensor(ALL, (1, 5))
    dim = draw.maybe(draw.dim(input))
    drawn = dict(input=input, n=draw.option(2, 0, 3), dim=dim)
    for end in ("prepend", "append"):
        if draw.chance(0.25):
            shape = list(input.shape)
            shape[dim if isinstance(dim, int) else -1] = draw.integer(1, 2)
            drawn[end] = draw.like(input, shape)
    return drawn
