"""Adds the calls of an optimiser's pattern to a program, and now and then misses it narrowly.

A rewrite rule is seldom wrong on the pattern that its author had in mind. It is wrong on a program
that it matches by mistake: one with another permutation, a second user of an intermediate result,
a broadcast operand or another dtype. So each step of a pattern has a small chance of such a change.
"""

from contextlib import suppress
from typing import Any

from torch import Tensor

from strategies.catalogue.declarations import Operator, catalogue
from strategies.dtypes import ALL, FLOATS, Dtypes
from strategies.eager.interpreter import InvalidProgramError
from strategies.generate.builder import Builder
from strategies.generate.choices import RejectedDrawError
from strategies.generate.draw import Ranks

_TRIES = 3  # for each call
_WRITE = 0.03  # the chance that a call is written in place


class NearMiss:
    """Any method may raise RejectedDrawError, which ends the pattern where it is."""

    def __init__(self, builder: Builder, calls: int) -> None:
        """`calls` is the pattern's length."""
        self.draw = builder.draw
        self._builder, self._allowed = builder, builder.menu.weights
        self._miss = 1 / (calls + 1)  # A third of the programs then match exactly.
        self._dtype = self.draw.dtype(FLOATS)
        # If all sizes are equal, a wrong permutation still gives a valid program.
        self._size = self.draw.size(2) if self.draw.chance(0.5) else None

    def size(self) -> int:
        return self._size or self.draw.size(2)

    def any_tensor(self, dtypes: Dtypes = FLOATS, rank: Ranks = (1, 4)) -> Tensor:
        """Return an earlier result or a new input, of any shape."""

        def shape() -> tuple[int, ...]:
            return tuple(self.size() for _ in self.draw.shape(rank))

        return self.draw.tensor(dtypes, rank, least=1, new=shape if self._size else None)

    def input(self, *shape: int, like: Tensor | None = None) -> Tensor:
        """Create an input. As a near miss, it broadcasts or has another dtype."""
        draw, dtype = self.draw, self._dtype if like is None else like.dtype
        if draw.chance(self._miss / 4):
            return draw.fresh(shape, draw.dtype(ALL, evenly=True))
        if draw.chance(self._miss / 2):
            return draw.fresh([draw.pick(size, 1) for size in shape], dtype)
        return draw.fresh(shape, dtype)

    def call(self, op: str, input: Any = None, **arguments: Any) -> Tensor:
        """Add a call, and return its first result."""
        if input is not None:
            arguments = {"input": input, **arguments}
        if op not in self._allowed:
            raise RejectedDrawError(f"{op} is not to be drawn")
        operator = catalogue()[op]
        attempts: list[tuple[Operator, dict[str, Any] | None]] = [(operator, arguments)] * _TRIES
        is_shared = False
        if self.draw.chance(self._miss):
            match self.draw.pick("arguments", "arguments", "user", "user", "operator", "order"):
                case "arguments":
                    attempts[:0] = [(operator, None)] * _TRIES
                case "operator":
                    attempts[:0] = [(self._sibling(operator), arguments)]
                case "order" if "other" in arguments:
                    swapped = arguments | {"input": arguments["other"], "other": input}
                    attempts[:0] = [(operator, swapped)]
                case _:
                    is_shared = True
        result = self._first_valid(attempts, input if isinstance(input, Tensor) else None)
        if is_shared:
            self._builder.keep(result)
        return result

    def parts(self, op: str, input: Tensor, **arguments: Any) -> list[Tensor]:
        """Add a call that has several results, and return the first four."""
        self.call(op, input, **arguments)
        results = self.draw.interpreter.results(self._builder.calls[-1])
        return [value for _, value in results][:4]

    def drawn(self, ops: str, input: Tensor) -> Tensor:
        """Add a call of one of these space-separated operators, with any arguments."""
        allowed = [catalogue()[op] for op in ops.split() if op in self._allowed]
        return self._first_valid([(self.draw.pick(*allowed), None)] * _TRIES, input)

    def _sibling(self, operator: Operator) -> Operator:
        family = (catalogue()[op] for op in self._allowed)
        return self.draw.pick(*(each for each in family if each.family == operator.family))

    def _first_valid(
        self, attempts: list[tuple[Operator, dict[str, Any] | None]], input: Tensor | None
    ) -> Tensor:
        """Make the first attempt that eager accepts. The operator draws arguments that are None."""
        for operator, arguments in attempts:
            self.draw.realign()
            self.draw.focus = input if arguments is None else None
            with suppress(RejectedDrawError, InvalidProgramError):
                if (result := self._builder.place(operator, _WRITE, arguments)) is not None:
                    return result
                break
        raise RejectedDrawError("the pattern cannot go on")
