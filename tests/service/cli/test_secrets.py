"""Only what is known to be harmless is stored or shown."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from fuzzer.triggers.trigger import Trigger
from service.store.database import connect
from strategies.errors import InputError
from tests.service.cli.test_false_passes import BACKEND, MODEL
from tests.service.cli.test_replay import dissent

pytestmark = pytest.mark.slow

RELEASED = Path(__file__).parents[2] / "released"
SECRETS = ("TRITON_KEY_MATERIAL", "TRITON_API_PASS", "TORCHINDUCTOR_REDIS_HOST", "PYTORCH_INDEX")
FORMATS = ("text", "case", "py", "short", "pytest", "md")


def shown(folder, id):
    done = [dissent(folder, "show", id, "--format", each) for each in FORMATS]
    assert all(each.stdout for each in done), done
    return dict(zip(FORMATS, (each.stdout for each in done), strict=True))


def test_a_secret_is_named_and_never_kept(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(BACKEND)
    (tmp_path / "model.py").write_text(MODEL.format("torch.sinh(x.double())", "y"))
    with monkeypatch.context() as patch:
        for name in SECRETS:
            patch.setenv(name, "hunter2")
        done = dissent(tmp_path, "check", "model.py", "-b", "mine.py:run", "--shrink")
    texts = shown(tmp_path, 1)
    assert "hunter2" not in "".join([done.stdout, done.stderr, *texts.values()])
    assert not any(b"hunter2" in file.read_bytes() for file in tmp_path.glob("dissent.db*"))
    assert str(tmp_path) not in texts["md"]
    script = subprocess.run([sys.executable, "-c", texts["py"]], capture_output=True, text=True)
    assert (script.returncode, any(x in script.stdout + script.stderr for x in SECRETS)) == (
        125,
        True,
    )
    retest = dissent(tmp_path, "retest", "-b", "mine.py:run")
    assert "still open" in retest.stdout


@pytest.fixture
def old(tmp_path):
    """A connection to a database as release 0.2.0 left it."""
    copy = shutil.copy(RELEASED / "0.2.0/dissent.db", tmp_path)
    with closing(sqlite3.connect(copy, isolation_level=None)) as connection:
        yield connection


def test_what_an_earlier_release_stored_is_removed(old, tmp_path):
    script, environment = old.execute(
        "SELECT script, environment FROM evidence WHERE failure_id = 5"
    ).fetchone()
    environment = json.loads(environment) | {"variables": "TVM_KEY_MATERIAL=hunter2"}
    script = f'import os\nos.environ.setdefault("TVM_KEY_MATERIAL", "hunter2")\n{script}'
    update = "UPDATE evidence SET script = ?, environment = ? WHERE failure_id = 5"
    old.execute(update, (script, json.dumps(environment)))
    texts = "".join(shown(tmp_path, 5).values())
    assert "hunter2" not in texts and "TVM_KEY_MATERIAL" in texts


def test_a_database_is_not_migrated_under_a_running_campaign(old, tmp_path):
    times = "started_at = datetime('now', '+1 minute'), updated_at = datetime('now')"
    update = f"UPDATE campaigns SET state = 'running', host = ?, pid = ?, {times}"
    old.execute(update, (os.uname().nodename, os.getpid()))
    with pytest.raises(InputError, match="older release is running"):
        connect(str(tmp_path / "dissent.db"))
    assert old.execute("SELECT * FROM alembic_version").fetchall() == [("0003",)]


def test_triggers_that_the_first_release_wrote_into_a_newer_database_are_converted(old, tmp_path):
    first = shutil.copy(RELEASED / "0.1.0/dissent.db", tmp_path / "first.db")
    with closing(sqlite3.connect(first)) as connection:
        (text,) = connection.execute("SELECT text FROM triggers").fetchone()
    old.execute("UPDATE triggers SET text = ? WHERE id = 1", (text,))
    connect(str(tmp_path / "dissent.db")).dispose()
    assert Trigger.from_json(
        old.execute("SELECT text FROM triggers WHERE id = 1").fetchone()[0]
    ).calls
