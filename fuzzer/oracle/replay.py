"""Eager again, making at each operator another of the choices that PyTorch leaves open."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

from fuzzer.oracle.call import Call, is_ordinary, storage_of
from fuzzer.oracle.noise import Noise
from fuzzer.oracle.precision import precision
from fuzzer.oracle.rounding import rounded
from fuzzer.oracle.ties import other_indices
from fuzzer.oracle.undefined import addresses, overlaps, traps, undefined

_FLUSHING = (2, 3)  # the replays that flush denormals and set the sign of zero and NaN


class Replay(TorchDispatchMode):
    """With `off_kinks`, the inputs move too, so gradients are taken on each side of a kink."""

    def __init__(self, number: int, rtol: float | None, *, off_kinks: bool = False) -> None:
        super().__init__()
        self.noise = Noise(number)
        self.rtol = rtol
        self.off_kinks = off_kinks
        self.hazard: str | None = None  # why a backend may raise or crash here

    @contextmanager
    def around(self, tensors: list[Tensor]) -> Iterator[None]:
        for tensor in tensors:
            if is_ordinary(tensor) and tensor.is_floating_point():
                self._disturb(storage_of(tensor), tensor.requires_grad)
        with self:
            yield

    def _disturb(self, values: Tensor, requires_grad: bool) -> None:
        if self.noise.number in _FLUSHING:
            values.masked_fill_(values.abs() < precision(values.dtype).negligible, 0)
        if self.off_kinks and requires_grad:
            size = values.abs().masked_fill(values == 0, 1).nan_to_num(0, 0)
            values += size * precision(values.dtype).nudge * self.noise.like(values)

    def __torch_dispatch__(
        self,
        func: OpOverload,
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        call = Call.of(func, args, kwargs or {})
        is_view = func.is_view or torch.Tag.inplace_view in func.tags
        if is_view or not all(map(is_ordinary, call.operands)):
            return call.run()
        if overlaps(call):
            return self._overwrite(call)
        if traps(call):
            self.hazard = "it divides the least integer by -1"
        try:
            return self._vary(call)
        except _Rejected as rejection:
            return self._recover(call, rejection)

    def _vary(self, call: Call) -> Any:
        finders = undefined(call)
        nudge = rounded(call, self.noise, self.rtol)
        try:
            indices = other_indices(call, self.noise)
            returned = call.run()
        except (RuntimeError, IndexError) as error:
            raise _Rejected from error
        results = call.results(returned)
        if not all(map(is_ordinary, results)):
            return returned
        masks = [[find(result) for find in finders] for result in results]
        if not any(mask is True for found in masks for mask in found):
            nudge(results)
        if indices is not None:
            results[-1].copy_(indices)
        for result, found in zip(results, masks, strict=True):
            for mask in found:
                if mask is not False:
                    result.copy_(self.noise.arbitrary(result).where(torch.as_tensor(mask), result))
            if self.noise.number in _FLUSHING and result.is_floating_point():
                self._flush(result)
        return returned

    def _flush(self, result: Tensor) -> None:
        result.masked_fill_(result.abs() < precision(result.dtype).negligible, self.noise.sign * 0)
        result.copy_(result.copysign(self.noise.sign).where(result.isnan(), result))

    def _overwrite(self, call: Call) -> Any:
        self.hazard = "it writes to memory that overlaps itself or the source"
        returned = call.run()
        for target in call.written:
            storage_of(target)[addresses(target)] = self.noise.arbitrary(target)
        return returned

    def _recover(self, call: Call, rejection: "_Rejected") -> Any:
        """Go on after a value that this replay chose proves a bad index, divisor or probability."""
        self.hazard = f"{call.name} is given a value that PyTorch does not define"
        written = call.written
        for harmless in (torch.zeros_like, torch.ones_like):
            with suppress(RuntimeError, IndexError):
                tame = call.map(lambda t, f=harmless: t if any(t is w for w in written) else f(t))
                returned = tame.run()
                for result in call.results(returned):
                    result.copy_(self.noise.arbitrary(result))
                return returned
        raise rejection


class _Rejected(Exception):
    """An operator that eager ran has raised on the values of a replay."""
