import json
import shlex

import pytest

from fuzzer.jobs import BuildInfo
from fuzzer.results import Retested
from fuzzer.sandbox.variables import HIDDEN, described
from fuzzer.verdict import Outcome, Verdict
from service.store import ledger, queries, triage
from service.store.database import connect, writing


@pytest.fixture
def store(stage, finding):
    def store(*backends, **changes):
        engine = connect(str(stage.folder / "dissent.db"))
        with writing(engine) as session:
            for backend in backends:
                ledger.record(session, finding(backend=backend, **changes))
        engine.dispose()

    return store


def statuses(done):
    return [(row["id"], row["status"], row["version"]) for row in json.loads(done.stdout)]


def test_a_failure_is_fixed_and_regresses(stage, store):
    store(stage.backend("a"), stage.backend("b"))
    stage.cue("fixed")
    done = stage.run("retest", "#1", "-b", stage.backend("a"), "--json")
    assert (done.returncode, statuses(done)) == (0, [(1, "fixed", "1")])
    stage.uncue("fixed")
    stage.cue("version", "2")
    done = stage.run("retest", "-b", stage.backend("a"), "-b", stage.backend("b"), "--json")
    assert statuses(done) == [(1, "regressed", "2"), (2, "open", "2")]


def test_a_failure_that_comes_and_goes_must_pass_many_times(stage, store):
    store(stage.backend(), rate=0.5)
    stage.cue("fixed")
    assert "#1  pass, now fixed" in stage.run("retest", 1, "-b", stage.backend()).stdout
    assert len(stage.journal("retest")) == 7  # 0.5 ** 7 < 1%


def test_code_that_the_database_names_is_not_loaded(stage, store):
    folder = stage.folder / "it's $(here)"
    folder.mkdir()
    (folder / "backend.py").touch()
    store(f"{folder}/backend.py:run")
    assert stage.run("retest").returncode == 125
    done = stage.run("retest", 1)
    assert done.returncode == 2
    assert not (folder / "journal").exists()
    _, *arguments = shlex.split(done.stderr.partition("trust it: ")[2])
    assert "#1  fail, still open" in stage.run(*arguments).stdout


def test_another_backend_cannot_change_the_status(stage, store):
    store("tvm-fx")
    done = stage.run("retest", 1, "-b", "onnx")
    assert (done.returncode, "dissent replay 1 -b onnx" in done.stderr) == (2, True)


def test_a_backend_that_cannot_run_leaves_the_status(stage, store):
    store(stage.backend())
    stage.cue("missing")
    done = stage.run("retest", "-b", stage.backend(), "--json")
    assert (done.returncode, statuses(done)) == (125, [])
    assert "its library is missing" in done.stderr


def test_another_file_cannot_close_a_failure_whose_own_is_still_there(stage, store):
    store(stage.backend())
    (stage.folder / "other").mkdir()
    (stage.folder / "other/backend.py").touch()
    done = stage.run("retest", 1, "-b", "other/backend.py:a")
    assert (done.returncode, "still there" in done.stderr) == (2, True)


def build(version, variables):
    return BuildInfo("tvm-fx", version, described(variables))


def retested(engine, outcome, on):
    with writing(engine) as session:
        return ledger.retested(session, 1, Retested(Verdict(outcome)), on).failure.status


def test_a_value_that_is_not_recorded_must_be_the_same(engine, finding, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    builds = {}
    for value in ("fast", "precise"):
        monkeypatch.setenv("TVM_MODE", value)
        builds[value] = build("2", {"TVM_MODE": HIDDEN})
    with writing(engine) as session:
        ledger.record(session, finding(environment=builds["fast"].environment))
    assert retested(engine, Outcome.PASS, builds["precise"]) == "open"
    assert retested(engine, Outcome.PASS, builds["fast"]) == "fixed"


def test_the_conditions_of_a_merged_failure_count(engine, finding):
    with writing(engine) as session:
        ledger.record(session, finding("abs", environment=described({})))
        ledger.record(session, finding("neg", environment=described({"TVM_FAST": "1"})))
        triage.merge(session, queries.stored(session, 2), 1)
    assert retested(engine, Outcome.PASS, build("2", {})) == "open"


def test_a_regression_brings_its_own_conditions(engine, finding):
    with writing(engine) as session:
        ledger.record(session, finding(environment=described({})))
    assert retested(engine, Outcome.PASS, build("2", {})) == "fixed"
    assert retested(engine, Outcome.FAIL, build("2", {"TVM_FAST": "1"})) == "regressed"
    assert retested(engine, Outcome.PASS, build("3", {})) == "regressed"
