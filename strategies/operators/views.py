"""Operators whose result may share memory with their operand, and those that read its shape."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from strategies.catalogue.declarations import Spelled
from strategies.dtypes import ALL
from strategies.generate.choices import OMIT, Omit, RejectedDrawError
from strategies.generate.draw import Draw
from strategies.generate.family import Drawn, Family, Rule
from strategies.operators.casts import memory_format
from strategies.operators.elementwise import unary
from strategies.program.model import Shape

family = Family(__name__)


def _view(*spelled: Spelled, **options: Any) -> Callable[[Rule], Rule]:
    return family.operator(*spelled, view=True, **options)


def along(draw: Draw, least: int = 0) -> tuple[Tensor, int, int]:
    """Draw a tensor, and return it with one of its axes and the size of that axis."""
    input = draw.tensor(ALL, (1, 5), least=least)
    dim = draw.dim(input)
    return input, dim, input.shape[dim]


def unless_zero(draw: Draw, dim: int) -> int | Omit:
    """Return `dim`, or sometimes `OMIT` if it has the default value 0."""
    return dim if dim or draw.chance(0.5) else OMIT


def _factors(draw: Draw, size: int) -> list[int]:
    first = draw.divisor(size) if size else draw.size()
    return [first, size // first]


def _inferring(draw: Draw, sizes: list[int]) -> Shape:
    """Sometimes replace one of the sizes with -1, so that torch infers it."""
    if sizes and all(sizes) and draw.chance(0.4):
        sizes[draw.integer(0, len(sizes) - 1)] = -1
    return tuple(sizes)


def _regrouped(draw: Draw, input: Tensor, *, merges: bool = True) -> list[int]:
    """Draw another shape with the same number of elements.

    With `merges=False` axes are only split, so the shape is a valid view for any strides.
    """
    if input.numel() == 1:
        return [1] * draw.integer(0, 3)
    sizes = list(input.shape)
    for _ in range(draw.integer(1, 3)):
        axis = draw.integer(0, len(sizes) - 1)
        if merges and len(sizes) > 1 and draw.chance(0.55):
            axis = min(axis, len(sizes) - 2)
            sizes[axis : axis + 2] = [sizes[axis] * sizes[axis + 1]]
        elif len(sizes) < 5:
            sizes[axis : axis + 1] = _factors(draw, sizes[axis])
    return draw.shuffled(sizes) if merges and draw.chance(0.2) else sizes


@_view("{input}.view({size:*})", common=True)
def view(draw: Draw) -> Drawn:
    input = draw.tensor(ALL)
    sizes = _regrouped(draw, input, merges=input.is_contiguous())
    return dict(input=input, size=_inferring(draw, sizes))


@_view("{input}.reshape({shape:*})", common=True)
def reshape(draw: Draw) -> Drawn:
    input = draw.tensor(ALL)
    return dict(input=input, shape=_inferring(draw, _regrouped(draw, input)))


@_view("view_as")
def reshape_as(draw: Draw) -> Drawn:
    input = draw.tensor(ALL)
    return dict(input=input, other=draw.like(input, _regrouped(draw, input)))


@_view(nn.Flatten, common=True)
def flatten(draw: Draw) -> Drawn:
    input = draw.tensor(ALL)
    rank = max(input.ndim, 1)
    start, end = sorted((draw.dim(input), draw.dim(input)), key=lambda dim: dim % rank)
    return dict(input=input, start_dim=draw.maybe(start, 0.7), end_dim=draw.maybe(end))


@_view(nn.Unflatten, renames={"unflattened_size": "sizes"})
def unflatten(draw: Draw) -> Drawn:
    input, dim, size = along(draw)
    return dict(input=input, dim=dim, sizes=_inferring(draw, _factors(draw, size)))


@_view(common=True)
def squeeze(draw: Draw) -> Drawn:
    input = draw.tensor(
        ALL, new=lambda: tuple(1 if draw.chance(0.5) else size for size in draw.shape())
    )
    return dict(input=input, dim=draw.pick(OMIT, *[draw.dim(input)] * 2, draw.dims(input)))


@_view(common=True)
def unsqueeze(draw: Draw) -> Drawn:
    input = draw.tensor(ALL, (0, 4))
    return dict(input=input, dim=draw.dim(input, extra=1))


@_view("{input}.permute({dims:*})", common=True)
def permute(draw: Draw) -> Drawn:
    input = draw.tensor(ALL, draw.pick((2, 5), (2, 5), (0, 5)))
    return dict(input=input, dims=draw.dims(input, input.ndim) if input.ndim else ())


@_view("swapaxes", "swapdims", renames={"axis0": "dim0", "axis1": "dim1"}, common=True)
def transpose(draw: Draw) -> Drawn:
    input = draw.tensor(ALL, draw.pick((2, 5), (2, 5), (0, 5)))
    same = input.ndim < 2 or draw.chance(0.05)
    first, second = (draw.dim(input), draw.dim(input)) if same else draw.dims(input, 2)
    return dict(input=input, dim0=first, dim1=second)


@_view("{input}.T", common=True)
def t(draw: Draw) -> Drawn:
    return unary(rank=(0, 2) if draw.chance(0.3) else 2)(draw)


@_view("moveaxis")
def movedim(draw: Draw) -> Drawn:
    input = draw.tensor(ALL, (1, 5))
    if not draw.chance(0.4):
        return dict(input=input, source=draw.dim(input), destination=draw.dim(input))
    source = draw.dims(input)
    return dict(input=input, source=source, destination=draw.dims(input, len(source)))


def _expanded(draw: Draw) -> tuple[Tensor, list[int], list[int]]:
    """Draw a tensor, the sizes of new leading axes, and the expanded sizes of its own axes."""
    input = draw.tensor(
        ALL, (0, 4), new=lambda: tuple(1 if draw.chance(0.5) else n for n in draw.shape((0, 4)))
    )
    added = [draw.pick(2, 1, 3) for _ in range(min(draw.pick(0, 1, 0, 2), 5 - input.ndim))]
    return input, added, [draw.size() if size == 1 else size for size in input.shape]


@_view("{input}.expand({size:*})", "broadcast_to", common=True)
def expand(draw: Draw) -> Drawn:
    input, added, sizes = _expanded(draw)
    kept = zip(input.shape, sizes, strict=True)
    own = [-1 if old == new and draw.chance(0.4) else new for old, new in kept]
    return dict(input=input, size=(*added, *own))


@_view()
def expand_as(draw: Draw) -> Drawn:
    input, added, sizes = _expanded(draw)
    return dict(input=input, other=draw.like(input, added + sizes))


@_view(common=True)
def narrow(draw: Draw) -> Drawn:
    input, dim, size = along(draw, least=1)
    start = draw.integer(0, size - 1)
    length = draw.integer(0 if draw.profile.empty else 1, size - start)
    return dict(input=input, dim=dim, start=draw.maybe_negative(start, size, 0.25), length=length)


@_view(common=True)
def select(draw: Draw) -> Drawn:
    input, dim, size = along(draw, least=1)
    return dict(input=input, dim=dim, index=draw.position(size))


def _cuts(draw: Draw, size: int) -> Shape:
    return tuple(sorted(draw.integer(0, size) for _ in range(draw.integer(1, 3))))


def _sections(draw: Draw, size: int) -> Shape:
    cuts = [0, *_cuts(draw, size), size]
    sizes = tuple(end - start for start, end in pairwise(cuts))
    return sizes if draw.chance(0.15) or not size else tuple(filter(None, sizes))


@_view(renames={"tensor": "input", "split_size_or_sections": "split_size"}, common=True)
def split(draw: Draw) -> Drawn:
    input, dim, size = along(draw)
    pieces = _sections(draw, size) if draw.chance(0.4) else draw.integer(size // 5 + 1, size + 1)
    return dict(input=input, split_size=pieces, dim=unless_zero(draw, dim))


@_view()
def split_with_sizes(draw: Draw) -> Drawn:
    input, dim, size = along(draw)
    return dict(input=input, split_sizes=_sections(draw, size), dim=unless_zero(draw, dim))


@_view(common=True)
def chunk(draw: Draw) -> Drawn:
    input, dim, _ = along(draw)
    return dict(input=input, chunks=draw.pick(2, 3, 1, 2, 4), dim=unless_zero(draw, dim))


@_view()
def tensor_split(draw: Draw) -> Drawn:
    input, dim, size = along(draw)
    pieces = dict(indices=_cuts(draw, size + 1)) if draw.chance(0.5) else dict(sections=draw.size())
    return dict(input=input, **pieces, dim=unless_zero(draw, dim))


@_view(common=True)
def unbind(draw: Draw) -> Drawn:
    input, dim, size = along(draw, least=1)
    if size > 17:
        raise RejectedDrawError("too many results")
    return dict(input=input, dim=unless_zero(draw, dim))


def diagonals(draw: Draw, input: Tensor) -> Drawn:
    first, second = (0, 1) if (plain := not draw.chance(0.6)) else draw.dims(input, 2)
    return dict(
        input=input,
        offset=draw.option(1, -1, 2, -2),
        dim1=OMIT if plain else first,
        dim2=OMIT if plain else second,
    )


@_view()
def diagonal(draw: Draw) -> Drawn:
    return diagonals(draw, draw.tensor(ALL, (2, 5)))


@_view(without=("F.unfold",))
def unfold(draw: Draw) -> Drawn:
    input, dim, size = along(draw, least=1)
    window = draw.integer(1, min(size, 5))
    return dict(input=input, dimension=dim, size=window, step=draw.pick(1, 2, 3))


@_view(without=("torch.as_strided_", "Tensor.as_strided_"))
def as_strided(draw: Draw) -> Drawn:
    input = draw.tensor(ALL, (1, 4), least=1, suits=_is_compact)
    if not _is_compact(input):
        input = draw.constant(input.contiguous())
    offset = draw.integer(0, input.numel() // 3)
    sizes, strides, left = [], [], input.numel() - 1 - offset
    for _ in range(draw.integer(1, 3)):
        strides.append(draw.pick(1, 2, 3, 0, 4))
        sizes.append(min(draw.size(), left // max(strides[-1], 1) + 1))
        left -= strides[-1] * (sizes[-1] - 1)
    return dict(input=input, size=sizes, stride=strides, storage_offset=offset or OMIT)


def _is_compact(tensor: Tensor) -> bool:
    """Return whether the tensor is contiguous and covers its whole storage.

    Only then does a position in the storage mean the same element to every backend.
    """
    return tensor.is_contiguous() and tensor.untyped_storage().nbytes() == tensor.nbytes


@_view(common=True)
def contiguous(draw: Draw) -> Drawn:
    input = draw.tensor(ALL)
    format = memory_format(draw, input)
    return dict(input=input, memory_format=OMIT if format == torch.preserve_format else format)


family.add("detach", unary(), without=("torch.detach_", "Tensor.detach_"), view=True, common=True)
family.add("identity", unary(), nn.Identity, view=True)
family.add("ravel", unary(), view=True)
family.add("mT", unary(rank=(2, 5)), "{input}.mT", view=True)
for _name in ("atleast_1d", "atleast_2d", "atleast_3d"):
    # The function takes `*tensors`, so a template must name the operand.
    _function = f"torch.{_name}"
    family.add(
        _name, unary(rank=(0, 3)), f"{_function}({{input}})", view=True, without=(_function,)
    )


@family.operator(
    "{input}.size()",
    "{input}.shape",
    "{input}.size({dim})",
    "{input}.shape[{dim}]",
    without=("Tensor.size",),
    common=True,
)
def size(draw: Draw) -> Drawn:
    input = draw.tensor(ALL)
    return dict(input=input, dim=draw.maybe(draw.dim(input), 0.4 if input.ndim else 0))


family.add("numel", unary(), "{input}.numel()", without=("torch.numel", "Tensor.numel"))
