"""A replay that makes, at each operator, another of the choices that PyTorch leaves open."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch import Tensor

from fuzzer.oracle.precision import precision
from fuzzer.oracle.replay.mode import Replay
from fuzzer.oracle.replay.noise import Noise
from fuzzer.oracle.replay.rounding import Rounder
from fuzzer.oracle.replay.selections import Selections
from strategies.semantics.call import AtenCall, is_ordinary, storage_of
from strategies.semantics.record import Arithmetic, Semantics

_FLUSHING = (2, 3)  # the replays that flush denormals, and set the sign of zero and of NaN
_COMPACTING = (1, 4)  # the replays in which each operator gets contiguous operands
_NARROW_ATTENTION = range(4, 10)  # the replays in which attention does not widen half precision


class Nudging(Replay):
    """Rounds differently, breaks ties differently, and puts stand-ins for undefined values.

    A `lenient` replay also takes the liberties that make a failure minor. The inputs for which
    `off_kinks` is true move too, so that gradients are taken on each side of a kink.
    """

    def __init__(
        self,
        number: int,
        rtol: float | None,
        *,
        lenient: bool = False,
        off_kinks: Callable[[Tensor], bool] = lambda input: False,
    ) -> None:
        self.noise = Noise(number)
        super().__init__(self.noise)
        self.selections = Selections()
        self._lenient, self._off_kinks = lenient, off_kinks
        self._rounder = Rounder(self.noise, rtol, lenient)
        self._are_exact = True  # the operands of the current call

    @contextmanager
    def around(self, tensors: list[Tensor]) -> Iterator[None]:
        for tensor in tensors:
            if is_ordinary(tensor) and tensor.is_floating_point():
                if self.noise.number in _FLUSHING:
                    self._flush(storage_of(tensor), keeps_sign_of_zero=True)
                if self._off_kinks(tensor):
                    values = storage_of(tensor)
                    size = values.abs().masked_fill(values == 0, 1).nan_to_num(0, 0)
                    values += size * precision(tensor.dtype).nudge * self.noise.like(values)
        with super().around(tensors), _attention(narrow=self.noise.number in _NARROW_ATTENTION):
            yield
        self._rounder.restore_overflows()

    def prepare(self, call: AtenCall, record: Semantics) -> AtenCall:
        self._are_exact = self._rounder.are_exact(call.operands)
        return call.having(**_flushed_numbers(call)) if self.noise.number in _FLUSHING else call

    def adjust(self, call: AtenCall, record: Semantics, results: list[Tensor]) -> None:
        if self.noise.number in _COMPACTING and not call.written and not call.statistics:
            call = _compacted(call, results)
        self._rounder.round(call, record, results, self._are_exact)
        for selection, result in self.selections.add(call, record, results):
            selection.vary(result, self.noise, self._lenient)
        if self.noise.number in _FLUSHING:
            for result in filter(Tensor.is_floating_point, results):
                self._flush(result, keeps_sign_of_zero=record.arithmetic is Arithmetic.MOVES)

    def _call_function(
        self, function: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        returned = super()._call_function(function, name, args, kwargs)
        is_read = name in ("item", "tolist") and isinstance(returned, float)
        return self._rounder.read(args[0], returned) if is_read else returned

    def _flush(self, values: Tensor, *, keeps_sign_of_zero: bool) -> None:
        """Flush denormals, and set the sign of each NaN and of each computed zero."""
        flushed = values.where(~(values.abs() < precision(values.dtype).negligible), values * 0)
        is_unsigned = flushed.isnan() if keeps_sign_of_zero else flushed.isnan() | (flushed == 0)
        values.copy_(flushed.copysign(self.noise.sign).where(is_unsigned, flushed))


@contextmanager
def _attention(*, narrow: bool) -> Iterator[None]:
    settings = torch.backends.cuda  # which hold for the CPU too
    before = settings.fp16_bf16_reduction_math_sdp_allowed()
    settings.allow_fp16_bf16_reduction_math_sdp(narrow or before)
    try:
        yield
    finally:
        settings.allow_fp16_bf16_reduction_math_sdp(before)


def _compacted(call: AtenCall, results: list[Tensor]) -> AtenCall:
    """Take the results of contiguous operands. Where layout matters, eager is no reference."""
    if all(operand.is_contiguous() for operand in call.operands):
        return call
    compact = call.map(Tensor.contiguous)
    with suppress(RuntimeError):  # a result that overlaps itself
        for result, value in zip(results, compact.evaluate(), strict=True):
            if result.is_floating_point():
                # Beyond any rounding, eager has read the wrong memory, and may read anything.
                is_wild = (result - value).abs() > 0.1 * (value.abs() + value.abs().mean())
                value = value.masked_fill(is_wild, torch.nan)
            result.copy_(value)
    return compact


def _flushed_numbers(call: AtenCall) -> dict[str, float]:
    """The call's denormal constants, each as a zero of its own sign."""
    if not call.operands or not call.operands[0].is_floating_point():
        return {}
    least = precision(call.operands[0].dtype).negligible
    numbers = {name: value for name, value in call.arguments.items() if isinstance(value, float)}
    return {name: number * 0 for name, number in numbers.items() if 0 < abs(number) < least}
