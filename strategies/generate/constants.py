"""Makes small operands inside the graph, where a compiler can see their values."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from torch import Tensor

from strategies.catalogue.declarations import catalogue
from strategies.dtypes import INTEGERS
from strategies.generate.family import Drawn

if TYPE_CHECKING:
    from strategies.generate.builder import Builder

_MAX_LITERALS = 24  # The elements of a tensor that is written out in the graph.
_IN_A_FUNCTION = 0.5  # The probability of that within a branch, a loop or a transform.


def made_in_graph(builder: Builder, drawn: Drawn) -> Drawn:
    """Replace some small new inputs, such as indices, with calls that make them."""
    draw = builder.draw
    probability = _IN_A_FUNCTION if builder.depth else draw.profile.in_graph

    def made(value: Any) -> Any:
        if isinstance(value, tuple | list):
            return tuple(map(made, value))
        is_small = isinstance(value, Tensor) and 0 < value.numel() <= _MAX_LITERALS
        is_new = is_small and builder.is_leaf(value) and not any(value is t for t in draw.pool)
        if not (is_new and builder.room and draw.chance(probability)) or value.is_complex():
            return value
        if (steps := _progression(builder, value)) and draw.chance(0.5):
            bounds = dict(start=steps.start, end=steps.stop, step=steps.step)
            return builder.place(catalogue()["arange"], given=dict(bounds, dtype=value.dtype))
        data = _nested(value.tolist())
        return builder.place(catalogue()["tensor"], given=dict(data=data, dtype=value.dtype))

    if not probability or "tensor" not in builder.menu.weights:
        return drawn
    return {key: value if key == "input" else made(value) for key, value in drawn.items()}


def _progression(builder: Builder, indices: Tensor) -> range | None:
    """Draw evenly spaced values that may replace a vector of indices, if they fit its domain.

    A compiler knows the values of such indices, and so can rewrite their use.
    """
    draw = builder.draw
    low, high = draw.interpreter.leaves[draw.ref(indices).id].domain or (None, None)
    is_vector = indices.ndim == 1 and indices.dtype in INTEGERS
    if low is None or high is None or not (is_vector and "arange" in builder.menu.weights):
        return None
    start, step = int(draw.pick(0, low, high, indices[0].item())), draw.pick(1, -1, 2, -2)
    steps = range(start, start + step * len(indices), step)
    return steps if low <= min(steps) and max(steps) <= high else None


def _nested(data: Any) -> Any:
    return tuple(map(_nested, data)) if isinstance(data, list) else data
