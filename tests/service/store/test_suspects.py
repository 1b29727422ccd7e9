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


def suspect(hint, kind=Kind.VALUE, nodes=5, worth=0.5):
    return Suspect(f"case of {hint}", kind, ("abs",), nodes, hint, worth=worth)


def claim_all(session, filed=(), least=0):
    claims = iter(lambda: suspects.claim(session, 1, "onnx", dict(filed), least), None)
    return [suspect.hint for _, suspect in claims]


def test_order_and_one_of_a_hint_at_a_time(session):
    queued = [suspect("seen", nodes=1), suspect("error", Kind.ERROR, 1), suspect("large", nodes=9)]
    queued += [suspect("low", worth=0.1), suspect("high", nodes=9, worth=1)]
    suspects.add(session, "onnx", [*queued, suspect("small"), suspect("small")])
    suspects.add(session, "inductor", [suspect("elsewhere")])
    assert claim_all(session, {"seen": 1}, least=0.3) == ["high", "small", "large", "error"]
    assert claim_all(session, {"seen": 1}) == ["seen", "low"]


def test_an_unfinished_suspect_comes_back_first_and_smaller(session):
    suspects.add(session, "onnx", [suspect("begun")])
    id, begun = suspects.claim(session, 1, "onnx", {})
    smaller = replace(begun, case="smaller", nodes=3, runs=12)
    suspects.add(session, "onnx", [suspect("tiny", nodes=1)])
    suspects.put_back(session, id, smaller)
    assert suspects.claim(session, 1, "onnx", {}, least=0.9) == (id, smaller)


def test_the_queue_is_bounded_and_keeps_its_variety(session, monkeypatch):
    monkeypatch.setattr(suspects, "MAX_QUEUED", 4)
    suspects.add(session, "onnx", [suspect("a")] * 10)
    assert suspects.count(session, ["onnx"]) == suspects.MAX_OF_A_HINT
    suspects.add(session, "onnx", [*map(suspect, "bcde"), suspect("error", Kind.ERROR)])
    assert suspects.count(session, ["onnx"]) == 5
    assert claim_all(session) == ["a", "b", "c", "d", "error"]


def test_in_a_full_queue_a_low_priority_makes_way_and_is_counted(session, monkeypatch):
    monkeypatch.setattr(suspects, "MAX_QUEUED", 3)
    suspects.add(session, "onnx", [suspect(hint, worth=0.1) for hint in "abc"])
    dropped = suspects.add(session, "onnx", [suspect("high", worth=1)])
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
