"""Eager again, with each operator's record applied to it. Subclasses vary what it leaves open."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch import Tensor

from fuzzer.oracle.replay.interception import Intercepting, InterceptingFunctions
from fuzzer.oracle.replay.noise import Noise
from fuzzer.oracle.replay.writes import addresses, has_write_conflict
from strategies.eager.interpreter import shares_storage
from strategies.semantics.call import (
    AtenCall,
    AtenOperator,
    is_ordinary,
    storage_of,
    tensors_in,
)
from strategies.semantics.operators import semantics, semantics_of
from strategies.semantics.record import Semantics
from strategies.semantics.undefined import OVERFLOW, in_training

_CONFLICT = "it writes to memory that overlaps itself or its source"
_UNINITIALISED = "uninitialised memory"
STATISTICS = "running statistics, which an inference runtime need not update"


class _RejectedError(Exception):
    """An operator that ran in eager has raised on the values of a replay."""


class Replay(Intercepting):
    """Finds the undefined values of a run. Given noise, it puts stand-ins in their place.

    With `only`, that is done for one cause alone. Updated running statistics count as undefined
    only if that cause is STATISTICS.
    """

    def __init__(self, noise: Noise | None = None, *, only: str | None = None) -> None:
        super().__init__()
        self._stand_ins, self._only = noise, only
        self.causes: dict[str, None] = {}  # of undefined values, in the order in which they arose
        self.hazard: str | None = None  # why a backend may raise or crash here
        # An error in our own rules. It is kept here, since the subject may catch what we raise.
        self.fault: Exception | None = None
        self._function = ""  # the outermost torch function that is running
        self._is_paused = False

    @contextmanager
    def around(self, tensors: list[Tensor]) -> Iterator[None]:
        """The context of the forward and backward passes, given the inputs and weights."""
        with InterceptingFunctions(self._call_function), self:
            yield

    def prepare(self, call: AtenCall, record: Semantics) -> AtenCall:
        """The call to run in place of this one."""
        return call

    def adjust(self, call: AtenCall, record: Semantics, results: list[Tensor]) -> None:
        """May overwrite the results of a deterministic call, which is given as it stood before."""

    def finish(self, call: AtenCall, record: Semantics, results: list[Tensor]) -> None:
        """Sees the final results of every call that is not a view."""

    def intercept(self, call: AtenCall) -> Any:
        if self._is_paused or call.operator.is_view or not all(map(is_ordinary, call.operands)):
            return call.run()
        with self._noting_faults(call):
            record = semantics_of(call)
            returned = self._run(call, record)
            results = call.results(returned)
            if results and all(map(is_ordinary, results)) and not _is_view(call, results):
                self.finish(call, record, results)
            return returned

    def _run(self, call: AtenCall, record: Semantics) -> Any:
        if has_write_conflict(call):
            self.hazard, returned = _CONFLICT, self._run_or_recover(call)
            self._undefine_all(call.written, _CONFLICT)
            return returned
        for precondition in record.preconditions:
            if problem := precondition(call.arguments):  # running it could kill this process
                return self._recover(call, problem)
        if self._stand_ins and self.causes and record.sized_by_value and _is_huge(call.operands[0]):
            return self._recover(call)
        call, trapped = self.prepare(call, record), None
        if record.trap and (harmless := record.trap(call)):
            self.hazard = "it divides the least integer by -1"
            call, trapped = harmless

        before, state = call.snapshot(), torch.get_rng_state() if call.operator.may_draw else None
        try:
            returned = call.run()
        except (RuntimeError, IndexError):
            return self._recover(call)
        results = call.results(returned)
        if not results or not all(map(is_ordinary, results)) or _is_view(call, results):
            return returned
        if record.uninitialised:
            self._undefine_all(results, _UNINITIALISED)
        elif state is not None and _has_drawn(call, state):
            self._undefine_all(results, self._randomness(call))
        else:
            masks = list(_undefined(before, record, results))
            self.adjust(before, record, results)
            for result, mask, cause in masks:
                self._undefine(result, mask, cause)
            if trapped is not None:
                self._undefine(results[0], trapped, OVERFLOW)
            if self._only == STATISTICS:
                self._undefine_all(call.statistics, STATISTICS)
        return returned

    def _call_function(
        self, function: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        self._function = name
        returned = function(*args, **kwargs)
        if (record := semantics(name)).composite:
            call = AtenCall.bound(AtenOperator(function, name, record.composite), args, kwargs)
            with self._paused(), self._noting_faults(call):
                if all(map(is_ordinary, results := tensors_in([returned]))):
                    # Through `data`, since autograd refuses a saved result that was written to.
                    for found in _undefined(call, record, [result.data for result in results]):
                        self._undefine(*found)
        return returned

    def _randomness(self, call: AtenCall) -> str:
        layer = semantics(self._function).random_in_training
        return in_training(layer) if layer else f"random numbers from {self._function or call.name}"

    def _undefine(self, result: Tensor, mask: Tensor, cause: str) -> None:
        if not result.numel():
            return
        self.causes[cause] = None
        if self._stand_ins is None or self._only not in (None, cause):
            return
        values = self._stand_ins.arbitrary(result).where(mask, result)
        if result.is_contiguous():
            result.copy_(values)
        else:  # it may overlap itself
            storage_of(result)[addresses(result)] = values

    def _undefine_all(self, results: list[Tensor], cause: str) -> None:
        for position, result in enumerate(results):
            # Later integer results are indices for the backward pass, which does not check them.
            if not position or result.dtype not in (torch.int32, torch.int64):
                self._undefine(result, torch.tensor(True), cause)

    def _run_or_recover(self, call: AtenCall) -> Any:
        try:
            return call.run()
        except (RuntimeError, IndexError):
            return self._recover(call)

    def _recover(self, call: AtenCall, problem: str | None = None) -> Any:
        """Go on after a call proves invalid, as with a stand-in for an index or a divisor."""
        self.hazard = problem or f"{call.name} is given a value that rounding or chance decides"
        for target in call.written:
            target.zero_()
        for harmless in (torch.zeros_like, torch.ones_like):
            with suppress(RuntimeError, IndexError):
                returned = call.map(harmless, call.written).run()
                self._undefine_all(call.results(returned), problem or self.hazard)
                return returned
        raise _RejectedError

    @contextmanager
    def _paused(self) -> Iterator[None]:
        self._is_paused = True
        try:
            with torch.no_grad():
                yield
        finally:
            self._is_paused = False

    @contextmanager
    def _noting_faults(self, call: AtenCall) -> Iterator[None]:
        try:
            yield
        except _RejectedError:
            raise
        except Exception as error:
            error.add_note(f"while replaying {call.operator.function}")
            self.fault = error
            raise


class Alternative(Replay):
    """Takes at each operator the n-th of the other results that it may give, if it has any."""

    COUNT = 2  # no operator has more

    def __init__(self, n: int) -> None:
        super().__init__()
        self._n = n

    def adjust(self, call: AtenCall, record: Semantics, results: list[Tensor]) -> None:
        if others := alternatives_of(call, record, results[0]):
            results[0].copy_(others[self._n % len(others)])


def alternatives_of(call: AtenCall, record: Semantics, result: Tensor) -> list[Tensor]:
    return record.alternatives(call, result) if record.alternatives and result.numel() else []


def _undefined(
    call: AtenCall, record: Semantics, results: list[Tensor]
) -> Iterator[tuple[Tensor, Tensor, str]]:
    """Each result that has undefined elements, with their mask and the cause."""
    for rule in record.undefined:
        for result in results:
            if result.numel() and (mask := rule.where(call, result)) is not None and mask.any():
                yield result, mask, rule.cause


def _is_view(call: AtenCall, results: list[Tensor]) -> bool:
    """A few operators, such as `_unsafe_view`, do not declare that they return a view."""
    read = [] if call.written else call.operands
    return all(any(shares_storage(result, operand) for operand in read) for result in results)


def _has_drawn(call: AtenCall, state: Tensor) -> bool:
    """Whether it drew random numbers. Attention, recurrent layers and rrelu mostly do not."""
    return call.arguments.get("generator") is not None or not torch.get_rng_state().equal(state)


def _is_huge(tensor: Tensor) -> bool:
    is_wide_integer = tensor.dtype in (torch.int32, torch.int64)
    return is_wide_integer and bool((tensor.double().abs() > 2**20).any())
