"""The options that several commands share, and the two streams that they print to."""

import json
from typing import Annotated

from rich.console import Console
from typer import Option

# Titles and error text come from users and backends, so they are never read as markup.
out = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
err = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)

DEFAULT_DB = "dissent.db"
Db = Annotated[str, Option("--db", envvar="DISSENT_DB", help="A SQLite file or an SQLAlchemy URL.")]
Json = Annotated[bool, Option("--json", help="Print JSON alone on standard output.")]


def print_json(value: object) -> None:
    print(json.dumps(value, allow_nan=False), flush=True)
