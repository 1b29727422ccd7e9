"""Starts our processes in the interpreter that `-b NAME,python=PATH` names.

That environment needs only torch, NumPy and the backend. It borrows torchdissent from this one, and
those of torchdissent's dependencies that it lacks.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

from fuzzer.backends import borrower
from fuzzer.backends.base import UnavailableError
from fuzzer.backends.loader import OURS
from fuzzer.backends.spec import Value, is_dotted, spell
from strategies.errors import InputError

_START_SECONDS = 120


def located(place: Value) -> str:
    """Return the absolute path of an interpreter, given its path, its command or its prefix."""
    try:
        path = Path(spell(place)).expanduser()
        found = shutil.which(path / "bin" / "python" if path.is_dir() else path)
    except (OSError, RuntimeError, ValueError) as error:
        raise InputError(f"Cannot look for {place!r}: {error}") from error
    if found is None:
        raise InputError(f"There is no Python at {spell(place)!r}. Write python=ENV/bin/python.")
    # A virtual environment's interpreter is a link, and its target is another environment.
    return str(Path(found).parent.resolve() / Path(found).name)


def current() -> str | None:
    """Return the named interpreter that runs this process, or None if it is the default one."""
    loan = os.environ.get(borrower.VARIABLE)
    return json.loads(loan)["python"] if loan else None


def command(module: str, python: str | None = None) -> list[str]:
    """Return the equivalent of `python -m module`. By default it uses this interpreter."""
    if python or current():
        return [python or sys.executable, "-P", "-u", borrower.__file__, module]
    return [sys.executable, "-P", "-u", "-m", module]


def environment(python: str | None) -> dict[str, str]:
    """Return the environment variables to run `command` with."""
    if python is None or python == current():
        return dict(os.environ)
    # As in an activated environment, the backend finds the tools that lie beside the interpreter.
    path = os.pathsep.join([str(Path(python).parent), *os.get_exec_path()])
    loan = json.dumps({"python": python, "tag": sys.implementation.cache_tag, "modules": _lent()})
    return os.environ | {"PATH": path, borrower.VARIABLE: loan}


def how_to_install(packages: Iterable[str], python: str | None = None) -> str:
    python = python or current()
    return shlex.join([*([python, "-m"] if python else []), "pip", "install", *packages])


def require(python: str) -> None:
    """Raise UnavailableError, which says what is missing, unless our jobs can run there."""
    try:
        answer = subprocess.run(
            [python, borrower.__file__],
            env=environment(python),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_START_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise UnavailableError(f"Cannot run {python}: {error}") from error
    if not (report := re.search(r"^lacks:(.*)", answer.stdout, re.MULTILINE)):
        cause = answer.stderr.strip().rpartition("\n")[2]
        raise UnavailableError(f"{python} does not run as Python 3.11 or later. {cause}".strip())
    if absent := report[1].split():
        advice = how_to_install(absent, python)
        raise UnavailableError(f"{python} cannot import {' or '.join(absent)}: {advice}")


@cache
def _lent() -> dict[str, str]:
    """Return the file of each top-level module that another environment may borrow."""
    modules, seen = [*OURS, "torchdissent.migrations"], set(borrower.UNDER_TEST)
    packages = ["torchdissent", "psycopg", "psycopg-binary"]  # A database may need the extra.
    for package in packages:
        if package not in seen:
            seen.add(package)
            with suppress(metadata.PackageNotFoundError):  # It is for another platform.
                found = metadata.distribution(package)
                needed = (line for line in found.requires or () if "extra" not in line)
                packages += (re.split(r"[^\w.-]", line)[0].lower() for line in needed)
                code = (file for file in found.files or () if file.suffix == ".py")
                modules += {file.parts[0].removesuffix(".py") for file in code}
    specs = filter(None, (find_spec(name) for name in modules if is_dotted(name)))
    return {spec.name: spec.origin for spec in specs if spec.origin}
