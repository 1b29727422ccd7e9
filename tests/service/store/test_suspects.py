from dataclasses import replace
from datetime import timedelta

import pytest

from fuzzer.jobs import Suspect
from fuzzer.verdict import Kind
from service.store import campaigns, suspects
from service.store.database import writing
from service.store.models import Campaign, now


@pytest.fixture
def session(engine):
    with writing(engine) as session:
        campaigns.begin(session, ["onnx"], seed=2**63 - 1)
        yield session


def suspect(hint, kind=Kind.VALUE, nodes=5):
    return Suspect(f"case of {hint}", kind, ("abs",), nodes, hint)


def claim_all(session, **policy):
    policy.setdefault("shrunk", {})
    claims = iter(lambda: suspects.claim(session, 1, "onnx", **policy), None)
    return [suspect.hint for _, suspect in claims]


@pytest.mark.parametrize(
    ("policy", "order"),
    [
        ({}, ["small", "large", "crash", "seen"]),
        ({"wrong_first": False}, ["crash", "small", "large", "seen"]),
        ({"urgent": True}, ["small", "large"]),
        ({"urgent": True, "wrong_first": False}, ["crash", "small", "large"]),
    ],
)
def test_order_and_one_of_a_hint_at_a_time(session, policy, order):
    queued = [suspect("seen", nodes=1), suspect("crash", Kind.CRASH, 1), suspect("large", nodes=9)]
    suspects.add(session, "onnx", [*queued, suspect("small"), suspect("small")])
    suspects.add(session, "inductor", [suspect("elsewhere")])
    assert claim_all(session, shrunk={"seen": 1}, **policy) == order


def test_errors_can_be_left_to_wait_while_crashes_are_not(session):
    suspects.add(session, "onnx", [suspect("error", Kind.ERROR), suspect("crash", Kind.CRASH)])
    assert claim_all(session, errors=False) == ["crash"]
    assert claim_all(session) == ["error"]


def test_an_unfinished_suspect_comes_back_first_and_smaller(session):
    suspects.add(session, "onnx", [suspect("begun")])
    id, begun = suspects.claim(session, 1, "onnx", shrunk={})
    smaller = replace(begun, case="smaller", nodes=3, runs=12)
    suspects.add(session, "onnx", [suspect("tiny", nodes=1)])
    suspects.put_back(session, id, smaller)
    assert suspects.claim(session, 1, "onnx", shrunk={}) == (id, smaller)


def test_the_queue_is_bounded_and_keeps_its_variety(session, monkeypatch):
    monkeypatch.setattr(suspects, "MAX_QUEUED", 4)
    suspects.add(session, "onnx", [suspect("a")] * 10)
    assert suspects.count(session, ["onnx"]) == suspects.MAX_OF_A_HINT
    suspects.add(session, "onnx", [*map(suspect, "bcde"), suspect("error", Kind.ERROR)])
    assert suspects.count(session, ["onnx"]) == 5
    assert claim_all(session) == ["a", "b", "c", "d", "error"]


def test_in_a_full_queue_a_low_priority_makes_way_and_is_counted(session, monkeypatch):
    monkeypatch.setattr(suspects, "MAX_QUEUED", 3)
    suspects.add(session, "onnx", [replace(suspect(hint), priority=0) for hint in "abc"])
    dropped = suspects.add(session, "onnx", [replace(suspect("high"), priority=2)])
    assert dropped == {suspects.Dropped.QUEUE_FULL: 1}
    assert claim_all(session) == ["high", "a", "b"]


@pytest.mark.parametrize(
    ("changes", "state"),
    [
        ({}, "running"),
        ({"host": "another", "pid": 2**30}, "running"),
        ({"host": "another", "updated_at": now() - timedelta(hours=1)}, "interrupted"),
        ({"pid": 2**30}, "interrupted"),
        ({"started_at": now() - timedelta(days=400)}, "interrupted"),  # its pid is another's now
    ],
)
def test_a_dead_campaign_gives_up_its_suspects(session, changes, state):
    suspects.add(session, "onnx", [suspect("a")])
    claim_all(session)
    campaign = session.get_one(Campaign, 1)
    for name, value in changes.items():
        setattr(campaign, name, value)
    campaigns.sweep(session)
    assert (campaign.state, claim_all(session)) == (state, ["a"] * (state == "interrupted"))
