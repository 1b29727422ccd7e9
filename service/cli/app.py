"""The `dissent` command."""

import sys
import traceback
from collections.abc import Sequence
from importlib import import_module

from typer import Typer

from fuzzer.backends.base import UnavailableError
from service.cli.command import Command
from service.cli.options import err, substitute_unencodable_output
from service.cli.verdicts import CANNOT_JUDGE
from strategies.errors import InputError

_TRIAGE = ("merge", "ignore", "reopen", "note", "prioritize")
# The module and the function of each command, in the order of the help. A module may name a
# class of its own for the command, as `COMMAND`.
_COMMANDS = {
    **{name: (name, name) for name in ("fuzz", "retest", "compare")},
    "list": ("listing", "list_failures"),
    **{name: (name, name) for name in ("show", "export", "replay", "serve", "check")},
    **{name: (name, name) for name in ("coverage", "record")},
    "import": ("importing", "import_failures"),
    **{name: (name, name) for name in ("backends", "ops", "generate", "roundtrip")},
    **{name: ("triage", name) for name in _TRIAGE},
}


def app_for(arguments: Sequence[str]) -> Typer:
    """Return the application. If the arguments name a command, no other is imported."""
    app = Typer(
        help="Find, shrink and replay bugs in PyTorch translators and devices.",
        callback=lambda: None,  # or a lone command would be run without its name
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
    )
    for name in _COMMANDS.keys() & arguments[:1] or _COMMANDS:
        module, function = _COMMANDS[name]
        found = vars(import_module(f"service.cli.{module}"))
        panel = "Triage" if name in _TRIAGE else None
        app.command(name, cls=found.get("COMMAND", Command), rich_help_panel=panel)(found[function])
    return app


def main() -> None:
    substitute_unencodable_output()
    try:
        app_for(sys.argv[1:])()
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
