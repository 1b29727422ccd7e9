"""The `dissent` command. Each command imports what it needs when it runs, so help is quick."""

import sys

from typer import Typer

from service.cli.backends import backends
from service.cli.check import check
from service.cli.fuzz import fuzz
from service.cli.options import err
from service.cli.retest import retest
from service.cli.roundtrip import roundtrip
from strategies.errors import InputError

app = Typer(
    help="Find, shrink and replay bugs in PyTorch translators and devices.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(fuzz)
app.command()(retest)
app.command()(check)
app.command()(backends)
app.command()(roundtrip)


def main() -> None:
    try:
        app()
    except InputError as error:
        err.print(f"error: {error}")
        sys.exit(2)
