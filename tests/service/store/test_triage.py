from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

from fuzzer.priority import Priority
from service.store import listing, queries, triage
from service.store.database import writing
from service.store.filters import Filter
from service.store.ledger import record, recur
from service.store.models import Status
from strategies.errors import InputError


@pytest.fixture
def engine(engine, finding):
    """Failures 1, 2 and 3, seen 1, 10 and 100 times."""
    with writing(engine) as session:
        for op in ("abs", "neg", "exp"):
            record(session, finding(op))
        recur(session, {2: 9, 3: 99})
    return engine


@pytest.fixture
def session(engine):
    with writing(engine) as session:
        yield session


def merge(session, id, into):
    triage.merge(session, queries.stored(session, id), into)


def reopen(session, id):
    triage.set_status(session, queries.stored(session, id), Status.OPEN)


def counts(session):
    return {each.id: each.occurrences for each in listing.failures(session, Filter())}


def test_a_merged_failure_leaves_the_list_and_its_id_still_resolves(session):
    merge(session, 1, into=2)
    merge(session, 1, into=2)
    assert counts(session) == {2: 11, 3: 100}
    assert queries.failure(session, 1).id == 2
    (duplicate,) = listing.failures(session, Filter(status=Status.DUPLICATE))
    assert (duplicate.id, duplicate.duplicate_of) == (1, 2)


def test_findings_follow_a_merge_and_its_undoing(session, finding):
    merge(session, 1, into=2)
    assert record(session, finding("abs")) == (2, False)
    reopen(session, 1)
    assert record(session, finding("abs")) == (1, False)


@pytest.mark.parametrize("order", [(1, 2), (2, 1)])
def test_a_chain_of_merges_is_undone_in_any_order(session, order):
    merge(session, 1, into=2)
    merge(session, 2, into=3)
    assert counts(session) == {3: 111}
    assert queries.failure(session, 1).id == 3
    for id in order:
        reopen(session, id)
        assert sum(counts(session).values()) == 111
    assert counts(session) == {1: 1, 2: 10, 3: 100}


def test_merging_elsewhere_moves_the_count(session):
    merge(session, 1, into=2)
    merge(session, 1, into=3)
    assert counts(session) == {2: 10, 3: 101}


def test_cycles_and_unknown_targets_are_refused(session):
    merge(session, 1, into=2)
    merge(session, 2, into=3)
    for id, into, why in [(3, 3, "itself"), (3, 1, "Reopen 1"), (2, 1, "Reopen 1"), (3, 9, "no f")]:
        with pytest.raises(InputError, match=why):
            merge(session, id, into)
    assert counts(session) == {3: 111}


def test_of_two_opposite_merges_at_once_one_is_refused(engine):
    start = Barrier(2)

    def attempt(id, into):
        start.wait()
        with writing(engine) as session:
            merge(session, id, into)

    with ThreadPoolExecutor() as pool:
        attempts = [pool.submit(attempt, 1, 2), pool.submit(attempt, 2, 1)]
    assert {type(each.exception()) for each in attempts} == {type(None), InputError}


def test_the_history_keeps_each_change_once(session):
    failure = queries.stored(session, 1)
    for note in ("first", " first\n", "second"):
        triage.annotate(failure, note)
        triage.set_status(session, failure, Status.IGNORED)
    assert [(event.what, event.detail) for event in failure.history] == [
        ("found", ""),
        ("noted", "first"),
        ("ignored", ""),
        ("noted", "second"),
    ]


def test_bad_notes_and_links_are_refused(session):
    failure = queries.stored(session, 1)
    for note in ("a\0b", "\ud800", "n" * (triage.MAX_NOTE + 1)):
        with pytest.raises(InputError):
            triage.annotate(failure, note)
    for url in ("javascript:alert(1)", "example.test/1", "https://a b", "https://a\x1b[2J"):
        with pytest.raises(InputError, match="http"):
            triage.link(failure, url)
    assert (failure.note, failure.upstream) == ("", None)


def test_a_merge_does_not_hide_an_open_failure_unnoticed(session):
    first, second, third = (queries.stored(session, id) for id in (1, 2, 3))
    triage.prioritize(first, Priority.HIGH)
    triage.set_status(session, second, Status.FIXED)
    assert "open again and now has high priority" in triage.merge(session, first, 2)
    assert (second.status, second.priority) == ("open", Priority.HIGH.rank)
    triage.set_status(session, third, Status.IGNORED)
    assert "is ignored" in triage.merge(session, second, 3)
