"""The solvers of `torch.linalg`, on matrices that are well conditioned."""

import torch
from torch import Tensor

from strategies.dtypes import WIDE_FLOATS
from strategies.features import Feature
from strategies.generate.draw import Draw
from strategies.generate.family import Drawn, Family

family = Family(__name__, Feature.EXTRA_OPS)

_MATRIX = {"A": "input"}


def _matrix(draw: Draw, *, is_positive: bool = False) -> Tensor:
    """Draw a batch of matrices in which the diagonal outweighs the rest of each row."""
    size = draw.size()
    shape = (*(draw.size() for _ in range(draw.pick(0, 0, 1, 2))), size, size)
    matrix = draw.values(shape, draw.dtype(WIDE_FLOATS), (-1, 1))
    if is_positive:
        matrix = matrix.tril() + matrix.tril(-1).mT
    signs = 1 if is_positive else torch.where(draw.values((size,), torch.bool), 1, -1)
    return draw.constant(matrix + (size + 1) * torch.eye(size) * signs)


def _square(draw: Draw) -> Drawn:
    return dict(input=_matrix(draw))


def _system(draw: Draw) -> Drawn:
    matrix, is_left = _matrix(draw), not draw.chance(0.25)
    sides = (matrix.shape[-1], draw.size())
    shape = (*draw.broadcast(matrix.shape[:-2]), *(sides if is_left else sides[::-1]))
    return dict(input=matrix, B=draw.like(matrix, shape), left=is_left and draw.maybe(True, 0.1))


family.add("inverse", _square, "torch.linalg.inv", renames=_MATRIX)
family.add("det", _square, "torch.linalg.det", renames=_MATRIX)
family.add("slogdet", _square, "torch.linalg.slogdet", renames=_MATRIX)


@family.operator("torch.linalg.solve", without=("torch.solve", "Tensor.solve"), renames=_MATRIX)
def solve(draw: Draw) -> Drawn:
    if draw.chance(0.75):
        return _system(draw)
    matrix = _matrix(draw)
    return dict(input=matrix, B=draw.like(matrix, draw.pick(matrix.shape[:-1], matrix.shape[-1:])))


@family.operator("torch.linalg.solve_triangular")
def solve_triangular(draw: Draw) -> Drawn:
    return dict(_system(draw), upper=draw.chance(0.5), unitriangular=draw.flag())


@family.operator("torch.linalg.cholesky", without=("torch.cholesky", "Tensor.cholesky"))
def cholesky(draw: Draw) -> Drawn:
    return dict(input=_matrix(draw, is_positive=True), upper=draw.flag())


@family.operator()
def cholesky_solve(draw: Draw) -> Drawn:
    factor = _matrix(draw, is_positive=True)
    sides = draw.like(factor, (*factor.shape[:-1], draw.size()))
    return dict(input=sides, input2=factor, upper=draw.flag())
