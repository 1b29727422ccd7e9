"""Records what other people's code computes in eager on the CPU, without changing how it runs.

A test is free to compile, trace, seed and catch whatever it likes. So each call runs as it would
have, the tape's copy of it runs apart, and anything that goes wrong there only loses that call.
"""

import inspect
import re
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import _get_current_dispatch_mode

from fuzzer.capture.callsite import site
from fuzzer.capture.functions import function_call
from fuzzer.capture.tape import Tape, UncapturedError
from fuzzer.observation.values import tensor_leaves
from strategies.edits.excerpt import excerpt
from strategies.edits.sizes import within_budget
from strategies.program.model import Call, Program

_MAX_CALLS = 256
_MAX_ELEMENTS = 1 << 22  # in the operands of one call
# Calls from these modules set up, compare or translate, and are not what a test is about.
_PLUMBING = re.compile(r"torch\.(testing|nn\.init|_tensor_str|_dynamo|_inductor|fx|export|onnx)")
# A program of these alone only moves a tensor in or out.
_MOVES = {"to", "clone", "detach", "contiguous"}


class Bystander(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self._tape = Tape(unseen="input")
        self._calls = 0
        self._misses: Counter[str] = Counter()

    def program(self) -> Program:
        """Return what was computed, or raise UncapturedError with the reason why there is none."""
        whole = self._tape.program(())
        if {call.op for call in whole.calls} <= _MOVES:
            reason = "it computes nothing in eager on the CPU"
            raise UncapturedError(max(self._misses, key=self._misses.__getitem__, default=reason))
        with apart():
            # An excerpt returns the results that no call reads.
            ending = excerpt(replace(whole, outputs=()), {call.id for call in whole.calls})
            if small := within_budget(ending):
                return small
        raise UncapturedError("its tensors are too large")

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_compiling() or self._calls >= _MAX_CALLS:
            return func(*args, **kwargs)
        return self._watched(func, args, kwargs)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _watched(self, func: Any, args: Any, kwargs: Any) -> Any:
        call, where, operands = None, site(func), []
        with suppress(Exception), apart():
            operands = tensor_leaves((args, kwargs))
            if self._is_worth_keeping(operands):
                call = self._executed(function_call(self._tape, func, args, kwargs, where))
        result = func(*args, **kwargs)
        with suppress(Exception), apart():
            if not (call and self._kept(call, result, where.is_discarded)):
                if operands and tensor_leaves(result) and self._is_worth_keeping(operands):
                    self._misses["`dissent ops` does not list its calls"] += 1
                # The call may have written to its first operand.
                self._tape.forget(args[0] if func is Tensor.__setitem__ else result)
        return result

    def _executed(self, call: Call) -> Call | None:
        """Run the tape's copy of a call. A random one is left out, since it would mask the rest."""
        state = torch.default_generator.get_state()
        call = self._tape.execute(call)
        return call if state.equal(torch.default_generator.get_state()) else None

    def _is_worth_keeping(self, operands: list[Tensor]) -> bool:
        """A call without operands makes a test's inputs, which are kept when they are read."""
        are_real = all(type(x) in (Tensor, nn.Parameter) and x.is_cpu for x in operands)
        is_traced = torch._C._get_tracing_state() or _get_current_dispatch_mode()
        is_transformed = torch._C._are_functorch_transforms_active()
        if not (operands and are_real) or is_traced or is_transformed or _is_plumbing():
            return False
        if sum(x.numel() for x in operands) > _MAX_ELEMENTS:
            self._misses["its tensors are too large"] += 2
            return False
        return True

    def _kept(self, call: Call, result: Any, is_discarded: bool) -> bool:
        if not (tensor_leaves(result) or call.op == "setitem"):
            return False
        try:
            self._tape.keep(call, result, is_discarded=is_discarded)
        except UncapturedError:
            return False
        self._calls += 1
        return True


@contextmanager
def apart() -> Iterator[None]:
    """Keep our own calls from the test's random numbers, gradients and warnings."""
    with torch._C.DisableTorchFunction(), torch.no_grad(), warnings.catch_warnings(action="ignore"):
        state = torch.default_generator.get_state()
        try:
            yield
        finally:
            torch.default_generator.set_state(state)


def _is_plumbing() -> bool:
    """Whether the nearest caller outside the machinery of a call is one of torch's helpers."""
    frame = inspect.currentframe()
    while frame and str(frame.f_globals.get("__name__")).startswith(("fuzzer.", "torch.")):
        is_wrapper = frame.f_globals["__name__"] == "torch._dynamo.eval_frame"
        if _PLUMBING.match(frame.f_globals["__name__"]) and not is_wrapper:
            return True
        frame = frame.f_back
    return False
