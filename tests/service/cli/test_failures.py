"""The commands that read and triage stored failures."""

import json
import sqlite3
import sys
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest

from service.cli.app import main
from service.store import database
from service.store.ledger import record

pytestmark = pytest.mark.parametrize("db", ["sqlite"], indirect=True)
MARKUP = "[bold]x[/nope]\x1b[2J\n:smile:"


@pytest.fixture
def dissent(db, engine, finding, monkeypatch, capsys):
    """Runs the command on three failures. The last did not shrink, and its texts hold markup."""
    with database.writing(engine) as session:
        record(session, finding("conv2d", script="print('…')\n"))
        record(session, finding("conv2d", backend="onnx"))
        texts = dict.fromkeys(("title", "source", "stage", "version"), MARKUP)
        record(session, finding("sort", backend="/my dir/b.py:run", minimized=False, **texts))
    monkeypatch.setenv("DISSENT_DB", db)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["dissent", *arguments])
        with pytest.raises(SystemExit) as exit:
            main()
        out, err = capsys.readouterr()
        return SimpleNamespace(code=exit.value.code, out=out, err=err)

    return run


def listed(dissent, *filters, field="id"):
    return [item[field] for item in json.loads(dissent("list", "--json", *filters).out)]


def test_list_gives_a_line_to_each_failure_and_marks_what_did_not_shrink(dissent):
    _, third, second, _ = dissent("list").out.splitlines()
    assert third.endswith(r"[bold]x[/nope]\x1b[2J\n:smile:  (not minimized)")
    assert " ".join(second.split()) == "2 medium onnx value open 1 conv2d: wrong values"
    assert listed(dissent, field="minimized") == [False, True, True]


def test_list_takes_names_as_people_type_them(dissent):
    assert listed(dissent, "--op", "nn.Conv2d", "--kind", "Value", "--status", "OPEN") == [2, 1]
    assert listed(dissent, "-b", "TVM_FX") == [1]
    assert listed(dissent, "-b", "/my dir/b.py:run") == [3]
    assert listed(dissent, "-b", "inductor") == []


def test_reading_creates_no_database(dissent, tmp_path):
    typo = str(tmp_path / "typo.db")
    result = dissent("list", "--json", "--db", typo)
    assert (result.code, result.out) == (0, "[]\n")
    assert typo in result.err
    assert "dissent fuzz" in result.err
    for command in ("show", "ignore", "reopen"):
        assert dissent(command, "1", "--db", typo).code == 2
    assert not Path(typo).exists()


def test_bad_input_gets_one_line_and_changes_nothing(dissent):
    for arguments, cause in {
        ("list", "-b", "onx"): "Did you mean onnx",
        ("list", "--status", "fixd"): "Did you mean fixed",
        ("list", "--db", __file__): "not a database",
        ("show", str(2**64)): "dissent list",
        ("ignore", "1", "9"): "no failure 9",
        ("merge", "1", "2", "--into", "2"): "itself",
        ("note", "1"): "Give a note",
        ("note", "1", "caf\udce9"): "U+DCE9",
        ("note", "1", "text", "--upstream", "tracker/1"): "https://",
    }.items():
        result = dissent(*arguments)
        assert (result.code, result.out, result.err.count("\n")) == (2, "", 1), arguments
        assert cause in result.err
    assert listed(dissent, field="status") == ["open"] * 3
    assert "noted" not in dissent("show", "1").out


def test_a_locked_database_gets_one_line(dissent, db, monkeypatch):
    monkeypatch.setattr(database, "PATIENCE", 0)
    with closing(sqlite3.connect(db)) as other:
        other.execute("BEGIN IMMEDIATE")
        result = dissent("ignore", "1")
    assert (result.code, result.err) == (
        2,
        f"error: Cannot use the database {db}: database is locked\n",
    )


def test_show_prints_the_failure_and_how_to_replay_it(dissent):
    text = dissent("show", "1").out
    for part in ("1: conv2d: wrong values", "onnx (2)", "return x.conv2d()", "-1.0", "2.13.0"):
        assert part in text
    text = dissent("show", "3").out
    assert "dissent replay 3 -b '/my dir/b.py:run'" in text
    assert "\x1b" not in text


def test_show_prints_files_exactly(dissent, finding):
    assert dissent("show", "1", "--format", "py").out == "print('…')\n"
    assert dissent("show", "1", "--format", "case").out == finding("conv2d").case
    assert dissent("show", "1", "--format", "md").out.startswith("# `from_fx`: `conv2d: wrong")


def test_a_merged_id_stands_for_its_target_until_it_is_reopened(dissent):
    dissent("merge", "2", "3", "--into", "1")
    assert listed(dissent, field="occurrences") == [3]
    result = dissent("show", "2", "--format", "py")
    assert (result.out, result.err) == ("print('…')\n", "Failure 2 is merged into 1.\n")
    assert dissent("ignore", "2", "--note", "by design").out == "Failure 1 is ignored.\n"
    assert "note      by design" in dissent("show", "1").out
    dissent("reopen", "2")
    assert listed(dissent, field="status") == ["open", "ignored"]


def test_a_note_needs_no_quotes_and_can_be_cleared(dissent):
    dissent("note", "1", "see", "the", "tracker", "--upstream", "https://example.test/1")
    assert "note      see the tracker" in dissent("show", "1").out
    dissent("note", "1", "")
    text = dissent("show", "1").out
    assert "note      " not in text
    assert "upstream  https://example.test/1" in text
