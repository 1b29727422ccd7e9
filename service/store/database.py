"""Opens and migrates a database, and provides the lock that all its writers share."""

import json
import os
import re
import shutil
import sqlite3
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from importlib.resources import files
from pathlib import Path

from sqlalchemy import (
    URL,
    Connection,
    Engine,
    create_engine,
    event,
    inspect,
    make_url,
    select,
    text,
)
from sqlalchemy.exc import ArgumentError, DBAPIError, OperationalError
from sqlalchemy.orm import Session

from service.store.campaigns import is_alive
from service.store.models import Base, Campaign
from strategies.errors import InputError

# The oldest first. They are listed because Alembic is slow to import.
REVISIONS = ("0001", "0002", "0003", "0004", "0005", "0006")
_TABLES_OF_EVERY_REVISION = {"campaigns", "failures", "evidence", "triggers", "suspects", "builds"}
PATIENCE = 5  # seconds to wait for a lock or a server
_CANNOT_WRITE = (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN)
_WRITE_LOCK_KEY = int.from_bytes(b"dissent")  # the key of PostgreSQL's advisory lock


class NoDatabaseError(InputError):
    """The SQLite file does not exist yet."""


def connect(db: str, *, create: bool = True) -> Engine:
    """Open a SQLite file or a URL, and bring it to this release's schema.

    Without `create`, a SQLite file must exist, and may be read-only.
    """
    url = url_of(db)
    if not create and url.drivername == "sqlite" and not os.path.exists(shown(url)):  # noqa: PTH110
        raise NoDatabaseError(f"No database at {db}. Run `dissent fuzz`, or name one with --db.")
    engine = _engine(url)
    with _explaining_errors(url):
        try:
            _migrate(engine)
        except DBAPIError as error:
            if create or _sqlite_code(error) not in _CANNOT_WRITE:
                raise
            return _read_only_copy(url)
        finally:
            engine.dispose()  # leaves nothing open on a database that was refused
    return engine


def connect_unchanged(db: str) -> Engine:
    """Open someone else's database to read it. A file is copied, so that it is never migrated."""
    url = url_of(db)
    with _explaining_errors(url):
        if url.drivername == "sqlite":
            if not os.path.isfile(shown(url)):  # noqa: PTH113
                raise InputError(f"There is no file {db}.")
            return _read_only_copy(url)
        engine = _engine(url)
        with engine.connect() as connection:
            if _revision(connection) != REVISIONS[-1]:
                raise InputError(f"{shown(url)} is empty, or is of an older release. Upgrade it.")
    return engine


@contextmanager
def using(engine: Engine) -> Iterator[Engine]:
    """Close the engine afterwards, and turn an error that the database caused into InputError."""
    try:
        yield engine
    except Exception as error:
        if problem := _problem_with(engine, error):
            raise InputError(f"Cannot use the database {shown(engine.url)}: {problem}") from None
        raise
    finally:
        engine.dispose()


@contextmanager
def writing(engine: Engine) -> Iterator[Session]:
    """Open a transaction that excludes every other writer, in this process or on any machine."""
    with Session(engine, expire_on_commit=False) as session, session.begin():
        _lock(session.connection())
        yield session


def shown(url: URL) -> str:
    """Return a name for the database that --db accepts, without its password."""
    if url.drivername == "sqlite":
        return url.database or ""
    public = URL.create("postgresql", url.username, None, url.host, url.port, url.database)
    query = {key: value for key, value in url.query.items() if "password" not in key}
    return public.set(query=query).render_as_string()


def cause(error: DBAPIError) -> str:
    """Return the driver's error message, without the statement and its parameters."""
    return str(error.orig).strip().partition("\n")[0]


def is_copy(engine: Engine) -> bool:
    """Return whether this is a temporary copy of a read-only database, which gets no updates."""
    return "is_copy" in engine.get_execution_options()


def is_full(error: DBAPIError) -> bool:
    """Return whether the error means that the disk is full."""
    if isinstance(error.orig, sqlite3.Error):
        # SQLite reports an exceeded quota, or no room for the WAL index, as an I/O error.
        return error.orig.sqlite_errorcode in (
            sqlite3.SQLITE_FULL,
            sqlite3.SQLITE_IOERR_WRITE,
            sqlite3.SQLITE_IOERR_SHMSIZE,
        )
    return getattr(error.orig, "sqlstate", None) == "53100"  # disk_full


@contextmanager
def _explaining_errors(url: URL) -> Iterator[None]:
    """Turn an error in opening a database into InputError."""
    try:
        yield
    except (DBAPIError, OSError, UnicodeError, sqlite3.Error) as error:
        why = cause(error) if isinstance(error, DBAPIError) else error
        raise InputError(f"Cannot use the database {shown(url)}: {why}") from None


def _problem_with(engine: Engine, error: Exception) -> str | None:
    """Return what is wrong with the database, if it is the cause of an error in using it.

    SQLite keeps no checksums, so a damaged page may give no error of its own. It then shows as a
    missing row, or as a value that does not parse.
    """
    if isinstance(error, DBAPIError):
        return cause(error)
    if isinstance(error, InputError) or engine.dialect.name != "sqlite":
        return None
    advice = "Restore a backup, or salvage it with the sqlite3 command `.recover`."
    if not _is_intact(engine):
        return f"it is damaged. {advice}"
    if isinstance(error, ValueError):
        reason = str(error).partition("\n")[0][:200]
        return f"a stored value cannot be read ({reason}), so it is probably damaged. {advice}"
    return None


def _sqlite_code(error: DBAPIError) -> int:
    """Return SQLite's primary result code, or 0 for an error from elsewhere."""
    return getattr(error.orig, "sqlite_errorcode", 0) & 0xFF


def _is_intact(engine: Engine) -> bool:
    with suppress(DBAPIError, UnicodeError), engine.connect() as connection:
        checks = ("PRAGMA integrity_check(1)", "PRAGMA foreign_key_check")
        return [connection.scalar(text(check)) for check in checks] == ["ok", None]
    return False


def url_of(db: str) -> URL:
    """Parse the value of --db."""
    db = db.strip()
    # A mistyped URL or a libpq connection string must not be taken for a file name, because
    # the name of that file would contain the password.
    is_file = not re.search(r"://|^(postgres|sqlite)[\w+]*:|\b(password|dbname)=", db)
    try:
        url = URL.create("sqlite", database=db) if is_file else make_url(db)
    except (ArgumentError, ValueError):
        raise InputError("--db takes a file, or a URL like postgresql://user@host/name.") from None
    if url.get_backend_name() in ("postgresql", "postgres"):
        if "@" in f"{url.host}{url.database}":  # the rest of a password, which must not be shown
            raise InputError("Write an @ in the database's password as %40.")
        return url.set(drivername="postgresql+psycopg")
    if url.get_backend_name() != "sqlite":
        raise InputError(f"--db takes SQLite or PostgreSQL, not {url.get_backend_name()}.")
    if url.database in (None, "", ":memory:"):
        raise InputError("--db needs the name of a file.")
    path = os.path.expanduser(url.database or "")  # noqa: PTH111 (Path raises on an unknown ~user)
    return url.set(drivername="sqlite", database=path)


def _engine(url: URL) -> Engine:
    if url.drivername == "sqlite":
        engine = create_engine(url, json_serializer=_json, connect_args={"timeout": PATIENCE})
        event.listen(engine, "connect", lambda raw, _: raw.execute("PRAGMA foreign_keys = ON"))
        return engine
    limits = {"connect_timeout": str(PATIENCE), "tcp_user_timeout": str(PATIENCE * 1000)}
    url = url.set(query={**limits, **url.query, "client_encoding": "utf8"})
    try:
        return create_engine(url, json_serializer=_json, pool_pre_ping=True)
    except ImportError:
        raise InputError("PostgreSQL needs a driver: pip install 'psycopg[binary]'") from None


def _read_only_copy(url: URL) -> Engine:
    """Open a migrated, temporary copy of a SQLite file that cannot be opened where it is.

    An old file must be migrated before it is read, and a file in WAL mode can be read only if
    SQLite can create an index file beside it.
    """
    original, copy = Path(shown(url)).resolve(), Path(tempfile.mkdtemp(), "copy.db")
    engine = create_engine(url, creator=lambda: sqlite3.connect(copy, check_same_thread=False))
    weakref.finalize(engine, shutil.rmtree, copy.parent)
    try:
        with (
            closing(sqlite3.connect(f"{original.as_uri()}?mode=ro", uri=True)) as source,
            closing(sqlite3.connect(copy)) as target,
        ):
            source.backup(target)
    except sqlite3.OperationalError:
        # There is no index file, so no process is writing, and the files can be copied as they are.
        for suffix in ("", "-wal", "-journal"):
            with suppress(FileNotFoundError):
                shutil.copyfile(f"{original}{suffix}", f"{copy}{suffix}")
    _migrate(engine)
    engine.dispose()
    event.listen(engine, "connect", lambda raw, _: raw.execute("PRAGMA query_only = ON"))
    engine.update_execution_options(is_copy=True)
    return engine


def _json(value: object) -> str:
    """Serialise to JSON, replacing lone surrogates, which cannot be encoded as UTF-8."""
    return json.dumps(value, ensure_ascii=False).encode(errors="replace").decode()


def _lock(connection: Connection) -> None:
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql("BEGIN IMMEDIATE")
    else:
        # The idle timeout releases the lock if its holder freezes or loses its network.
        connection.exec_driver_sql(
            f"SET LOCAL lock_timeout = '{PATIENCE}s';"
            "SET LOCAL idle_in_transaction_session_timeout = '60s';"
            f"SELECT pg_advisory_xact_lock({_WRITE_LOCK_KEY})"
        )


def _migrate(engine: Engine) -> None:
    with engine.connect() as connection:
        if engine.dialect.name == "postgresql":
            _require_unicode(connection)
        if _revision(connection) != REVISIONS[-1]:
            from alembic import command
            from alembic.config import Config

            config = Config(attributes={"connection": connection})
            scripts = str(files("torchdissent.migrations"))
            config.set_main_option("script_location", scripts.replace("%", "%%"))
            _lock(connection)  # if several processes start together, only the first one migrates
            _require_no_older_campaign(connection)
            command.upgrade(config, "head")
            connection.commit()
        if engine.dialect.name == "sqlite":
            # WAL mode lets the server read while a campaign writes. The mode is stored in the file,
            # so if the file is busy or read-only now, the next process to open it can set it.
            with suppress(OperationalError):
                connection.exec_driver_sql("PRAGMA journal_mode = WAL")


def _require_no_older_campaign(connection: Connection) -> None:
    """Refuse to migrate under an older release's daemon, which would go on writing old rows."""
    if _revision(connection) in (None, REVISIONS[-1]):
        return
    columns = (Campaign.host, Campaign.pid, Campaign.started_at, Campaign.updated_at)
    for host, pid, *times in connection.execute(select(*columns).filter_by(state="running")):
        if is_alive(host, pid, *times):
            raise InputError(
                f"A campaign of an older release is running on {shown(connection.engine.url)}"
                f" (process {pid} on {host}). Stop it first, so that the database can be upgraded."
            )


def _require_unicode(connection: Connection) -> None:
    # SQL_ASCII, the encoding of the C locale, stores any bytes unchanged, and so can hold UTF-8.
    encoding = connection.scalar(text("SHOW server_encoding"))
    if encoding not in ("UTF8", "SQL_ASCII"):
        raise InputError(
            f"{shown(connection.engine.url)} has the encoding {encoding}, which cannot hold all"
            " text. Create one with: createdb --encoding=UTF8 --locale=C --template=template0 NAME"
        )


def _revision(connection: Connection) -> str | None:
    """Return the schema's revision, or None for an empty database. Refuse one that is not ours."""
    name = shown(connection.engine.url)
    foreign = InputError(f"{name} is another program's database. Name a new one with --db.")
    tables = set(inspect(connection).get_table_names())
    if "alembic_version" not in tables:
        if tables and (connection.dialect.name == "sqlite" or tables & set(Base.metadata.tables)):
            raise foreign
        return None
    revision: str | None = connection.scalar(text("SELECT version_num FROM alembic_version"))
    if revision not in REVISIONS:
        raise InputError(
            f"{name} has schema {revision!r}, from a newer release of torchdissent or from another"
            " program. Upgrade torchdissent, or name another database with --db."
        )
    if not tables >= _TABLES_OF_EVERY_REVISION:  # other programs number their revisions as we do
        raise foreign
    return revision
