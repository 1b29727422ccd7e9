"""Reads the values of `--focus`. This module imports no torch."""

import io
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from unidiff.errors import UnidiffParseError
from unidiff.patch import PatchedFile, PatchSet

from fuzzer.jobs import Change, Hunk
from strategies.errors import InputError

_MAX_BYTES = 16 << 20
_COLOUR = re.compile(r"\x1b\[[\d;]*m")


def read_focus(text: str) -> list[Change]:
    """Read `FILE`, `FILE:FUNCTION`, a unified diff's name, or `-` for one on standard input."""
    file, function = re.split(r"(?<=\.py):+|$", text.strip(), maxsplit=1)
    if file.endswith(".py"):
        path = Path(file).expanduser()
        return [Change(str(path.resolve()) if path.is_file() else file, function)]
    name = "Standard input" if file == "-" else file
    try:
        with sys.stdin.buffer if file == "-" else Path(file).expanduser().open("rb") as stream:
            data = stream.read(_MAX_BYTES + 1)
    except OSError as error:
        advice = "--focus takes a diff, FILE.py or FILE.py:FUNCTION."
        raise InputError(f"Cannot read {file}: {error.strerror}. {advice}") from None
    if len(data) > _MAX_BYTES:
        raise InputError(f"{name} is over the limit of {_MAX_BYTES >> 20} MiB for a diff.")
    lines = io.TextIOWrapper(io.BytesIO(data), "utf-8-sig", errors="replace").read()
    try:
        patch = PatchSet(_COLOUR.sub("", lines))
    except UnidiffParseError as error:
        raise InputError(f"{name} is not a whole unified diff: {error}") from None
    if not patch:
        cause = "is not a unified diff in UTF-8" if data.strip() else "is an empty diff"
        raise InputError(f"{name} {cause}, so there is nothing to focus on.")
    return [Change(_path(each), hunks=tuple(_hunks(each))) for each in patch]


def _path(file: PatchedFile) -> str:
    """Return the path of the new version, which a diff of two folders spells in its own way."""
    return str(file.path if file.is_removed_file else file.target_file).strip('"')


def _hunks(file: PatchedFile) -> Iterator[Hunk]:
    for hunk in () if file.is_removed_file else file:
        lines: list[str] = []
        added, gaps = [], []
        for line in hunk:
            if line.is_removed and line.value.strip()[:1] not in ("", "#"):
                gaps.append((len(lines), len(line.value) - len(line.value.lstrip())))
            elif line.is_added or line.is_context:
                added += [len(lines)] * line.is_added
                lines.append(line.value.rstrip())
        removed = {at: indent for at, indent in reversed(gaps) if at not in added}
        start = hunk.target_start + (not lines)
        yield Hunk(start, tuple(lines), tuple(added), tuple(removed.items()))
