"""Lays out generated source with ruff, so that `ruff format` would change nothing in it."""

import ast
import json
import subprocess
import textwrap

from ruff import find_ruff_bin

WIDTH = 88
_MAX_LINES = 8  # of one statement with an item on each line


def formatted(source: str, *, prune_imports: bool = False) -> str:
    """Return the source with its imports sorted and its statements wrapped."""
    rules = "I,F401" if prune_imports else "I"
    source = _ruff(_ruff(source, "check", "--fix-only", "--select", rules), "format")
    lines = source.split("\n")
    statements = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.stmt)]
    for node in sorted(filter(_is_sprawling, statements), key=lambda node: -node.lineno):
        lines[node.lineno - 1 : node.end_lineno] = [_paragraph(node)]
    return "\n".join(lines)


def escaped(title: str) -> str:
    """Return a title as one line of a docstring. JSON's escapes are also Python's."""
    text = json.dumps(" ".join(title.split()), ensure_ascii=False)[1:-1]
    return text.encode(errors="backslashreplace").decode()


def _ruff(source: str, *arguments: str) -> str:
    command = [find_ruff_bin(), *arguments, "--isolated", "--no-cache", "--quiet", "-"]
    # Ruff would take the modules of the working folder for a group of their own.
    return subprocess.check_output(command, input=source, encoding="utf-8", cwd="/")


def _is_sprawling(node: ast.stmt) -> bool:
    """Whether ruff has given each number of a long literal a line, and any comma may end one."""
    texts = (str(each.value) for each in ast.walk(node) if isinstance(each, ast.Constant))
    is_long = (node.end_lineno or 0) - node.lineno >= _MAX_LINES
    is_simple = isinstance(node, ast.Assign | ast.AugAssign | ast.Expr | ast.Return)
    return is_long and is_simple and not any("," in text and " " in text for text in texts)


def _paragraph(node: ast.stmt) -> str:
    """Wrap a statement after its commas, and mark it so that ruff leaves it as it is."""
    words = ast.unparse(node).replace(" ", "\0").replace(",\0", ", ")
    indent = " " * node.col_offset
    wrapper = textwrap.TextWrapper(
        WIDTH, indent, f"{indent}    ", break_long_words=False, break_on_hyphens=False
    )
    return wrapper.fill(words).replace("\0", " ") + "  # fmt: skip"
