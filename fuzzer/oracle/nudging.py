"""One replay: eager again, making at each operator another of the choices PyTorch leaves open."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch import Tensor

from fuzzer.oracle.aten import AtenCall, Intercepting, is_ordinary, names, storage_of
from fuzzer.oracle.noise import Noise
from fuzzer.oracle.precision import precision
from fuzzer.oracle.rounding import coincide, nudge
from fuzzer.oracle.ties import other_indices
from fuzzer.oracle.undefined import UNINITIALISED, addresses, has_write_conflict, misuse, undefined
from strategies.eager.interpreter import shares_storage

_FLUSHING = (2, 3)  # the replays that flush denormals, and set the sign of zero and of NaN
_COMPACTING = (1, 4)  # the replays in which each operator gets contiguous operands
_NARROW_ATTENTION = range(4, 10)  # the replays in which attention does not widen half precision
# Given an extreme stand-in, these would ask for all memory or start an endless loop.
_SIZED_BY_VALUE = names("bincount local_scalar_dense repeat_interleave")


class _RejectedError(Exception):
    """An operator that ran in eager has raised on the values of a replay."""


class Nudging(Intercepting):
    """With `off_kinks` the inputs move too, so gradients are taken on each side of a kink."""

    def __init__(self, number: int, rtol: float | None, *, off_kinks: bool = False) -> None:
        super().__init__()
        self.noise, self.rtol, self.off_kinks = Noise(number), rtol, off_kinks
        self.hazard: str | None = None  # why a backend may raise or crash here
        # An error in our own rules. It is kept here, since the subject may catch what we raise.
        self.fault: Exception | None = None
        self._rounded = self._scrambled = False  # whether any value has been, so far
        self._scores_are_finite = True  # those of the last product of matrices

    @contextmanager
    def around(self, tensors: list[Tensor]) -> Iterator[None]:
        for tensor in tensors:
            if is_ordinary(tensor) and tensor.is_floating_point():
                values, dtype = storage_of(tensor), precision(tensor.dtype)
                if self.noise.number in _FLUSHING:
                    values.masked_fill_(values.abs() < dtype.negligible, 0)
                if self.off_kinks and tensor.requires_grad:
                    size = values.abs().masked_fill(values == 0, 1).nan_to_num(0, 0)
                    values += size * dtype.nudge * self.noise.like(values)
        with self, _attention(narrow=self.noise.number in _NARROW_ATTENTION):
            yield

    def intercept(self, call: AtenCall) -> Any:
        if call.operator.is_view or not all(map(is_ordinary, call.operands)):
            return call.run()
        try:
            return self._overwrite(call) if has_write_conflict(call) else self._vary(call)
        except _RejectedError:
            raise
        except Exception as error:
            error.add_note(f"while replaying {call.operator.function}")
            self.fault = error
            raise

    def _vary(self, call: AtenCall) -> Any:
        if hazard := misuse(call):  # running it could kill this process too
            return self._recover(call, hazard)
        if self._scrambled and call.name in _SIZED_BY_VALUE and _is_huge(call.operands[0]):
            return self._recover(call)
        if self.noise.number in _FLUSHING:
            call = call.having(**dict.fromkeys(_denormal_numbers(call), 0.0))
        before, state = call.snapshot(), torch.get_rng_state() if call.operator.may_draw else None
        try:
            returned = call.run()
        except (RuntimeError, IndexError):
            return self._recover(call)
        results = call.results(returned)
        if not results or not all(map(is_ordinary, results)) or _is_view(call, results):
            return returned
        if call.name in ("bmm", "mm"):
            self._scores_are_finite = bool(results[0].isfinite().all())
        # Attention in pieces is as free with NaN and Inf as the fused kernels are.
        is_open = call.name == "safe_softmax" and not self._scores_are_finite
        if is_open or call.name in UNINITIALISED or (state is not None and _has_drawn(call, state)):
            self._scramble(results)
            return returned

        if self.noise.number in _COMPACTING and not call.written:
            before = _compacted(before, results)
        masks = [undefined(before, result) for result in results]
        rounded = nudge(before, results, self.noise, self.rtol)
        if self._rounded and self.noise.snaps:
            coincide(before, results[0], self.rtol)
        self._rounded |= rounded
        if (indices := other_indices(before, self.noise)) is not None:
            results[-1].copy_(indices)
        for result, mask in zip(results, masks, strict=True):
            if mask is not None:
                result.copy_(self.noise.arbitrary(result).where(mask, result))
                self._scrambled |= bool(mask.any())
            if self.noise.number in _FLUSHING and result.is_floating_point():
                self._flush(result)
        return returned

    def _flush(self, result: Tensor) -> None:
        result.masked_fill_(result.abs() < precision(result.dtype).negligible, self.noise.sign * 0)
        result.copy_(result.copysign(self.noise.sign).where(result.isnan(), result))

    def _scramble(self, results: list[Tensor]) -> None:
        self._scrambled = True
        for position, result in enumerate(results):
            if position and result.dtype in (torch.int32, torch.int64):
                continue  # indices for the backward pass, whose kernels do not check them
            if result.is_contiguous():
                result.copy_(self.noise.arbitrary(result))
            else:  # it may overlap itself
                storage_of(result)[addresses(result)] = self.noise.arbitrary(result)

    def _overwrite(self, call: AtenCall) -> Any:
        self.hazard = "it writes to memory that overlaps itself or its source"
        returned = call.run()
        self._scramble(call.written)
        return returned

    def _recover(self, call: AtenCall, hazard: str | None = None) -> Any:
        """Go on after a value that this replay chose proves a bad index, divisor or probability."""
        self.hazard = hazard or f"{call.name} is given a value that rounding or chance decides"
        for target in call.written:
            target.zero_()
        for harmless in (torch.zeros_like, torch.ones_like):
            with suppress(RuntimeError, IndexError):
                made = call.results(returned := call.map(harmless, call.written).run())
                self._scramble(made)
                return returned
        raise _RejectedError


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


def _denormal_numbers(call: AtenCall) -> Iterator[str]:
    if call.operands and call.operands[0].is_floating_point():
        least = precision(call.operands[0].dtype).negligible
        numbers = {name: v for name, v in call.arguments.items() if isinstance(v, float)}
        yield from (name for name, number in numbers.items() if 0 < abs(number) < least)


def _is_view(call: AtenCall, results: list[Tensor]) -> bool:
    """A few operators, such as `_unsafe_view`, do not declare that they return one."""
    read = [] if call.written else call.operands
    return all(any(shares_storage(result, operand) for operand in read) for result in results)


def _has_drawn(call: AtenCall, state: Tensor) -> bool:
    """Attention, recurrent layers and rrelu may draw random numbers, and mostly do not."""
    return "generator" in call.arguments or not torch.get_rng_state().equal(state)


def _is_huge(tensor: Tensor) -> bool:
    return tensor.dtype in (torch.int32, torch.int64) and bool(
        (tensor.double().abs() > 2**20).any()
    )
