"""Reads the caller's bytecode to find out how the running call is written.

Torch reports `x + y` and `x.add(y)` in the same way, but a backend may treat them differently.
"""

import dis
import inspect
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from types import CodeType

import torch

# The frames of these files lie between the model's code and the recorder, and are skipped.
_SKIPPED_FILES = {
    *(inspect.getfile(part) for part in (torch.overrides, torch.Tensor, torch.nn.Module)),
    *map(str, Path(__file__).parent.glob("*.py")),
}


@dataclass(frozen=True)
class Site:
    symbol: str | None = None  # The symbol of a binary operator, such as "+=".
    is_operator: bool = False  # Whether the call is a binary, unary or comparison operator.
    leading: object = None  # The literal on the left of the operator, as in `2 - x`.
    is_discarded: bool = False  # Whether the call is a statement whose result is unused.


def site(called: object) -> Site:
    """Describe the instruction that is calling the function `called`."""
    frame, own = inspect.currentframe(), getattr(called, "__code__", None)
    while frame and (frame.f_code.co_filename in _SKIPPED_FILES or frame.f_code is own):
        frame = frame.f_back
    return _site(frame.f_code, frame.f_lasti) if frame else Site()


@lru_cache(maxsize=1024)
def _site(code: CodeType, offset: int) -> Site:
    instructions = list(dis.get_instructions(code))
    *before, current = (each for each in instructions if each.offset <= offset)
    if current.opname == "BINARY_OP":
        literals = (each for each in before[:-1] if each.opname in ("LOAD_CONST", "LOAD_SMALL_INT"))
        leading = (each.argval for each in literals if _start(each) == _start(current))
        return Site(current.argrepr, True, next(leading, None))
    after = (each for each in instructions[len(before) + 1 :] if each.opname != "CALL")
    is_operator = current.opname.startswith(("UNARY_", "COMPARE_OP", "CALL_INTRINSIC"))
    return Site(None, is_operator, None, next(after, current).opname == "POP_TOP")


def _start(instruction: dis.Instruction) -> tuple[int | None, int | None] | None:
    return instruction.positions and (
        instruction.positions.lineno,
        instruction.positions.col_offset,
    )
