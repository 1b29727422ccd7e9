"""The options that several commands share, and the two streams that they print to."""

import codecs
import io
import json
import sys
from typing import Annotated, Any

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text
from typer import Argument, BadParameter, Option

from service.escaping import inert_lines

_ASCII = str.maketrans({"…": "...", "→": "->", "×": "x"})


class _PlainConsole(Console):
    """Prints every string as plain text, because much of it comes from users and backends."""

    def __init__(self, *, stderr: bool = False) -> None:
        super().__init__(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=stderr)

    def render_str(self, text: str, **options: Any) -> Text:
        return super().render_str(inert_lines(text), **options)


out = _PlainConsole()
err = _PlainConsole(stderr=True)


def parse_id(text: str) -> int:
    """Return the id in `3`, or in `#3` as campaigns print it."""
    try:
        return int(text.strip().removeprefix("#"))
    except ValueError:
        raise BadParameter(f"{text!r} is not an id. `dissent list` shows the ids.") from None


DEFAULT_DB = "dissent.db"
Db = Annotated[str, Option("--db", envvar="DISSENT_DB", help="A SQLite file or an SQLAlchemy URL.")]
Json = Annotated[bool, Option("--json", help="Print JSON alone on standard output.")]
Id = Annotated[int, Argument(parser=parse_id, metavar="ID", help="From `dissent list`.")]
Ids = Annotated[list[int], Argument(parser=parse_id, metavar="ID...", help="From `dissent list`.")]


def counted(count: int, noun: str) -> str:
    """Return a phrase such as `1 test` or `1,200 tests`."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def table_of_numbers(label: str, *numbers: str) -> Table:
    """Return an empty table with these headings: that of the rows' labels, and then the others."""
    columns = (Column(heading, justify="right", no_wrap=True) for heading in numbers)
    return Table(Column(label, overflow="fold"), *columns, box=None, pad_edge=False)


def print_json(value: object) -> None:
    print(json.dumps(value, allow_nan=False), flush=True)


def substitute_unencodable_output() -> None:
    """Make both streams write an ASCII substitute for any character that their encoding lacks."""
    codecs.register_error("ascii_substitute", _ascii_substitute)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="ascii_substitute")


def _ascii_substitute(error: UnicodeError) -> tuple[bytes, int]:
    assert isinstance(error, UnicodeEncodeError)
    text = error.object[error.start : error.end].translate(_ASCII)
    return text.encode("ascii", "backslashreplace"), error.end
