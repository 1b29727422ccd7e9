"""The commands that read and triage stored failures."""

import ast
import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest

from fuzzer.findings import ScriptStatus
from fuzzer.verdict import Kind, Outcome, Verdict
from service.cli.app import main
from service.store import database
from service.store.ledger import record

pytestmark = pytest.mark.parametrize("db", ["sqlite"], indirect=True)
MARKUP = "[bold]x[/nope]\x1b[2J\n:smile:"
RELEASED = Path(__file__).parents[2] / "released/0.1.0/dissent.db"
COMMAND = [sys.executable, "-m", "torchdissent"]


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
    _, _, second, third = dissent("list").out.splitlines()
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
        ("prioritize", "1", "9", "--to", "high"): "no failure 9",
        ("fuzz", "--min-priority", "high"): "Add --fail-on-new",
        ("note", "1"): "Give a note",
        ("note", "1", "caf\udce9"): "U+DCE9",
        ("note", "1", "text", "--upstream", "tracker/1"): "https://",
    }.items():
        result = dissent(*arguments)
        assert (result.code, result.out, result.err.count("\n")) == (2, "", 1), arguments
        assert cause in result.err
    assert listed(dissent, field="status") == ["open"] * 3
    assert listed(dissent, field="priority") == ["medium"] * 3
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


def test_show_names_the_locations_siblings_and_related_failures(dissent, engine, finding):
    with database.writing(engine) as session:
        where = ("a.py:1 convert", "b.py:2 lower")
        record(session, finding("conv2d", identity="other", trigger="{}", locations=where))
    text = dissent("show", "4").out
    assert "  location  a.py:1 convert\n            b.py:2 lower\n" in text
    assert "also on   onnx (2)" in text and "Related\n  #1  conv2d" in text
    assert "same bug  onnx (2)" in dissent("show", "1").out
    assert listed(dissent, field="location")[:2] == ["a.py:1 convert", None]


SHORT = "import torch\n\n\nclass Model:\n    pass\n\n\nassert torch.ones(1) == 2\n"


def test_the_short_form_is_shown_if_there_is_one(dissent, engine, finding):
    with database.writing(engine) as session:
        record(session, finding("relu", short=SHORT, script_status=ScriptStatus.VERIFIED))
    shown = dissent("show", "4", "--format", "short")
    assert (shown.out, shown.err) == (SHORT, "")
    assert SHORT in dissent("show", "4").out and "verified" in dissent("show", "4").out
    assert "    assert torch.ones(1) == 2" in dissent("show", "4", "--format", "pytest").out
    fallback = dissent("show", "1", "--format", "short")
    assert fallback.out == "print('…')\n" and "no short reproducer" in fallback.err


def test_export_writes_a_test_for_each_listed_failure(dissent, engine, finding, tmp_path):
    with database.writing(engine) as session:
        record(session, finding("relu", script_status=ScriptStatus.DID_NOT_FAIL))
    folder = tmp_path / "new" / "tests"
    done = dissent("export", "-b", "tvm-fx", "--out", str(folder))
    assert (done.code, done.err) == (0, "#4 does not reproduce alone, so its test may pass.\n")
    assert {path.name: path.read_text(encoding="utf-8") for path in folder.iterdir()} == {
        f"test_failure_{id}.py": dissent("show", id, "--format", "pytest").out for id in "14"
    }
    refused = dissent("export", "--out", str(folder / "test_failure_1.py"))
    assert refused.code == 2 and refused.err.startswith("error: Cannot write")


def test_a_title_stays_text_in_a_test(dissent):
    (*_, test) = ast.parse(dissent("show", "3", "--format", "pytest").out).body
    assert ast.get_docstring(test) == " ".join(MARKUP.split())


def test_show_prints_files_exactly(dissent, finding):
    assert dissent("show", "1", "--format", "py").out == "print('…')\n"
    assert dissent("show", "1", "--format", "case").out == finding("conv2d").case
    assert dissent("show", "1", "--format", "md").out.startswith("# [`from_fx`] conv2d: wrong")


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


def test_the_table_puts_priority_first_and_json_stays_newest_first(dissent):
    def table(*options):
        return [line.split()[0] for line in dissent("list", *options).out.splitlines()[1:]]

    assert dissent("prioritize", "#1", "--to", "High").out == "Failure 1 has high priority.\n"
    dissent("prioritize", "3", "--to", "low")
    assert (table(), table("--sort", "newest")) == (["1", "2", "3"], ["3", "2", "1"])
    assert (listed(dissent), listed(dissent, "--sort", "priority")) == ([3, 2, 1], [1, 2, 3])
    assert listed(dissent, "--priority", "low") == [3]
    assert dissent("list", "--limit", "1").out.endswith("\nand 2 more: 1 medium, 1 low\n")
    assert "high. Set by a user, in place of medium." in dissent("show", "1").out
    dissent("prioritize", "1", "3", "--to", "auto")
    assert table() == ["1", "2", "3"]


def test_list_filters_by_whole_parts_of_a_version(dissent, engine, finding):
    with database.writing(engine) as session:
        for op, version in {"abs": "tvm 0.2.1", "neg": "tvm 0.27.0.post1 (build 1d3)"}.items():
            record(session, finding(op, version=version))
    for part, ids in {"0.27": [5], "0.2": [4], "TVM": [5, 4], "1d3": [5], "27": []}.items():
        assert listed(dissent, "--backend-version", part) == ids, part


def test_an_id_is_taken_as_a_campaign_prints_it(dissent):
    assert dissent("show", "#3") == dissent("show", "3")
    assert dissent("merge", "#2", "--into", "#1").out == "Failure 2 is merged into 1.\n"


def test_colours_are_dropped_and_other_control_characters_written_out(dissent, engine, finding):
    text = "\x1b[96m\x1b[Kcyan\x1b[0m\x07\r\x9b\u202e"
    error = Verdict(Outcome.FAIL, Kind.ERROR, text, site=text, log=text)
    texts = dict.fromkeys(("title", "source", "script", "stage", "priority_reason"), text)
    with database.writing(engine) as session:
        record(session, finding("abs", verdict=error, needs=(text,), **texts))
    for arguments in [("list",), ("show", "4"), ("show", "4", "--format", "md"), ("replay", text)]:
        result = dissent(*arguments)
        shown = result.out + result.err
        assert r"cyan\x07" in shown, arguments
        assert shown.replace("\n", "").isprintable() and "[96m" not in shown, arguments


def test_a_terminal_that_is_not_utf8_gets_substitutes(db, engine, finding):
    with database.writing(engine) as session:
        record(session, finding(title="flip → café(dim=…)"))
    ascii_only = os.environ | {"PYTHONIOENCODING": "ascii"}
    printed = subprocess.check_output([*COMMAND, "list", "--db", db], env=ascii_only)
    assert printed.endswith(rb"flip -> caf\xe9(dim=...)" + b"\n")


def test_a_damaged_database_gets_one_line(dissent, db, engine, tmp_path):
    with closing(sqlite3.connect(db)) as connection:
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        (size,) = connection.execute("PRAGMA page_size").fetchone()
        (root,) = connection.execute(
            "SELECT rootpage FROM sqlite_master WHERE name = 'evidence'"
        ).fetchone()
    whole, start = Path(db).read_bytes(), (root - 1) * size
    for name, damaged in {
        "header": whole[:start] + bytes(size) + whole[start + size :],
        "rows": whole[: start + size // 2] + bytes(size // 2) + whole[start + size :],
        "value": whole.replace(b'{"outcome"', b'?"outcome"'),
        "cut": whole[:start],
    }.items():
        (tmp_path / name).write_bytes(damaged)
        result = dissent("show", "1", "--db", str(tmp_path / name))
        assert (result.code, result.err.count("\n")) == (2, 1), name
        assert "damaged" in result.err or "malformed" in result.err


def test_an_old_database_in_a_read_only_folder_is_listed_and_left_alone(db, tmp_path):
    folder = tmp_path / "archive"
    folder.mkdir()
    old = Path(shutil.copy(RELEASED, folder))
    old.chmod(0o444)
    folder.chmod(0o555)
    # Root may write anywhere, unless it gives up that capability.
    limited = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    listing, ignoring = (
        subprocess.run([*limited, *COMMAND, *words, "--db", old], capture_output=True, text=True)
        for words in (["list"], ["ignore", "1"])
    )
    folder.chmod(0o755)
    assert (listing.returncode, "celu(alpha=…)" in listing.stdout) == (0, True)
    assert (ignoring.returncode, "readonly" in ignoring.stderr) == (2, True)
    assert (list(folder.iterdir()), old.read_bytes()) == ([old], RELEASED.read_bytes())
