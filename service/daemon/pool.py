"""Supplies a campaign with workers, from this machine or from a cluster."""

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
        """Return the backends to fuzz when the user names none."""

    def recruit(self) -> Iterable[Worker]:
        """Return the workers that have joined since the last call."""


class LocalPool:
    def __init__(self, size: int) -> None:
        self._unstarted = size

    def defaults(self) -> list[str]:
        return registry.defaults()

    def recruit(self) -> list[LocalWorker]:
        count, self._unstarted = self._unstarted, 0
        return [LocalWorker() for _ in range(count)]


def open_pool(address: str | None, size: int | None) -> AbstractContextManager[Pool]:
    """Return a pool on the Dask scheduler at `address`, or a local one if that is None."""
    if address is None:
        return nullcontext(LocalPool(size or default_workers()))
    if not find_spec("distributed"):
        raise InputError("--cluster needs Dask: pip install distributed")
    from service.daemon.cluster import connected

    return connected(address, size)
