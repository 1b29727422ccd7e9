"""A case: a program, and the backend and settings that it ran under. Its file is JSON."""

import json
import math
import zlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any

from fuzzer.backends.spec import Value, positive_integer
from fuzzer.jobs import MAX_CASE_BYTES, Target
from fuzzer.sandbox import variables
from fuzzer.verdict import Kind
from strategies import encoding
from strategies.eager.budget import Budget
from strategies.eager.guard import survives
from strategies.eager.interpreter import InvalidProgramError
from strategies.eager.trace import trace
from strategies.errors import InputError
from strategies.program.model import Program

FORMAT = 2
RECORDED = "eager"  # the backend of a case that was recorded from a test, and never failed


@dataclass(frozen=True)
class Case:
    program: Program
    target: Target
    kind: Kind  # of the failure that it showed
    environment: Mapping[str, str] = field(default_factory=dict)  # in which it failed
    rate: float = 1.0  # the share of runs that showed it

    def to_json(self) -> str:
        head = {
            "format": FORMAT,
            **asdict(self.target),
            "options": dict(self.program.options),
            "kind": self.kind,
            "rate": self.rate,
        }
        body = {"environment": dict(self.environment), "program": encoding.encode(self.program)}
        return json.dumps(head | body, allow_nan=False) + "\n"


def read_case(text: str | bytes, name: str = "The case", *, foreign: bool = False) -> Case:
    """Read a case, or raise InputError if it is damaged, too large, or fails in eager.

    A `foreign` one is tried in a child process, since some bad arguments crash eager.
    """
    if len(text) > MAX_CASE_BYTES:
        raise InputError(f"{name} is over the limit of {MAX_CASE_BYTES >> 20} MiB for a case.")
    try:
        data = json.loads(text)
    except RecursionError:
        raise InputError(f"{name} is nested too deeply to be a case file.") from None
    except ValueError as error:
        raise InputError(f"{name} is not whole JSON; it may be cut short ({error}).") from None
    if not isinstance(data, dict) or type(data.get("format")) is not int or data["format"] < 1:
        raise InputError(f"{name} is not a case file. `dissent show ID --format case` writes one.")
    if data["format"] > FORMAT:
        raise InputError(
            f"{name} has format {data['format']}, from a newer release. Upgrade to read it."
        )
    try:
        case = _decoded(data)
        if foreign and not survives(partial(_try, case.program)):
            raise InputError("eager PyTorch itself dies of it, or takes too long")
        _try(case.program)
    except (InputError, InvalidProgramError) as error:
        raise InputError(f"{name} cannot be run: {_line(error)}.") from None
    except LookupError as error:
        raise InputError(f"{name} is damaged: {_line(error)} is missing or unknown.") from None
    except (TypeError, ValueError, OverflowError, RuntimeError, zlib.error) as error:
        raise InputError(f"{name} is damaged: {_line(error)}.") from None
    return case


def program_of(case: str) -> Program:
    """Return the program of a case that we have stored, without running it."""
    return _decoded(json.loads(case)).program


def _try(program: Program) -> None:
    with Budget():
        trace(program)


def _decoded(data: dict[str, Any]) -> Case:
    backend, kernel, environment = data["backend"], data["expect_kernel"], dict(data["environment"])
    if not all(isinstance(text, str) for text in (backend, kernel or "", *environment.values())):
        raise TypeError("the backend, the kernel and the environment must be text")
    if "variables" in environment:
        environment["variables"] = variables.spelled(variables.parsed(environment["variables"]))
    timeout, memory = _amount(data["timeout"]), int(_amount(data["memory"]))
    if not timeout or not memory:
        raise ValueError("a limit is zero")
    rtol, atol = (None if data[key] is None else _amount(data[key]) for key in ("rtol", "atol"))
    threads = int(positive_integer(data.get("threads", 1)))
    target = Target(backend, timeout, memory, rtol, atol, kernel or None, threads)
    options = tuple(sorted(dict(data.get("options", {})).items()))
    if not all(isinstance(name, str) and isinstance(value, Value) for name, value in options):
        raise TypeError("an option must be a bool, a number or a string")
    program = replace(encoding.decode(data["program"]), options=options)
    return Case(program, target, Kind(data["kind"]), environment, _amount(data["rate"]))


def _amount(value: Any) -> float:
    if type(value) not in (int, float) or not 0 <= value < math.inf:
        raise ValueError(f"{value!r} is no limit or tolerance")
    return float(value)


def _line(error: Exception) -> str:
    return str(error).partition("\n")[0][:200].rstrip(".")
