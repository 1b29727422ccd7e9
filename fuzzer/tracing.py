"""Records which lines of a backend's Python code run."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from inspect import CO_VARARGS, CO_VARKEYWORDS
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, NamedTuple


class Function(NamedTuple):
    """A function of the backend. It has no line number, so it stays equal across upgrades."""

    file: str  # from the top of its package, as in "tvm/topi/math.py"
    name: str  # qualified, as in "Importer._elu"


@dataclass
class Activity:
    """What one function did during a run."""

    callers: tuple[Function, ...]  # the traced functions that first called it, outermost first
    lines: dict[int, None] = field(default_factory=dict)  # in the order in which they first ran


Execution = dict[Function, Activity]
"""The functions that ran, in the order of their first calls."""


@contextmanager
def tracing(sources: tuple[str, ...]) -> Iterator[Execution]:
    """Record the functions in the files whose package paths start with one of `sources`."""
    execution: Execution = {}
    files: dict[str, str] = {}  # the package path of each file name, or "" if it is not traced
    is_importing = False

    def on_call(frame: FrameType, event: str, argument: Any) -> Any:
        nonlocal is_importing
        code = frame.f_code
        if is_importing:
            return None
        if code.co_name == "_find_and_load":
            # What an import runs depends on what the process ran before, so it is left out.
            is_importing = True
            return on_import
        if (file := files.get(code.co_filename)) is None:
            file = package_path(code.co_filename)
            # Code that a backend generates has no file in which a maintainer could look.
            is_traced = file.startswith(sources) and file.endswith(".py")
            file = files[code.co_filename] = file if is_traced else ""
        if not file or is_rebuilt(code) or _is_wrapper(code):
            return None
        function = Function(file, function_name(code.co_qualname))
        if function not in execution:
            execution[function] = Activity(_callers(frame, files))
        lines = execution[function].lines

        def on_line(frame: FrameType, event: str, argument: Any) -> Any:
            lines[frame.f_lineno] = None
            return on_line

        return on_line

    def on_import(frame: FrameType, event: str, argument: Any) -> Any:
        nonlocal is_importing
        is_importing = event != "return"
        return on_import

    _hide_from_dynamo(on_call.__code__)
    _hide_from_dynamo(on_import.__code__)
    previous = sys.gettrace()
    sys.settrace(on_call)
    try:
        yield execution
    finally:
        sys.settrace(previous)


def package_path(filename: str) -> str:
    """Return the path of a source file from the top of its package, or its name if it has none."""
    return _package_path(filename, tuple(sys.path))


def is_rebuilt(code: CodeType) -> bool:
    """Return whether this code only stands for a frame in a traceback that native code has made.

    TVM makes such a frame by running a renamed expression, whose qualified name stays "<module>".
    """
    return code.co_qualname == "<module>" != code.co_name


@cache
def function_name(qualified: str) -> str:
    """Return a qualified name in which comprehensions and lambdas count as their function."""
    return ".".join(part for part in qualified.split(".") if not part.startswith("<")) or qualified


@cache
def _package_path(filename: str, search_path: tuple[str, ...]) -> str:
    roots = [root for root in search_path if root and filename.startswith(f"{root}/")]
    return filename[len(max(roots, key=len)) + 1 :] if roots else Path(filename).name


def _is_wrapper(code: CodeType) -> bool:
    """Whether it is a decorator's closure, which passes any arguments on to the real function."""
    takes_anything = code.co_flags & CO_VARARGS and code.co_flags & CO_VARKEYWORDS
    return bool(takes_anything and code.co_freevars and not code.co_argcount)


def _callers(frame: FrameType, files: dict[str, str]) -> tuple[Function, ...]:
    callers = []
    outer = frame.f_back
    while outer:
        if (file := files.get(outer.f_code.co_filename)) and not _is_wrapper(outer.f_code):
            callers.append(Function(file, function_name(outer.f_code.co_qualname)))
        outer = outer.f_back
    return tuple(dict.fromkeys(reversed(callers)))


def _hide_from_dynamo(code: CodeType) -> None:
    """Stop Dynamo from compiling a trace function, as it would any code under `torch.compile`."""
    from torch._C._dynamo import eval_frame

    skip = eval_frame._FrameAction.SKIP
    eval_frame.set_code_exec_strategy(code, eval_frame._FrameExecStrategy(skip, skip))
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            _hide_from_dynamo(constant)
