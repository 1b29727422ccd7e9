"""A real server on loopback, and what a campaign would have left in its database."""

import os
import re
import shutil
from datetime import timedelta

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

from fuzzer.jobs import Suspect
from fuzzer.priority import Priority
from fuzzer.verdict import Difference, Element, Kind, Outcome, Place, Verdict
from service.store import ledger, queries, suspects, triage
from service.store.database import writing
from service.store.ledger import record
from service.store.models import Build, Campaign, Covered, now
from service.web.server import serving
from strategies.coverage import Tally
from tests.service.web.browsing import NAN_ONLY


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


QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
]


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        (pytest.fail if "CI" in os.environ else pytest.skip)("Chromium is not installed")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def page(browser, url):
    """A tab whose scripts must raise nothing, and which may ask only loopback for anything."""
    permissions = ["clipboard-read", "clipboard-write"]
    with browser.new_context(base_url=url, permissions=permissions) as context:
        page, requested, errors = context.new_page(), [], []
        page.on("request", lambda request: requested.append(request.url))
        page.on("pageerror", errors.append)
        yield page
    assert errors == []
    assert all(re.match(r"http://(me:\w+@)?127\.0\.0\.1:", each) for each in requested)


@pytest.fixture
def night(engine, finding):
    """What a long campaign leaves: 60 failures, of which 1 and 3 matter most, and the coverage."""
    nan = Verdict(Outcome.FAIL, Kind.NONFINITE, "NaN differs")
    findings = [
        finding("conv2d"),
        finding("linear", backend="onnx"),
        finding("layer_norm", title="F.layer_norm(eps=…): wrong values"),
        finding("batch_norm", dtypes=("float16",)),
        *(finding(f"nan{id}", verdict=nan) for id in NAN_ONLY),
        *(finding(f"rare{chr(ord('a') + id % 26) * (id // 26 + 1)}") for id in range(9, 61)),
    ]
    coverage = [
        ("conv2d", "", Tally(passed=7, failed=2)),
        ("conv2d", "dtype=float32", Tally(passed=4, failed=2)),
        ("conv2d", "dtype=float16", Tally(passed=3)),
        ("layer_norm", "", Tally()),  # it failed only inside a longer program
        ("cumsum", "", Tally(passed=1, raised=1)),
        ("relu", "", Tally(passed=9)),
        ("sort", "", Tally(refused=4)),
        ("sort", "dtype=float16", Tally(refused=4)),
        ("topk", "", Tally()),
    ]
    with writing(engine) as session:
        for each in findings:
            ledger.record(session, each)
        for id in (1, 3):
            triage.prioritize(queries.stored(session, id), Priority.HIGH)
        ledger.recur(session, {44: 99})
        suspects.add(session, "tvm-fx", [Suspect("{}", Kind.ERROR, ("cumsum",), 1, "cumsum")])
        session.add(Build(id=1, backend="tvm-fx", version="1.0"))
        session.flush()
        for op, fact, tally in coverage:
            session.add(Covered(build_id=1, op=op, fact=fact, **tally._asdict()))
