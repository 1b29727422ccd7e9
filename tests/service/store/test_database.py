import sqlite3
import subprocess
import sys
from contextlib import closing
from importlib.resources import files

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import select, text

from service.store.database import REVISIONS, NoDatabaseError, connect, shown, writing
from service.store.ledger import record
from service.store.models import Base, Failure
from strategies.errors import InputError


def test_the_migrations_make_the_models(engine):
    with engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Base.metadata) == []


def test_the_listed_revisions_are_those_shipped():
    scripts = ScriptDirectory(str(files("torchdissent.migrations"))).walk_revisions()
    assert tuple(script.revision for script in scripts) == REVISIONS[::-1]


def test_a_database_from_a_newer_release_is_refused(db, engine):
    with writing(engine) as session:
        session.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(InputError, match="newer release"):
        connect(db)
    with engine.connect() as connection:
        assert connection.scalar(text("SELECT version_num FROM alembic_version")) == "9999"


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("CREATE TABLE alembic_version AS SELECT '9999' AS version_num", "newer release"),
        ("CREATE TABLE alembic_version AS SELECT '0001' AS version_num", "another program"),
        ("CREATE TABLE invoices (id)", "another program"),
        (None, "not a database"),
    ],
)
def test_a_refused_file_is_untouched(tmp_path, script, message):
    path = tmp_path / "theirs.db"
    if script:
        with closing(sqlite3.connect(path)) as connection:
            connection.executescript(script)
    else:
        path.write_text("Some notes, and no database.\n" * 10)
    before = path.read_bytes()
    with pytest.raises(InputError, match=message):
        connect(str(path))
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (before, [path])


def test_processes_that_start_together_migrate_once(db):
    code = (
        "import sys, alembic.command, service.store.database as database;"
        "print(flush=True); input(); database.connect(sys.argv[1])"
    )
    pipes = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE, bufsize=0)
    processes = [subprocess.Popen([sys.executable, "-c", code, db], **pipes) for _ in range(2)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        process.stdin.write(b"\n")
    assert [process.communicate()[1] for process in processes] == [b""] * 2


@pytest.mark.parametrize("typed", ["~/a?b #%20.db", " {}/a?b #%20.db ", "sqlite:///{}/plain.db"])
def test_a_file_is_named_as_people_type_it(tmp_path, monkeypatch, typed):
    monkeypatch.setenv("HOME", str(tmp_path))
    with pytest.raises(NoDatabaseError):
        connect(typed.format(tmp_path), create=False)
    assert list(tmp_path.iterdir()) == []
    engine = connect(typed.format(tmp_path))
    assert [str(path) for path in tmp_path.iterdir()] == [shown(engine.url)]
    assert shown(engine.url).endswith(typed.strip().rpartition("/")[2])


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:hunter2@/name?host={}",
        "postgres://me@/name?password=hunter2&host={}",
        "postgresql://me:p@hunter2@/name?host={}",
        "postgresql://me:hunter2@:port/name?host={}",
        "postgresql://me:hunter2/name?host={}",
        "postgresql:/me:hunter2@/name?host={}",
        "host={} user=me password=hunter2",
        "mysql://me:hunter2@/name?unix_socket={}",
    ],
)
def test_a_password_stays_out_of_errors(tmp_path, monkeypatch, url):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError) as refusal:
        connect(url.format(tmp_path))  # no server listens in that folder
    assert "hunter2" not in str(refusal.value)
    assert "\n" not in str(refusal.value)


def test_postgresql_in_the_c_locale_holds_any_text_and_latin1_is_refused(postgres, finding):
    engine = connect(postgres.encoded_database("SQL_ASCII"))
    with writing(engine) as session:
        record(session, finding(title="flip → tanh", needs=("dim=…",)))
    with writing(engine) as session:
        failure = session.scalars(select(Failure)).one()
        assert (failure.title, failure.evidence.needs) == ("flip → tanh", ["dim=…"])
    engine.dispose()
    with pytest.raises(InputError, match=r"encoding LATIN1.*createdb --encoding=UTF8"):
        connect(postgres.encoded_database("LATIN1"))
