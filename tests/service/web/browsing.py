"""Steps on the page."""

from playwright.sync_api import expect

NAN_ONLY = range(5, 9)  # the ids of those failures in the fixture `night`


def listed(page):
    return page.locator("td.id")


def expect_ids(page, ids):
    expect(listed(page)).to_have_text(list(map(str, ids)))


def search(page, text):
    with page.expect_navigation():
        page.get_by_label("search").fill(text)
        page.get_by_label("search").press("Enter")


def click(page, name, role="link"):
    with page.expect_navigation():
        page.get_by_role(role, name=name).click()
