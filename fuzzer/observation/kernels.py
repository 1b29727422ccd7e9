"""Records which kernels ran. The profiler sees C++ labels, which a dispatch mode does not."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import profiler


@contextmanager
def recording() -> Iterator[list[str]]:
    """Yield a list that on exit holds each operator, label and device kernel once, in order."""
    names: list[str] = []
    with profiler.profile() as profile:
        yield names
    names.extend(dict.fromkeys(event.name for event in profile.events() or ()))
