"""Records which statements of a backend's Python code run, at little cost.

A trace function would triple the time of a compile. So each source file is compiled again, with a
probe before every statement, and the backend's functions run that code for the length of one run.
Line numbers stay as they are, and so do tracebacks.
"""

import ast
import gc
import hashlib
import marshal
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from glob import escape
from importlib.util import MAGIC_NUMBER
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

from fuzzer.reach import Definition, SourceMap, as_set
from fuzzer.sandbox.scratch import cache_entry
from fuzzer.sandbox.stacks import nested_code
from fuzzer.tracing import package_path

_GLOBAL = "_dissent_lines"  # the name under which a probed module holds its `_Lines`
_SMALLEST_CACHED = 1 << 13  # bytes; a smaller file is quick to compile again


class _Lines:
    """Gets an attribute for each line that runs. Dynamo can trace that, if it meets a probe."""


_prepared: set[str] = set()  # the names of the probed files
_lines: dict[str, _Lines] = {}  # by the path of each probed file
_swaps: list[tuple[FunctionType, CodeType, CodeType]] = []  # function, own code, probed code


def files(sources: tuple[str, ...]) -> dict[str, str]:
    """Return the names of the Python files whose paths start with one of `sources`, by path."""
    found: dict[str, str] = {}
    for root in filter(None, sys.path):
        for start in (x for prefix in sources for x in Path(root).glob(f"{escape(prefix)}*")):
            for file in [start] if start.suffix == ".py" else sorted(start.rglob("*.py")):
                found.setdefault(package_path(str(file)), str(file))
    return {path: name for path, name in found.items() if path.startswith(sources)}


def source_map(sources: tuple[str, ...]) -> SourceMap:
    outlines = {path: _compiled(name)[1] for path, name in files(sources).items()}
    return {path: outline for path, outline in outlines.items() if outline}


def prepare_host(sources: tuple[str, ...]) -> None:
    """Prepare what has been imported so far, for all executors to inherit."""
    gc.unfreeze()  # or it would not list the functions
    _prepare(sources)


@contextmanager
def probing(sources: tuple[str, ...]) -> Iterator[dict[str, int]]:
    """Yield a reach, which is filled in when the block ends."""
    _prepare(sources)
    reach: dict[str, int] = {}
    for lines in _lines.values():
        vars(lines).clear()
    for function, _, probed in _swaps:
        function.__code__ = probed
    try:
        yield reach
    finally:
        for function, own, _ in _swaps:
            function.__code__ = own
        reach |= {path: as_set(map(int, vars(x))) for path, x in _lines.items() if vars(x)}


def _prepare(sources: tuple[str, ...]) -> None:
    """Find the functions of the modules that are new since the last call."""
    loaded = (getattr(module, "__dict__", {}).get("__file__") for module in [*sys.modules.values()])
    new = {name for name in loaded if isinstance(name, str) and name.endswith(".py")} - _prepared
    codes = {
        name: {_identity(code): code for code in nested_code(_compiled(name)[0])}
        for name in new
        if package_path(name).startswith(sources)
    }
    _prepared.update(codes)
    for function in gc.get_objects() if codes else ():
        if type(function) is not FunctionType or function.__code__.co_filename not in codes:
            continue
        own = function.__code__
        if probed := codes[own.co_filename].get(_identity(own)):
            path = package_path(own.co_filename)
            function.__globals__[_GLOBAL] = _lines.setdefault(path, _Lines())
            _swaps.append((function, own, probed))


def _identity(code: CodeType) -> object:
    """Return what tells a function from the others of its file. A lambda has no probes."""
    if code.co_name == "<lambda>":
        return object()
    return code.co_qualname, code.co_firstlineno, code.co_varnames, code.co_freevars


def _compiled(name: str) -> tuple[CodeType, tuple[Definition, ...]]:
    """Return a file's code with probes, and its functions. Those of a large file are cached."""
    source = Path(name).read_bytes()
    digest = hashlib.sha256(MAGIC_NUMBER + Path(__file__).read_bytes() + source).digest()
    cached = cache_entry("probes", name)
    with suppress(OSError, EOFError, ValueError, TypeError):
        known, code, outline = marshal.loads(cached.read_bytes())
        if known == digest:
            return code, tuple(map(Definition._make, outline))
    code, outline = _with_probes(source, name)
    if len(source) >= _SMALLEST_CACHED:
        with suppress(OSError):
            cached.parent.mkdir(parents=True, exist_ok=True)
            draft = cached.with_suffix(f".{os.getpid()}")
            draft.write_bytes(marshal.dumps((digest, code, [*map(tuple, outline)])))
            draft.replace(cached)
    return code, outline


def _with_probes(source: bytes, name: str) -> tuple[CodeType, tuple[Definition, ...]]:
    with warnings.catch_warnings(action="ignore"), suppress(SyntaxError):
        tree = ast.parse(source)
        outline = tuple(sorted(_probe(tree, "", None), key=lambda each: each.line))
        return compile(tree, name, "exec", dont_inherit=True), outline
    return compile("", name, "exec"), ()  # It is a template, or is for another Python.


def _probe(node: ast.AST, scope: str, lines: list[int] | None) -> Iterator[Definition]:
    """Put probes into a node's blocks, and yield its functions.

    `lines` collects the statements of the function that the node lies in, if it lies in one.
    """
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        scope = f"{scope}.{node.name}".lstrip(".")
        lines = None if isinstance(node, ast.ClassDef) else []
    for field in ("body", "orelse", "finalbody", "handlers", "cases"):
        block = []
        for child in getattr(node, field, ()):
            if lines is not None and _does_something(child):
                lines.append(child.lineno)
                block.append(_probe_before(child))
            block.append(child)
            yield from _probe(child, scope, lines)
        if block:
            setattr(node, field, block)
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and lines:
        yield Definition(scope, node.lineno, as_set(lines) >> node.lineno)


def _does_something(node: ast.AST) -> bool:
    is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    is_declaration = isinstance(node, ast.Global | ast.Nonlocal)
    return isinstance(node, ast.stmt) and not (is_docstring or is_declaration)


def _probe_before(statement: ast.stmt) -> ast.stmt:
    line = statement.lineno
    at: dict[str, Any] = dict(lineno=line, end_lineno=line, col_offset=0, end_col_offset=0)
    target = ast.Attribute(ast.Name(_GLOBAL, ast.Load(), **at), str(line), ast.Store(), **at)
    return ast.Assign([target], ast.Constant(True, **at), **at)
