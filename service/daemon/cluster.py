"""Runs jobs on a Dask cluster.

Each thread of a Dask worker controls one `LocalWorker` process. A job therefore has the same limits
as on the daemon's machine, the backend stays loaded between jobs, and a crash in eager mode does
not kill the Dask worker.
"""

import asyncio
import logging
import pickle
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from uuid import uuid4

from distributed import Client

from fuzzer.backends import registry
from fuzzer.jobs import Job
from fuzzer.results import Result
from service.daemon.worker import HaltError, LocalWorker, LostError
from strategies.errors import InputError

CONNECT_TIMEOUT = 15  # Seconds to wait for the Dask scheduler, at the start and on reconnecting.

log = logging.getLogger(__name__)
_local_workers: dict[str, LocalWorker] = {}  # This is used only on a Dask worker.


@contextmanager
def connected(address: str, limit: int | None) -> Iterator["Cluster"]:
    try:
        client = Client(address.strip(), timeout=CONNECT_TIMEOUT, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {address}: {error}") from None
    try:
        yield Cluster(client, limit)
    finally:
        with suppress(TimeoutError):
            client.close(timeout=1)


class Cluster:
    """A `Pool` with one worker for each thread of the Dask cluster, up to `limit`."""

    def __init__(self, client: Client, limit: int | None) -> None:
        self._client, self._limit = client, limit
        self._workers: list[RemoteWorker] = []
        if not client.nthreads():
            log.info("Waiting for a worker to join the cluster.")

    def defaults(self) -> list[str]:
        """Return the union of the default backends of all Dask workers."""
        self._client.wait_for_workers(1)
        try:
            found = self._client.run(_defaults)
        except ImportError as error:
            raise InputError(f"Install torchdissent on every Dask worker: {error}") from None
        return list(dict.fromkeys(name for names in found.values() for name in names))

    def recruit(self) -> list["RemoteWorker"]:
        """Return a new worker for each Dask thread that has none, and drop those that have left."""
        try:
            threads = self._client.nthreads()
        except Exception as error:  # A closed client raises a plain Exception.
            raise HaltError(f"The Dask scheduler is gone: {error}") from None
        for worker in self._workers:
            if worker.host not in threads:
                worker.mark_lost()
        self._workers = [worker for worker in self._workers if not worker.is_gone]
        hosts = [worker.host for worker in self._workers]
        slots = [host for host, count in threads.items() for _ in range(count - hosts.count(host))]
        room = None if self._limit is None else self._limit - len(hosts)
        new = [RemoteWorker(self._client, host) for host in slots[:room]]
        self._workers += new
        return new


class RemoteWorker:
    """A `Worker` that forwards its jobs to a `LocalWorker` on the Dask worker `host`."""

    def __init__(self, client: Client, host: str) -> None:
        self.host = host
        self.is_gone = False
        self._is_lost = False
        self._client, self._name = client, uuid4().hex

    def run(self, job: Job) -> Result:
        try:
            result = self._await(job)
        except ImportError as error:
            return Result(unavailable=f"Install torchdissent there: {error}")
        except HaltError as error:  # That machine's disk is full. The other machines can continue.
            return Result(unavailable=str(error))
        except LostError:
            raise
        except Exception as error:  # Dask's exceptions have no narrower base class.
            self.mark_lost()  # If the Dask worker is still alive, `recruit` will add it again.
            raise LostError(f"was lost on {self.host}: {error!r}") from None
        if result is None:
            raise LostError(f"left the cluster from {self.host}")
        return result

    def _await(self, job: Job) -> Result | None:
        """Submit the job and wait for its result. Return None if the Dask worker leaves first."""
        # The job is sent as bytes, because Dask would otherwise search all of its coverage data for
        # futures.
        arguments = self._name, pickle.dumps(job)
        future = self._client.submit(_run, *arguments, workers=[self.host], pure=False)
        while not self._is_lost:
            if future.done():
                # The Dask worker may leave before the result is fetched.
                with suppress(TimeoutError):
                    result: Result = future.result(timeout=CONNECT_TIMEOUT)
                    return result
            if self.is_gone:
                self._client.run(_stop, self._name, workers=[self.host])
            time.sleep(0.05)
        return None

    def mark_lost(self) -> None:
        if not self.is_gone:
            log.warning("Lost the worker at %s.", self.host)
        self.is_gone = self._is_lost = True

    def stop(self) -> None:
        self.is_gone = True

    def close(self) -> None:
        if not self._is_lost:
            # If the worker is unreachable, its process exits after the idle timeout.
            with suppress(Exception):
                self._client.run(_close, self._name, workers=[self.host])


# The functions below run on a Dask worker. All but `_run` are called in its event loop, and must
# not block.


def _run(name: str, job: bytes) -> Result:
    return _local_workers.setdefault(name, LocalWorker()).run(pickle.loads(job))


def _stop(name: str) -> None:
    if name in _local_workers:
        _local_workers[name].stop()


async def _close(name: str) -> None:
    if name in _local_workers:
        await asyncio.to_thread(_local_workers.pop(name).close)


async def _defaults() -> list[str]:
    return await asyncio.to_thread(registry.defaults)
