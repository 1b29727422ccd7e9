"""The daemon's handle on a worker: a child process that runs one job at a time and may crash."""

import os
import pickle
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path
from threading import TIMEOUT_MAX, Lock, Timer
from typing import Protocol

import psutil

from fuzzer.backends import interpreter
from fuzzer.backends.base import UnavailableError
from fuzzer.jobs import Job, Probe
from fuzzer.results import Result
from fuzzer.sandbox.availability import interpreter_of
from service.daemon.child import GRACE_SECONDS
from strategies.errors import InputError

JOBS = "fuzzer.worker"  # The module that provides `perform(job, stop)` and `close()`.
MAX_GROWTH = 1 << 30  # A worker is replaced once its resident memory grows by this many bytes.
MIN_FREE = 32 << 20  # With less disk space than this, compiler errors would look like bugs.
_OUTPUT_SHOWN = 3000  # The number of bytes of a dead worker's output that are logged.


class LostError(Exception):
    """The worker died, hung or left the cluster. Its next job starts a new process."""


class HaltError(Exception):
    """The campaign cannot continue. The message gives the reason in one line."""


class Worker(Protocol):
    @property
    def host(self) -> str:
        """The worker's machine. Workers on the same host have the same backends."""

    @property
    def is_gone(self) -> bool:
        """Whether the worker has stopped permanently and will run no more jobs."""

    def run(self, job: Job) -> Result: ...

    def stop(self) -> None:
        """Make `run` return its partial result, and refuse further jobs.

        This does not block, and any thread may call it.
        """

    def close(self) -> None: ...


def job_timeout(job: Job) -> float:
    """Return the seconds after which a job counts as hung.

    The limit is generous because confirming a backend's timeout takes many runs that time out.
    """
    return 600 + 30 * job.target.timeout


class LocalWorker:
    host = ""

    def __init__(self) -> None:
        self.is_gone = False
        self._process: _Process | None = None
        self._starting = False
        self._lock = Lock()

    def run(self, job: Job) -> Result:
        _require_space()
        try:
            python = interpreter_of(job.target.backend)
        except (InputError, UnavailableError) as error:
            return Result(unavailable=str(error))
        if self._process and self._process.python != python:
            self._process.close()
        with self._lock:
            if self.is_gone:
                raise LostError("was stopped")
            if self._process is None or not self._process.is_alive():
                self._process = _Process(python)
            process, self._starting = self._process, isinstance(job, Probe)
        try:
            result = process.call(job)
        except LostError:
            _require_space()
            raise
        finally:
            self._starting = False
        _require_space()
        if process.growth() > MAX_GROWTH:
            process.close()
        return result

    def stop(self) -> None:
        with self._lock:
            was_gone, self.is_gone = self.is_gone, True
            if self._process and not was_gone:
                self._process.close_input()
                # A worker that is still starting has no results to save, and may be stuck in a slow
                # import.
                self._process.kill_after(0 if self._starting else GRACE_SECONDS)

    def close(self) -> None:
        self.stop()
        if self._process:
            self._process.close()


class _Process:
    def __init__(self, python: str | None) -> None:
        self.python = python
        self._channel, theirs = socket.socketpair()
        self._output = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115
        self._first_size = 0
        with theirs:
            self._popen = subprocess.Popen(
                [*interpreter.command("service.daemon.child", python), JOBS, str(theirs.fileno())],
                env=interpreter.environment(python),
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=self._output,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Only the daemon gets Ctrl-C. It then stops its workers.
            )

    def is_alive(self) -> bool:
        return self._popen.poll() is None

    def call(self, job: Job) -> Result:
        watchdog = self.kill_after(job_timeout(job))
        try:
            self._output.truncate(0)
            self._channel.sendall(pickle.dumps(job))
            with self._channel.makefile("rb") as stream:
                result: Result = pickle.load(stream)
        except (EOFError, OSError, pickle.UnpicklingError):
            raise LostError(self._exit_report()) from None
        finally:
            watchdog.cancel()
        return result

    def growth(self) -> int:
        """Return the growth in resident memory since the end of the first job, in bytes."""
        try:
            size: int = psutil.Process(self._popen.pid).memory_info().rss
        except psutil.Error:
            return 0
        self._first_size = self._first_size or size
        return size - self._first_size

    def close_input(self) -> None:
        with suppress(OSError):
            self._channel.shutdown(socket.SHUT_WR)

    def kill(self) -> None:
        """Kill the process. Its sandbox notices that, and cleans up by itself."""
        self._popen.kill()
        with suppress(OSError):
            self._channel.shutdown(socket.SHUT_RDWR)

    def kill_after(self, seconds: float) -> Timer:
        timer = Timer(min(seconds, TIMEOUT_MAX), self.kill)
        timer.daemon = True
        timer.start()
        return timer

    def close(self) -> None:
        self.close_input()
        with suppress(subprocess.TimeoutExpired):
            self._popen.wait(2)
        self.kill()
        self._popen.wait()

    def __del__(self) -> None:
        self._channel.close()
        self._output.close()

    def _exit_report(self) -> str:
        """End the process, and return its exit status followed by the end of its output."""
        self.close()
        code = self._popen.returncode
        how = f"exited with status {code}" if code >= 0 else f"died: {signal.strsignal(-code)}"
        size = self._output.seek(0, os.SEEK_END)
        self._output.seek(max(0, size - _OUTPUT_SHOWN))
        return f"{how}\n{self._output.read().decode(errors='replace')}".strip()


def _require_space() -> None:
    folder = Path(tempfile.gettempdir())
    folder.mkdir(parents=True, exist_ok=True)  # A cleaner may have removed it.
    if shutil.disk_usage(folder).free < MIN_FREE:
        raise HaltError(f"The disk that holds {folder} is full. Free some space, or set TMPDIR.")
