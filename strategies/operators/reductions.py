"""Reductions of a whole tensor, of one dimension or of several."""

import math
from typing import Any

import torch
from torch import Tensor

from strategies.dtypes import ALL, FLOATS, NUMBERS, WIDE_FLOATS, Dtypes
from strategies.generate.choices import OMIT
from strategies.generate.draw import Draw
from strategies.generate.family import Drawn, Family, Rule
from strategies.operators.casts import result_dtype
from strategies.operators.elementwise import unary

family = Family(__name__)


def _axes(draw: Draw, input: Tensor, *, several: bool, whole: float = 0.25) -> Drawn:
    """Draw `dim` and `keepdim`. With probability `whole`, leave both out."""
    if draw.chance(whole):
        return {}
    if several and whole and draw.chance(0.04):
        # An empty `dim` means every axis for `sum`, but no axis for `any`.
        return dict(dim=(), keepdim=draw.flag())
    dim = draw.dims(input) if several and draw.chance(0.45) else draw.dim(input)
    return dict(dim=dim, keepdim=draw.flag())


def _reduction(dtypes: Dtypes, *, several: bool = False, least: int = 1) -> Rule:
    """Return a rule for a reduction. Pass `least=0` if it is defined on an empty axis."""

    def rule(draw: Draw) -> Drawn:
        input = draw.tensor(dtypes, least=least)
        return dict(input=input, **_axes(draw, input, several=several))

    return rule


def _with_dim_none(rule: Rule) -> Rule:
    """Extend a rule to sometimes pass `dim=None`, which allows `keepdim` over all axes."""

    def extended(draw: Draw) -> Drawn:
        drawn = rule(draw)
        if "dim" in drawn or not draw.chance(0.3):
            return drawn
        return dict(drawn, dim=None, keepdim=draw.pick(True, True, OMIT))

    return extended


def _casting(rule: Rule) -> Rule:
    def cast(draw: Draw) -> Drawn:
        drawn = rule(draw)
        return dict(drawn, dtype=result_dtype(draw, drawn["input"]))

    return cast


def _listed(name: str) -> str:
    """Return a template that writes `dim` as a list, which is as common as a tuple."""
    return f"{{input}}.{name}([{{dim:*}}])"


_total = _with_dim_none(_reduction(ALL, several=True, least=0))
_extreme = _reduction(ALL, several=True)

family.add("sum", _casting(_total), _listed("sum"), common=True)
family.add("nansum", _casting(_with_dim_none(_reduction(FLOATS, several=True, least=0))))
family.add("prod", _casting(_reduction(ALL, least=0)), common=True)
family.add("all", _total, common=True)
family.add("any", _total, common=True)
family.add("max", _reduction(ALL), common=True)
family.add("min", _reduction(ALL), common=True)
family.add("amax", _extreme, _listed("amax"), common=True)
family.add("amin", _extreme, _listed("amin"), common=True)
family.add("aminmax", _with_dim_none(_reduction(ALL)), "_aminmax", common=True)
family.add("argmax", _with_dim_none(_reduction(NUMBERS)), common=True)
family.add("argmin", _with_dim_none(_reduction(NUMBERS)), common=True)
family.add("median", _reduction(NUMBERS))
family.add("nanmedian", _reduction(NUMBERS))
family.add("mode", _reduction(ALL))


def _mean(dtypes: Dtypes) -> Rule:
    def rule(draw: Draw) -> Drawn:
        least = 0 if draw.profile.palette == "nonfinite" else 1
        drawn = _with_dim_none(_reduction(dtypes, several=True, least=least))(draw)
        # An integer input needs a `dtype`.
        share = 0.2 if drawn["input"].is_floating_point() else 1
        return dict(drawn, dtype=result_dtype(draw, drawn["input"], FLOATS, share))

    return rule


family.add("mean", _mean(ALL), _listed("mean"), common=True)
family.add("nanmean", _mean(FLOATS))


@family.operator("torch.special.logsumexp", common=True)
def logsumexp(draw: Draw) -> Drawn:
    input = draw.tensor(ALL, least=1)
    return dict(input=input, **_axes(draw, input, several=True, whole=0))


@family.operator()
def count_nonzero(draw: Draw) -> Drawn:
    return dict(_reduction(ALL, several=True, least=0)(draw), keepdim=OMIT)


def _variance(draw: Draw) -> Drawn:
    """Draw a variance whose correction leaves a degree of freedom, unless NaN is wanted."""
    drawn = _with_dim_none(_reduction(FLOATS, several=True))(draw)
    input, dim = drawn["input"], drawn.get("dim")
    dims = (dim,) if isinstance(dim, int) else dim or range(input.ndim)
    count = math.prod(input.shape[d] for d in dims) if input.ndim else 1
    options: list[tuple[float, Drawn]] = [
        *[(1, {})] * 3,
        (0, dict(unbiased=False)),
        (1, dict(unbiased=True)),
        *((correction, dict(correction=correction)) for correction in (0, 2, 1, 0.5, -1, 3)),
    ]
    allows_nan = draw.profile.palette == "nonfinite"
    return drawn | draw.pick(*(given for lost, given in options if lost < count or allows_nan))


family.add("var", _variance, _listed("var"), common=True)
family.add("std", _variance, common=True)
family.add("var_mean", _variance)
family.add("std_mean", _variance)


def _order(draw: Draw) -> Any:
    return draw.pick(1, 2, math.inf, 0, 3, 0.5, -math.inf, -1, 2.0, 1.5)


def _wider(draw: Draw, input: Tensor) -> Any:
    """Draw a norm's optional `dtype`, which must not be narrower than its input."""
    wider = tuple(d for d in FLOATS if torch.promote_types(d, input.dtype) == d)
    return result_dtype(draw, input, wider, 0.15)


@family.operator(common=True)
def norm(draw: Draw) -> Drawn:
    drawn = _with_dim_none(_reduction(FLOATS, several=True))(draw)
    return dict(drawn, p=draw.maybe(_order(draw), 0.7), dtype=_wider(draw, drawn["input"]))


@family.operator("torch.linalg.vector_norm", renames={"x": "input"}, common=True)
def vector_norm(draw: Draw) -> Drawn:
    drawn = norm(draw)
    return dict(drawn, p=OMIT, ord=drawn["p"])


@family.operator("torch.linalg.matrix_norm", "torch.linalg.norm")
def matrix_norm(draw: Draw) -> Drawn:
    """The orders that need singular values are not drawn."""
    input = draw.tensor(FLOATS, (2, 4), least=1)
    return dict(
        input=input,
        ord=draw.option("fro", 1, math.inf, -1, -math.inf),
        dim=draw.maybe(draw.dims(input, 2), 0.5 if input.ndim == 2 else 1),
        keepdim=draw.flag(),
        dtype=_wider(draw, input),
    )


@family.operator()
def dist(draw: Draw) -> Drawn:
    input = draw.tensor(FLOATS, least=1)
    return dict(input=input, other=draw.operand(input, FLOATS), p=draw.maybe(_order(draw)))


@family.operator()
def quantile(draw: Draw) -> Drawn:
    drawn = _with_dim_none(_reduction(WIDE_FLOATS))(draw)
    q: Any = draw.pick(0.5, 0.25, 0.0, 1.0, 0.875)
    if draw.chance(0.3):
        shape = draw.pick((draw.size(),), ())
        q = draw.constant(draw.values(shape, drawn["input"].dtype, (0, 1)))
    return dict(drawn, q=q, interpolation=draw.option("lower", "higher", "midpoint", "nearest"))


family.add("trace", unary(tuple(d for d in NUMBERS if d.itemsize != 2), rank=2))
