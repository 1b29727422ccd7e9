"""A worker's process: `python -m service.daemon.child JOBS_MODULE SOCKET`.

The end of its input tells it to stop. So a daemon that asks and a daemon that is killed look alike,
and neither leaves it behind.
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

from fuzzer.jobs import Job, Result
from strategies.errors import InputError

GRACE = 4  # seconds for the job in hand to return what it has
IDLE = 600  # seconds without a job; on a cluster, that is how a killed daemon shows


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
        time.sleep(GRACE)
        os._exit(1)

    Thread(target=listen, daemon=True).start()
    jobs = import_module(module)
    with suppress(Empty, OSError):
        while job := inbox.get(timeout=IDLE):
            try:
                result = jobs.perform(job, stop.is_set)
            except InputError as error:
                result = Result(unavailable=str(error))
            except Exception:
                result = Result(faults=[traceback.format_exc()])
            channel.sendall(pickle.dumps(result))
    jobs.close()
    os._exit(0)  # an orderly exit from torch takes a second


if __name__ == "__main__":
    main(sys.argv[1], socket.socket(fileno=int(sys.argv[2])))
