"""Which kernels ran, by the profiler, which sees C++ labels that no dispatch mode does."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import profiler


@contextmanager
def recording() -> Iterator[list[str]]:
    """Yields a list that on exit holds each operator, label and device kernel once, in order."""
    names: list[str] = []
    with profiler.profile() as profile:
        yield names
    names.extend(dict.fromkeys(event.name for event in profile.events() or ()))
