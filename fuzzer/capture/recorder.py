"""Captures a model as a program, by observing one eager run of it.

A tracer would lose the way in which each call is spelled, and might refuse the model. A call that
the catalogue lacks is left out and its results become inputs, so the rest is still captured.
"""

import inspect
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from types import FunctionType
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode, resolve_name

from fuzzer.capture.callsite import SourceLine, place, site, source_line
from fuzzer.capture.functions import function_call
from fuzzer.capture.modules import is_in_catalogue, module_call
from fuzzer.capture.tape import Tape, UncapturedError
from fuzzer.observation import flattening
from fuzzer.observation.observe import build, global_state_kept
from fuzzer.observation.values import tensor_leaves
from fuzzer.subject import Subject, loaded
from strategies.edits.modes import requiring_gradients
from strategies.errors import InputError
from strategies.program.model import Call, Program, Ref

_GUARDS = ("has_torch_function", "has_torch_function_unary", "has_torch_function_variadic")


@dataclass(frozen=True)
class Gap:
    """A call that the program leaves out."""

    operator: str
    submodule: str  # A path for `get_submodule`, which is empty for the model itself.
    reason: str


@dataclass(frozen=True)
class Capture:
    program: Program  # It has the sizes of the first set of inputs.
    submodules: Mapping[int, str]  # The path of the submodule that made each call, by call id.
    lines: Mapping[int, SourceLine | None]  # The line of the model that made each call.
    classes: Mapping[str, str]  # The class name of each submodule, by path.
    gaps: tuple[Gap, ...]
    varying: frozenset[int]  # The sizes that change in the model's other sets of inputs.
    returned: Mapping[int, Ref]  # What the program calls each output of the model, by position.

    def place(self, id: int) -> str:
        return place(filter(None, [self.lines[id]]), self.submodules[id])


def capture(subject: Subject) -> Capture:
    """Run the model and record its calls. Raise InputError if it raises while it is observed."""
    try:
        return _capture(subject)
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"{type(error).__name__}: {cause}") from error


def _capture(subject: Subject) -> Capture:
    with global_state_kept(), loaded(subject) as module, warnings.catch_warnings(action="ignore"):
        model, (inputs, *others) = build(module)
        recorder, given = _Recorder(model), tensor_leaves(inputs)
        varying = frozenset(
            size
            for other in others
            for ours, theirs in zip(given, tensor_leaves(other), strict=False)
            for size, new in zip(ours.shape, theirs.shape, strict=False)
            if size != new
        )
        for tensor in given:
            recorder.tape.feed(tensor)
        with torch.no_grad(), recorder:
            result = flattening.call(model, inputs)
    program = recorder.tape.program(result)
    if any(tensor.requires_grad for tensor in given):
        program = requiring_gradients(program)
    classes = {path: type(part).__name__ for path, part in model.named_modules()}
    gaps, returned = tuple(recorder.gaps), recorder.tape.returned(result)
    return Capture(program, recorder.submodules, recorder.lines, classes, gaps, varying, returned)


class _Recorder(TorchFunctionMode):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.tape = Tape()
        self.submodules: dict[int, str] = {}
        self.lines: dict[int, SourceLine | None] = {}
        self.gaps: dict[Gap, None] = {}
        self._paths = [""]  # The stack of running modules.
        # The stack of functions whose inner calls are being recorded.
        self._entered: list[Any] = []
        self._is_muted = False
        for path, part in model.named_modules():
            if isinstance(part, torch.jit.ScriptModule):
                self.gaps[Gap("TorchScript", path, "it does not run as Python")] = None
            else:
                part.forward = partial(
                    self._forward, path, part, part.forward, is_in_catalogue(part)
                )

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self._is_muted:
            return func(*args, **kwargs)
        where = site(func)
        try:
            call = self.tape.execute(function_call(self.tape, func, args, kwargs, where))
        except UncapturedError as error:
            if self._may_enter(func):
                return self._enter(func, args, kwargs)
            result = func(*args, **kwargs)
            changed = args[0] if func is torch.Tensor.__setitem__ else result
            self._leave_out(self._name(func), (args, kwargs), changed, error)
            return result
        result = func(*args, **kwargs)
        # A call that returns only Python values, such as a size, is not recorded. Its result
        # appears as a constant in the calls that use it.
        if tensor_leaves(result) or call.op == "setitem":
            self._keep(self._name(func), call, (args, kwargs), result, where.is_discarded)
        return result

    def _forward(
        self,
        path: str,
        module: nn.Module,
        forward: Callable[..., Any],
        is_single_call: bool,
        /,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        self._paths.append(path)
        try:
            if is_single_call and not self._is_muted:
                with self._muted(), suppress(UncapturedError):
                    call = self.tape.execute(module_call(self.tape, module, args, kwargs))
                    result = forward(*args, **kwargs)
                    self._keep(call.spelling, call, (args, kwargs), result, site(None).is_discarded)
                    return result
            return forward(*args, **kwargs)
        finally:
            self._paths.pop()

    def _keep(self, name: str, call: Call, operands: Any, result: Any, is_discarded: bool) -> None:
        try:
            self.tape.keep(call, result, is_discarded=is_discarded)
            self.submodules[call.id] = self._paths[-1]
            self.lines[call.id] = source_line()
        except UncapturedError as error:
            self._leave_out(name, operands, result, error)

    def _leave_out(self, name: str, operands: Any, result: Any, reason: Exception) -> None:
        if tensor_leaves(result):
            self.tape.leave_out(operands, result)
            self.gaps[Gap(name, self._paths[-1], str(reason))] = None

    def _may_enter(self, func: Any) -> bool:
        is_composite = inspect.isfunction(func) and not func.__name__.startswith("__")
        return is_composite and func not in self._entered

    def _enter(self, func: FunctionType, args: Any, kwargs: Any) -> Any:
        """Run a Python function of torch's, and record the calls that it makes.

        Such a function starts by checking `has_torch_function`, which would send it straight back
        to this mode. A copy of it therefore runs, with those checks disabled.
        """
        scope = func.__globals__ | dict.fromkeys(_GUARDS, lambda *operands: False)
        body = FunctionType(func.__code__, scope, None, func.__defaults__, func.__closure__)
        body.__kwdefaults__ = func.__kwdefaults__
        self._entered.append(func)
        try:
            with self:
                return body(*args, **kwargs)
        finally:
            self._entered.pop()

    def _name(self, func: Any) -> str:
        """Return the name of the outermost running function, which the model itself called."""
        called = [*self._entered, func][0]
        name = str(resolve_name(called) or getattr(called, "__name__", called))
        return name.replace("torch.nn.functional.", "F.").removesuffix(".__get__")

    @contextmanager
    def _muted(self) -> Iterator[None]:
        self._is_muted = True
        try:
            yield
        finally:
            self._is_muted = False
