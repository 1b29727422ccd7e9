from datetime import datetime, timedelta, timezone

import pytest

from fuzzer.findings import Sighting
from fuzzer.verdict import Kind, Outcome, Verdict
from service.store import filters, listing, overview, queries, triage
from service.store.database import writing
from service.store.detail import detail, replay_command
from service.store.filters import Filter
from service.store.ledger import add_sightings, record
from service.store.models import Build, Covered, Status
from service.store.queries import NotFoundError
from strategies.coverage import KNOWN, Tally
from strategies.errors import InputError


@pytest.fixture
def session(engine, finding):
    crash = Verdict(Outcome.FAIL, Kind.CRASH, "SIGSEGV")
    with writing(engine) as session:
        for each in [
            finding("conv2d", dtypes=("float16",)),
            finding("conv2d", backend="onnx", title="conv2d(groups=…): 100% wrong"),
            finding("avg_pool2d", ops=("avg_pool2d", "batch_norm"), dtypes=("float16", "int64")),
            finding("sort", backend="/gone/mine.py:run", verdict=crash, minimized=False),
        ]:
            record(session, each)
        yield session


def ids(session, **wanted):
    return [found.id for found in listing.failures(session, Filter(**wanted))]


def test_each_filter_narrows_the_list(session):
    queries.stored(session, 2).status = Status.FIXED
    assert ids(session) == [4, 3, 2, 1]
    assert ids(session, backend="onnx") == [2]
    assert ids(session, kind=Kind.CRASH) == [4]
    assert ids(session, status=Status.FIXED) == [2]
    assert ids(session, minimized=False) == [4]
    assert ids(session, minimized=True) == [3, 2, 1]
    assert ids(session, op="conv2d") == [2, 1]
    assert ids(session, dtype="float16") == [3, 1]
    assert ids(session, op="conv2d", dtype="float16", backend="tvm-fx") == [1]
    assert ids(session, op="conv") == []


def test_names_are_taken_as_people_type_them(session):
    for op in ["F.conv2d", "aten.conv2d", "Conv2d", "torch.nn.Conv2d", " conv2d "]:
        assert ids(session, op=op) == [2, 1], op
    assert ids(session, op="nn.AvgPool2d") == ids(session, op="BatchNorm") == [3]
    for dtype in ["fp16", "torch.half", "Float16"]:
        assert ids(session, dtype=dtype) == [3, 1], dtype
    assert ids(session, backend="TVM_fx") == [3, 1]
    assert ids(session, backend="/gone/mine.py:run") == [4]
    for nonsense in ["no such, thing=", "~no-such-user/a.py:run", "a" * 500 + ".py:run"]:
        assert ids(session, backend=nonsense) == []


def test_search_wants_every_word_in_the_title_or_the_note(session):
    queries.stored(session, 1).note = "Reported by the nightly job"
    assert ids(session, q="CONV2D") == [2, 1]
    assert ids(session, q="nightly  conv2d") == [1]
    assert ids(session, q="groups=…") == [2]


def test_the_wide_search_finds_what_coverage_counts_for_each_operator(session, finding):
    add_sightings(session, "tvm-fx", [Sighting("{}", "other", "conv1d", "", ("conv1d",))], 1)
    record(session, finding("conv2d", ops=("conv3d",), size=1))  # a smaller case of failure 1
    session.add(Build(id=1, backend="tvm-fx", version="1.0"))
    session.flush()
    for op, tally in {"relu": Tally(raised=1), "tanh": Tally(passed=1)}.items():
        for fact in ("", KNOWN + "3"):
            session.add(Covered(build_id=1, op=op, fact=fact, **tally._asdict()))
    triage.merge(session, queries.stored(session, 3), into=2)
    counts = overview.failures_by_op(session)
    for op, found in dict(conv1d=[1], conv2d=[1], conv3d=[1], relu=[2], tanh=[]).items():
        assert ids(session, backend="tvm-fx", op=op, wide=True) == found, op
        assert counts["tvm-fx", op] == len(found), op
    assert ids(session, op="conv1d") == ids(session, op="relu") == []


def test_search_text_is_no_pattern(session):
    assert ids(session, q="%") == [2]
    assert ids(session, q="_") == [3]
    assert ids(session, q="' OR 1=1 --") == ids(session, q="\\") == ids(session, q="/") == []


@pytest.mark.parametrize("few", [1, 500])
def test_since_respects_an_offset(session, monkeypatch, few):
    monkeypatch.setattr(filters, "_MAX_LISTED_IDS", few)
    for id in (1, 2, 3, 4):
        queries.stored(session, id).first_seen = datetime(2030, 1, 1, hour=id)
    east = timezone(timedelta(hours=5))
    assert ids(session, since=datetime(2030, 1, 1, 3)) == [4, 3]
    assert ids(session, since=datetime(2030, 1, 1, 8, tzinfo=east)) == [4, 3]
    with pytest.raises(InputError, match="out of range"):
        ids(session, since=datetime.min.replace(tzinfo=east))


def test_what_no_database_can_hold_is_refused(session):
    for id in (0, -1, 99, 2**31, 2**63, 2**200):
        with pytest.raises(NotFoundError, match="dissent list"):
            queries.failure(session, id)
    for name in ("backend", "op", "dtype", "q"):
        for text, code in (("a\0", "0000"), ("a\udc80", "DC80")):
            with pytest.raises(InputError, match=code):
                ids(session, **{name: text})


def test_one_program_on_two_backends_is_two_failures_linked(session):
    linked = {id: detail(session, queries.failure(session, id)).linked for id in (1, 2, 3)}
    assert {id: [each.id for each in linked[id]] for id in linked} == {1: [2], 2: [1], 3: []}


def test_the_replay_command_names_a_users_backend():
    assert replay_command(3, "onnx") == "dissent replay 3"
    assert replay_command(3, "/a b.py:run") == "dissent replay 3 -b '/a b.py:run'"


def test_coverage_is_that_of_the_build_used_last(session):
    for id, (backend, year) in enumerate([("onnx", 2031), ("onnx", 2030), ("lazy", 2032)], 1):
        session.add(Build(id=id, backend=backend, version=str(id), last_used=datetime(year, 1, 1)))
        session.flush()
        session.add(Covered(build_id=id, op="abs", fact="", **Tally(passed=id)._asdict()))
    assert queries.coverage(session, "onnx") == {("abs", ""): Tally(passed=1)}
    assert queries.coverage(session, "inductor") == {}
