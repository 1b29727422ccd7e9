"""The first process of a sandbox: it starts the host, and cleans up when the host or worker ends.

Its standard input is a pipe that only the worker holds, so even `kill -9` closes it. It runs no
backend code, which could hang with the interpreter's lock held.
"""

import ctypes
import os
import resource
import shutil
import signal
import sys
import threading
import time
from collections.abc import Collection
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

import psutil

from fuzzer.sandbox import host

_PR_SET_CHILD_SUBREAPER = 36


def members(keeper: int) -> set[int]:
    """Return the live processes of a sandbox, except its keeper."""
    pids = set()
    with suppress(psutil.Error):
        pids = {child.pid for child in psutil.Process(keeper).children(recursive=True)}
    # Orphans stay in the session when there is no keeper to adopt them.
    for pid in psutil.pids():
        with suppress(OSError):
            if os.getsid(pid) == keeper:
                pids.add(pid)
    return {pid for pid in pids if pid != keeper and is_alive(pid)}


def is_alive(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def kill_members(keeper: int, spare: Collection[int] = ()) -> None:
    # This repeats because they may fork meanwhile. It gives up because a process that is stuck
    # in a driver cannot be killed.
    deadline = time.monotonic() + 3
    while (pids := members(keeper).difference(spare)) and time.monotonic() < deadline:
        for pid in pids:
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.002)


def main(control: Connection, scratch: Path) -> int:
    """Return the host's exit status, as a shell gives it."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if sys.platform == "linux":  # adopt the children that start a session of their own
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    scratch.mkdir(mode=0o700)
    host_pid = host.fork(lambda: host.main(control, scratch))
    control.close()
    # A service manager signals every process at once, and one must stay to clean up.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)

    def follow_worker() -> None:
        os.read(0, 1)
        kill_members(os.getpid())

    threading.Thread(target=follow_worker, daemon=True).start()
    pid, status = os.wait()
    while pid != host_pid:
        pid, status = os.wait()
    kill_members(os.getpid())
    shutil.rmtree(scratch, ignore_errors=True)
    code = os.waitstatus_to_exitcode(status)
    return code if code >= 0 else 128 - code


if __name__ == "__main__":
    sys.exit(main(Connection(int(sys.argv[1])), Path(sys.argv[2])))
