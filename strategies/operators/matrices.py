"""Products of vectors and matrices, and distances between rows."""

import math
from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from strategies.catalogue.spelling import Module
from strategies.dtypes import ALL, FLOATS, NUMBERS, WIDE_FLOATS
from strategies.generate.choices import OMIT
from strategies.generate.draw import Draw
from strategies.generate.family import Drawn, Family, Rule
from strategies.operators.arithmetic import factor

family = Family(__name__)


def _features(given: Mapping[str, Any]) -> Drawn:
    outputs, *inputs = given["weight"].shape
    names = ["in_features"] if len(inputs) == 1 else ["in1_features", "in2_features"]
    sizes = dict(zip(names, inputs, strict=True))
    return dict(sizes, out_features=outputs, bias=given.get("bias") is not None)


@family.operator(Module(nn.Linear, _features), common=True)
def linear(draw: Draw) -> Drawn:
    input = draw.tensor(NUMBERS if draw.chance(0.1) else FLOATS, (1, 5))
    outputs = _width(draw)
    weight = draw.weight(input, (outputs, input.shape[-1]))
    return dict(input=input, weight=weight, bias=draw.maybe(draw.weight(input, (outputs,)), 0.6))


@family.operator(Module(nn.Bilinear, _features), renames={"input1": "input"})
def bilinear(draw: Draw) -> Drawn:
    input = draw.tensor(FLOATS, (1, 4), least=1)
    outputs, second = draw.size(), draw.size()
    return dict(
        input=input,
        input2=draw.like(input, (*input.shape[:-1], second)),
        weight=draw.weight(input, (outputs, input.shape[-1], second)),
        bias=draw.maybe(draw.weight(input, (outputs,))),
    )


def _width(draw: Draw) -> int:
    """Draw the number of columns of a product, sometimes close to a kernel's tile size."""
    return draw.pick(8, 16, 17, 33) if draw.chance(0.1) else draw.size()


def _right(draw: Draw, left: Tensor, rank: int) -> Tensor:
    """Draw a vector, a matrix or a batch of matrices by which `left` can be multiplied."""
    if rank == 1:
        return draw.like(left, left.shape[-1:])
    return draw.like(left, (*left.shape[:-2], left.shape[-1], _width(draw)))


def _product(left_rank: int, right: str, right_rank: int) -> Rule:
    def rule(draw: Draw) -> Drawn:
        input = draw.tensor(NUMBERS, left_rank)
        return {"input": input, right: _right(draw, input, right_rank)}

    return rule


family.add("dot", _product(1, "other", 1), "vdot", renames={"tensor": "other"})
family.add("mv", _product(2, "vec", 1))
family.add("mm", _product(2, "mat2", 2), common=True)
family.add("bmm", _product(3, "mat2", 3), common=True)


@family.operator("{input} @ {other}", "torch.linalg.matmul", common=True)
def matmul(draw: Draw) -> Drawn:
    input = draw.tensor(NUMBERS, (1, 5))
    if draw.chance(0.15):
        return dict(input=input, other=_right(draw, input, 1))
    batch = draw.broadcast(input.shape[:-2], grow=True)
    return dict(input=input, other=draw.like(input, (*batch, input.shape[-1], _width(draw))))


def _added(draw: Draw, left: Tensor, shape: tuple[int, ...]) -> Drawn:
    """Draw the `input`, `beta` and `alpha` of an operator like `addmm`, for a product's shape."""
    input = draw.like(left, draw.broadcast(shape))
    return dict(input=input, beta=factor(draw, left.dtype, 0.6), alpha=factor(draw, left.dtype))


@family.operator(common=True)
def addmm(draw: Draw) -> Drawn:
    left, right = _product(2, "mat2", 2)(draw).values()
    return dict(_added(draw, left, (len(left), right.shape[1])), mat1=left, mat2=right)


@family.operator()
def addmv(draw: Draw) -> Drawn:
    left, right = _product(2, "vec", 1)(draw).values()
    return dict(_added(draw, left, (len(left),)), mat=left, vec=right)


@family.operator(common=True)
def baddbmm(draw: Draw) -> Drawn:
    left, right = _product(3, "mat2", 3)(draw).values()
    return dict(_added(draw, left, (*left.shape[:2], right.shape[2])), batch1=left, batch2=right)


@family.operator()
def addbmm(draw: Draw) -> Drawn:
    left, right = _product(3, "mat2", 3)(draw).values()
    return dict(_added(draw, left, (left.shape[1], right.shape[2])), batch1=left, batch2=right)


@family.operator()
def addr(draw: Draw) -> Drawn:
    left = draw.tensor(NUMBERS, 1)
    right = draw.like(left, (draw.size(),))
    return dict(_added(draw, left, (len(left), len(right))), vec1=left, vec2=right)


@family.operator("ger", common=True)
def outer(draw: Draw) -> Drawn:
    input = draw.tensor(ALL, 1)
    dtype = draw.dtype(evenly=True) if draw.chance(0.2) else input.dtype
    return dict(input=input, vec2=draw.like(input, (_width(draw),), dtype=dtype))


@family.operator()
def inner(draw: Draw) -> Drawn:
    input = draw.tensor(NUMBERS, (0, 3))
    rows = [draw.size() for _ in range(draw.integer(0, 2))]
    return dict(input=input, other=draw.like(input, (*rows, *input.shape[-1:])))


@family.operator()
def kron(draw: Draw) -> Drawn:
    input = draw.tensor(ALL, (0, 3))
    shape = [draw.integer(1, 3) for _ in range(draw.integer(0, 3))]
    return dict(input=input, other=draw.like(input, shape))


@family.operator(renames={"a": "input", "b": "other"})
def tensordot(draw: Draw) -> Drawn:
    input = draw.tensor(NUMBERS, (1, 4), least=1)
    if draw.chance(0.5):
        count = draw.integer(0, input.ndim)
        other = draw.like(input, (*input.shape[input.ndim - count :], draw.size()))
        return dict(input=input, other=other, dims=OMIT if count == 2 else count)
    summed = draw.dims(input)
    sizes = [*(input.shape[dim] for dim in summed), draw.size()]
    order = draw.shuffled(range(len(sizes)))
    other = draw.like(input, [sizes[axis] for axis in order])
    return dict(input=input, other=other, dims=(summed, [*map(order.index, range(len(summed)))]))


@family.operator(
    "torch.einsum({equation}, {operands:*})",
    "torch.einsum({equation}, [{operands:*}])",
    without=("torch.einsum",),
    common=True,
)
def einsum(draw: Draw) -> Drawn:
    """Draw one to three operands, sometimes with diagonals, an ellipsis or an implicit output."""
    first = draw.tensor(NUMBERS, (1, 4))
    batch = draw.integer(0, first.ndim - 1) if draw.chance(0.25) else None
    dots, leading = ("", ()) if batch is None else ("...", first.shape[:batch])
    sizes: dict[str, int] = {}
    term = ""
    for fresh, size in zip("ijkl", first.shape[len(leading) :], strict=False):
        equal = [label for label in sizes if sizes[label] == size]
        term += equal[0] if equal and draw.chance(0.2) else fresh
        sizes[term[-1]] = size
    terms, operands = [dots + term], [first]
    for fresh in draw.pick("m", "m", "m", "", "mn"):
        sizes[fresh] = draw.size()
        labels = draw.shuffled(list(sizes))[: draw.integer(1, 3)]
        batched = bool(dots) and draw.chance(0.7)
        batch_shape = draw.broadcast(leading)
        term, shape = "".join(labels), tuple(sizes[label] for label in labels)
        if batched:
            term, shape = dots + term, batch_shape + shape
        terms.append(term)
        operands.append(draw.like(first, shape))
    equation = draw.pick(",", ",", ", ").join(terms)
    if not draw.chance(0.15):
        kept = [label for label in sizes if label in equation and not draw.chance(0.35)]
        equation += f"->{dots}{''.join(draw.shuffled(kept))}"
    return dict(equation=equation, operands=operands)


@family.operator("torch.linalg.cross")
def cross(draw: Draw) -> Drawn:
    shape: list[int | None] = [None] * draw.integer(1, 3)
    dim = draw.integer(-len(shape), len(shape) - 1)
    shape[dim] = 3
    input = draw.tensor(NUMBERS, shape=shape)
    # By default `torch.cross` uses the first axis of size 3, and `torch.linalg.cross` the last
    # axis. Leave `dim` out only if those are the same.
    implied = input.shape.index(3) == input.ndim - 1 and draw.chance(0.5)
    return dict(input=input, other=draw.like(input), dim=OMIT if implied else dim)


@family.operator("torch.linalg.vecdot", renames={"x": "input", "y": "other"})
def vecdot(draw: Draw) -> Drawn:
    input = draw.tensor(FLOATS, (1, 5))
    other = draw.like(input, draw.broadcast(input.shape))
    return dict(input=input, other=other, dim=draw.maybe(draw.dim(input)))


@family.operator("torch.linalg.matrix_power")
def matrix_power(draw: Draw) -> Drawn:
    """Negative powers are not drawn, because they invert the matrix."""
    size = draw.size()
    input = draw.tensor(NUMBERS, shape=(*[None] * draw.integer(0, 1), size, size))
    return dict(input=input, n=draw.pick(2, 3, 1, 0, 4))


_ORDERS = (1.0, 2.0, 3.0, math.inf, 0.0, 0.5)
_COMPUTE_MODES = ("use_mm_for_euclid_dist", "donot_use_mm_for_euclid_dist")


@family.operator(renames={"x1": "input"}, common=True)
def cdist(draw: Draw) -> Drawn:
    input = draw.tensor(WIDE_FLOATS, (2, 4))
    # With more than 25 rows, `cdist` switches to a matrix multiplication.
    rows = draw.pick(draw.size(), draw.size(), draw.size(), 26)
    return dict(
        input=input,
        x2=draw.like(input, (*draw.broadcast(input.shape[:-2]), rows, input.shape[-1])),
        p=draw.option(*_ORDERS),
        compute_mode=draw.maybe(draw.pick(*_COMPUTE_MODES), 0.3),
    )


@family.operator()
def pdist(draw: Draw) -> Drawn:
    return dict(input=draw.tensor(WIDE_FLOATS, 2, least=2), p=draw.option(*_ORDERS))


@family.operator(nn.PairwiseDistance, renames={"x1": "input"})
def pairwise_distance(draw: Draw) -> Drawn:
    input = draw.tensor(FLOATS, (1, 3), least=1)
    return dict(
        input=input,
        x2=draw.operand(input),
        p=draw.option(*_ORDERS, -1.0),
        eps=draw.option(0.1, 0.0, 1.0),
        keepdim=draw.flag(),
    )


@family.operator(nn.CosineSimilarity, renames={"x1": "input"}, common=True)
def cosine_similarity(draw: Draw) -> Drawn:
    input = draw.tensor(FLOATS, (1, 4), least=1)
    return dict(
        input=input,
        x2=draw.operand(input, FLOATS),
        dim=draw.maybe(draw.dim(input), 0.6 if input.ndim > 1 else 1),
        eps=draw.option(1e-3, 0.5, 4.0),
    )
