import json
import shutil
from pathlib import Path

import pytest
from sqlalchemy.orm import Session
from typer.testing import CliRunner

from fuzzer.triggers.symptom import Symptom
from fuzzer.triggers.trigger import CallPattern, Trigger
from fuzzer.verdict import Kind
from service.cli.app import app_for
from service.store import ledger, queries, triage
from service.store.database import connect, writing
from service.store.models import Status
from service.store.records import records
from service.web.server import serving
from strategies.errors import InputError

RELEASED = Path(__file__).parents[2] / "released"


@pytest.fixture
def bug(finding):
    def bug(op, **changes):
        trigger = Trigger(Symptom(Kind.VALUE), (CallPattern(op),)).to_json()
        return finding(op, **{"trigger": trigger} | changes)

    return bug


@pytest.fixture
def dissent(db):
    def run(*arguments):
        arguments = [*map(str, arguments), "--db", db, "--json"]
        done = CliRunner().invoke(app_for(arguments), arguments, catch_exceptions=False)
        return json.loads(done.stdout)

    return run


@pytest.fixture
def theirs(tmp_path, bug):
    engine = connect(str(tmp_path / "theirs.db"))
    with writing(engine) as session:
        sin, cos, tan, exp = (
            queries.stored(session, ledger.record(session, bug(op))[0])
            for op in ("sin", "cos", "tan", "exp")
        )
        triage.annotate(sin, "their note")
        triage.link(sin, "https://example.com/1")
        triage.set_status(session, sin, Status.FIXED)
        triage.set_status(session, cos, Status.IGNORED)
        triage.merge(session, tan, exp.id)
    yield engine
    engine.dispose()


def stored(engine):
    with Session(engine) as session:
        return list(records(session))


@pytest.mark.parametrize("how", ["file", "server"])
def test_two_peoples_triage_is_joined_once(dissent, engine, theirs, bug, how):
    with writing(engine) as session:
        ledger.record(session, bug("cos"))
        mine = queries.stored(session, ledger.record(session, bug("sin"))[0])
        triage.annotate(mine, "my note")
        triage.set_status(session, mine, Status.IGNORED)
    with serving(theirs, port=0) as url:
        source = url if how == "server" else theirs.url.database
        assert dissent("import", source) == {"new": 2, "known": 2}
        cos, sin, tan, exp = joined = stored(engine)
        assert dissent("import", source) == {"new": 0, "known": 4}
    assert stored(engine) == joined
    assert (sin.status, sin.note) == ("ignored", "my note\n\ntheir note")
    assert (sin.upstream, cos.status) == ("https://example.com/1", "ignored")
    assert (tan.duplicate_of, exp.status) == (exp.id, "open")


def test_nothing_changes_if_a_source_is_bad(dissent, engine, theirs, tmp_path, bug):
    (tmp_path / "cut.json").write_text('{"format": 2')
    with pytest.raises(InputError, match="cut short"):
        dissent("import", theirs.url.database, tmp_path / "cut.json")
    with writing(theirs) as session:
        ledger.record(session, bug("erf", trigger="{}"))
    with pytest.raises(InputError, match="triggers is damaged"):
        dissent("import", theirs.url.database)
    assert stored(engine) == []


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_an_old_database_is_taken_whole_and_left_as_it_was(dissent, tmp_path, release):
    copy = Path(shutil.copy(RELEASED / release / "dissent.db", tmp_path / "old.db"))
    dissent("import", copy)
    assert copy.read_bytes() == (RELEASED / release / "dissent.db").read_bytes()
    then = json.loads((RELEASED / release / "list.json").read_text())
    assert [(x["title"], x["status"]) for x in dissent("list")] == [
        (x["title"], x["status"]) for x in then
    ]


def test_a_case_is_filed_once_and_its_backend_is_not_loaded(dissent, tmp_path):
    (tmp_path / "mine.py").write_text(f"open({str(tmp_path / 'loaded')!r}, 'w')")
    case = json.loads(next(RELEASED.glob("0.2.0/cases/*.json")).read_text())
    (tmp_path / "a.json").write_text(json.dumps(case | {"backend": f"{tmp_path}/mine.py:run"}))
    assert dissent("import", tmp_path / "a.json", tmp_path / "a.json") == {"new": 1, "known": 1}
    assert not (tmp_path / "loaded").exists()


def test_a_backend_that_is_a_file_is_found_from_another_folder(dissent, engine, bug, tmp_path):
    for name in ("mine.py", "other.py"):
        (tmp_path / name).touch()
    here = f"{tmp_path}/mine.py:run"
    with writing(engine) as session:
        ledger.record(session, bug("sin", backend="/on/another/machine/mine.py:run"))
        assert ledger.record(session, bug("sin", backend=here)) == (1, False)
        assert {each.failure for each in ledger.known(session, here)} == {1}
    assert [each["id"] for each in dissent("list", "-b", here)] == [1]
    assert dissent("list", "-b", f"{tmp_path}/other.py:run") == []
