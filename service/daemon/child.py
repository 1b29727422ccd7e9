"""The entry point of a worker process: `python -m service.daemon.child JOBS_MODULE SOCKET`.

The process reads pickled jobs from the socket and writes pickled results back. It stops at the end
of its input, so it exits in the same way whether the daemon asks it to or is killed.
"""

import faulthandler
import os
import pickle
import socket
import sys
import time
import traceback
from contextlib import suppress
from importlib import import_module
from queue import Empty, SimpleQueue
from threading import Event, Thread

from fuzzer.jobs import Job
from fuzzer.results import Result
from strategies.errors import InputError

GRACE_SECONDS = 4  # How long a running job has to return its partial result after a stop.
# The process exits after this long without a job. On a cluster its socket stays open when the
# daemon is killed, so being idle is the only sign of that.
IDLE_SECONDS = 600


def main(module: str, channel: socket.socket) -> None:
    faulthandler.enable()
    channel.set_inheritable(False)
    inbox: SimpleQueue[Job | None] = SimpleQueue()
    stop = Event()

    def listen() -> None:
        with suppress(EOFError, OSError, pickle.UnpicklingError), channel.makefile("rb") as stream:
            while True:
                inbox.put(pickle.load(stream))
        stop.set()
        inbox.put(None)
        time.sleep(GRACE_SECONDS)
        os._exit(1)

    Thread(target=listen, daemon=True).start()
    jobs = import_module(module)
    with suppress(Empty, OSError):
        while job := inbox.get(timeout=IDLE_SECONDS):
            try:
                result = jobs.perform(job, stop.is_set)
            except InputError as error:
                result = Result(unavailable=str(error))
            except Exception:
                result = Result(fault=traceback.format_exc())
            channel.sendall(pickle.dumps(result))
    jobs.close()
    os._exit(0)  # A normal interpreter exit takes a second once torch is loaded.


if __name__ == "__main__":
    main(sys.argv[1], socket.socket(fileno=int(sys.argv[2])))
