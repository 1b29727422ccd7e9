"""Runs a whole program in eager mode, to validate it and collect the facts of its calls."""

import hashlib
import warnings
from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from strategies.catalogue.declarations import written
from strategies.eager.branching import checked_cond, cond_replaced
from strategies.eager.facts import Facts
from strategies.eager.inspection import facts_of, facts_of_result
from strategies.eager.interpreter import Interpreter, InvalidProgramError, autocasting
from strategies.program.later import EXTRA_SIZES
from strategies.program.model import Program, Ref
from strategies.semantics.checks import check_of
from strategies.source.render import source

_EAGER_ERRORS = (ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError)


@dataclass(frozen=True, eq=False)
class Trace:
    """A program that may be run, with what its eager run showed."""

    program: Program
    facts: Mapping[int, Facts]  # The facts of each call, by the call's id.
    interpreter: Interpreter  # It holds the values as they were at the end of the run.

    @cached_property
    def digest(self) -> str:
        """Equal for programs with the same source and options, whatever ids their calls have."""
        text = f"{source(self.program)}{self.program.options}"
        return hashlib.sha256(text.encode()).hexdigest()[:16]


def trace(program: Program) -> Trace:
    """Run the program, including its backward pass and its later calls.

    Raises InvalidProgramError if eager rejects it or its behaviour is undefined. A program that is
    meant to be invalid must instead be rejected, by the check that it names.
    """
    try:
        interpreter = Interpreter.loaded(program)
        if program.invalid:
            return _rejected(program, interpreter)
        facts = {}
        for call in program.calls:
            facts[call.id] = facts_of(call, interpreter)
            interpreter.run(call)
            facts[call.id] |= facts_of_result(call, interpreter)
        if not program.outputs or not all(_is_result(interpreter, ref) for ref in program.outputs):
            raise InvalidProgramError("an output is missing")
        _check_later_calls(program)
        if program.has_gradients or program.has_later_calls:
            # A compiler traces both branches, so the one that is not taken must fit each size too.
            run_source(program, cond_replaced(checked_cond))
    except _EAGER_ERRORS as error:
        raise InvalidProgramError(f"{type(error).__name__}: {error}") from error
    return Trace(program, facts, interpreter)


def try_trace(program: Program) -> Trace | None:
    try:
        return trace(program)
    except InvalidProgramError:
        return None


def failed_check(program: Program) -> str | None:
    """Return the documented check by which eager rejects a single call, if there is one."""
    try:
        Interpreter.loaded(program).run(*program.calls)
    except InvalidProgramError as error:
        if error.__cause__ is None or isinstance(error.__cause__, InvalidProgramError):
            return None  # It breaks a rule that eager does not check.
    else:
        return None
    scope: dict[str, Any] = {}
    exec(source(program), scope)
    with suppress(Exception), warnings.catch_warnings(action="ignore"), torch.no_grad():
        model, inputs = scope["Model"](), scope["get_inputs"]()  # A constructor may raise too.
        try:
            model(*inputs)
        except Exception as error:
            return check_of(error)
    return None


def _rejected(program: Program, interpreter: Interpreter) -> Trace:
    (call,) = program.calls
    # A compiler may remove a call whose result is not used, and its checks with it.
    is_used = written(call) or any(ref.id == call.id for ref in program.outputs)
    if not is_used or failed_check(program) != program.invalid:
        raise InvalidProgramError(f"eager does not reject it for {program.invalid}")
    return Trace(program, {call.id: facts_of(call, interpreter)}, interpreter)


def _check_later_calls(program: Program) -> None:
    """Interpret the later calls too, since running the source does not detect undefined calls."""
    if any(leaf.later for leaf in program.leaves) or any(each.varies for each in program.numbers):
        if not program.repeats:
            raise InvalidProgramError("an input changes, but there is no later call")
        for extra in EXTRA_SIZES[1:]:
            interpreter = Interpreter.loaded(program, extra)
            for call in program.calls:
                interpreter.run(call)


def _is_result(interpreter: Interpreter, ref: Ref) -> bool:
    # Not a Python float, since nothing says in what precision a backend computes it.
    return isinstance(interpreter[ref], Tensor | torch.Size | int)


def run_source(program: Program, within: AbstractContextManager[object]) -> None:
    """Run the program's rendered source, as a backend would.

    The context `within` covers the forward and backward passes, but not the creation of the model
    and its inputs.
    """
    scope: dict[str, Any] = {}
    exec(source(program), scope)
    model = scope["Model"]()
    extras = [(extra,) for extra in EXTRA_SIZES] if program.has_later_calls else [()]
    input_sets = [scope["get_inputs"](*arguments) for arguments in extras]
    tensors = [input for inputs in input_sets for input in inputs[: len(program.inputs)]]
    sizes = [input.numel() for input in tensors]
    with (
        cond_replaced(),
        within,
        torch.set_grad_enabled(program.has_gradients),
        autocasting(program.autocast),
        warnings.catch_warnings(action="ignore"),
    ):
        try:
            results = [model(*inputs) for inputs in input_sets]
        except AssertionError as error:
            raise InvalidProgramError(str(error)) from error
        if results[1:] and any(buffer.requires_grad for buffer in model.buffers()):
            # Eager allows that only as long as the graph happens to have saved no tensor.
            raise InvalidProgramError("a later backward pass would go through an earlier graph")
        # The backward passes follow the last call, which may overwrite what an earlier one saved.
        for outputs in map(tree_leaves, results if program.has_gradients else ()):
            sums = [o.sum() for o in outputs if isinstance(o, Tensor) and o.requires_grad]
            if not sums:
                raise InvalidProgramError("no output has a gradient")
            torch.autograd.backward(sums)
    if sizes != [input.numel() for input in tensors]:
        raise InvalidProgramError("it resizes what it writes to, which is deprecated")
