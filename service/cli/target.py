"""The options that make up a `Target`, read as people type them.

A command gives them defaults from the dataclass: `timeout: Timeout = Target.timeout`.
"""

import math
import re
from typing import Annotated

from typer import BadParameter, Option

from fuzzer.backends import registry
from fuzzer.backends.spec import parse
from strategies.errors import InputError

_NUMBER = r"(\d+\.?\d*|\.\d+)"
_SECONDS = {
    spelling: seconds
    for seconds, spellings in {
        0.001: "ms",
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86400: "d day days",
    }.items()
    for spelling in spellings.split()
}


def parse_duration(text: str | float) -> float:
    """Return the seconds in `90s`, `2m` or `1h30m`. A number without a unit means seconds."""
    typed = str(text).strip().lower()
    if re.fullmatch(_NUMBER, typed):
        typed += "s"
    part = rf"{_NUMBER}\s*([a-z]+)\s*"
    parts = re.findall(part, typed)
    if re.sub(part, "", typed) or any(unit not in _SECONDS for _, unit in parts):
        raise BadParameter(f"{text!r} is not a time. Write it like 90s, 2m or 1h30m.")
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in parts)
    if not 0 < seconds < math.inf:
        raise BadParameter(f"{text!r} is not a time above zero. Write it like 90s, 2m or 1h30m.")
    return seconds


def parse_size(text: str | int) -> int:
    """Return the bytes in `4G`, `4GB` or `512MiB`. Every unit is a power of 1024."""
    if isinstance(text, int):
        return text
    match = re.fullmatch(rf"{_NUMBER}\s*([kmgt])i?b?", text.strip().lower())
    size = float(match[1]) * 1024 ** ("kmgt".index(match[2]) + 1) if match else 0
    if not 1 <= size < math.inf:
        raise BadParameter(f"{text!r} is not a size. Write it with a unit, like 4G or 512MiB.")
    return int(size)


def parse_tolerance(text: str) -> float:
    try:
        tolerance = float(text)
    except ValueError:
        tolerance = math.nan
    if not 0 <= tolerance < math.inf:
        raise BadParameter(f"{text!r} is not a tolerance. Write it like 1e-3 or 0.001.")
    return tolerance


def threads_of(backend: str, given: int | None) -> int | None:
    """Return the threads that --threads asks for, or that `-b NAME,threads=N` does."""
    pinned = parse(backend).settings.get("threads")
    if type(pinned) is not int or registry.is_users(backend):  # A user's keyword is their own.
        return given
    if given not in (None, pinned):
        raise InputError(f"--threads {given} contradicts threads={pinned}. Give only one of them.")
    return pinned


def time_option(help: str) -> object:
    """Return `--time`, whose meaning depends on the command."""
    return Option("--time", parser=parse_duration, metavar="TIME", help=help)


def _backend(more: str = "") -> object:
    return Option(
        "--backend",
        "-b",
        metavar="BACKEND",
        help="A name from `dissent backends`, file.py:function or package.module:function. "
        f"Settings follow after commas: inductor,device=cuda:1.{more}",
    )


BackendName = Annotated[str, _backend()]
OptionalBackendName = Annotated[str | None, _backend()]
BackendNames = Annotated[list[str] | None, _backend(" Repeat it for several.")]
Timeout = Annotated[
    float,
    Option(
        "--timeout",
        parser=parse_duration,
        metavar="TIME",
        show_default="2m",
        help="A run of the backend that takes longer is a timeout.",
    ),
]
Memory = Annotated[
    int,
    Option(
        "--memory",
        parser=parse_size,
        metavar="SIZE",
        show_default="4G",
        help="A run of the backend that holds more resident memory is a crash.",
    ),
]
Threads = Annotated[
    int | None,
    Option(
        "--threads",
        min=1,
        max=1024,
        metavar="N",
        help="The threads that the backend computes with. By default, as many as torch would use.",
    ),
]
Rtol = Annotated[
    float | None,
    Option(
        "--rtol",
        parser=parse_tolerance,
        metavar="NUMBER",
        help="The base relative tolerance, for a backend that is less exact by design.",
    ),
]
Atol = Annotated[
    float | None,
    Option("--atol", parser=parse_tolerance, metavar="NUMBER", help="The base absolute tolerance."),
]
ExpectKernel = Annotated[
    str | None,
    Option("--expect-kernel", metavar="NAME", help="Fail a case in which this kernel did not run."),
]
