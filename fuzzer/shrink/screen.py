"""Keeps from the worker the edits that eager would die of.

Its hand-written kernels trust their arguments, and an edit may give them some that no operator's
rule would draw.
"""

import faulthandler
import mmap
import os
import resource
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar

T = TypeVar("T")
_UNTRIED, _DROPPED, _KEPT = b"\0", b"\1", b"\2"


def screened(changes: Sequence[T], apply: Callable[[T], object]) -> list[T]:
    """The changes, less those that kill a child process or give it None."""
    if not changes:
        return []
    with mmap.mmap(-1, len(changes)) as marks:
        while (start := marks.find(_UNTRIED, 0)) >= 0:
            with warnings.catch_warnings(action="ignore"):  # of threads, which the child ignores
                child = os.fork()
            if not child:
                try:
                    _mark(changes, apply, marks, start)
                finally:
                    os._exit(0)
            os.waitpid(child, 0)
        return [change for i, change in enumerate(changes) if marks[i : i + 1] == _KEPT]


def _mark(changes: Sequence[T], apply: Callable[[T], object], marks: mmap.mmap, start: int) -> None:
    faulthandler.disable()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for i in range(start, len(changes)):
        marks[i : i + 1] = _DROPPED
        with suppress(Exception):  # a fault of ours is for the worker to meet and report
            if apply(changes[i]) is None:
                continue
        marks[i : i + 1] = _KEPT
