"""A backend as text: all that a script needs in order to print it and call it."""

import ast
import inspect
import sys
import textwrap
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from fuzzer.backends.base import Backend, Template, Traits


@dataclass(frozen=True)
class Adapter:
    source: str  # its imports, then what the function names, then the function
    function: str  # the name of the backend's `compile`
    settings: Mapping[str, Any]
    traits: Traits
    template: Template | None = None
    uses_dynamo: bool = False
    is_users: bool = False  # or a plugin's, so it may call anything, `torch.compile` included
    threads: int | None = None  # None leaves torch's default
    variables: Mapping[str, str] = field(default_factory=dict)  # the user's, that change it
    environment: Mapping[str, str] = field(default_factory=dict)  # those of its manifest


def adapter_of(backend: Backend) -> Adapter:
    module = backend.compile.__module__
    return Adapter(
        source=standalone_source(backend.compile),
        function=backend.compile.__name__,
        settings=dict(backend.settings),
        traits=backend.traits,
        template=backend.template,
        uses_dynamo=backend.uses_dynamo,
        is_users=module == "fuzzer.backends.user" or not module.startswith("fuzzer."),
    )


def standalone_source(function: Callable[..., Any]) -> str:
    """Return the source of a function, after the imports and definitions that it depends on."""
    source = unannotated(textwrap.dedent(inspect.getsource(function)).rstrip())
    needed = dependencies(source, inspect.unwrap(function).__module__, set())
    pieces = list(dict.fromkeys([*needed, source]))
    imports = [piece for piece in pieces if piece.startswith(("import ", "from "))]
    definitions = [piece for piece in pieces if piece not in imports]
    return "\n\n\n".join(["\n".join(imports), *definitions]).lstrip() + "\n"


def dependencies(source: str, module: str, seen: set[tuple[str, str]]) -> Iterator[str]:
    """The top-level statements that `source` depends on, each after those that it depends on."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Name):
            yield from binding(node.id, module, seen)


def binding(name: str, module: str, seen: set[tuple[str, str]]) -> Iterator[str]:
    if (module, name) in seen or name not in bindings(module):
        return
    seen.add((module, name))
    statement = unannotated(bindings(module)[name])
    if statement.startswith("from fuzzer."):
        yield from binding(name, statement.split()[1], seen)
    else:
        yield from dependencies(statement, module, seen)
        yield statement


@cache
def bindings(module: str) -> dict[str, str]:
    """For each global name of a module, a statement that binds it."""
    source = inspect.getsource(sys.modules[module])
    lines = source.split("\n")
    found = {}
    for node in ast.parse(source).body:
        start = min(line.lineno for line in [node, *getattr(node, "decorator_list", [])])
        text = "\n".join(lines[start - 1 : node.end_lineno])
        match node:
            case ast.Import(names) | ast.ImportFrom(names=names):
                origin = f"from {node.module} " if isinstance(node, ast.ImportFrom) else ""
                for alias in names:
                    name = alias.asname or alias.name.partition(".")[0]
                    found[name] = f"{origin}import {ast.unparse(alias)}"
            case ast.FunctionDef(name) | ast.ClassDef(name):
                found[name] = text
            case ast.Assign([ast.Name(name)]) | ast.AnnAssign(ast.Name(name)):
                found[name] = text
    return found


def unannotated(source: str) -> str:
    """Drop the types, which would cost a short script lines and imports."""
    lines = source.split("\n")
    nodes = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.stmt)]
    for node in sorted(nodes, key=lambda node: -node.lineno):
        first = node.lineno - 1
        if isinstance(node, ast.AnnAssign):
            lines[first] = lines[first].replace(f": {ast.unparse(node.annotation)} =", " =", 1)
        elif isinstance(node, ast.FunctionDef) and node.returns:
            for argument in ast.walk(node.args):
                if isinstance(argument, ast.arg):
                    argument.annotation = None
            signature = f"{' ' * node.col_offset}def {node.name}({ast.unparse(node.args)}):"
            lines[first : node.returns.end_lineno] = [signature]
    return "\n".join(lines)
