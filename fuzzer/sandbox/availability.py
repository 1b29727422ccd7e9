"""Finds which backends load here. To be quick, they share one sandbox and run no canary."""

from contextlib import closing
from functools import partial

from fuzzer.backends import registry
from fuzzer.jobs import Target
from fuzzer.sandbox import tasks
from fuzzer.sandbox.errors import Died
from fuzzer.sandbox.processes import Limits, Sandbox


def obstacles() -> dict[str, str | None]:
    """Return, for each backend's name, why it cannot run, or None."""
    found = {}
    with closing(Sandbox(stop=lambda: False)) as sandbox:
        for name in registry.names():
            if name not in registry.BUILT_IN:
                sandbox.retire()  # devices and plugins may not be able to share a process
            try:
                task = partial(tasks.obstacle, name)
                found[name] = sandbox.call(task, Limits(Target.timeout, Target.memory))
            except Died as death:
                found[name] = f"Loading {name}, it {death}."
    return found
