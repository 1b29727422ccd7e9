"""What a team does on the page, in a real Chromium."""

import pytest
from playwright.sync_api import expect

from fuzzer.reach import Definition
from service.store import campaigns, ledger, queries, reach, triage
from service.store.campaigns import BackendRun
from service.store.database import connect, writing
from service.store.models import Covered, Status
from service.web.server import serving
from strategies.coverage import LACKS, Tally
from tests.service.web.browsing import click, expect_ids, listed, search

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("db", ["sqlite"], indirect=True)]


def test_an_empty_page_gives_the_right_command_and_then_follows_its_campaign(page, stage, db):
    page.goto("/")
    *_, option, named = page.locator(".command code").inner_text().split()
    assert (option, named) == ("--db", db)
    stage.start("fuzz", "-b", stage.backend(bugs=2), "--workers", 1, "--db", named)
    expect(listed(page)).to_have_count(2)
    expect(page.get_by_label("backend").locator("option")).to_have_count(2)


def test_a_complex_dtype_and_an_older_campaign_lead_to_their_failures(page, engine, finding):
    with writing(engine) as session:
        for op, dtype in (("fft", "complex64"), ("abs", "float32")):
            id = campaigns.begin(session, ["tvm-fx"], 1)
            ledger.record(session, finding(op, dtypes=(dtype,)), id)
    page.goto("/")
    page.get_by_label("dtype").select_option("complex64")
    expect_ids(page, [1])
    page.goto("/campaigns?campaign=1")
    page.locator(".legend a").click()
    expect_ids(page, [1])


@pytest.mark.parametrize(("label", "name"), [("Note", "note"), ("Duplicate of", "duplicate_of")])
def test_a_colleagues_change_is_not_replaced_unseen(page, night, client, label, name):
    theirs, mine = ("theirs", "mine") if name == "note" else (3, 4)
    page.on("dialog", lambda dialog: dialog.accept())
    page.goto("/failures/1")
    client.patch("/api/v1/failures/1", json={name: theirs})
    page.get_by_label(label).fill(str(mine))
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_role("alert")).to_contain_text(f"to “{theirs}”")
    assert client.get("/api/v1/failures/1").json()[name] == theirs
    click(page, "Save", "button")
    assert client.get("/api/v1/failures/1").json()[name] == mine


def test_a_typed_note_outlives_the_undoing_of_a_merge(page, night, client):
    client.patch("/api/v1/failures/1", json={"duplicate_of": 3})
    page.goto("/failures/1")
    page.get_by_label("Note").fill("half typed")
    click(page, "Undo the merge", "button")
    expect(page.get_by_label("Note")).to_have_value("half typed")
    click(page, "Save", "button")
    assert client.get("/api/v1/failures/1").json()["note"] == "half typed"


def test_a_name_finds_what_it_names(page, engine, finding):
    with writing(engine) as session:
        for op in ("max_pool1d", "max_pool2d", "conv_transpose3d", "add"):
            ledger.record(session, finding(op, backend="onnx", title=f"{op}(padding=…)"))
        ledger.record(session, finding("sin"))
    page.goto("/")
    searches = {"MaxPool": [1, 2], "ConvTranspose": [3], "add": [4], "tvm-fx": [5], "2 5": [2, 5]}
    for words, ids in searches.items():
        search(page, words)
        expect_ids(page, ids)


def test_red_cells_are_those_with_failures_also_after_a_fix(page, night, engine, finding):
    def red():
        page.goto("/coverage?state=failed&backend=tvm-fx&dtype=&q=relu")
        return page.locator(".squares th").all_inner_texts()

    assert red() == []
    with writing(engine) as session:
        id, _ = ledger.record(session, finding("pair", ops=("relu", "topk")))
    assert red() == ["relu"]
    with writing(engine) as session:
        for each in (id, 1):
            triage.set_status(session, queries.stored(session, each), Status.FIXED)
    assert red() == []
    page.goto("/coverage?q=conv2d")
    expect(page.locator(".squares a")).to_have_count(0)
    expect(page.locator(".squares")).to_contain_text("cleared")


def test_what_was_never_tried_is_shown_with_its_reason(page, night, engine):
    with writing(engine) as session:
        for fact in ("", f"{LACKS}control-flow"):
            session.add(Covered(build_id=1, op="cond", fact=fact, **Tally()._asdict()))
        id = campaigns.begin(session, ["iree"], 1)
        campaigns.report(session, id, {}, {"iree": BackendRun(unavailable="not installed")}, 0)
        functions = (Definition("convert", 1, 0b10), Definition("fuse", 5, 0b110))
        reach.begin(session, "tvm-fx", "1.0", {"tvm/ops.py": functions})
        reach.add(session, "tvm-fx", "1.0", {"tvm/ops.py": 0b100})
    page.goto("/coverage?q=cond")
    expect(page.locator("thead")).to_contain_text("did not run: not installed")
    expect(page.locator(".squares")).to_contain_text("needs the feature control-flow")
    page.goto("/coverage?q=relu&backend=tvm-fx")
    expect(page.get_by_title("untried: not drawn in int8")).to_be_visible()
    page.get_by_text("1 function never reached").click()
    expect(page.locator("#source pre")).to_have_text("5 fuse")


def test_a_few_keys_merge_all_into_one_of_them(page, night):
    page.on("dialog", lambda dialog: dialog.accept())
    page.goto("/?kind=nonfinite")
    page.keyboard.type("jjxam6")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    expect_ids(page, [6])


def test_what_is_missing_or_goes_wrong_gets_a_sentence(page, night, db, monkeypatch):
    page.goto("/failures/1")
    expect(page.get_by_text("No location is known")).to_be_visible()
    page.route("**/api/**", lambda route: route.fulfill(status=502, body="<html>Bad Gateway"))
    page.get_by_label("Note").fill("mine")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_role("alert")).to_contain_text("did not answer properly (status 502)")
    monkeypatch.setenv("DISSENT_TOKEN", "secret")
    with serving(connect(db), port=0) as url:
        refusal = page.request.get(url, headers={"Accept": "text/html"})
    assert refusal.text() == "Send DISSENT_TOKEN as a bearer token, or as the password."


def test_a_campaign_shows_where_its_time_went(page, engine):
    sources = {"themes": dict(seconds=61.4, programs=900, suspects=3, failures=2, gain=1)}
    with writing(engine) as session:
        run = BackendRun(900, sources=sources, dropped={"the queue was full": 4})
        campaigns.report(session, campaigns.begin(session, ["onnx"], 1), {}, {"onnx": run}, 0)
    page.goto("/campaigns")
    expect(page.locator(".sources td")).to_have_text(["themes", "61", "900", "3", "2"])
    expect(page.get_by_text("4 (the queue was full)")).to_be_visible()
