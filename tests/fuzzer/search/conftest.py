from itertools import count
from types import SimpleNamespace

import pytest

from fuzzer.search import job


@pytest.fixture(autouse=True)
def steady_clock(monkeypatch):
    """Make every batch and every call take the same time, so that a seed decides what is drawn."""
    ticks = count()
    monkeypatch.setattr(job, "time", SimpleNamespace(monotonic=lambda: next(ticks) / 4))
    record = job.Pace.record
    monkeypatch.setattr(
        job.Pace, "record", lambda self, _, n, *rest: record(self, n / 1000, n, *rest)
    )
