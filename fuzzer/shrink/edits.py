"""What the passes propose, and the one definition of simpler."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from strategies.catalogue.declarations import catalogue
from strategies.dtypes import ALL
from strategies.eager.facts import (
    BACKWARD,
    DYNAMIC,
    NO_INPUTS,
    RETURNS_INPUT,
    is_about_number,
    is_notable,
    whole_facts,
)
from strategies.eager.interpreter import InvalidProgramError
from strategies.eager.trace import Trace, try_trace
from strategies.program.model import Program, atoms


@dataclass(frozen=True)
class Edit:
    """A change that names its parts by id, so that it still applies after other changes."""

    change: Callable[..., Program]
    arguments: tuple[Any, ...]

    def __call__(self, program: Program) -> Trace | None:
        """None where it does not apply, or leaves a program that does not run."""
        try:
            changed = self.change(program, *self.arguments).without_unused_leaves()
        except (InvalidProgramError, LookupError, RuntimeError):
            return None
        return try_trace(changed)


def edit(change: Callable[..., Program], *arguments: Any) -> Edit:
    return Edit(change, arguments)


@lru_cache(maxsize=8)
def complexity(trace: Trace) -> tuple[float, ...]:
    """Fewer calls, then plainer calls, then smaller tensors, then plainer numbers."""
    program, facts = trace.program, [fact for held in trace.facts.values() for fact in held]
    arguments = [atom for call in program.calls for atom in atoms(tuple(call.arguments.values()))]
    patterns = [leaf.storage.pattern()[:64].tolist() for leaf in program.leaves]
    return (
        len(program.calls),
        len(whole_facts(program) - {NO_INPUTS, RETURNS_INPUT}),
        sum(map(is_notable, facts)),
        len(program.outputs),
        RETURNS_INPUT in whole_facts(program),
        sum(ALL.index(leaf.dtype) for leaf in program.leaves),
        sum(list(catalogue()[call.op].spellings).index(call.spelling) for call in program.calls),
        len(program.leaves),
        sum(leaf.role != "input" for leaf in program.leaves),
        sum(leaf.storage.size for leaf in program.leaves),
        sum(len(leaf.shape) + len(leaf.dynamic) + leaf.requires_grad for leaf in program.leaves),
        len(arguments) + sum(call.positional is not None for call in program.calls),
        sum(isinstance(v, tuple) for call in program.calls for v in call.arguments.values()),
        sum(not is_about_number(fact) for fact in facts),
        sum(map(_oddness, arguments)),
        sum(len(leaf.storage.data) for leaf in program.leaves),
        sum(_oddness(value) for pattern in patterns for value in pattern),
    )


def is_simpler(new: Trace, old: Trace) -> bool:
    """It may gain no notable fact, since that could lead to another bug."""
    if not complexity(new) < complexity(old):
        return False
    if (whole_facts(new.program) - whole_facts(old.program)) & {BACKWARD, DYNAMIC}:
        return False
    gained = (fact for id, held in new.facts.items() for fact in held - old.facts.get(id, held))
    return len(new.facts) < len(old.facts) or not any(map(is_notable, gained))


def _oddness(value: object) -> float:
    """Small whole numbers are the plainest."""
    if not isinstance(value, int | float):
        return 0
    if value != value or abs(value) > 1e15:
        return 100
    return len(f"{value:.6g}") + min(abs(value), 1000) / 1000
