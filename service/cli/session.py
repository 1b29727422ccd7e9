"""Opens an existing database for the duration of one command."""

from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import Engine
from sqlalchemy.orm import Session

from service.store.database import connect, problem_with, shown, writing
from strategies.errors import InputError


@contextmanager
def reading(db: str) -> Iterator[Session]:
    with _opened(db) as engine, Session(engine) as session:
        yield session


@contextmanager
def editing(db: str) -> Iterator[Session]:
    with _opened(db) as engine, writing(engine) as session:
        yield session


@contextmanager
def _opened(db: str) -> Iterator[Engine]:
    engine = connect(db, create=False)
    try:
        yield engine
    except Exception as error:
        if problem := problem_with(engine, error):
            raise InputError(f"Cannot use the database {shown(engine.url)}: {problem}") from None
        raise
    finally:
        engine.dispose()
