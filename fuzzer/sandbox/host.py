"""The inside of a sandbox: the host, and the executors that it forks.

Both take tasks, which are pickled functions of no arguments, and answer with the value or with an
exception for the worker to raise. `None` in place of a task asks the host for an executor.
"""

import faulthandler
import gc
import os
import pickle
import signal
import traceback
from collections.abc import Callable, Iterator
from functools import cache, partial
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from pathlib import Path
from typing import Any

from fuzzer.backends.base import UnavailableError
from fuzzer.sandbox import variables
from fuzzer.sandbox.errors import Fault
from strategies.errors import InputError

DUMP_SIGNAL = signal.SIGUSR1  # makes a process write its stack and die
STACK_FILE = "stack.txt"  # separate from the output, which a deep stack would crowd out


@cache
def default_threads() -> int:
    """Return the number of threads that torch had when this was first called. It imports torch."""
    import torch

    return torch.get_num_threads()


def send(connection: Connection, message: object) -> None:
    # Not Connection.send: with its pickler, torch would put tensors into shared memory.
    connection.send_bytes(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))


def fork(body: Callable[[], None]) -> int:
    """Run `body` in a child, whose own process group keeps its signals from its parent."""
    if pid := os.fork():
        return pid
    try:
        os.setpgid(0, 0)
        body()
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def main(control: Connection, scratch: Path) -> None:
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    stack = os.open(scratch / STACK_FILE, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    faulthandler.enable(stack)
    signal.signal(DUMP_SIGNAL, signal.SIG_DFL)
    faulthandler.register(DUMP_SIGNAL, stack, chain=True)
    variables.stop_checking_children()
    gc.set_threshold(50_000)  # compilers make many objects, and the default collects too often
    import torch

    default_threads()  # remembers the count before it is changed
    torch.set_num_threads(1)
    for task in _tasks(control):
        if task is not None:
            _answer(control, task)
            continue
        gc.freeze()  # or garbage collection in the fork would copy all of the host's objects
        with Connection(recv_handle(control)) as connection:
            executor = fork(partial(_serve, connection, control))
        send(control, (os.getpid(), executor))
        send(control, os.waitstatus_to_exitcode(os.waitpid(executor, 0)[1]))


def _serve(connection: Connection, control: Connection) -> None:
    control.close()
    for task in _tasks(connection):
        _answer(connection, task)


def _tasks(connection: Connection) -> Iterator[Any]:
    while True:
        try:
            yield connection.recv()
        except (EOFError, ConnectionError):
            return


def _answer(connection: Connection, task: Callable[[], object]) -> None:
    try:
        send(connection, task())
    except SystemExit as request:
        traceback.print_exc()
        os._exit(request.code if isinstance(request.code, int) else int(request.code is not None))
    except UnavailableError as error:
        send(connection, UnavailableError(str(error)))
    except InputError as error:
        send(connection, InputError(str(error)))
    except Exception:
        send(connection, Fault(traceback.format_exc()))
