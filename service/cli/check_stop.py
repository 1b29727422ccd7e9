"""Stops a shrink at its time limit or on a signal, in a way that lets it keep its best case."""

import math
import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager


class Stop:
    """Tells a runner whether to stop. Outside `armed`, the answer is always no."""

    def __init__(self) -> None:
        self.is_interrupted = False  # by a signal, after which no other model is started
        self._deadline = math.inf

    def __call__(self) -> bool:
        return time.monotonic() >= self._deadline

    @contextmanager
    def armed(self, seconds: float | None) -> Iterator[None]:
        """The first signal asks for a stop. A second one has its usual effect."""
        with ExitStack() as handlers:

            def interrupt(*_: object) -> None:
                self.is_interrupted, self._deadline = True, -math.inf
                handlers.close()

            self._deadline = time.monotonic() + (seconds or math.inf)
            for number in (signal.SIGINT, signal.SIGTERM):
                handlers.callback(signal.signal, number, signal.signal(number, interrupt))
            try:
                yield
            finally:
                self._deadline = math.inf
