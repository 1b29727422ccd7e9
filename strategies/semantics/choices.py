"""Results that are one of several allowed elements: tied indices, and contested writes."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto

import torch
from torch import Tensor

from strategies.semantics.call import AtenCall


class Ties(Enum):
    """Which of several equal elements an index is documented to point at."""

    ANY = auto()
    FIRST = auto()  # another one is a minor failure
    STABLE = auto()  # the caller has asked for their order to be kept


def _operand(call: AtenCall) -> Tensor:
    operand: Tensor = call.arguments["self"]
    return operand


def _rerun(call: AtenCall, keys: Tensor) -> Tensor:
    return call.without_outs().having(self=keys).evaluate()[-1]


@dataclass(frozen=True)
class Ranking:
    """How an operator chooses the indices that it returns."""

    result: int = 1  # their position among the results
    ties: Ties = Ties.ANY
    keys: Callable[[AtenCall], Tensor] = _operand  # what the elements are ranked by
    indices: Callable[[AtenCall, Tensor], Tensor] = _rerun  # the indices for other keys
    default_dim: int | None = -1  # None ranks the flattened operand
    pooled: int = 0  # For pooling, the number of trailing axes that one index runs over.
    # Given the coordinates of elements of the result and an index for each, whether it is in reach.
    window: Callable[[AtenCall, tuple[Tensor, ...], Tensor], Tensor] | None = None
    distinct: bool = False  # no index occurs twice along the axis

    def dim(self, call: AtenCall) -> int | None:
        dim: int | None = call.arguments.get("dim", self.default_dim)
        return dim


@dataclass(frozen=True)
class Picks:
    """Element i of the flattened result may be any of `values[start[i] : start[i] + count[i]]`."""

    values: Tensor  # ascending within each such range
    start: Tensor
    count: Tensor  # zero where there is no choice
    offset: Tensor  # keeps the elements that share a range on different values
    distinct_dim: int | None = None  # along this axis, each value is picked once


def frequencies(call: AtenCall) -> Tensor:
    """How often the value of each element occurs along the axis."""
    dim = call.arguments.get("dim", -1)
    rows = _operand(call).unique(return_inverse=True)[1].movedim(dim, -1).contiguous()
    ordered = rows.sort().values
    counts = torch.searchsorted(ordered, rows, right=True) - torch.searchsorted(ordered, rows)
    return counts.movedim(-1, dim)


def most_frequent(call: AtenCall, keys: Tensor) -> Tensor:
    return keys.argmax(call.arguments.get("dim", -1), call.arguments.get("keepdim", False))


def any_mode(call: AtenCall, result: Tensor) -> Picks | None:
    """The mode is documented as "a value which appears most often", so any such value will do."""
    operand, dim = _operand(call), call.arguments.get("dim", -1)
    if not operand.dim():
        return None
    rows, order = operand.movedim(dim, -1).reshape(result.numel(), -1).sort()
    counts = frequencies(call).movedim(dim, -1).reshape(rows.shape).gather(-1, order)
    is_mode = counts == counts.amax(-1, keepdim=True)
    is_mode[:, 1:] &= rows[:, 1:] != rows[:, :-1]
    count = is_mode.sum(-1)
    start = count.cumsum(0) - count
    return Picks(rows[is_mode], start, count.where(count > 1, 0), torch.zeros_like(count))


def level_with_the_last(call: AtenCall) -> Tensor:
    """Keys for an unsorted `topk`, under which all the elements that it returns are tied."""
    operand, given = _operand(call), call.arguments
    largest, dim = given.get("largest", True), given.get("dim", -1)
    keys = operand.double().nan_to_num(torch.inf, torch.inf, -torch.inf)
    last = keys.topk(given["k"], dim, largest).values.narrow(dim, -1, 1)
    return keys.clamp(max=last) if largest else keys.clamp(min=last)


def any_order(call: AtenCall, result: Tensor) -> Picks | None:
    """The values of an unsorted `topk` may come in any order."""
    size, dim = call.arguments["k"], call.arguments.get("dim", -1)
    if size < 2:
        return None
    values = result.movedim(dim, -1).sort().values
    places = torch.arange(result.numel()).view(values.shape).movedim(-1, dim).flatten()
    offset = places % size
    return Picks(values.flatten(), places - offset, torch.full_like(places, size), offset, dim)


def any_writer(
    writes: Callable[[AtenCall, Tensor], tuple[Tensor, Tensor] | None],
) -> Callable[[AtenCall, Tensor], Picks | None]:
    """Where several values are written to one element, any of them may stay.

    `writes` is given the position of each element. It returns the positions that the call writes
    to, and the values.
    """

    def picks(call: AtenCall, result: Tensor) -> Picks | None:
        found = writes(call, torch.arange(result.numel()).view(result.shape))
        if found is None or result.is_complex():
            return None
        targets, values = found
        count = targets.flatten().bincount(minlength=result.numel())
        if count.max() < 2:
            return None
        while values.dim() > targets.dim():  # an assignment may have leading axes of size one
            values = values.squeeze(0)
        ordered, order = values.to(result.dtype).expand(targets.shape).flatten().sort()
        ordered = ordered[targets.flatten()[order].argsort(stable=True)]
        start = count.cumsum(0) - count
        return Picks(ordered, start, count.where(count > 1, 0), torch.zeros_like(count))

    return picks


def index_put_writes(call: AtenCall, positions: Tensor) -> tuple[Tensor, Tensor]:
    return torch.ops.aten.index(positions, call.arguments["indices"]), call.arguments["values"]


def index_copy_writes(call: AtenCall, positions: Tensor) -> tuple[Tensor, Tensor]:
    targets = torch.atleast_1d(positions).index_select(
        call.arguments["dim"], call.arguments["index"]
    )
    return targets, call.arguments["source"].reshape(targets.shape)


def put_writes(call: AtenCall, positions: Tensor) -> tuple[Tensor, Tensor]:
    return positions.take(call.arguments["index"].flatten()), call.arguments["source"].flatten()


def scatter_writes(call: AtenCall, positions: Tensor) -> tuple[Tensor, Tensor] | None:
    given = call.arguments
    if "src" not in given or given["index"].numel() < 2:
        return None
    values = given["src"][tuple(map(slice, given["index"].shape))]
    return positions.gather(given["dim"], given["index"]), values


def unpool_writes(call: AtenCall, positions: Tensor) -> tuple[Tensor, Tensor]:
    first = -len(call.arguments["output_size"])
    targets = positions.flatten(first).gather(-1, call.arguments["indices"].flatten(first))
    return targets, call.arguments["self"].flatten(first)


def prefix_window(call: AtenCall, places: tuple[Tensor, ...], indices: Tensor) -> Tensor:
    within: Tensor = indices <= places[call.arguments["dim"]]
    return within


def sliding_window(call: AtenCall, places: tuple[Tensor, ...], indices: Tensor) -> Tensor:
    given, within = call.arguments, torch.ones_like(indices, dtype=torch.bool)
    kernel = given["kernel_size"]
    defaults = dict(kernel_size=kernel, stride=kernel, padding=[0], dilation=[1])
    settings = [given.get(name) or default for name, default in defaults.items()]
    for axis, index in _coordinates(call, indices, 2 if "2d" in call.name else 3):
        # One number may stand for all the axes.
        size, stride, padding, step = (each[axis % len(each)] for each in settings)
        offset = index - places[axis] * stride + padding
        within &= (offset >= 0) & (offset < size * step) & (offset % step == 0)
    return within


def adaptive_window(call: AtenCall, places: tuple[Tensor, ...], indices: Tensor) -> Tensor:
    sizes, within = call.arguments["output_size"], torch.ones_like(indices, dtype=torch.bool)
    for axis, index in _coordinates(call, indices, len(sizes)):
        place, size = places[axis], _operand(call).shape[axis]
        within &= (index >= place * size // sizes[axis]) & (
            index * sizes[axis] < (place + 1) * size
        )
    return within


def _coordinates(call: AtenCall, indices: Tensor, axes: int) -> list[tuple[int, Tensor]]:
    """Each pooled axis, counted from the end, with the coordinate of each index on it."""
    found = []
    for axis in range(-1, -axes - 1, -1):
        size = _operand(call).shape[axis]
        found.append((axis, indices % size))
        indices = indices // size
    return found
