"""Moves a command that judges in its own process to the interpreter that its backend names."""

import os
import sys

from fuzzer.backends import interpreter
from fuzzer.sandbox.availability import interpreter_of


def switch_interpreter(backend: str | None) -> None:
    """Start this command again under `python=PATH`, so that its torch is the reference.

    Call it before reading or writing anything. It returns only if no switch is needed.
    """
    python = interpreter_of(backend) if backend else None
    if python and python != interpreter.current():
        command = [*interpreter.command("torchdissent", python), *sys.argv[1:]]
        os.execve(python, command, interpreter.environment(python))
