"""The page in a real Chromium."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from service.web.server import serving

pytestmark = [
    pytest.mark.parametrize("db", ["sqlite"], indirect=True),
    pytest.mark.usefixtures("filled"),
]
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


def test_filter_open_and_triage_a_failure_whose_title_holds_markup(browser, url, client, markup):
    with browser.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        page, requested, complaints = context.new_page(), [], []
        page.on("request", lambda request: requested.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", complaints.append)

        page.goto(url)
        expect(page.locator("tbody tr")).to_have_count(4)
        page.get_by_label("backend").select_option("onnx")
        page.wait_for_url(f"{url}/?backend=onnx")
        page.get_by_label("search").fill("<img")
        page.get_by_label("search").press("Enter")
        page.wait_for_url(f"{url}/?q=%3Cimg&backend=onnx")
        expect(page.locator("tbody tr")).to_have_count(1)

        page.get_by_role("link", name=markup).click()
        page.wait_for_url(f"{url}/failures/3")
        expect(page.locator("h1")).to_have_text(markup)
        expect(page.locator("mark")).to_have_text(["inf"])
        page.get_by_role("button", name="Copy").click()
        expect(page.get_by_role("button", name="Copied")).to_be_visible()
        assert page.evaluate("navigator.clipboard.readText()") == f"dissent replay {page.url}"
        with page.expect_download() as download:
            page.get_by_role("link", name="repro.py").click()
        assert download.value.path().read_text() == "print('abs')\n"

        client.patch("/api/v1/failures/3", json=dict(upstream="https://example.test/colleague"))
        page.get_by_label("Status").select_option("ignored")
        page.get_by_label("Note").fill(markup)
        page.get_by_role("button", name="Save").click()
        expect(page.locator(".byline .badge").first).to_have_text("ignored")
        saved = client.get("/api/v1/failures/3").json()
        assert (saved["note"], saved["upstream"]) == (markup, "https://example.test/colleague")

        assert page.title() == f"{markup} · torchdissent"
        assert complaints == []
        assert all(each.startswith(f"{url}/") for each in requested)


def test_merging_behind_a_token(browser, engine, monkeypatch):
    monkeypatch.setenv("DISSENT_TOKEN", "secret")
    login = dict(username="me", password="secret")
    with serving(engine, port=0) as url, browser.new_context(http_credentials=login) as context:
        page = context.new_page()
        page.on("dialog", lambda dialog: dialog.accept())
        page.goto(f"{url}/failures/3")
        for target, shown in [("99", "There is no failure 99"), ("2", "Merged into failure 2")]:
            page.get_by_label("Duplicate of").fill(target)
            page.get_by_role("button", name="Save").click()
            expect(page.get_by_text(shown)).to_be_visible()


def test_no_page_is_wider_than_a_phone(browser, url):
    with browser.new_context(viewport=dict(width=360, height=700)) as context:
        page = context.new_page()
        for path in ("/", "/failures/3", "/campaigns", "/coverage"):
            page.goto(url + path)
            assert page.evaluate("document.documentElement.scrollWidth") <= 360, path
