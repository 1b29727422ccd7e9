"""`dissent record`."""

import json
import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from importlib.util import find_spec
from pathlib import Path
from shlex import quote
from typing import Annotated

from typer import Argument, Exit, Option

from fuzzer.backends import registry
from service.cli.options import Json, err, out, print_json
from service.cli.verdicts import CANNOT_JUDGE
from service.escaping import inert
from strategies.errors import InputError

Folder = Annotated[Path, Option("--out", metavar="DIR", help="The folder to write the cases to.")]
Paths = Annotated[list[str], Argument(metavar="PATH... [-- PYTEST OPTIONS]", show_default=False)]
_USAGE_ERROR = 4  # pytest's exit status


def record(paths: Paths, folder: Folder, as_json: Json = False) -> None:
    """Run pytest, and keep what each test computes in eager on the CPU as a case for --like."""
    if not find_spec("pytest"):
        raise InputError("This needs pytest: pip install pytest")
    try:
        folder.expanduser().mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot make the folder {folder}: {error.strerror}.") from None
    status, problems = _run_tests(paths, folder.expanduser().resolve())
    if status == _USAGE_ERROR and not problems:
        raise InputError("pytest did not accept those paths and options.")
    by_reason = defaultdict(list)
    for test, problem in problems.items():
        by_reason[problem].append(test)
    cases = len(by_reason.pop(None, ()))
    if as_json:
        print_json({"tests": len(problems), "cases": cases, "without_case": by_reason})
    else:
        out.print(inert(f"{cases:,} of {len(problems):,} tests gave a case, in {folder}."))
        for reason, tests in sorted(by_reason.items(), key=lambda item: -len(item[1])):
            out.print(inert(f"  {len(tests):,} gave none, such as {tests[0]}: {reason}"))
    if not cases:
        err.print("error: No test gave a case.")
        raise Exit(CANNOT_JUDGE)
    err.print(inert(f"Fuzz around them: dissent fuzz --like {quote(str(folder))}"))


def _run_tests(arguments: list[str], folder: Path) -> tuple[int, dict[str, str | None]]:
    """Return pytest's exit status, and for each test why it gave no case, or None if it did."""
    with tempfile.NamedTemporaryFile("r", encoding="utf-8") as journal:
        ours = {"DISSENT_RECORD_OUT": str(folder), "DISSENT_RECORD_JOURNAL": journal.name}
        plugin = "-p", "fuzzer.capture.pytest_plugin"
        done = subprocess.run(
            [sys.executable, "-m", "pytest", *plugin, *arguments],
            env=os.environ | registry.telemetry_off() | ours,
            stdout=sys.stderr,
        )
        return done.returncode, dict(map(json.loads, journal))
