"""Where a campaign's workers come from: this machine, or a cluster."""

from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from importlib.util import find_spec
from typing import Protocol

from fuzzer.backends import registry
from service.daemon.capacity import default_workers
from service.daemon.worker import LocalWorker, Worker
from strategies.errors import InputError


class Pool(Protocol):
    def defaults(self) -> list[str]:
        """The backends to fuzz if none is named."""

    def recruit(self) -> Iterable[Worker]:
        """The workers that have joined since the last call."""


class LocalPool:
    def __init__(self, size: int) -> None:
        self._vacant = size

    def defaults(self) -> list[str]:
        return registry.defaults()

    def recruit(self) -> list[LocalWorker]:
        count, self._vacant = self._vacant, 0
        return [LocalWorker() for _ in range(count)]


def open_pool(address: str | None, size: int | None) -> AbstractContextManager[Pool]:
    if address is None:
        return nullcontext(LocalPool(size or default_workers()))
    if not find_spec("distributed"):
        raise InputError("--cluster needs Dask: pip install distributed")
    from service.daemon.cluster import connected

    return connected(address, size)
