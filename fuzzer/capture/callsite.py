"""Reads the caller's bytecode to find out how the running call is written.

Torch reports `x + y` and `x.add(y)` in the same way, but a backend may treat them differently.
"""

import dis
import inspect
import linecache
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from types import CodeType

import torch

from fuzzer.observation import flattening

_LIBRARIES = {"torch", "fuzzer", *sys.stdlib_module_names}
# The frames of these files lie between the model's code and the recorder, and are skipped.
_SKIPPED_FILES = {
    *(inspect.getfile(part) for part in (torch.overrides, torch.Tensor, torch.nn.Module)),
    str(Path(torch.__file__).with_name("_dynamo") / "eval_frame.py"),
    *map(str, Path(__file__).parent.glob("*.py")),
}


@dataclass(frozen=True)
class Site:
    symbol: str | None = None  # The symbol of a binary operator, such as "+=".
    is_operator: bool = False  # Whether the call is a binary, unary or comparison operator.
    leading: object = None  # The literal on the left of the operator, as in `2 - x`.
    is_discarded: bool = False  # Whether the call is a statement whose result is unused.


@dataclass(frozen=True)
class SourceLine:
    file: str
    line: int
    code: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


def place(lines: Iterable[SourceLine], submodule: str | None) -> str:
    """Return words such as "at model.py:12 in layers.0"."""
    listed = ", ".join(map(str, lines))
    return " ".join(filter(None, [listed and f"at {listed}", submodule and f"in {submodule}"]))


def source_line() -> SourceLine | None:
    """Return the line of the model's own code that is running, if any is.

    A call from inside one of torch's modules belongs to the line that called the module.
    """
    frame = inspect.currentframe()
    while frame and frame.f_code is not flattening.call.__code__:
        file, package = frame.f_code.co_filename, str(frame.f_globals.get("__name__"))
        if package.partition(".")[0] not in _LIBRARIES:
            code = linecache.getline(file, frame.f_lineno).strip()
            return SourceLine(file, frame.f_lineno, code)
        frame = frame.f_back
    return None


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
    span = instruction.positions
    return span and (span.lineno, span.col_offset)
