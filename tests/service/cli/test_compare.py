import json

import pytest

from fuzzer.case import Case
from fuzzer.jobs import Target
from fuzzer.verdict import Kind
from service.store import ledger
from service.store.database import connect, writing
from tests.service.cli.test_replay import dissent
from tests.written import PLANTED, Writer

pytestmark = pytest.mark.slow

# Both forget the alpha of sub. Only the old one drops a relu, and only the new one breaks add.
OLD, NEW = f"{PLANTED}:ten", f"{PLANTED}:converting"


def case(backend, op):
    w = Writer()
    if op == "relu":
        result = w.call("relu", w.call("tanh", w.input(8)))
    else:
        result = w.call(op, w.input(8), other=w.input(8), alpha=2)
    return Case(w.program(result), Target(backend), Kind.VALUE).to_json()


def test_it_lists_what_was_fixed_what_regressed_and_what_is_in_both(tmp_path, finding):
    engine = connect(str(tmp_path / "dissent.db"))
    with writing(engine) as session:
        for backend, op in [(OLD, "relu"), (OLD, "sub"), (NEW, "add")]:
            ledger.record(session, finding(op, backend=backend, case=case(backend, op)))
        ledger.record(session, finding(backend=NEW, case=case(NEW, "add"), documented="A limit."))
    engine.dispose()
    before = dissent(tmp_path, "list", "--json").stdout
    done = dissent(tmp_path, "compare", "-b", OLD, "-b", NEW, "--json")
    assert (done.returncode, json.loads(done.stdout)) == (
        1,
        dict(fixed=[1], regressed=[3], both=[2]),
    )
    assert dissent(tmp_path, "list", "--json").stdout == before


def test_with_a_time_it_fuzzes_both_first(stage):
    stage.cue("new.fixed")
    backends = "-b", stage.backend("old", bugs=1), "-b", stage.backend("new", bugs=1)
    done = stage.run("compare", *backends, "--time", 6)
    assert {entry["backend"] for entry in stage.journal("fuzz")} == {"old", "new"}
    assert (done.returncode, done.stdout) == (
        0,
        "Fixed: 1\n  #1    low     bug0\nRegressed: 0\nBoth: 0\n",
    )
    stage.cue("new.missing")
    done = stage.run("compare", *backends)
    assert (done.returncode, done.stdout, "its library is missing" in done.stderr) == (
        125,
        "",
        True,
    )


@pytest.mark.parametrize(
    ("backends", "cause"),
    [(["onnx", "ONNX"], "two different backends"), (["onnx", "export"], "Neither backend")],
)
def test_it_does_not_pass_with_nothing_to_compare(tmp_path, backends, cause):
    connect(str(tmp_path / "dissent.db")).dispose()
    done = dissent(tmp_path, "compare", *(f"--backend={backend}" for backend in backends))
    assert (done.returncode, cause in done.stderr) == (2, True)
