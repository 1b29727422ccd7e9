"""The `dissent` command. Each command imports what it needs when it runs, so help is quick."""

import sys
import traceback

from typer import Typer

from fuzzer.backends.base import UnavailableError
from service.cli.backends import backends
from service.cli.check import check
from service.cli.compare import compare
from service.cli.export import export
from service.cli.fuzz import fuzz
from service.cli.generate import generate
from service.cli.listing import list_failures
from service.cli.ops import ops
from service.cli.options import err, substitute_unencodable_output
from service.cli.replay import replay
from service.cli.retest import retest
from service.cli.roundtrip import roundtrip
from service.cli.serve import serve
from service.cli.show import show
from service.cli.triage import ignore, merge, note, prioritize, reopen
from service.cli.verdicts import CANNOT_JUDGE
from strategies.errors import InputError

app = Typer(
    help="Find, shrink and replay bugs in PyTorch translators and devices.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(fuzz)
app.command()(retest)
app.command()(compare)
app.command("list")(list_failures)
app.command()(show)
app.command()(export)
app.command()(replay)
app.command()(serve)
app.command()(check)
app.command()(backends)
app.command()(ops)
app.command()(generate)
app.command(rich_help_panel="Triage")(merge)
app.command(rich_help_panel="Triage")(ignore)
app.command(rich_help_panel="Triage")(reopen)
app.command(rich_help_panel="Triage")(note)
app.command(rich_help_panel="Triage")(prioritize)
app.command()(roundtrip)


def main() -> None:
    substitute_unencodable_output()
    try:
        app()
    except InputError as error:
        err.print(f"error: {error}")
        sys.exit(2)
    except UnavailableError as error:
        err.print(f"error: {error}")
        sys.exit(CANNOT_JUDGE)
    except Exception:
        # Python would exit with 1, which tells a script or `git bisect` that the bug is there.
        err.print(f"error: A fault in torchdissent:\n{traceback.format_exc()}", end="")
        sys.exit(CANNOT_JUDGE)
