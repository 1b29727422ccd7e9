"""Has gdb, where it is installed, write the native stack of a process that crashes."""

import ctypes
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

BACKTRACE_FILE = "backtrace.txt"
_PR_SET_PTRACER = 0x59616D61
_ATTACH_SECONDS = 30
# It reads no start-up file, runs no script from a library, and downloads no symbols.
_SETTINGS = (
    "set debuginfod enabled off",
    "set auto-load off",
    "set auto-solib-add off",
    "set print frame-arguments none",
    # With the system's symbols, libc's frames would name source files, and pass for the backend's.
    "set debug-file-directory /dev/null",
)
_FRAMES = 40
# The symbols of all torch's libraries take over a gigabyte, so gdb reads only those on the stack.
# It cannot unwind through a library before it has read it.
_READ_LIBRARIES = f"""
import re
for level in range({_FRAMES}):
    gdb.execute(f"select-frame level {{level}}")
    if library := gdb.solib_name(gdb.selected_frame().pc()):
        gdb.execute("sharedlibrary " + re.sub(r"\\W", ".", library), to_string=True)
"""
_COMMANDS = (
    "handle all nostop noprint pass",
    "handle SIGSEGV SIGBUS SIGILL SIGFPE SIGABRT stop print",
    "continue",
    f"python exec({_READ_LIBRARIES!r})",
    f"backtrace {_FRAMES}",
    "continue",  # on to the fault handler, which writes the Python stack
    "detach",
)


def is_installed() -> bool:
    return sys.platform == "linux" and shutil.which("gdb") is not None


def attach() -> None:
    """Start gdb on this process. If the system forbids that, the process runs without it."""
    # Where Yama is on, only a named process may trace its parent. gdb descends from this one.
    ctypes.CDLL(None).prctl(_PR_SET_PTRACER, ctypes.c_ulong(os.getpid()), 0, 0, 0)
    command = ["gdb", "-batch", "-nx", "-p", str(os.getpid())]
    command += [word for setting in _SETTINGS for word in ("-iex", setting)]
    command += [word for each in _COMMANDS for word in ("-ex", each)]
    with Path(tempfile.gettempdir(), BACKTRACE_FILE).open("wb") as output:
        environment = os.environ | {"DEBUGINFOD_URLS": ""}
        gdb = subprocess.Popen(command, stdout=output, stderr=subprocess.DEVNULL, env=environment)
    deadline = time.monotonic() + _ATTACH_SECONDS
    while gdb.poll() is None and not _is_traced() and time.monotonic() < deadline:
        time.sleep(0.01)
    time.sleep(0.05)  # it stops this process just after it has begun to trace it


def _is_traced() -> bool:
    return "TracerPid:\t0\n" not in Path("/proc/self/status").read_text()
