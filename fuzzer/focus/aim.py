"""Finds the statements of the installed backend that some changes touch.

This runs beside the backend, where `sys.path` leads to its code.
"""

import ast
import tokenize
from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePath

from fuzzer.jobs import Change, Hunk
from fuzzer.reach import Aim, Definition, Goal, as_set, listed
from fuzzer.sandbox import probes
from strategies.errors import InputError, unknown_name


def aim_at(changes: Sequence[Change], sources: tuple[str, ...]) -> Aim:
    """Raise InputError if a file or a function that was named is not the backend's."""
    packages = {prefix.partition("/")[0] + "/" * ("/" in prefix) for prefix in sources}
    files = probes.files(tuple(packages))
    goals: dict[tuple[str, str], Goal] = {}
    unseen: list[str] = []
    for change in changes:
        if not (path := _file_of(change, files, sources)):
            is_python = change.file.endswith(".py")
            why = "is not part of the backend" if is_python else "is not Python"
            unseen.append(f"{change.file.removeprefix('b/')} {why}")
            continue
        outline = probes.source_map((path,)).get(path, ())
        if change.hunks is None:
            changed = _named(change, path, outline)
        else:
            changed, outside = _patched(change, files[path], outline)
            if outside:
                lines = ", ".join(map(str, outside[:5])) + ", …" * bool(outside[5:])
                unseen.append(f"{path} changes outside any function (line {lines})")
        for each in (x for x in outline if x.lines & changed):
            old = goals.get((path, each.name), Goal(path, each.name, 0, 0))
            goals[path, each.name] = old._replace(
                changed=old.changed | each.lines & changed, lines=old.lines | each.lines
            )
    return Aim(tuple(goals.values()), tuple(unseen))


def _file_of(change: Change, files: Mapping[str, str], sources: tuple[str, ...]) -> str | None:
    """Return the path of the file that a change names, which may lie in another checkout."""
    given = tuple(part for part in PurePath(change.file).parts if part != "..")

    def shared(name: str) -> int:
        pairs = zip(reversed(given), reversed(PurePath(name).parts), strict=False)
        return next((i for i, (a, b) in enumerate([*pairs, (0, 1)]) if a != b), 0)

    found = {path: shared(name) for path, name in files.items() if name.endswith(given[-1:])}
    whole = [path for path in found if found[path] >= len(PurePath(path).parts)]
    if change.hunks is not None:
        # A file beside the user's backend has only its name to go by, which a test may share.
        sure = (p for p in whole if "/" in p or len(given) <= 2 or _is_applied(change, files[p]))
        return max(sure, key=found.__getitem__, default=None) if change.hunks else None
    paths = whole or [path for path in found if found[path] == len(given)]
    paths = [path for path in paths if path.startswith(sources)] or paths
    paths = [path for path in paths if found[path] == max(map(found.__getitem__, paths))]
    if not paths:
        raise InputError(f"--focus: {change.file} is not a Python file of the backend.")
    if paths[1:]:
        raise InputError(f"--focus: {change.file} could be {' or '.join(sorted(paths)[:4])}.")
    return paths[0]


def _named(change: Change, path: str, outline: Sequence[Definition]) -> int:
    """Return the lines of a function with those inside it, of a class, or of the whole file."""
    part = f".{change.function.removesuffix('()')}." if change.function else "."
    if lines := sum(each.lines for each in outline if part in f".{each.name}."):
        return lines
    if not change.function:
        raise InputError(f"--focus: {path} has no function.")
    names = [each.name.rpartition(".")[2] for each in outline]
    raise unknown_name("function", change.function, names, f"{path} does not define it.")


def _patched(change: Change, name: str, outline: Sequence[Definition]) -> tuple[int, list[int]]:
    """Return the statements that a diff touches, and its lines that lie in no function."""
    text = _lines_of(name)
    statements = sum(each.lines for each in outline)
    owners = dict(_owners(ast.parse("\n".join(text)), statements))
    touched: list[int] = []
    for hunk in change.hunks or ():
        if (start := _position(hunk, text)) is None:
            raise InputError(f"--focus: {name} does not have the diff's changes. Install them.")
        touched += (start + i for i in hunk.added if _is_code(text[start + i - 1]))
        touched += (_beside_gap(text, start + i, indent) for i, indent in hunk.removed)
    changed = as_set(owners[line] for line in touched if owners.get(line))
    return changed, [line for line in touched if line not in owners]


def _owners(tree: ast.Module, statements: int) -> Iterator[tuple[int, int]]:
    """Yield lines with the statement that shows whether they ran, the innermost last.

    That is 0 for a docstring, which changes nothing.
    """
    for node in ast.walk(tree):
        if not isinstance(node, ast.stmt):
            continue
        first = min([node.lineno, *(x.lineno for x in getattr(node, "decorator_list", ()))])
        span = range(first, (node.end_lineno or first) + 1)
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            yield from ((line, 0) for line in span)
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            body = statements & as_set(span) & ~(1 << node.lineno)
            yield from ((line, min(listed(body), default=node.lineno)) for line in span)
        elif statements >> node.lineno & 1:
            yield from ((line, node.lineno) for line in span)


def _beside_gap(text: Sequence[str], line: int, indent: int) -> int:
    """Return the line that now runs where code of this indentation was removed before `line`."""
    code = [n for n in range(1, len(text) + 1) if _is_code(text[n - 1])]
    after = next((n for n in code if n >= line), None)
    if after and len(text[after - 1]) - len(text[after - 1].lstrip()) >= indent:
        return after
    return max((n for n in code if n < line), default=line)


def _position(hunk: Hunk, text: Sequence[str]) -> int | None:
    """Return the line at which a hunk starts. The installed file may have other changes too."""
    size = len(hunk.lines)
    starts = (i + 1 for i in range(len(text) + 1) if tuple(text[i : i + size]) == hunk.lines)
    return min(starts, key=lambda start: abs(start - hunk.start), default=None)


def _is_applied(change: Change, name: str) -> bool:
    return all(_position(hunk, _lines_of(name)) for hunk in change.hunks or ())


def _is_code(line: str) -> bool:
    return line.strip()[:1] not in ("", "#")


def _lines_of(name: str) -> list[str]:
    with tokenize.open(name) as file:
        return [line.rstrip() for line in file]
