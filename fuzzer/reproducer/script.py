"""A failure as one file that needs only torch, NumPy and the backend."""

import ast
import json
import re
import sys
import textwrap
from collections.abc import Callable
from pathlib import Path

from fuzzer.oracle.reference import Reference
from fuzzer.reproducer.adapter import Adapter, merged
from fuzzer.reproducer.checks import checks
from fuzzer.reproducer.requirements import requirements_of
from fuzzer.reproducer.runs import definitions, runs
from fuzzer.verdict import Verdict

_ALWAYS_THERE = {"torch", "numpy", *sys.stdlib_module_names}
_REPEAT = """\
import subprocess, sys
if not sys.argv[1:]:  # the bug comes and goes, so this runs itself until it shows
    runs = (subprocess.call([sys.executable, __file__, "once"]) for _ in range({}))
    sys.exit(next(filter(None, runs), 0))"""
_TELEMETRY = {"onnx": "ORT_DISABLE_TELEMETRY", "openvino": "OPENVINO_TELEMETRY_OPTOUT"}


def standalone(
    reference: Reference,
    adapter: Adapter,
    verdict: Verdict,
    *,
    title: str,
    timeout: float,
    memory: int,
    expect_kernel: str | None = None,
    tries: int = 1,
) -> str:
    """The script exits 1 while the bug exists, 0 once it is fixed, and 125 if it cannot run."""
    required = requirements_of(reference, adapter.traits, verdict)
    statements = [
        *runs(required, adapter, verdict, timeout, memory, profiled=bool(expect_kernel)),
        *checks(required, expect_kernel),
    ]
    pieces = list(definitions(required, adapter))
    subject = _without(reference.subject.text, _is_main_guard)
    head = _head(subject, "\n".join(pieces + statements), reference.subject.path)
    body = "\n\n".join(map(_tightened, pieces)) + "\n" + _tightened("\n".join(statements))
    if tries > 1:
        head += _REPEAT.format(tries).splitlines()
    if _globals(subject) & _globals(body):  # the model must go on seeing its own
        body = f"def reproduce():\n{textwrap.indent(body, '    ')}\n\nreproduce()"
    return "\n".join([_docstring(title), *head, _without(subject, _is_future), "", body, ""])


def _docstring(title: str) -> str:
    # JSON's escapes are also Python's, so no title can end the string.
    text = json.dumps(" ".join(title.split()), ensure_ascii=False)
    return f'""{text.encode(errors="backslashreplace").decode()}""'


def _head(subject: str, ours: str, path: str | None) -> list[str]:
    """The imports that the subject lacks, and what must happen before any library loads."""
    theirs = _imports(subject)
    foreign = [line for line in [*theirs, *_imports(ours)] if _is_foreign(line)]
    setup = _telemetry_off(subject + ours, bool(foreign))
    if foreign and path:
        setup.append(f"sys.path.insert(0, {str(Path(path).resolve().parent)!r})")
    if foreign:
        guarded = textwrap.indent(merged(list(dict.fromkeys(foreign))), "    ")
        setup.append(f"try:\n{guarded}\nexcept ImportError as error:")
        setup.append("    print(error)\n    sys.exit(125)")
    needed = set(_imports(ours)) - {*theirs, *foreign}
    if setup:
        needed |= {"import os", "import sys"}
    plain = {line for line in needed if line.startswith("import ")}
    modules = ", ".join(sorted(line.removeprefix("import ") for line in plain))
    futures = [line for line in theirs if "__future__" in line]
    lines = [*futures, modules and f"import {modules}", merged([*needed - plain]), *setup]
    return list(filter(None, lines))


def _telemetry_off(source: str, imports_unknown_code: bool) -> list[str]:
    """These libraries send usage reports as soon as they are imported."""
    switches = [
        f'{switch}="1"'
        for library, switch in _TELEMETRY.items()
        if imports_unknown_code or (library in source and switch not in source)
    ]
    return [f"os.environ.update({', '.join(switches)})"] if switches else []


def _imports(source: str) -> list[str]:
    """The top-level imports, one name each."""
    lines = []
    for node in ast.parse(source).body:
        if isinstance(node, ast.Import | ast.ImportFrom):
            origin = f"from {node.module} " if isinstance(node, ast.ImportFrom) else ""
            lines += [f"{origin}import {ast.unparse(alias)}" for alias in node.names]
    return list(dict.fromkeys(lines))


def _is_foreign(line: str) -> bool:
    return line.split()[1].partition(".")[0] not in _ALWAYS_THERE


def _globals(source: str) -> set[str]:
    found = set()
    for statement in ast.parse(source).body:
        if isinstance(statement, ast.FunctionDef | ast.ClassDef):
            found.add(statement.name)
        else:
            names = (node for node in ast.walk(statement) if isinstance(node, ast.Name))
            found |= {name.id for name in names if isinstance(name.ctx, ast.Store)}
    return found


def _without(source: str, unwanted: Callable[[ast.stmt], bool]) -> str:
    """The source less some of its top-level statements."""
    lines = source.split("\n")
    for node in reversed(ast.parse(source).body):
        if unwanted(node):
            del lines[node.lineno - 1 : node.end_lineno]
    return "\n".join(lines).strip("\n")


def _tightened(source: str) -> str:
    """Less its imports, which go to the head, and with one blank line between definitions."""
    return re.sub(r"\n{3}(?=def |class |@)", "\n\n", _without(source, _is_import))


def _is_import(node: ast.stmt) -> bool:
    return isinstance(node, ast.Import | ast.ImportFrom)


def _is_future(node: ast.stmt) -> bool:
    return isinstance(node, ast.ImportFrom) and node.module == "__future__"


def _is_main_guard(node: ast.stmt) -> bool:
    """Such a block did not run when the subject was judged."""
    return isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'"
