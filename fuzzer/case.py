"""A case: a program, and the backend and settings that it ran under. Its file is JSON."""

import faulthandler
import json
import math
import multiprocessing
import signal
import zlib
from collections.abc import Mapping
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from fuzzer.backends.spec import Value, positive_integer
from fuzzer.jobs import MAX_CASE_BYTES, Target
from fuzzer.verdict import Kind
from strategies.eager.budget import Budget
from strategies.eager.interpreter import InvalidProgramError
from strategies.eager.trace import trace
from strategies.errors import InputError
from strategies.program import encoding
from strategies.program.model import Program

FORMAT = 2  # adds `threads`, `options` and features. A case that needs none is written as format 1.
_EAGER_SECONDS = 60


@dataclass(frozen=True)
class Case:
    program: Program
    target: Target
    kind: Kind  # of the failure that it showed
    environment: Mapping[str, str] = field(default_factory=dict)  # in which it failed
    rate: float = 1.0  # the share of runs that showed it

    def to_json(self) -> str:
        target = self.target
        newer: dict[str, object] = {"threads": target.threads} if target.threads != 1 else {}
        if self.program.options:
            newer["options"] = dict(self.program.options)
        fields = ("backend", "timeout", "memory", "rtol", "atol", "expect_kernel")
        head = {
            "format": FORMAT if newer or encoding.has_features(self.program) else 1,
            **{name: getattr(target, name) for name in fields},
            **newer,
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
        if foreign:
            _try_in_child(data)
        else:
            _try(case.program)
    except (InputError, InvalidProgramError) as error:
        raise InputError(f"{name} cannot be run: {_line(error)}.") from None
    except LookupError as error:
        raise InputError(f"{name} is damaged: {_line(error)} is missing or unknown.") from None
    except (TypeError, ValueError, OverflowError, RuntimeError, zlib.error) as error:
        raise InputError(f"{name} is damaged: {_line(error)}.") from None
    return case


def _try(program: Program) -> None:
    with Budget():
        trace(program)


def _try_in_child(data: dict[str, Any]) -> None:
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as child:
        try:
            child.submit(_try_confined, data).result()
        except BrokenProcessPool:
            raise InputError("eager PyTorch itself dies of it, or takes over a minute") from None


def _try_confined(data: dict[str, Any]) -> None:
    faulthandler.disable()
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(_EAGER_SECONDS)
    torch.set_num_threads(1)  # the parent's pool of threads is not in the child
    _try(_decoded(data).program)


def _decoded(data: dict[str, Any]) -> Case:
    backend, kernel, environment = data["backend"], data["expect_kernel"], dict(data["environment"])
    if not all(isinstance(text, str) for text in (backend, kernel or "", *environment.values())):
        raise TypeError("the backend, the kernel and the environment must be text")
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
