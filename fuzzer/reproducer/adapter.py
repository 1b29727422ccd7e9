"""A backend as text: all that a standalone script needs in order to print it and call it."""

import ast
import inspect
import sys
import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from fuzzer.backends.base import Backend, Example, Run, Traits
from fuzzer.reproducer.imports import merged


@dataclass(frozen=True)
class Adapter:
    """Each source stands alone: its imports, then what the function names, then the function."""

    source: str
    function: str
    dynamic_source: str | None
    dynamic_function: str | None
    settings: Mapping[str, Any]
    traits: Traits
    example: "ExampleText | None" = None
    uses_dynamo: bool = False
    is_users: bool = False  # or a plugin's, so it may call anything, `torch.compile` included
    threads: int | None = None  # None leaves torch's default
    variables: Mapping[str, str] = field(default_factory=dict)  # the user's, that change it
    environment: Mapping[str, str] = field(default_factory=dict)  # those of its manifest


@dataclass(frozen=True)
class ExampleText:
    """A backend's Example. In each source, the function to call is the last."""

    source: str
    dynamic_source: str | None
    returns: str
    to_torch: str


def describe(backend: Backend) -> Adapter:
    dynamic, module = backend.run_dynamic, backend.run.__module__
    return Adapter(
        source=standalone_source(backend.run),
        function=backend.run.__name__,
        dynamic_source=standalone_source(dynamic) if dynamic else None,
        dynamic_function=dynamic.__name__ if dynamic else None,
        settings=dict(backend.settings),
        traits=backend.traits,
        example=_text_of(backend.example) if backend.example else None,
        uses_dynamo=backend.uses_dynamo,
        is_users=module == "fuzzer.backends.user" or not module.startswith("fuzzer."),
    )


def _text_of(example: Example) -> ExampleText:
    run, dynamic = example.run, example.run_dynamic
    return ExampleText(
        run if isinstance(run, str) else standalone_source(run),
        standalone_source(dynamic) if dynamic else None,
        example.returns,
        example.to_torch,
    )


def standalone_source(function: Run) -> str:
    source = unannotated(textwrap.dedent(inspect.getsource(function)).rstrip())
    pieces = list(
        dict.fromkeys([*dependencies(source, inspect.unwrap(function).__module__, set()), source])
    )
    imports = [piece for piece in pieces if piece.startswith(("import ", "from "))]
    definitions = [piece for piece in pieces if piece not in imports]
    return "\n\n\n".join([merged(imports), *definitions]).lstrip() + "\n"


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
            # Parameters are often called `backend`, and no run calls the function of that name.
            case ast.FunctionDef(name) | ast.ClassDef(name) if name != "backend":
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
