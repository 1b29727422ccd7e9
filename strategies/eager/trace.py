"""One eager run of a whole program: whether it holds, and what is true along the way."""

import warnings
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from strategies.eager.facts import Facts, facts_of
from strategies.eager.interpreter import InvalidError, Machine
from strategies.program.model import Program, Ref
from strategies.program.render import EXTRA_SIZES, source


@dataclass(frozen=True, eq=False)
class Trace:
    program: Program
    facts: Mapping[int, Facts]  # by call
    machine: Machine  # as the run left it

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process runs the program for itself."""
        return trace, (self.program,)


def trace(program: Program) -> Trace:
    """Raises InvalidError unless the program runs in eager, at each of its sizes and backward."""
    try:
        machine = Machine.loaded(program)
        facts = {}
        for call in program.calls:
            facts[call.id] = facts_of(call, machine)
            machine.run(call)
        if not program.outputs or not all(_is_result(machine, ref) for ref in program.outputs):
            raise InvalidError("an output is missing")
        if program.has_gradients or program.is_dynamic:
            rehearse(program)
    except (LookupError, TypeError, AttributeError, ValueError, RuntimeError) as error:
        raise InvalidError(f"{type(error).__name__}: {error}") from error
    return Trace(program, facts, machine)


def traced(program: Program) -> Trace | None:
    try:
        return trace(program)
    except InvalidError:
        return None


def _is_result(machine: Machine, ref: Ref) -> bool:
    return isinstance(machine[ref], Tensor | torch.Size | int | float)


def rehearse(program: Program, within: AbstractContextManager[object] | None = None) -> None:
    """Run its source as a backend would. Only the passes themselves are `within` that context."""
    scope: dict[str, Any] = {}
    exec(source(program), scope)
    for arguments in [(extra,) for extra in EXTRA_SIZES] if program.is_dynamic else [()]:
        model, inputs = scope["Model"](), scope["get_inputs"](*arguments)
        sizes = [input.numel() for input in inputs]
        with (
            within or nullcontext(),
            torch.set_grad_enabled(program.has_gradients),
            warnings.catch_warnings(action="ignore"),
        ):
            try:
                outputs = tree_leaves(model(*inputs))
            except AssertionError as error:
                raise InvalidError(str(error)) from error
            if program.has_gradients:
                sums = [o.sum() for o in outputs if isinstance(o, Tensor) and o.requires_grad]
                if not sums:
                    raise InvalidError("no output has a gradient")
                torch.autograd.backward(sums)
        if sizes != [input.numel() for input in inputs]:
            raise InvalidError("it resizes what it writes to, which is deprecated")
