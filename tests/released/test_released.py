"""Each folder here was written by the release that names it, and is never edited."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from fuzzer.case import read_case
from fuzzer.observation.observe import EAGER, observe
from fuzzer.oracle.reference import Reference
from fuzzer.subject import Subject
from fuzzer.triggers.trigger import Trigger
from service.report import draft
from service.store import ledger, queries
from service.store.database import connect
from service.store.detail import detail
from service.store.models import Failure, Queued, Status
from strategies.catalogue.declarations import catalogue
from strategies.eager.trace import trace
from strategies.source.render import source

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/dissent.db"))
CASES = [case for release in RELEASES for case in sorted(release.glob("cases/*.json"))]


@pytest.fixture(params=RELEASES, ids=lambda release: release.name)
def release(request):
    return request.param


@pytest.fixture
def db(release, tmp_path):
    return str(shutil.copy(release / "dissent.db", tmp_path))


@pytest.fixture
def session(db):
    engine = connect(db)
    with Session(engine) as session:
        yield session
    engine.dispose()


def assert_computes(case, written):
    """Today's source of the case gives what the source that was written beside it gives."""
    today = observe(Subject(source(read_case(case).program)), None)
    assert Reference(Subject(written)).judge(today, EAGER.traits).outcome == "pass"


def test_the_first_release_is_here():
    assert RELEASES[0].name == "0.1.0" and CASES


def test_its_failures_are_listed_as_they_were(release, db):
    command = [sys.executable, "-m", "torchdissent", "list", "--json", "--db", db]
    listed = json.loads(subprocess.check_output(command))
    for then, now in zip(json.loads((release / "list.json").read_text()), listed, strict=True):
        assert then.items() <= now.items()


def test_each_failure_opens_whole(session):
    failures = session.scalars(select(Failure)).all()
    assert {failure.status for failure in failures} >= {Status.IGNORED, Status.DUPLICATE}
    for failure in failures:
        shown = detail(session, failure)
        assert shown.history and shown.title in draft(shown, failure.evidence)
        assert_computes(failure.evidence.case, failure.evidence.source)


def test_each_failure_is_still_recognised(session):
    for failure in ledger.distinct(session, []):
        case = trace(read_case(failure.evidence.case).program)
        known = (k for k in ledger.known(session, failure.backend) if k.failure == failure.id)
        assert any(Trigger.from_json(each.trigger).matches(case) for each in known), failure.title


def test_a_campaign_can_go_on_from_it(session):
    suspects = session.scalars(select(Queued)).all()
    assert suspects
    for suspect in suspects:
        assert len(read_case(suspect.case).program.calls) == suspect.nodes
        assert any(map(sum, queries.coverage(session, suspect.backend).values()))


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.parents[1].name}-{case.stem}")
def test_a_case_file_means_what_it_meant(case):
    assert_computes(case.read_bytes(), case.with_suffix(".txt").read_text())


def test_no_spelling_that_a_case_may_name_is_gone(release):
    for op, spellings in json.loads((release / "spellings.json").read_text()).items():
        assert set(spellings) <= catalogue()[op].spellings.keys()


@pytest.mark.slow
def test_a_campaign_files_none_of_its_failures_again(release, db, session):
    """The campaign draws the operator of a stored failure, and so meets its bug again."""
    pytest.importorskip("tvm")
    session.execute(delete(Queued))
    session.commit()
    before = {each.id: (each.title, each.occurrences) for each in session.scalars(select(Failure))}
    session.rollback()
    options = ["--ops=var", "--dtypes=float32", "--cases=4", "--seed=1", "--workers=1", "--db", db]
    command = [sys.executable, "-m", "torchdissent", "fuzz", "-b", "tvm-fx", *options]
    subprocess.run(command, check=True, capture_output=True)

    failures = session.scalars(select(Failure).order_by(Failure.id)).all()
    old, new = failures[: len(before)], failures[len(before) :]
    assert [each.title for each in old] == [title for title, _ in before.values()]
    assert any(each.occurrences > before[each.id][1] for each in old)
    assert all(each.signature and each.location for each in old if each.status == Status.OPEN)
    assert {each.signature for each in old}.isdisjoint(each.signature for each in new)
    assert {each.title for each in old}.isdisjoint(each.title for each in new)
