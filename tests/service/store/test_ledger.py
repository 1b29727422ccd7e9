from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from fuzzer.findings import Sighting
from fuzzer.jobs import BuildInfo, Known
from fuzzer.results import Retested
from fuzzer.verdict import Kind, Outcome, Verdict
from service.store import ledger
from service.store.database import writing
from service.store.models import Event, Failure, Status, Trigger

PASSES = Verdict(Outcome.PASS)
FAILS = Verdict(Outcome.FAIL, Kind.VALUE)


@pytest.fixture
def session(engine):
    with writing(engine) as session:
        yield session


def stored(session, failure_id=1):
    session.flush()
    session.expire_all()
    return session.get_one(Failure, failure_id)


def history(session):
    return [event.what for event in stored(session).history]


def test_one_identity_on_one_backend_is_one_failure(session, finding):
    assert ledger.record(session, finding("abs")) == (1, True)
    assert ledger.record(session, finding("abs", trigger="another")) == (1, False)
    assert ledger.record(session, finding("abs", identity="abs(out=)", trigger="out")) == (2, True)
    assert ledger.record(session, finding("abs", backend="onnx")) == (3, True)
    neg = finding("neg")
    ledger.add_sightings(session, neg.backend, [Sighting(neg.trigger, neg.identity, "", "")], 1)
    assert ledger.record(session, neg) == (1, False)
    assert stored(session).occurrences == 3
    assert [known.failure for known in ledger.known(session, "tvm-fx")] == [1, 1, 2, 1]


def test_the_smallest_minimized_case_is_kept(session, finding):
    for case, size, minimized, kept in [
        ("rough", 5, False, "rough"),
        ("minimized", 20, True, "minimized"),
        ("small but rough", 1, False, "minimized"),
        ("equal", 20, True, "minimized"),
        ("smaller", 19, True, "smaller"),
    ]:
        ledger.record(session, finding(case=case, size=size, minimized=minimized, ops=(case, "x")))
        failure = stored(session)
        assert failure.evidence.case == kept
        assert {tag.name for tag in failure.tags if tag.facet == "op"} == {kept, "x"}


def test_a_documented_limit_is_ignored_with_its_reason(session, finding):
    ledger.record(session, finding(documented="int64 runs as int32"))
    assert (stored(session).status, stored(session).note) == ("ignored", "int64 runs as int32")
    assert len(ledger.known(session, "tvm-fx")) == 1


def test_life_cycle(session, finding):
    ledger.record(session, finding())
    for verdict, version, status in [
        (FAILS, "2", "open"),
        (Verdict(Outcome.UNSUPPORTED), "3", "open"),
        (PASSES, "4", "fixed"),
        (Verdict(Outcome.UNDEFINED), "5", "fixed"),
        (FAILS, "6", "regressed"),
    ]:
        failure, *_ = ledger.retested(session, 1, Retested(verdict), BuildInfo("", version, {}))
        assert (failure.status, failure.version) == (status, version)
        assert bool(ledger.known(session, "tvm-fx")) == (status != "fixed")
    assert history(session) == ["found", "retested", "retested", "fixed", "retested", "regressed"]
    assert stored(session).history[3].detail == "passes on 4, after 3"


def test_a_fixed_failure_met_again_regresses_with_the_case_that_fails(session, finding):
    ledger.record(session, finding())
    ledger.retested(session, 1, Retested(PASSES), BuildInfo("", "2", {}))
    assert ledger.record(session, finding(case="larger", size=99, version="3")) == (1, False)
    failure = stored(session)
    assert (failure.status, failure.evidence.case, failure.version) == ("regressed", "larger", "3")


def test_a_merged_failure_counts_for_its_target(session, finding):
    ledger.record(session, finding("abs"))
    ledger.record(session, finding("neg", trigger="neg"))
    merged = stored(session, 2)
    merged.status, merged.duplicate_of = Status.DUPLICATE, 1
    assert ledger.record(session, finding("neg", trigger="neg")) == (1, False)
    ledger.recur(session, {2: 5})
    assert stored(session).occurrences == 7
    assert Known(1, "neg") in ledger.known(session, "tvm-fx")


def test_triggers_and_history_are_bounded(session, finding, monkeypatch):
    monkeypatch.setattr(ledger, "MAX_TRIGGERS", 3)
    monkeypatch.setattr(ledger, "MAX_ROUTINE_EVENTS", 4)
    for number in range(10):
        ledger.record(session, finding(trigger=str(number)))
    assert session.scalar(select(func.count(Trigger.id))) == 3
    assert history(session) == ["found"] + ["seen"] * 4
    assert stored(session).occurrences == 10


def test_any_text_from_a_backend_can_be_stored(session, finding):
    verdict = Verdict(Outcome.FAIL, Kind.CRASH, log="\0\udcff")
    ledger.record(session, finding(title="a\0b\udcff", identity="x" * 10_000, verdict=verdict))
    assert stored(session).title == "a?b?"
    assert stored(session).evidence.verdict["log"] == "\0?"


def test_racing_writers_make_one_failure_and_lose_no_count(engine, finding):
    def write(number):
        with writing(engine) as session:
            return ledger.record(session, finding(trigger=str(number)))

    with ThreadPoolExecutor(4) as threads:
        answers = list(threads.map(write, range(12)))
    assert sorted(answers) == [(1, False)] * 11 + [(1, True)]
    with Session(engine) as session:
        assert stored(session).occurrences == 12
        assert session.scalar(select(func.count()).where(Event.what == "found")) == 1


@pytest.mark.parametrize(
    ("version", "here", "doubt"),
    [
        ("1.0", {}, "on the build on which it failed"),
        ("2", {"variables": "none"}, "TVM_FAST_MATH was 1 and is unset"),
        ("2", {"cpu": "Some CPU (AVX2)"}, "had AVX512 vectors"),
        ("2", {}, None),
    ],
)
def test_a_pass_closes_only_on_another_build_under_the_same_conditions(
    session, finding, version, here, doubt
):
    there = {"variables": "TVM_FAST_MATH=1", "cpu": "Some CPU (AVX512)"}
    ledger.record(session, finding(environment=there))
    done = ledger.retested(session, 1, Retested(PASSES), BuildInfo("", version, there | here))
    assert done.failure.status == ("open" if doubt else "fixed")
    assert doubt in done.doubt if doubt else done.doubt is None


def test_an_ignored_failure_stays_ignored(session, finding):
    ledger.record(session, finding(documented="A limit."))
    ledger.retested(session, 1, Retested(PASSES), BuildInfo("", "2", {}))
    ledger.record(session, finding())
    assert stored(session).status == "ignored"
