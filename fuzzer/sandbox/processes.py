"""The worker's end of a sandbox: it calls tasks in there, and holds them to their limits."""

import os
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe, wait
from multiprocessing.reduction import send_handle
from typing import TypeVar, cast

import psutil

from fuzzer.backends import interpreter
from fuzzer.sandbox import keeper, variables
from fuzzer.sandbox.debugger import BACKTRACE_FILE
from fuzzer.sandbox.errors import Died, Stopped
from fuzzer.sandbox.host import DUMP_SIGNAL, STACK_FILE, send
from fuzzer.sandbox.scratch import Scratch
from fuzzer.verdict import Kind

T = TypeVar("T")

OUTPUT_KEPT = 4000  # bytes
SCRATCH_LIMIT = 2 << 30  # bytes of files that one executor may write
_POLL = 0.05  # seconds between checks of the clock, the memory and `stop`
_SURVEY = 0.5  # seconds between the slower searches for children and files


@dataclass(frozen=True)
class Limits:
    seconds: float
    memory: int


@dataclass(frozen=True)
class Usage:
    memory: int  # resident bytes of the executor and its children
    files: int  # bytes in the scratch folder
    processes: int


class Sandbox:
    """Starts at once and in the background. Once its host is gone it is no longer `alive`."""

    def __init__(
        self, stop: Callable[[], bool], environment: Mapping[str, str] | None = None
    ) -> None:
        """The default `environment` is the one in which a backend runs."""
        self.scratch = Scratch()
        self._stop = stop
        self._control, theirs = Pipe()
        with theirs:
            module = interpreter.command(keeper.__name__)
            self._keeper = subprocess.Popen(
                [*module, str(theirs.fileno()), self.scratch.path],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=[theirs.fileno()],
                env={**(environment or variables.for_sandbox()), **self.scratch.environment},
                start_new_session=True,
            )
        assert self._keeper.stdout
        self._output = self._keeper.stdout
        os.set_blocking(self._output.fileno(), False)
        self._tail = b""
        self._executor: Connection | None = None
        self._hosts: set[int] = set()  # the host, and what it started as it loaded the backend
        self._watched: set[int] = set()  # the rest, at the last survey
        self._executor_pid = 0
        self._files = 0
        self._surveyed = time.monotonic()

    @property
    def alive(self) -> bool:
        if self._control.closed or not keeper.is_alive(self._keeper.pid):
            return False
        return self._executor is not None or not self._control.poll()

    @property
    def has_executor(self) -> bool:
        # Between tasks, either connection becomes readable only when the executor has ended.
        return self._executor is not None and not wait([self._executor, self._control], 0)

    def call_host(self, task: Callable[[], T], limits: Limits) -> T:
        """Run a task in the host, so that every later executor inherits its effects."""
        self.retire()
        if self._control.closed:  # `retire` has found that the host is gone
            raise self._crash()
        try:
            value = self._call(self._control, task, limits)
        except BaseException:
            self.close()
            raise
        self._hosts, self._watched = keeper.members(self._keeper.pid), set()
        self.scratch.keep()
        return value

    def call(self, task: Callable[[], T], limits: Limits) -> T:
        """Run a task in the executor, which is first forked if there is none."""
        try:
            if not self.has_executor:
                self._fork()
            assert self._executor
            return self._call(self._executor, task, limits)
        except BaseException:
            self.retire()
            raise

    def usage(self) -> Usage:
        if time.monotonic() - self._surveyed > _SURVEY:
            self._watched = keeper.members(self._keeper.pid) - self._hosts
            self._files = self.scratch.growth()
            self._surveyed = time.monotonic()
        memory = 0
        for pid in self._watched:
            with suppress(psutil.Error):
                memory += psutil.Process(pid).memory_info().rss
        return Usage(memory, self._files, len(self._watched))

    def output(self) -> str:
        """Return the end of what was printed since this was last called."""
        self._drain()
        tail, self._tail = self._tail, b""
        return tail.decode(errors="replace")

    def retire(self) -> None:
        """End the executor, with the children and the files that it left."""
        if self._executor is None:
            return
        keeper.kill_members(self._keeper.pid, spare=self._hosts)
        self._stack()  # discards the stack of a crash between tasks
        self._reap()

    def close(self) -> None:
        if self._control.closed:
            return
        keeper.kill_members(self._keeper.pid)
        self._drain()
        for stream in (self._keeper.stdin, self._output, self._control, self._executor):
            if stream is not None:
                stream.close()
        self._executor = None
        with suppress(subprocess.TimeoutExpired):
            self._keeper.wait(3)
        shutil.rmtree(self.scratch.path, ignore_errors=True)  # the keeper may have been killed

    def _fork(self) -> None:
        self.retire()
        try:
            ours, theirs = Pipe()
            with theirs:
                send(self._control, None)
                send_handle(self._control, theirs.fileno(), 0)
            host, self._executor_pid = self._control.recv()
        except (EOFError, OSError):
            raise self._crash() from None
        self._hosts.add(host)
        self._executor, self._watched = ours, {self._executor_pid}

    def _call(self, connection: Connection, task: Callable[[], T], limits: Limits) -> T:
        self.output()  # discards the output of earlier tasks
        deadline = time.monotonic() + limits.seconds
        with suppress(OSError):  # a dead process is noticed below
            send(connection, task)
        while True:
            if self._stop():
                raise Stopped
            # A child of the executor may hold its connection open, so listen to the host too.
            ready = wait(list({connection, self._control, self._output.fileno()}), _POLL)
            self._drain()
            if connection in ready:
                break
            if self._control in ready:
                raise self._crash()
            self._enforce(limits, deadline)
        try:
            answer = connection.recv()
        except (EOFError, OSError):
            raise self._crash() from None
        if isinstance(answer, Exception):
            raise answer
        return cast(T, answer)

    def _enforce(self, limits: Limits, deadline: float) -> None:
        usage = self.usage()
        if usage.memory > limits.memory:
            cause = Kind.CRASH, "memory", f"used more than {limits.memory >> 20} MiB of memory"
        elif usage.files > SCRATCH_LIMIT:
            cause = Kind.CRASH, "disk", f"wrote more than {SCRATCH_LIMIT >> 20} MiB of files"
        elif time.monotonic() > deadline:
            cause = Kind.TIMEOUT, "timeout", f"did not finish in {limits.seconds:g} s"
        else:
            return
        for pid in [self._executor_pid] if self._executor else keeper.members(self._keeper.pid):
            with suppress(OSError):
                os.kill(pid, DUMP_SIGNAL)
        self._control.poll(0.5)
        raise Died(*cause, dump=self._stack())

    def _crash(self) -> Died:
        """Return why the executor, or else the host, has ended."""
        code, dump = None, ""
        if self._executor is not None:
            self._control.poll(1)  # its connection closes just before it ends
            keeper.kill_members(self._keeper.pid, spare=self._hosts)
            dump = self._stack()
            code = self._reap()
        if code is None:
            with suppress(subprocess.TimeoutExpired):
                self._keeper.wait(0 if self._control.closed else 3)
            self.close()
            code = self._keeper.returncode or 0
            code = 128 - code if code > 128 else code
        if code >= 0:
            return Died(Kind.CRASH, f"exit({code})", f"exited with status {code}", dump)
        name = signal.Signals(-code).name if -code in set(signal.Signals) else f"signal {-code}"
        return Died(Kind.CRASH, name, f"died of {name} ({signal.strsignal(-code)})", dump)

    def _reap(self) -> int | None:
        """Return the exit code of the killed executor, or None if the host is gone too."""
        assert self._executor
        self._executor.close()
        self._executor, self._watched, self._files = None, set(), 0
        with suppress(EOFError, OSError):
            if self._control.poll(3):
                code: int = self._control.recv()
                self.scratch.sweep()
                return code
        self.close()
        return None

    def _drain(self) -> None:
        if not self._output.closed:
            self._tail = (self._tail + (self._output.read(1 << 20) or b""))[-OUTPUT_KEPT:]

    def _stack(self) -> str:
        """Return the Python stack of the process that died, and its native stack if gdb ran."""
        try:
            with (self.scratch.path / STACK_FILE).open("r+", errors="replace") as file:
                stack = file.read().partition("\nExtension modules")[0]
                file.truncate(0)
        except OSError:  # the keeper has cleaned up
            return ""
        with suppress(FileNotFoundError):
            stack += (self.scratch.path / BACKTRACE_FILE).read_text(errors="replace")
        return stack
