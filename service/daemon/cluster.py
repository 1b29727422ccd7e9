"""Workers on a Dask cluster.

Each thread of a Dask worker minds one of our worker processes. So a job has the same bounds as
here, the backend stays warm between jobs, and a crash in eager spares the Dask worker.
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
from fuzzer.jobs import Job, Result
from service.daemon.worker import HaltError, LocalWorker, LostError
from strategies.errors import InputError

PATIENCE = 15  # seconds to wait for the scheduler, at the start and whenever it is lost

log = logging.getLogger(__name__)
_minded: dict[str, LocalWorker] = {}  # on a Dask worker


@contextmanager
def connected(address: str, limit: int | None) -> Iterator["Cluster"]:
    try:
        client = Client(address.strip(), timeout=PATIENCE, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {address}: {error}") from None
    try:
        yield Cluster(client, limit)
    finally:
        with suppress(TimeoutError):
            client.close(timeout=1)


class Cluster:
    def __init__(self, client: Client, limit: int | None) -> None:
        self._client, self._limit = client, limit
        self._workers: list[RemoteWorker] = []
        if not client.nthreads():
            log.info("Waiting for a worker to join the cluster.")

    def defaults(self) -> list[str]:
        """The default backends of all its workers."""
        self._client.wait_for_workers(1)
        try:
            found = self._client.run(_defaults)
        except ImportError as error:
            raise InputError(f"Install torchdissent on every Dask worker: {error}") from None
        return list(dict.fromkeys(name for names in found.values() for name in names))

    def recruit(self) -> list["RemoteWorker"]:
        """A worker for each thread that has joined. Those that have left are marked as gone."""
        try:
            threads = self._client.nthreads()
        except Exception as error:  # a closed client raises the base class
            raise HaltError(f"The Dask scheduler is gone: {error}") from None
        for worker in self._workers:
            if worker.host not in threads:
                worker.leave()
        self._workers = [worker for worker in self._workers if not worker.is_gone]
        hosts = [worker.host for worker in self._workers]
        seats = [host for host, count in threads.items() for _ in range(count - hosts.count(host))]
        room = None if self._limit is None else self._limit - len(hosts)
        new = [RemoteWorker(self._client, host) for host in seats[:room]]
        self._workers += new
        return new


class RemoteWorker:
    def __init__(self, client: Client, host: str) -> None:
        self.host = host
        self.is_gone = False
        self._has_left = False
        self._client, self._name = client, uuid4().hex

    def run(self, job: Job) -> Result:
        try:
            result = self._await(job)
        except ImportError as error:
            return Result(unavailable=f"Install torchdissent there: {error}")
        except HaltError as error:  # that machine's disk is full, and the others can go on
            return Result(unavailable=str(error))
        except LostError:
            raise
        except Exception as error:  # Dask's own have no narrower class in common
            self.leave()  # if it is still there, it is recruited anew
            raise LostError(f"was lost on {self.host}: {error!r}") from None
        if result is None:
            raise LostError(f"left the cluster from {self.host}")
        return result

    def _await(self, job: Job) -> Result | None:
        # As bytes, or Dask would search the whole coverage for futures.
        arguments = self._name, pickle.dumps(job)
        future = self._client.submit(_run, *arguments, workers=[self.host], pure=False)
        while not self._has_left:
            if future.done():
                with suppress(TimeoutError):  # its worker may leave before the result is fetched
                    result: Result = future.result(timeout=PATIENCE)
                    return result
            if self.is_gone:
                self._client.run(_stop, self._name, workers=[self.host])
            time.sleep(0.05)
        return None

    def leave(self) -> None:
        if not self.is_gone:
            log.warning("Lost the worker at %s.", self.host)
        self.is_gone = self._has_left = True

    def stop(self) -> None:
        self.is_gone = True

    def close(self) -> None:
        if not self._has_left:
            with suppress(Exception):  # out of reach, where it ends once it has been idle
                self._client.run(_close, self._name, workers=[self.host])


# The rest runs on a Dask worker. All but the first run in its event loop, and must not block it.


def _run(name: str, job: bytes) -> Result:
    return _minded.setdefault(name, LocalWorker()).run(pickle.loads(job))


def _stop(name: str) -> None:
    if name in _minded:
        _minded[name].stop()


async def _close(name: str) -> None:
    if name in _minded:
        await asyncio.to_thread(_minded.pop(name).close)


async def _defaults() -> list[str]:
    return await asyncio.to_thread(registry.defaults)
