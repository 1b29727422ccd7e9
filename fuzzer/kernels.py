"""Which kernels ran, as the profiler sees it: it knows C++ labels that no dispatch mode is shown."""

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
