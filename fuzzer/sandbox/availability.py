"""Finds which backends load here, and in which interpreter. To be quick, it runs no canary."""

from contextlib import closing
from functools import cache, partial

from fuzzer.backends import interpreter, registry
from fuzzer.backends.base import UnavailableError
from fuzzer.backends.spec import parse
from fuzzer.jobs import Target
from fuzzer.sandbox import tasks
from fuzzer.sandbox.errors import Died
from fuzzer.sandbox.processes import Limits, Sandbox
from strategies.errors import InputError


def obstacles() -> dict[str, str | None]:
    """Return, for each backend's name, why it cannot run, or None."""
    found = {}
    with closing(Sandbox(stop=lambda: False)) as sandbox:
        for name in registry.names():
            if name not in registry.BUILT_IN:
                sandbox.retire()  # devices and plugins may not be able to share a process
            found[name] = _obstacle(sandbox, name)
    return found


@cache
def interpreter_of(backend: str) -> str | None:
    """Return the interpreter that a backend must run in, or None for the default one.

    Raises UnavailableError if that interpreter lacks something. The backend must come from the
    command line, since this runs what it names.
    """
    if "python" not in parse(backend).settings:
        return None
    if python := interpreter.current():
        return python
    spec, obstacle = registry.resolve(backend), None
    if registry.is_function(spec):
        with closing(Sandbox(stop=lambda: False)) as sandbox:
            if not (obstacle := _obstacle(sandbox, backend)):
                return None  # The user's function takes `python` as a keyword of its own.
    try:
        python = interpreter.located(spec.settings["python"])
    except InputError as error:
        raise UnavailableError(f"{error} Taken as a keyword: {obstacle}") from None
    interpreter.require(python)
    return python


def _obstacle(sandbox: Sandbox, backend: str) -> str | None:
    try:
        return sandbox.call(partial(tasks.obstacle, backend), Limits(Target.timeout, Target.memory))
    except Died as death:
        return f"Loading {backend}, it {death}."
