from itertools import count
from types import SimpleNamespace

import pytest

from fuzzer.search import batches


@pytest.fixture(autouse=True)
def steady_clock(monkeypatch):
    """Make every batch and every call take the same time, so that a seed decides what is drawn."""
    monkeypatch.setattr(batches, "time", SimpleNamespace(monotonic=count().__next__))
    record = batches.Pace.record
    monkeypatch.setattr(batches.Pace, "record", lambda self, _, n: record(self, n * 0.001, n))
