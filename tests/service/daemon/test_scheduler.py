"""Simulates the turns of whole campaigns on a fake clock."""

import heapq
from collections import Counter
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from fuzzer.jobs import Target
from service.daemon import plan, scheduler


@pytest.fixture
def seconds_by_backend(monkeypatch):
    clock = SimpleNamespace(now=1.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(plan, "time", clock)
    monkeypatch.setattr(scheduler, "time", clock)

    def play(backends, workers, seconds, named):
        asked = plan.Plan(tuple(map(Target, backends)), 0, seconds, named=named, started=clock.now)
        turns = scheduler.Scheduler(asked)
        turns.hosts = [""] * workers
        spent = Counter()
        ends = [(clock.now, number, ExitStack()) for number in range(workers)]
        while True:
            clock.now, number, stack = heapq.heappop(ends)
            if asked.left < 1e-6:
                return {backend: round(total) for backend, total in spent.items()}
            stack.close()
            turn = stack.enter_context(turns.turn(""))
            spent[turn.lane.target.backend] += turn.seconds
            heapq.heappush(ends, (clock.now + turn.seconds, number, stack))

    return play


def test_a_short_campaign_stays_with_the_first_defaults(seconds_by_backend):
    assert seconds_by_backend("abcde", 2, 120, named=False) == {"a": 120, "b": 120}


def test_one_worker_still_shows_two_defaults(seconds_by_backend):
    assert seconds_by_backend("abcde", 1, 120, named=False) == {"a": 60, "b": 60}


def test_named_backends_all_get_a_turn(seconds_by_backend):
    assert seconds_by_backend("abc", 1, 60, named=True) == {"a": 20, "b": 20, "c": 20}


def test_defaults_all_get_a_turn_when_there_is_time(seconds_by_backend):
    spent = seconds_by_backend("abcde", 2, 300, named=False)
    assert list(spent) == list("abcde")
    assert min(spent.values()) >= scheduler.SHORTEST_TURN


@pytest.mark.parametrize("workers", [1, 2, 5, 7, 16])
def test_a_night_is_shared_fairly(seconds_by_backend, workers):
    spent = seconds_by_backend("abcde", workers, 8 * 3600, named=False)
    assert len(spent) == 5
    assert max(spent.values()) < 1.1 * min(spent.values())
