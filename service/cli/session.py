"""Opens the database that --db names, for the duration of one command."""

import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy.orm import Session

from service.cli.options import DEFAULT_DB
from service.store.database import connect, shown, url_of, using, writing


@contextmanager
def reading(db: str, *, create: bool = False) -> Iterator[Session]:
    with using(connect(db, create=create)) as engine, Session(engine) as session:
        yield session


@contextmanager
def editing(db: str, *, create: bool = False) -> Iterator[Session]:
    with using(connect(db, create=create)) as engine, writing(engine) as session:
        yield session


def db_option(db: str) -> str:
    """Return ` --db NAME` for a command that the user may copy, or nothing for the default."""
    is_default = db == os.environ.get("DISSENT_DB", DEFAULT_DB)
    return "" if is_default else f" --db {shlex.quote(shown(url_of(db)))}"
