"""A real server on loopback, and what a campaign would have left in its database."""

from datetime import timedelta

import httpx
import pytest

from fuzzer.verdict import Difference, Element, Kind, Outcome, Place, Verdict
from service.store.database import writing
from service.store.ledger import record
from service.store.models import Build, Campaign, Covered, now
from service.web.server import serving
from strategies.coverage import Tally


@pytest.fixture(autouse=True)
def no_token(monkeypatch):
    monkeypatch.delenv("DISSENT_TOKEN", raising=False)
    monkeypatch.delenv("DISSENT_URL", raising=False)


@pytest.fixture
def url(engine):
    with serving(engine, port=0) as url:
        yield url


@pytest.fixture
def client(url):
    with httpx.Client(base_url=url, trust_env=False) as client:
        yield client


@pytest.fixture
def markup():
    return """<img src=x onerror="document.title='owned'"></script>{{ 7 * 7 }}"""


@pytest.fixture
def filled(engine, finding, markup):
    """Failures 1 and 2 are one program on two backends, 3 holds markup, and 4 did not shrink."""
    elements = (
        Element((0,), "nan", "inf", "0", wrong=True),
        Element((1,), str(2**63 - 1), str(2**63 - 1), "0", wrong=False),
    )
    difference = Difference(
        Place("output", 0), Kind.VALUE, markup, "int64[2]", "int64[2]", elements
    )
    wrong = Verdict(Outcome.FAIL, Kind.VALUE, markup, (difference,), markup, f"{markup}\0\udc80")
    crash = Verdict(Outcome.FAIL, Kind.CRASH, "SIGSEGV")
    texts = dict.fromkeys(("title", "source", "stage", "version"), markup)
    with writing(engine) as session:
        for beat in (now() - timedelta(days=1), now()):
            started = beat - timedelta(hours=1)
            times = dict(started_at=started, updated_at=beat)
            backends = ["tvm-fx", "onnx"]
            session.add(
                Campaign(host=markup, pid=1, backends=backends, seed=2**63 - 1, cases=50, **times)
            )
        session.add(Build(id=1, backend="onnx", version="1.0"))
        session.flush()
        for each in [
            finding("conv2d"),
            finding("conv2d", backend="onnx"),
            finding("abs", backend="onnx", verdict=wrong, needs=(markup,), **texts),
            finding("sort", verdict=crash, minimized=False),
        ]:
            record(session, each, campaign_id=2)
        for op, fact, tally in [
            ("conv2d", "", Tally(passed=7, failed=1, raised=1, refused=1)),
            ("conv2d", "dtype=float32", Tally(passed=3)),
            ("conv2d", "groups=2", Tally(failed=1)),
            ("sort", "", Tally()),
        ]:
            session.add(Covered(build_id=1, op=op, fact=fact, **tally._asdict()))
