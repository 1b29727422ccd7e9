"""The `Draw` object, from which an operator's rule draws its tensors and other arguments.

A tensor comes from the pool of earlier inputs and results if one fits, and is otherwise created as
a new input.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import count
from typing import Any

import numpy as np
import torch
from hypothesis import strategies as st
from torch import Tensor

from strategies.dtypes import ALL, NUMBERS, Dtypes
from strategies.eager.interpreter import Interpreter, overlaps_itself
from strategies.features import NO_FEATURES, Features
from strategies.generate.choices import Choices, RejectedDrawError
from strategies.generate.layouts import layout
from strategies.generate.values import UNBOUNDED, Palette, values
from strategies.program.model import Bounds, Leaf, Ref, Role, Shape, contiguous_strides
from strategies.program.storage import Storage

Ranks = int | tuple[int, int]  # One rank, or the lowest and the highest.

MAX_ELEMENTS = 4096  # The size limit of a reused operand.
_MAX_EXPLICIT_ELEMENTS = 1 << 16  # The size limit of a leaf whose values do not repeat.
_LONGEST_PATTERN = 1021  # This is prime, so that the rows of a large tensor differ.
_VECTOR_WIDTHS = (7, 8, 9, 15, 16, 17, 31, 32, 33, 65)
_LONG_AXES = (130, 1027)  # A compiler splits a reduction of this length among its threads.
# The largest shape of each rank in a large program.
_LARGEST = ((), (100_003,), (1000, 1000), (100, 128, 1000), (1, 5, 1024, 1024), (2, 4, 32, 64, 64))
_DTYPE_WEIGHTS = {torch.float32: 10, torch.int64: 2, torch.int32: 2}


@dataclass(frozen=True)
class ValueProfile:
    """The kind of values and sizes that the inputs of one program have."""

    palette: Palette = "moderate"
    empty: bool = False
    large: bool = False
    # Two axes are longer than a vector and are often permuted, which makes a compiler tile them.
    tiled: bool = False
    # The shape of most tensors in a dense program, whose operands are nearly all from the pool.
    dense: Shape | None = None
    in_graph: float = 0  # the probability that a small operand is made by a call


class Draw(Choices):
    def __init__(
        self, draw: st.DrawFn, dtypes: Dtypes = ALL, formats: tuple[int, ...] = ()
    ) -> None:
        super().__init__(draw)
        self.interpreter = Interpreter()
        self.profile = ValueProfile()
        self.pool: list[Tensor] = []  # The tensors that later calls may use, oldest first.
        self.variables: list[Ref] = []  # The same for Python numbers and flags.
        self.features: Features = NO_FEATURES
        self.overloads = 0.0  # The probability that a call is spelled as an ATen overload.
        self.focus: Tensor | None = None  # The preferred choice for the next operand.
        self.second: Tensor | None = None  # The preferred choice for the operand after that.
        self.ids = count()
        self._latest: Tensor | None = None  # the operand that was last taken from the pool
        self._refs: dict[int, tuple[Ref, Tensor]] = {}
        self._dtypes, self._formats = dtypes, formats
        self._rng = np.random.default_rng(self.integer(0, 2**24 - 1))

    def anew(self) -> "Draw":
        """Return a new `Draw` that makes its choices from the same source, and has no tensors."""
        return Draw(self._draw, self._dtypes, self._formats)

    def tensor(
        self,
        dtypes: Dtypes = NUMBERS,
        rank: Ranks = (0, 5),
        *,
        shape: Sequence[int | None] | None = None,
        within: Bounds = UNBOUNDED,
        least: int = 0,
        writable: bool = False,
        suits: Callable[[Tensor], bool] = lambda tensor: True,
        new: Callable[[], Shape] | None = None,
    ) -> Tensor:
        """Draw a tensor from the pool, or create an input if none fits.

        `shape` fixes the sizes that are not None, and `least` is the minimum of the other sizes.
        `within` is the operator's domain, which only programs with the "nonfinite" palette may
        leave. `suits` is a further condition on a tensor from the pool, and `new` draws the shape
        of a new input.
        """
        low, high = (rank, rank) if isinstance(rank, int) else rank
        if shape is not None:
            low = high = len(shape)

        focus = self.focus
        # An index or a mask of another dtype than was asked for is not used as data.
        usable = _among(dtypes, self._dtypes) or dtypes

        def fits(tensor: Tensor) -> bool:
            # A style offers a complex tensor only to operators that can take it for a real one.
            dtype = tensor.dtype.to_real() if tensor is focus else tensor.dtype
            if dtype not in usable or not low <= tensor.ndim <= high:
                return False
            sizes = zip(shape or [None] * tensor.ndim, tensor.shape, strict=True)
            return (
                all(size >= least if fixed is None else size == fixed for fixed, size in sizes)
                and not (writable and overlaps_itself(tensor))
                and suits(tensor)
                and _is_within(tensor, within)
            )

        if (found := self._from_pool(fits)) is not None:
            return self._confined(found, within)
        sizes = new() if new and not self.profile.large else self.shape((low, high), least)
        if shape is not None:
            sizes = tuple(
                s if fixed is None else fixed for fixed, s in zip(shape, sizes, strict=True)
            )
        return self._input(sizes, self.dtype(dtypes), within, writable)

    def like(
        self,
        tensor: Tensor,
        shape: Sequence[int] | None = None,
        *,
        dtype: torch.dtype | None = None,
        within: Bounds = UNBOUNDED,
    ) -> Tensor:
        """Draw another operand with the dtype and shape of `tensor`, unless others are given."""
        sizes = tuple(tensor.shape if shape is None else shape)
        wanted = dtype or tensor.dtype
        found = self._from_pool(
            lambda t: t.dtype == wanted and t.shape == sizes and _is_within(t, within),
            probability=0.5 if len(self.pool) > 1 else 0.05,
        )
        if found is None:
            return self._input(sizes, wanted, within)
        return self._confined(found, within)

    def operand(
        self, tensor: Tensor, dtypes: Dtypes = NUMBERS, *, within: Bounds = UNBOUNDED
    ) -> Tensor:
        """Draw another operand that broadcasts with `tensor`, and sometimes has another dtype."""
        mixed = tensor.dtype.to_real() not in dtypes or self.chance(0.15)
        dtype = self.dtype(dtypes, evenly=True) if mixed else tensor.dtype
        shape = () if mixed and self.chance(0.3) else self.broadcast(tensor.shape, grow=True)
        return self.like(tensor, shape, dtype=dtype, within=within)

    def fresh(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        """Create a new input, without looking in the pool."""
        return self._input(tuple(shape), dtype, UNBOUNDED)

    def weight(self, tensor: Tensor, shape: Sequence[int], within: Bounds = (-1.5, 1.5)) -> Tensor:
        """Create a parameter of `tensor`'s dtype. In a function call it may become an input."""
        role: Role = "parameter" if tensor.is_floating_point() else "buffer"
        return self.constant(self.values(shape, tensor.dtype, within), role, within)

    def buffer(self, tensor: Tensor, shape: Sequence[int], within: Bounds = UNBOUNDED) -> Tensor:
        return self.constant(self.values(shape, tensor.dtype, within), "buffer")

    def indices(
        self,
        shape: Sequence[int],
        size: int,
        *,
        negative: bool = False,
        unique: int = 0,
        dtype: torch.dtype = torch.int64,
    ) -> Tensor:
        """Create a tensor of indices into an axis of length `size`.

        The indices do not repeat within the last `unique` dimensions.
        """
        split = max(len(shape) - unique, 0)
        distinct = math.prod(shape[split:])
        if math.prod(shape) and size < distinct:
            raise RejectedDrawError("too few positions")
        if distinct > 1:
            _checked_size((*shape[:split], size))
            drawn = self._rng.random((*shape[:split], size)).argsort()[..., :distinct]
            drawn = drawn.reshape(tuple(shape))
        else:
            drawn = self._rng.integers(max(size, 1), size=_checked_size(shape))
        low = -size if negative and self.chance(0.4) else 0
        drawn = drawn + low * self._rng.integers(2, size=drawn.shape)
        domain = None if distinct > 1 else (low, size - 1)
        return self.constant(torch.tensor(drawn, dtype=dtype), domain=domain)

    def values(
        self, shape: Sequence[int], dtype: torch.dtype, within: Bounds = UNBOUNDED
    ) -> Tensor:
        """Draw moderate values without making them an operand.

        A rule can sort or normalise them, and then pass them to `constant`.
        """
        sizes = _checked_size(shape)
        return values(self._rng, math.prod(sizes), dtype, "moderate", within).reshape(sizes)

    def constant(
        self, tensor: Tensor, role: Role = "input", domain: Bounds | None = None
    ) -> Tensor:
        """Create a leaf that holds exactly these values. Others within `domain` would do."""
        return self.add(replace(Leaf.of(next(self.ids), tensor, role), domain=domain))

    def dtype(self, among: Dtypes = ALL, *, evenly: bool = False) -> torch.dtype:
        allowed, evenly = _among(among, self._dtypes), evenly or self.profile.dense is not None
        return self.weighted({d: 1 if evenly else _DTYPE_WEIGHTS.get(d, 1) for d in allowed})

    def allows(self, dtype: torch.dtype) -> bool:
        return dtype in self._dtypes

    def scalar(self, tensor: Tensor, within: Bounds = UNBOUNDED) -> Any:
        """Draw a Python number to combine with `tensor`.

        It is usually a float for a float tensor and an int otherwise, and often a special value
        such as 0, 1 or -1.
        """
        options: tuple[float, ...] = (2, 1, 0, 3, -1, -2, 5, 7, -3, 100)
        if self.chance(0.7 if tensor.is_floating_point() else 0.2):
            options = (2.0, 1.0, 0.0, 0.5, -1.0, -0.5, 1.5, -2.5, 0.1, 3.0, -2.0, 0.7)
            if self.profile.palette == "tiny" and self.chance(0.8):
                # A larger number would swamp the tensor's tiny values.
                options = (1e-9, -1e-9, 1e-12, 1e-6)
            elif self.chance(0.6 if self.profile.palette == "extreme" else 0.1):
                options = (1e-9, 1e-4, 1 + 1e-6, -1e-9, 1e4, 1e9)
            elif self.profile.palette == "nonfinite" and self.chance(0.2):
                options = (math.inf, -math.inf, math.nan)
        elif tensor.dtype == torch.bool:
            options = (True, False, 1, 2)
        inside = [value for value in options if _between(value, value, within)]
        return self.pick(*inside or [bound for bound in within if bound is not None])

    def element(self, tensor: Tensor) -> Any:
        """Draw a Python number within the range of `tensor`'s dtype."""
        if tensor.is_floating_point():
            most = torch.finfo(tensor.dtype).max
            return self.scalar(tensor, (-most, most) if most < 1e9 else UNBOUNDED)
        return self.scalar(tensor, UNBOUNDED if tensor.dtype.is_signed else (0, None))

    def size(self, least: int = 1) -> int:
        return max(least, 1) - 1 + self.pick(2, 3, 1, 2, 3, 4, 4, 5)

    def shape(self, rank: Ranks = (0, 5), least: int = 0) -> Shape:
        low, high = (rank, rank) if isinstance(rank, int) else rank
        dense = self.profile.dense
        if dense and low <= len(dense) <= high and min(dense) >= least and self.chance(0.9):
            return dense
        ranks = [r for r in (1, 2, 2, 2, 1, 3, 3, 4, 0, 2, 3, 4, 1, 5) if low <= r <= high]
        sizes = [self.size(least) for _ in range(self.pick(*ranks or [low]))]
        if self.profile.large and not self._refs:
            return tuple(
                max(self.pick(most // 16, most // 5, most), size if most > 1 else 1)
                for most, size in zip(_LARGEST[len(sizes)], sizes, strict=True)
            )
        if sizes and self.profile.empty and not least and self.chance(0.6):
            sizes[self.integer(0, len(sizes) - 1)] = 0
        elif self.profile.tiled:
            for axis in self.shuffled(range(len(sizes)))[:2]:
                width = self.pick(*_VECTOR_WIDTHS, *_LONG_AXES if len(sizes) < 3 else ())
                if math.prod(sizes) // sizes[axis] * width <= MAX_ELEMENTS:
                    sizes[axis] = max(width, least)
        elif sizes and math.prod(sizes[:-1]) <= 32 and self.chance(0.15):
            sizes[-1] = max(self.pick(*_VECTOR_WIDTHS), least)
        return tuple(sizes)

    def broadcast(self, shape: Sequence[int], *, grow: bool = False) -> Shape:
        """Draw a shape that broadcasts to `shape`. With `grow`, it may also be the larger one."""
        if not self.chance(0.1 if self.profile.dense else 0.4):
            return tuple(shape)
        kept = [1 if self.chance(0.3) else size for size in shape[self.integer(0, len(shape)) :]]
        if not grow or self.profile.large or not self.chance(0.4):
            return tuple(kept)
        grown = tuple(self.size() if size == 1 else self.pick(size, 1) for size in shape)
        return (2, *grown) if len(shape) < 5 and self.chance(0.3) else grown

    def dim(self, tensor: Tensor, extra: int = 0) -> int:
        """Draw an axis of `tensor`, or of a result with `extra` more axes. It may be negative."""
        return self.position(max(tensor.ndim + extra, 1))

    def dims(self, tensor: Tensor, count: int | None = None) -> tuple[int, ...]:
        """Draw `count` distinct axes in random order, or at least one if `count` is None."""
        rank = max(tensor.ndim, 1)
        if count is not None and count > rank:
            raise RejectedDrawError("too few axes")
        axes = self.shuffled(range(rank))[: self.integer(1, rank) if count is None else count]
        return tuple(self.maybe_negative(axis, rank, 0.25) for axis in axes)

    def add(self, leaf: Leaf) -> Tensor:
        tensor = self.interpreter.add(leaf)
        self.name(tensor, Ref(leaf.id))
        return tensor

    def name(self, tensor: Tensor, ref: Ref) -> None:
        """Record that later calls refer to `tensor` as `ref`."""
        # The tensor is kept too, so that its id is not reused.
        self._refs[id(tensor)] = ref, tensor

    def is_named(self, tensor: Tensor) -> bool:
        return id(tensor) in self._refs

    def ref(self, tensor: Tensor) -> Ref:
        return self._refs[id(tensor)][0]

    def _from_pool(
        self, fits: Callable[[Tensor], bool], probability: float = 0.93
    ) -> Tensor | None:
        focus, self.focus, self.second = self.focus, self.second, None
        if focus is not None and fits(focus):
            self._latest = focus
            return focus
        if not self.pool or not self.chance(0.97 if self.profile.dense else probability):
            return None
        # Recent tensors make the deepest graphs. Ignoring older ones also keeps the cost of a call
        # constant as the program grows.
        fitting = [tensor for tensor in reversed(self.pool[-8:]) if fits(tensor)]
        if self.profile.dense and self.chance(0.9):  # Avoid reading one tensor twice in a call.
            fitting = [tensor for tensor in fitting if tensor is not self._latest]
        if not fitting:
            return None
        self._latest = self.pick(*fitting) if self.chance(0.45) else fitting[0]
        return self._latest

    def _confined(self, tensor: Tensor, within: Bounds) -> Tensor:
        """Return a tensor from the pool. If it is a leaf of another domain, fix its values."""
        leaves, id = self.interpreter.leaves, self.ref(tensor).id
        if within != UNBOUNDED and id in leaves and leaves[id].domain != within:
            leaves[id] = replace(leaves[id], domain=None)
        return tensor

    def _input(
        self, shape: Shape, dtype: torch.dtype, within: Bounds, writable: bool = False
    ) -> Tensor:
        if math.prod(shape) > max(map(math.prod, _LARGEST)):
            raise RejectedDrawError("the operand would be too large")
        palette, domain = self.profile.palette, within
        if palette not in ("moderate", "whole") and self.chance(0.25):
            palette = "moderate"
        if self.profile.palette == "nonfinite" and self.chance(0.4):
            palette, within = "ties", UNBOUNDED
        strides, offset, size = contiguous_strides(shape), 0, math.prod(shape)
        if size > 1 and self.chance(0.5 if self.profile.tiled else 0.15):
            strides, offset, size = layout(self, shape, may_overlap=not writable)
        id = next(self.ids)
        pattern = values(self._rng, min(size, _LONGEST_PATTERN), dtype, palette, within)
        format = self.pick(*self._formats) if self._formats and self.chance(0.3) else None
        storage = Storage.of(id, pattern, size)
        return self.add(Leaf(id, storage, shape, strides, offset, format=format, domain=domain))


@cache
def _among(dtypes: Dtypes, allowed: Dtypes) -> Dtypes:
    return tuple(dtype for dtype in dtypes if dtype in allowed)


def _checked_size(shape: Sequence[int]) -> Shape:
    if math.prod(shape) > _MAX_EXPLICIT_ELEMENTS:
        raise RejectedDrawError("its values would make the source too long")
    return tuple(shape)


def _is_within(tensor: Tensor, within: Bounds) -> bool:
    if within == UNBOUNDED or not tensor.numel():
        return True
    if tensor.is_complex():
        return False
    low, high = tensor.aminmax()
    return _between(low.item(), high.item(), within)


def _between(low: float, high: float, within: Bounds) -> bool:
    return (within[0] is None or low >= within[0]) and (within[1] is None or high <= within[1])
