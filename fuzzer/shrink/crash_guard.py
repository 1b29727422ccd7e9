"""Keeps from the worker the edits that eager would die of.

Its hand-written kernels trust their arguments, and an edit may give them some that no operator's
rule would draw.
"""

import faulthandler
import os
import resource
import signal
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import TypeVar

T = TypeVar("T")


class CrashGuard:
    """A child process that tries things first. It starts when needed, and ends with its parent."""

    def __init__(self) -> None:
        self._child: tuple[int, Connection] | None = None

    def kept(self, changes: Sequence[T], apply: Callable[[T], object]) -> list[T]:
        """The changes, less those that kill the child or give it None. All must pickle."""
        answers: list[bool] = []
        while rest := changes[len(answers) :]:
            self._child = self._child or _start()
            _, connection = self._child
            try:
                connection.send((apply, rest))
                for _ in rest:
                    answers.append(connection.recv())
            except (EOFError, OSError):
                answers.append(False)
                self.close()
        return [change for change, is_kept in zip(changes, answers, strict=True) if is_kept]

    def close(self) -> None:
        if self._child:
            (pid, connection), self._child = self._child, None
            connection.close()
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)


def _start() -> tuple[int, Connection]:
    ours, theirs = Pipe()
    with theirs, warnings.catch_warnings(action="ignore"):  # of threads, which the child leaves be
        if pid := os.fork():
            return pid, ours
        try:
            ours.close()
            _serve(theirs)
        finally:
            os._exit(0)


def _serve(connection: Connection) -> None:
    faulthandler.disable()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    while True:
        apply, changes = connection.recv()
        for change in changes:
            is_kept = True  # if it raises, the fault is ours, and for the worker to meet and report
            with suppress(Exception):
                is_kept = apply(change) is not None
            connection.send(is_kept)
