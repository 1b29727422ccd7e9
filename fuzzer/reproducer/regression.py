"""A failure as a pytest file. This imports no torch, so that the service can write one."""

import ast
import re
from textwrap import indent

from fuzzer.reproducer.formatting import escaped, formatted
from fuzzer.reproducer.imports import head, imports_of, is_standard, package_of

# A short reproducer that holds one of these needs a process of its own, or several.
_GLOBAL_STATE = (
    r"(?m)^(torch\.set_|torch\.backends\.|os\.environ\.setdefault\((?!.*TELEMETRY)|# This fails)"
    r"|not in os\.environ"
)
_IN_A_PROCESS = """\
import subprocess
import sys

import pytest

SCRIPT = {script}


def {name}(tmp_path):
    {docstring}
    script = tmp_path / "repro.py"
    script.write_text(SCRIPT, encoding="utf-8")
    status = subprocess.run([sys.executable, script]).returncode
    if status == 125:
        pytest.skip("the script cannot tell here; its output says why")
    assert status == 0
"""


def _name_of(id: int, title: str) -> str:
    words = re.findall(r"[a-z0-9]+", title.lower())
    return "_".join(["test", str(id), *words])[:60].rstrip("_")


def regression_test(id: int, title: str, script: str, short: str | None) -> str:
    """Return a test that fails while the bug exists, and is skipped if the backend is missing.

    It holds the short reproducer, if one is given that can share pytest's process. Otherwise it
    runs the standalone script in a process of its own.
    """
    name = _name_of(id, title)
    docstring = f'"""{escaped(title)}"""'
    if short is None or re.search(_GLOBAL_STATE, short):
        return _IN_A_PROCESS.format(script=_literal(script), name=name, docstring=docstring)
    nodes, lines = ast.parse(short).body, short.split("\n")
    defined = [node for node in nodes if isinstance(node, ast.FunctionDef | ast.ClassDef)]
    above = nodes[: nodes.index(defined[0])]
    last_import = [node for node in above if isinstance(node, ast.Import | ast.ImportFrom)][-1]
    start, end = last_import.end_lineno, defined[-1].end_lineno
    needed = imports_of("\n".join(lines[:start]))
    set_up = [line for line in lines[:start] if line.startswith("os.")]
    packages = {package_of(line) for line in needed if not is_standard(line)} - {"torch", "numpy"}
    set_up += [f"pytest.importorskip({package!r})" for package in sorted(packages)]
    # A user's backend is imported among the statements, once its folder is on the path.
    skipping = r"pytest.importorskip('\2')\n\g<0>"
    statements = re.sub(r"(?m)^(from|import) (\w+)", skipping, "\n".join(lines[end:]).strip())
    uses_pytest = packages or "pytest." in statements
    top = head(needed, ["import pytest", "", *set_up] if uses_pytest else set_up)
    definitions = "\n".join(lines[start:end])
    body = indent(f"{docstring}\n{statements}", "    ")
    return formatted(f"{top}\n{definitions}\n\n\ndef {name}():\n{body}\n")


def _literal(text: str) -> str:
    """Return a string literal that shows the text line by line, if it can."""
    is_plain = all(line.isprintable() for line in text.split("\n")) and text.endswith("\n")
    return f"r'''{text}'''" if is_plain and "'''" not in text else repr(text)
