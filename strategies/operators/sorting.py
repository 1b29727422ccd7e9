"""Sorting, selection by rank, and searching in sorted sequences."""

from torch import Tensor

from strategies.dtypes import ALL, FLOATS, NUMBERS
from strategies.generate.choices import OMIT
from strategies.generate.draw import Draw
from strategies.generate.family import Drawn, Family
from strategies.operators.elementwise import unary
from strategies.program.model import Shape

family = Family(__name__)


def _sort(draw: Draw) -> Drawn:
    input = draw.tensor(ALL)
    return dict(
        input=input,
        dim=draw.maybe(draw.dim(input), 0.7),
        descending=draw.flag(),
        stable=draw.maybe(draw.pick(True, True, False), 0.4),
    )


family.add("sort", _sort, common=True)
family.add("argsort", _sort, common=True)
family.add("msort", unary())


def _ranked(draw: Draw, least: int) -> Drawn:
    input = draw.tensor(NUMBERS, least=1)
    dim = draw.dim(input) if draw.chance(0.7) else -1
    k = draw.integer(least, input.shape[dim] if input.ndim else 1)
    return dict(input=input, k=k, dim=OMIT if dim == -1 else dim)


@family.operator(common=True)
def topk(draw: Draw) -> Drawn:
    """`sorted=False` leaves the order undefined, so it is drawn only when `k` is at most 1."""
    drawn = _ranked(draw, least=0 if draw.profile.empty else 1)
    return dict(drawn, largest=draw.option(False, True), sorted=draw.maybe(drawn["k"] > 1, 0.3))


@family.operator()
def kthvalue(draw: Draw) -> Drawn:
    return dict(_ranked(draw, least=1), keepdim=draw.flag())


def _edges(draw: Draw, input: Tensor, batch: Shape = ()) -> Tensor:
    """Draw unsorted bin edges. One often equals an element of `input`, so the side matters."""
    edges = draw.values((*batch, draw.size() + 1), input.dtype)
    if input.numel() and draw.chance(0.6):
        edges[..., 0] = input[(0,) * input.ndim].nan_to_num()
    return edges


@family.operator()
def bucketize(draw: Draw) -> Drawn:
    input = draw.tensor(NUMBERS)
    boundaries = draw.constant(_edges(draw, input).unique())
    return dict(input=input, boundaries=boundaries, out_int32=draw.flag(), right=draw.flag())


@family.operator()
def searchsorted(draw: Draw) -> Drawn:
    input = draw.tensor(NUMBERS)
    edges = _edges(draw, input, draw.pick((), tuple(input.shape[:-1])))
    ordered, order = edges.sort(stable=True)
    indirect = draw.chance(0.2)
    return dict(
        input=draw.scalar(input) if edges.ndim == 1 and draw.chance(0.15) else input,
        sorted_sequence=draw.constant(edges if indirect else ordered),
        sorter=draw.constant(order) if indirect else OMIT,
        out_int32=draw.flag(),
        **draw.pick(dict(right=draw.flag()), dict(side=draw.pick("right", "left"))),
    )


@family.operator()
def histc(draw: Draw) -> Drawn:
    drawn = dict(input=draw.tensor(FLOATS), bins=draw.maybe(draw.size(), 0.9))
    if draw.chance(0.3):
        return drawn
    return dict(drawn, min=draw.pick(-2, 0, -0.5), max=draw.pick(2, 1, 3.5))
