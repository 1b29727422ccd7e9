"""Tries programs in a child process first, because some of them crash eager PyTorch itself.

Hand-written kernels trust their arguments. An edit or a case file can hold arguments that no
operator's rule would draw.
"""

import faulthandler
import os
import resource
import signal
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import compress
from typing import TypeVar

import torch

T = TypeVar("T")
R = TypeVar("R")

_SECONDS = 20  # for one item, after which the child is taken to hang


def guarded(apply: Callable[[T], R | None], items: Sequence[T]) -> Iterator[tuple[T, R]]:
    """Yield each item with its result, leaving out those that crash, hang or give None."""
    for item in holding(lambda item: apply(item) is not None, items):
        if (result := apply(item)) is not None:
            yield item, result


def survives(task: Callable[[], object]) -> bool:
    """Return whether a task returns or raises, and does not crash or hang."""
    return bool(_try_in_child(lambda run: bool(run()), [task]))


def holding(test: Callable[[T], bool], items: Sequence[T]) -> list[T]:
    """Return the items that pass a test in a child process. An item that crashes it fails."""
    answers = b""
    while len(answers) < len(items):
        answers += _try_in_child(test, items[len(answers) :])
        answers += b"\0"  # If the child stopped early, the next item is the one that killed it.
    return list(compress(items, answers))


def _try_in_child(test: Callable[[T], bool], items: Sequence[T]) -> bytes:
    """Return a byte for each item that the child survived: 1 if it passed, and else 0."""
    reading, writing = os.pipe()
    with warnings.catch_warnings(action="ignore"):  # The child uses none of our other threads.
        pid = os.fork()
    if not pid:
        try:
            faulthandler.disable()
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            torch.set_num_threads(1)  # The parent's pool of threads is not in the child.
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            for item in items:
                signal.alarm(_SECONDS)
                is_kept = True  # An exception is a bug of ours, for the parent to meet and report.
                with suppress(Exception):
                    is_kept = test(item)
                os.write(writing, bytes([is_kept]))
        finally:
            os._exit(0)
    os.close(writing)
    with os.fdopen(reading, "rb") as pipe:
        answers = pipe.read()
    os.waitpid(pid, 0)
    return answers
