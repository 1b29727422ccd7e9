"""Reads the frames of a process that died from what gdb and the fault handler wrote."""

import re
import sysconfig
from collections.abc import Iterator
from functools import cache
from itertools import islice, takewhile
from pathlib import Path
from types import CodeType

from fuzzer.tracing import function_name
from fuzzer.verdict import Frame

_NATIVE = re.compile(
    r"^#\d+ +(?:0x\w+ in )?(?P<function>.+?) \([^()]*\)"
    r"(?: at (?P<source>.+):(?P<line>\d+)| from (?P<library>.+))?$",
    re.MULTILINE,
)
_PYTHON = re.compile(r'^  File "(?P<path>.+)", line (?P<line>\d+) in (?P<name>.+)$', re.MULTILINE)
_INTERPRETER = re.compile(r"_?Py[A-Z_]")
# These raise the signal on behalf of their caller.
_RUNTIME = re.compile(r"/(libc|libc_malloc_debug|libpthread|libstdc\+\+|libgcc_s|libffi)[.-]")
_STDLIB = sysconfig.get_path("stdlib")
_OURS = str(Path(__file__).parents[1])
_MAX_NATIVE, _MAX_PYTHON = 8, 24


def frames(dump: str, search_path: tuple[str, ...], skipped: tuple[str, ...]) -> tuple[Frame, ...]:
    """Return the top native frames and then the Python frames, the deepest first.

    `search_path` is the `sys.path` of the process. Paths that start with one of `skipped` hold the
    subject or generated code, whose names differ from case to case.
    """
    native = islice(_native(dump, search_path, skipped), _MAX_NATIVE)
    return (*native, *islice(_python(dump, search_path, skipped), _MAX_PYTHON))


def last_line_in(dump: str, path: str) -> int | None:
    """Return the deepest line of this Python file that was running."""
    lines = (int(match["line"]) for match in _PYTHON.finditer(dump) if _path(match) == path)
    return next(lines, None)


def _path(match: re.Match[str]) -> str:
    # The fault handler writes other characters than ASCII as escapes.
    return match["path"].encode("ascii", "replace").decode("unicode_escape", "replace")


def _native(dump: str, search_path: tuple[str, ...], skipped: tuple[str, ...]) -> Iterator[Frame]:
    found = _NATIVE.finditer(dump)
    for match in takewhile(lambda match: not _INTERPRETER.match(match["function"]), found):
        path, name = match["source"] or match["library"], without_types(match["function"])
        if not path or name == "??" or _RUNTIME.search(path) or "python3" in Path(path).name:
            continue
        if not path.startswith((*skipped, f"{_STDLIB}/lib-dynload/")):
            yield Frame(_relative(path, search_path), int(match["line"] or 0), name)


def _python(dump: str, search_path: tuple[str, ...], skipped: tuple[str, ...]) -> Iterator[Frame]:
    # The thread that received the signal is marked. If it runs no Python, the main thread is last.
    threads = re.split(r"^(?=Current thread |Thread 0x)", dump, flags=re.MULTILINE)
    stack = next((text for text in threads if text.startswith("Current thread ")), threads[-1])
    for match in _PYTHON.finditer(stack):
        path = _path(match)
        is_stdlib = path.startswith(f"{_STDLIB}/") and "-packages/" not in path
        if not is_stdlib and not path.startswith(("<", f"{_OURS}/", *skipped)):
            line = int(match["line"])
            yield Frame(_relative(path, search_path), line, _qualified(path, line, match["name"]))


def without_types(function: str) -> str:
    """Return a C++ function's name without its parameters, template arguments and return type."""
    name, count = function.replace("(anonymous namespace)::", ""), 1
    while count:
        name, count = re.subn(r"<[^<>]*>|\([^()]*\)|\[[^][]*\]|\{[^{}]*\}", "", name)
    return re.sub(r"(::)+", "::", name.replace(" const", "")).split()[-1] if name.strip() else "??"


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """Yield the code of each function and class inside this code, at any depth."""
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from nested_code(constant)


def _relative(path: str, search_path: tuple[str, ...]) -> str:
    roots = [root for root in search_path if root and path.startswith(f"{root}/")]
    return path[len(max(roots, key=len)) + 1 :] if roots else Path(path).name


def _qualified(path: str, line: int, name: str) -> str:
    """Return the name with its class, as the frames of errors and traces have it."""
    for code in _functions(path):
        if code.co_name == name and any(line == each for _, _, each in code.co_lines()):
            return function_name(code.co_qualname)
    return name


@cache
def _functions(path: str) -> list[CodeType]:
    try:
        return list(nested_code(compile(Path(path).read_bytes(), path, "exec", dont_inherit=True)))
    except (OSError, SyntaxError, ValueError):
        return []
