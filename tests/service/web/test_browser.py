"""The page in a real Chromium."""

import re
import signal

import pytest
from playwright.sync_api import expect

from service.store import ledger
from service.store.database import connect, writing
from service.web.server import serving
from strategies.catalogue.aliases import DTYPES
from tests.service.web.browsing import NAN_ONLY, click, expect_ids, listed, search

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("db", ["sqlite"], indirect=True)]


def test_the_failures_that_matter_come_first_and_the_rest_are_dismissed_together(page, night):
    page.goto("/")
    expect(page.get_by_role("status")).to_have_text("60 failures")
    assert listed(page).all_inner_texts()[:3] == ["1", "3", "2"]
    for column, first in [("Seen", "44"), ("Found", "60"), ("Priority", "1")]:
        click(page, column)
        expect(listed(page).first).to_have_text(first)
        expect(page.locator("[aria-sort]")).to_have_text(column)

    page.get_by_label("kind").select_option("nonfinite")
    expect_ids(page, NAN_ONLY)
    page.get_by_label("Select all on this page").check()
    expect(page.get_by_text("4 selected")).to_be_visible()
    click(page, "Ignore", "button")
    page.goto("/")
    expect(page.get_by_role("status")).to_have_text("56 failures")
    click(page, "4 ignored, not shown")
    expect_ids(page, NAN_ONLY)


def test_one_box_takes_any_spelling_or_an_id(page, night):
    page.goto("/")
    for text, id in {"F.conv2d": 1, "LayerNorm": 3, "nn.BatchNorm2d": 4, "torch.half": 4}.items():
        search(page, text)
        expect_ids(page, [id])
    search(page, "F.layernrom")
    expect(page.locator(".empty")).to_contain_text("Unknown name “F.layernrom”")
    expect(page.locator(".empty")).to_contain_text("Did you mean layer_norm?")
    search(page, "nn.ReLU")
    expect(page.locator(".empty")).to_contain_text("9 passed, 0 failed")
    search(page, "99")
    expect(page.locator(".empty")).to_contain_text("There is no failure 99.")
    search(page, "#44")
    assert page.url.endswith("/failures/44")


def test_each_red_square_leads_to_what_it_counts(page, night):
    page.goto("/coverage")
    expect(page.locator(".squares a")).to_have_count(61)  # one for each failure, and the suspect
    # The sweep has not come to the last two. They failed inside longer programs.
    for op, ids in {"conv2d": [1], "cumsum": [], "layer_norm": [3], "batch_norm": [4]}.items():
        square = page.locator(f".squares a[href*='op={op}&']")
        expect(square).to_have_text(re.compile("1 failure$" if ids else "1 suspect$"))
        with page.expect_navigation():
            square.click()
        expect_ids(page, ids)
        expect(page.locator(".suspects li")).to_have_count(0 if ids else 1)
        page.go_back()


def test_coverage_says_what_was_refused_or_never_tried(page, night):
    page.goto("/coverage")
    totals = ["passed 1 0", "failed 60 1", "cleared 0 0", "refused 1 0", "untried 2 63"]
    expect(page.locator(".totals tr")).to_have_text(totals, use_inner_text=True)
    click(page, "tvm-fx")
    for state, ops in {"refused": ["sort"], "untried": ["linear", "topk"]}.items():
        page.get_by_label("state").select_option(state)
        expect(page.locator(".squares th")).to_have_text(ops)
    page.goto("/coverage?backend=tvm-fx")
    search(page, "nn.Conv2d")
    expect(page.locator("thead th")).to_have_text(["Operator", "all dtypes", *DTYPES])
    expect(page.locator(".squares title")).to_have_text(
        [re.compile(f"^{each}") for each in ("7 passed, 2", "4 passed, 2", "3 passed, 0")]
    )


def test_a_backend_that_never_ran_does_not_look_clean(page, stage):
    backends = [word for name in "abc" for word in ("-b", stage.backend(name))]
    daemon = stage.start("fuzz", *backends, "--workers", 1)
    stage.wait_for(lambda: len(stage.journal("fuzz")) > 1)
    daemon.send_signal(signal.SIGINT)
    summary, _ = daemon.communicate(timeout=30)
    assert f"Did not run: {stage.backend('b')}, {stage.backend('c')}." in summary
    calls = re.search(r"(\d+) calls of 1 operator compared", summary)[1]

    page.goto("/campaigns")  # The stage's database is the served one.
    ran, *idle = page.locator(".runs tbody tr").all()
    expect(ran.locator("td")).to_have_text(["backend.py:a", str(int(calls) // 2), calls, "1"])
    assert ["did not run" in row.inner_text() for row in idle] == [True, True]


def test_going_back_shows_the_current_state(page, night):
    page.goto("/?status=any")
    click(page, "conv2d: wrong values")
    page.get_by_label("Status").select_option("ignored")
    click(page, "Save", "button")
    page.go_back()
    expect(page.get_by_role("row", name="conv2d")).to_contain_text("ignored")

    page.get_by_label("backend").select_option("onnx")
    expect_ids(page, [2])
    page.go_back()
    expect(page.get_by_role("status")).to_have_text("60 failures")
    expect(page.get_by_label("backend")).to_have_value("")


def test_a_merge_names_its_target_first_and_can_be_undone(page, night, client):
    client.patch("/api/v1/failures/1", json=dict(status="ignored")).raise_for_status()
    page.goto("/failures/1")
    page.get_by_label("Duplicate of").fill("#2")
    with page.expect_event("dialog") as asked:
        page.once("dialog", lambda dialog: dialog.dismiss())
        page.get_by_role("button", name="Save").click()
    for part in ("failure 2", "linear: wrong values", "across backends: from tvm-fx into onnx"):
        assert part in asked.value.message
    assert client.get("/api/v1/failures/1").json()["status"] == "ignored"

    page.once("dialog", lambda dialog: dialog.accept())
    click(page, "Save", "button")
    page.goto("/?op=conv2d&backend=tvm-fx")
    expect_ids(page, [2])
    page.goto("/failures/1")
    click(page, "Undo the merge", "button")
    expect(page.get_by_label("Status")).to_have_value("ignored")


def test_a_dropdown_can_be_used_with_the_arrow_keys(page, night):
    page.goto("/")
    page.get_by_label("backend").focus()
    for backend, count in [("onnx", "1 failure"), ("tvm-fx", "59 failures")]:
        page.keyboard.press("ArrowDown")
        expect(page.get_by_role("status")).to_have_text(count)
        expect(page.get_by_label("backend")).to_be_focused()
        assert page.url.endswith(f"/?backend={backend}")


def test_the_small_things_are_as_one_would_expect(page, night, client):
    link = "https://example.test/issues/7"
    client.patch("/api/v1/failures/1", json=dict(note="Reported.", upstream=link))
    assert page.goto("/?op=conv2d&utm_source=chat").status == 200
    row = page.get_by_role("row", name="conv2d")
    expect(row).to_contain_text("Reported.")
    expect(row.get_by_role("link", name="upstream")).to_have_attribute("href", link)

    click(page, "conv2d: wrong values")
    with page.expect_download() as download:
        page.get_by_role("link", name="repro.py").click()
    assert download.value.suggested_filename == "repro_1.py"
    assert download.value.path().read_text() == "print('conv2d')\n"

    page.goto("/?priority=urgent")
    expect(page.locator(".empty p").first).to_have_text(
        "“urgent” is not a valid value for “priority” in the address."
        " It can be 'high', 'medium' or 'low'."
    )


def test_paging_shows_each_failure_once_while_a_campaign_writes(page, night, engine, finding):
    page.goto("/?sort=seen&backend=tvm-fx")
    first = listed(page).all_inner_texts()
    with writing(engine) as session:
        ledger.record(session, finding("newer"))
        ledger.recur(session, {1: 1000})  # It overtakes all that the first page showed.
    click(page, "Next page")
    assert sorted(map(int, first + listed(page).all_inner_texts())) == [1, *range(3, 61)]
    click(page, "Show all 60")
    expect(listed(page)).to_have_count(60)


def test_the_pages_follow_a_live_campaign_but_keep_a_selection(page, stage, engine, finding):
    def refreshed_until(locator):
        stage.wait_for(lambda: page.clock.run_for(5000) or locator.is_visible())

    stage.cue("slow-file")
    daemon = stage.start(
        "fuzz", "-b", stage.backend(bugs=2), "--workers", 1, "--serve", "--port", 0
    )
    served = re.search(r"http://\S+", daemon.stderr.readline())[0]
    stage.wait_for(lambda: stage.journal("file"))
    page.clock.install()
    page.goto(served)
    expect(page.get_by_text("No failures yet")).to_be_visible()
    stage.uncue("slow-file")
    refreshed_until(page.get_by_text("2 failures"))

    page.clock.pause_at(page.evaluate("Date.now()") / 1000 + 1)
    page.get_by_label("Select failure 1").check()
    with writing(engine) as session:
        ledger.record(session, finding("newer"))
    refreshes = []
    page.on("request", lambda request: refreshes.append(request))
    page.clock.run_for(20_000)
    page.get_by_label("Select failure 1").uncheck()
    assert (refreshes, listed(page).count()) == ([], 2)
    refreshed_until(page.get_by_text("3 failures"))

    page.goto(f"{served}/campaigns")
    expect(page.locator(".campaigns .badge")).to_contain_text(["running"])
    expect(page.locator(".legend b")).to_have_text("2")


def test_a_token_is_the_password_for_reading_filtering_and_triage(page, night, db, monkeypatch):
    monkeypatch.setenv("DISSENT_TOKEN", "secret")
    with serving(connect(db), port=0) as url:
        wrong = dict(username="me", password="guess")
        with page.context.browser.new_context(http_credentials=wrong) as stranger:
            assert stranger.new_page().goto(url).status == 401
        page.goto(url.replace("//", "//me:secret@"))
        page.get_by_label("backend").select_option("onnx")
        expect_ids(page, [2])
        page.get_by_label("Select failure 2").check()
        page.get_by_label("Merge into").fill("99")
        page.get_by_role("button", name="Apply").click()
        expect(page.get_by_role("alert")).to_contain_text("There is no failure 99")
        page.get_by_label("Merge into").clear()
        page.get_by_label("Set the priority").select_option("low")
        click(page, "Apply", "button")
        expect(page.get_by_role("row", name="linear")).to_contain_text("low")


def test_markup_stays_text_and_a_colleagues_change_is_kept(page, filled, client, markup):
    complaints = []
    page.on("console", lambda message: complaints.append(message.text))
    page.goto("/")
    search(page, "<img")
    click(page, markup)
    expect(page.locator("h1")).to_have_text(markup)
    expect(page.locator("mark")).to_have_text(["inf"])
    page.get_by_role("button", name="Copy").click()
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()") == f"dissent replay {page.url}"

    client.patch("/api/v1/failures/3", json=dict(upstream="https://example.test/colleague"))
    page.get_by_label("Note").fill(markup)
    click(page, "Save", "button")
    saved = client.get("/api/v1/failures/3").json()
    assert (saved["note"], saved["upstream"]) == (markup, "https://example.test/colleague")
    assert (page.title(), complaints) == (f"{markup} · torchdissent", [])


def test_no_page_is_wider_than_a_phone(page, filled):
    page.set_viewport_size(dict(width=360, height=700))
    for path in ("/", "/failures/3", "/campaigns", "/coverage", "/coverage?backend=onnx"):
        page.goto(path)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path
