"""Runs the daemon's database transactions, and retries while the database is unavailable."""

import logging
import time
from collections.abc import Callable
from threading import Lock
from typing import Concatenate, ParamSpec, TypeVar

from sqlalchemy import Engine
from sqlalchemy.exc import DBAPIError, OperationalError
from sqlalchemy.orm import Session

from service.daemon.worker import HaltError
from service.store.database import cause, is_full, shown, writing

P = ParamSpec("P")
T = TypeVar("T")
log = logging.getLogger(__name__)


class DatabaseWriter:
    """Runs transactions one at a time for all threads of a campaign.

    While the database is locked or unreachable, callers block. A blocked caller keeps its result
    and starts no new job, so results are neither lost nor queued without bound.
    """

    def __init__(self, engine: Engine) -> None:
        self._is_waiting = False
        self._engine = engine
        self._lock = Lock()  # All workers share one connection.

    @property
    def is_busy(self) -> bool:
        return self._lock.locked()

    def do(self, work: Callable[Concatenate[Session, P], T], *args: P.args, **kw: P.kwargs) -> T:
        """Run `work` in a transaction, retrying until it commits, and return its result."""
        with self._lock:
            while True:
                try:
                    with writing(self._engine) as session:
                        answer = work(session, *args, **kw)
                except DBAPIError as error:
                    self._wait_or_halt(error)
                    continue
                if self._is_waiting:
                    log.info("The database is available again.")
                self._is_waiting = False
                return answer

    def _wait_or_halt(self, error: DBAPIError) -> None:
        """Pause before a retry if the error is transient, and otherwise raise `HaltError`."""
        name = shown(self._engine.url)
        if is_full(error):
            raise HaltError(
                f"The disk that holds the database {name} is full ({cause(error)})."
                " The stored data is intact. Free some space, and start again."
            )
        is_transient = isinstance(error, OperationalError) or error.connection_invalidated
        if self._engine.dialect.name == "sqlite":
            is_transient = "locked" in cause(error)
        if not is_transient:
            raise HaltError(f"Cannot write to the database {name}: {cause(error)}")
        if not self._is_waiting:
            log.warning("Waiting for the database %s: %s", name, cause(error))
        self._is_waiting = True
        time.sleep(0.5)
