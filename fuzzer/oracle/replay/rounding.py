"""How a correct backend may round one operator differently.

The operator runs again in float64, on operands that are disturbed as a stable algorithm would
disturb them. Its result is then moved by the errors that its record lists.
"""

from dataclasses import dataclass, field, replace
from weakref import WeakSet

import torch
from torch import Tensor, UntypedStorage

from fuzzer.oracle.precision import precision
from fuzzer.oracle.replay.noise import Noise
from strategies.semantics import accuracy
from strategies.semantics.accuracy import Rounding
from strategies.semantics.call import AtenCall, is_finite, is_inexact, is_ordinary, widened
from strategies.semantics.record import Arithmetic, Semantics

_ALWAYS_EXACT = 256  # every dtype holds the integers up to this
_EXACT = (Arithmetic.MOVES, Arithmetic.CHOOSES)


@dataclass(frozen=True)
class _Overflow:
    """Elements that must be infinite as results, and that later operators may see as finite."""

    result: Tensor
    infinite: Tensor  # eager's values
    mask: Tensor
    stand_ins: Tensor


@dataclass
class Rounder:
    """Rounds the results of one replay. A `lenient` one also takes less accurate formulas."""

    noise: Noise
    rtol: float | None
    lenient: bool
    # The memory of every result that a backend may compute differently.
    _inexact: WeakSet[UntypedStorage] = field(default_factory=WeakSet)
    _overflows: list[_Overflow] = field(default_factory=list)

    def are_exact(self, operands: list[Tensor]) -> bool:
        """Whether every backend has these very values. A copy of an operand cannot tell."""
        return not any(operand.untyped_storage() in self._inexact for operand in operands)

    def round(
        self, call: AtenCall, record: Semantics, results: list[Tensor], are_exact: bool
    ) -> None:
        """Overwrite a call's results with others that are just as right, given its operands."""
        if not are_exact:
            self._inexact.update(result.untyped_storage() for result in results)
            # A rounded operand that divides evenly may not do so on a backend that keeps it wider.
            record = replace(record, exact_where=None) if record.exact_where else record
        dtype = next((r.dtype for r in results if is_inexact(r.dtype) and r.numel()), None)
        if record.arithmetic is Arithmetic.COMPARES:
            # A constant may or may not be rounded to the tensor's dtype before the comparison.
            if not _keeps_dtype(call, record, call.operands[0].dtype):
                results[0].copy_(call.in_float64(results)[0])
        elif dtype is None:
            if record.fixed_point and results[0].numel():
                self._round_fixed_point(call, results[0])
        elif record.arithmetic not in _EXACT or not _keeps_dtype(call, record, dtype):
            keeps_operands = record.arithmetic in _EXACT or record.magnitudes is not None
            if record.arithmetic is Arithmetic.FAITHFUL:
                are_exact = are_exact and not self.lenient and _are_representable(call, dtype)
                keeps_operands = are_exact
            self._round_floats(call, record, results, dtype, keeps_operands or self.noise.snaps)
        if not are_exact and self.noise.snaps and record.coincidence:
            common = torch.result_type(call.arguments["self"], call.arguments["other"])
            if common.is_floating_point:
                distance = precision(common, self.rtol).nudge
                results[0].copy_(record.coincidence(call, results[0], distance))

    def read(self, tensor: Tensor, number: float) -> float:
        """Return the number that `item` may give. Other users may see the tensor unrounded."""
        if not is_ordinary(tensor) or self.are_exact([tensor]):
            return number
        return number * (1 + precision(tensor.dtype, self.rtol).nudge * self.noise.sign)

    def restore_overflows(self) -> None:
        """Put Inf back where a result overflowed and has not been written to since."""
        for each in self._overflows:
            result = each.result.data
            if result.shape == each.mask.shape:
                same = (result == each.stand_ins) | (result.isnan() & each.stand_ins.isnan())
                result.copy_(each.infinite.where(each.mask & same, result))

    def _round_floats(
        self,
        call: AtenCall,
        record: Semantics,
        results: list[Tensor],
        dtype: torch.dtype,
        keeps_operands: bool,
    ) -> None:
        noise, nudge = self.noise, precision(dtype, self.rtol).nudge

        def disturbed(operand: Tensor) -> Tensor:
            return widened(operand).mul_(noise.like(operand).mul_(nudge).add_(1))

        is_exact = record.arithmetic in _EXACT
        may_be_exact = is_exact or record.arithmetic is Arithmetic.CORRECTLY_ROUNDED
        overflows = not all(map(is_finite, results))
        trues = call.in_float64(results) if may_be_exact or overflows or keeps_operands else results
        values = trues if keeps_operands else call.in_float64(results, disturbed)
        magnitudes = dict(enumerate(record.magnitudes(call, results) if record.magnitudes else ()))
        for i, (result, true, value) in enumerate(zip(results, trues, values, strict=True)):
            if not is_inexact(result.dtype) or not result.numel():
                continue
            # A disturbed operand may have left the operator's domain, where the real one did not.
            value = widened(value if is_finite(value) else value.where(value.isfinite(), result))
            info, terms = torch.finfo(result.dtype), record.terms(call, result)
            rounding = Rounding(call, value, info, nudge, terms, magnitudes.get(i))
            error = self._error(record, rounding, result)
            if noise.snaps:
                value.masked_fill_(value.abs() <= error.nan_to_num(0, 0), 0)
            else:
                value += error * noise.like(result)
            if record.bounds:
                value.clamp_(*record.bounds)
            if may_be_exact:
                exact = _is_exact(result, true, is_exact)
                value = result.where(exact, value)
            if not (may_be_exact and exact.all()):
                self._inexact.add(result.untyped_storage())
            if record.exact_where:
                value = result.where(record.exact_where(call, result.dtype), value)
            if overflows:
                value = self._without_overflow(result, true, value, error)
            result.copy_(value)

    def _error(self, record: Semantics, rounding: Rounding, result: Tensor) -> Tensor:
        size, info = rounding.value.abs(), rounding.info
        error = accuracy.relative(rounding)
        for part in record.errors:
            error += part(rounding)
        if record.shortcuts:
            # Where eager has lost the leading digit itself, it sets no standard of accuracy.
            excused = ~((result - rounding.value).abs() <= size / 10 + info.tiny) | self.lenient
            if record.arithmetic is Arithmetic.FAITHFUL and not self.lenient:
                excused.fill_(False)  # a remainder jumps, which is no loss of digits
            if excused.any():
                shortcuts = sum(part(rounding) for part in record.shortcuts)
                error = (error + shortcuts).where(excused, error)
        # Among the denormals a step is no longer relative.
        return error.clamp_(min=size.sign_().mul_(info.tiny * info.eps))

    def _without_overflow(
        self, result: Tensor, true: Tensor, value: Tensor, error: Tensor
    ) -> Tensor:
        """What overflows in eager need not on a backend that keeps it wider or fuses it away."""
        stand_ins = self.noise.arbitrary(result)
        limit = torch.finfo(result.dtype).max * (1 + 8 * precision(result.dtype).nudge)
        is_beyond = true.isfinite() & (true.abs() > limit) & result.isinf() & error.isfinite()
        if is_beyond.any():
            self._overflows.append(_Overflow(result, result.clone(), is_beyond, stand_ins))
        lost = stand_ins.where(true.isfinite(), true.to(result.dtype))
        return value.where(result.isfinite(), lost)

    def _round_fixed_point(self, call: AtenCall, result: Tensor) -> None:
        """Each kernel has its own fixed-point weights, which move a result by one or so."""
        value = call.without_outs().map(widened).run() + self.noise.like(result)
        info = torch.iinfo(result.dtype)
        result.copy_(value.round().clamp(info.min, info.max))


def _keeps_dtype(call: AtenCall, record: Semantics, dtype: torch.dtype) -> bool:
    """Whether no constant or operand has to be rounded to `dtype`."""
    for value in call.arguments.values():
        if isinstance(value, float) or (isinstance(value, int) and abs(value) > _ALWAYS_EXACT):
            return False
    values = (t for t in call.operands if record.converts_integers or is_inexact(t.dtype))
    return all(operand.dtype == dtype for operand in values)


def _are_representable(call: AtenCall, dtype: torch.dtype) -> bool:
    """Whether both operands of a binary operator survive a conversion to `dtype`."""
    return all(((x.to(dtype) == x) | x.isnan()).all() for x in call.binary_operands())


def _is_exact(result: Tensor, true: Tensor, only_converts: bool) -> Tensor:
    if result.dtype == torch.float64 and not only_converts:
        return result == result.float()  # nothing is wider, but a short result has lost no bits
    return result == true
