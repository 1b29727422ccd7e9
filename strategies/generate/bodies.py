"""Draws the functions that calls such as `vmap` and `cond` take as arguments."""

from contextlib import suppress
from dataclasses import dataclass

from torch import Tensor

from strategies.catalogue.declarations import Operator
from strategies.generate.builder import Builder
from strategies.generate.choices import RejectedDrawError
from strategies.generate.motifs import Slot
from strategies.source.functions import MAX_DEPTH

_TRIES = 4  # for each call


def _is_plain(operator: Operator) -> bool:
    return operator.feature is None


def _is_form(operator: Operator) -> bool:
    return operator.feature is not None and operator.family not in ("numbers", "complex")


def _keeps_shape(operator: Operator) -> bool:
    return operator.is_pointwise or operator.family in ("activations", "scans", "normalization")


@dataclass(frozen=True, eq=False)
class Body:
    """An argument that is a function of `input`: a chain of up to three calls."""

    input: Tensor
    keeps_type: bool = False  # Its result must have the shape and the dtype of `input`.
    favours: Slot = _is_plain  # Half of its calls are of these operators.

    def __call__(self, builder: Builder) -> Tensor:
        draw, latest = builder.draw, self.input
        if builder.depth + 1 >= MAX_DEPTH:
            raise RejectedDrawError("the functions are nested too deeply")
        pool, variables = draw.pool.copy(), draw.variables.copy()
        builder.depth += 1
        try:
            for _ in range(draw.pick(1, 1, 2, 2, 3)):
                latest = self._extended(builder, latest)
        finally:
            # What the function computes is not visible outside it.
            builder.depth -= 1
            draw.pool[:], draw.variables[:] = pool, variables
        if latest is self.input and draw.chance(0.8):
            raise RejectedDrawError("the function would be empty")
        return latest

    def _extended(self, builder: Builder, latest: Tensor) -> Tensor:
        draw = builder.draw
        favoured = _keeps_shape if self.keeps_type else self.favours
        for _ in range(_TRIES if builder.room else 0):
            menu = builder.menu.part(draw.pick(favoured, favoured, favoured, _is_plain, _is_form))
            with suppress(RejectedDrawError), builder.undone_if_rejected():
                result = builder.step(menu, latest, write=0)
                if result is None or result is latest or not self._suits(result):
                    raise RejectedDrawError("the call gives nothing that the function can return")
                if draw.ref(latest) not in builder.calls[-1].operands:
                    raise RejectedDrawError("the call does not continue the chain")
                return result
        return latest

    def _suits(self, result: Tensor) -> bool:
        if self.keeps_type:
            return (result.shape, result.dtype) == (self.input.shape, self.input.dtype)
        return result.is_floating_point() or not self.input.is_floating_point()
