"""The head of a script: its imports, and the environment variables that must be set before them."""

import ast
import re
import shlex
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from fuzzer.sandbox.variables import HIDDEN


def imports_of(source: str) -> list[str]:
    """Return the top-level imports, with one name each."""
    lines = []
    for node in ast.parse(source).body:
        if isinstance(node, ast.Import | ast.ImportFrom):
            origin = f"from {node.module} " if isinstance(node, ast.ImportFrom) else ""
            lines += [f"{origin}import {ast.unparse(alias)}" for alias in node.names]
    return list(dict.fromkeys(lines))


def without(source: str, unwanted: Callable[[ast.stmt], bool]) -> str:
    """Return the source without some of its top-level statements."""
    lines = source.split("\n")
    for node in reversed(ast.parse(source).body):
        if unwanted(node):
            del lines[node.lineno - 1 : node.end_lineno]
    return "\n".join(lines).strip("\n")


def without_imports(source: str) -> str:
    """Return the source without its top-level imports, or a function's own `import torch`."""
    rest = without(source, lambda node: isinstance(node, ast.Import | ast.ImportFrom))
    rest = rest.replace(":\n    import torch\n\n", ":\n")
    return re.sub(r"^    import torch\n(?=\n|    (from|import) )", "", rest, flags=re.M)


def package_of(line: str) -> str:
    return line.split()[1].partition(".")[0]


def is_standard(line: str) -> bool:
    return package_of(line) in sys.stdlib_module_names


def bound_names(statements: Sequence[ast.AST]) -> set[str]:
    """Return the names that statements bind in their own scope."""
    names = set()
    for node in statements:
        match node:
            case ast.FunctionDef(name) | ast.ClassDef(name) | ast.Name(name, ast.Store()):
                names.add(name)
            case ast.alias(name, alias):
                names.add(alias or name.partition(".")[0])
            case ast.comprehension():
                pass
            case _:
                names |= bound_names(list(ast.iter_child_nodes(node)))
    return names


def setting(variables: Mapping[str, str]) -> Iterator[str]:
    """Yield a line for each variable. A path would be wrong elsewhere, so it is only shown."""
    for name, value in variables.items():
        if value == HIDDEN:
            message = f"Set {name}, as it was when this failed. Its value is not recorded."
            lines = [f"if {name!r} not in os.environ:", f"print({message!r})"]
            yield "\n    ".join([*lines, "raise SystemExit(125)"])
        elif "/" in value:
            yield f"# Found with {ascii(f'{name}={shlex.quote(value)}')[1:-1]}"
        else:
            yield f"os.environ.setdefault({name!r}, {value!r})"


def head(imports: Iterable[str], set_up: list[str], guard: str = "{}") -> str:
    """Return the standard imports, the lines of `set_up`, and then the other imports.

    `guard` is the format of a statement around those others, which are indented as its `{}` is.
    """
    lines = {*imports, *(["import os"] if any("os.environ" in line for line in set_up) else [])}
    standard = set(filter(is_standard, lines))
    indent = guard.partition("{}")[0].rpartition("\n")[2]
    others = guard.format(f"\n{indent}".join(sorted(lines - standard)))
    return "\n\n".join(filter(None, ["\n".join(sorted(standard)), "\n".join(set_up), others]))
