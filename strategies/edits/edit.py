"""An edit: a change to a program, which is kept only if eager still runs the result."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from strategies.eager.interpreter import InvalidProgramError
from strategies.eager.trace import Trace, try_trace
from strategies.program.model import Program


@dataclass(frozen=True)
class Edit:
    """A change that names its parts by id, so that it still applies after other changes."""

    change: Callable[..., Program]
    arguments: tuple[Any, ...]

    def __call__(self, program: Program) -> Trace | None:
        """Return the changed program, or None if the edit does not apply or eager rejects it."""
        try:
            changed = self.change(program, *self.arguments).without_unused_leaves()
        except (InvalidProgramError, LookupError, RuntimeError, ValueError):
            return None
        return try_trace(changed)


def edit(change: Callable[..., Program], *arguments: Any) -> Edit:
    return Edit(change, arguments)
