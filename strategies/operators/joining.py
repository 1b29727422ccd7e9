"""Operators that take several tensors, and join or broadcast them."""

from collections.abc import Callable, Sequence

from torch import Tensor

from strategies.dtypes import ALL
from strategies.generate.draw import Draw, Ranks
from strategies.generate.family import Drawn, Family, Rule
from strategies.operators.views import along, unless_zero

family = Family(__name__)


def _with_others(
    draw: Draw, first: Tensor, shape: Callable[[], Sequence[int]], *, mixes: bool = True
) -> list[Tensor]:
    """Return a list of `first` and up to three more tensors, sometimes of other dtypes."""
    mixed = mixes and draw.chance(0.2)
    tensors = [
        draw.like(first, shape(), dtype=draw.dtype(ALL, evenly=True) if mixed else None)
        for _ in range(draw.pick(1, 1, 2, 1, 0, 3))
    ]
    position = draw.integer(0, len(tensors))
    tensors.insert(position if draw.chance(0.3) else 0, first)
    return tensors


def _concatenable(draw: Draw, first: Tensor, dim: int) -> list[Tensor]:
    def shape() -> list[int]:
        sizes = list(first.shape)
        if 0 <= dim < len(sizes) and draw.chance(0.5):
            sizes[dim] = 0 if draw.chance(0.08) else draw.size()
        return sizes

    return _with_others(draw, first, shape)


@family.operator("concat", "concatenate", common=True)
def cat(draw: Draw) -> Drawn:
    first, dim, _ = along(draw)
    return dict(tensors=_concatenable(draw, first, dim % first.ndim), dim=unless_zero(draw, dim))


@family.operator(common=True)
def stack(draw: Draw) -> Drawn:
    first = draw.tensor(ALL, (0, 4))
    tensors = _with_others(draw, first, lambda: first.shape)
    return dict(tensors=tensors, dim=unless_zero(draw, draw.dim(first, extra=1)))


def _stacked(dim: Callable[[int], int]) -> Rule:
    """Return a rule for `hstack` and its relatives.

    `dim` maps a rank to the axis along which the sizes may differ. If it is not an axis of the
    tensors, they all have the same shape.
    """

    def rule(draw: Draw) -> Drawn:
        first = draw.tensor(ALL, (0, 4))
        return dict(tensors=_concatenable(draw, first, dim(first.ndim)))

    return rule


family.add("hstack", _stacked(lambda rank: min(rank - 1, 1)))
family.add("vstack", _stacked(lambda rank: 0 if rank > 1 else -1), "row_stack")
family.add("dstack", _stacked(lambda rank: 2))
family.add("column_stack", _stacked(lambda rank: 1))


def _several(draw: Draw, rank: Ranks, *, mixes: bool) -> list[Tensor]:
    first = draw.tensor(ALL, rank, least=1)
    return _with_others(draw, first, lambda: draw.shape(rank, least=1), mixes=mixes)


@family.operator(
    "torch.meshgrid({tensors:*}, indexing={indexing})", without=("torch.meshgrid",), common=True
)
def meshgrid(draw: Draw) -> Drawn:
    return dict(tensors=_several(draw, 1, mixes=False)[:3], indexing=draw.pick("ij", "xy"))


@family.operator("torch.block_diag({tensors:*})", without=("torch.block_diag",))
def block_diag(draw: Draw) -> Drawn:
    return dict(tensors=_several(draw, (0, 2), mixes=True))


@family.operator("torch.broadcast_tensors({tensors:*})", without=("torch.broadcast_tensors",))
def broadcast_tensors(draw: Draw) -> Drawn:
    first = draw.tensor(ALL, (0, 4))
    return dict(tensors=(first, draw.operand(first, ALL)))
