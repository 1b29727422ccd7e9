import re

import pytest

from fuzzer.verdict import Kind, Outcome, Verdict
from service.store.database import writing
from service.store.ledger import record
from service.web.plot import staircases

HTML = {"Accept": "text/html"}


def test_an_empty_database_says_what_to_run(client):
    for path in ("/", "/campaigns", "/coverage"):
        assert "dissent fuzz" in client.get(path).text


def test_markup_stays_text_on_every_page(client, filled, markup):
    client.patch("/api/v1/failures/3", json=dict(note=f"</textarea>{markup}")).raise_for_status()
    pages = [client.get(path) for path in ("/", "/failures/3", "/campaigns")]
    pages += [
        client.get("/", params={name: markup}, headers=HTML)
        for name in ("q", "op", "backend", markup)
    ]
    for page in pages:
        assert "&lt;img src=x" in page.text, page.url
        assert "<img src=x" not in page.text, page.url


def test_control_characters_reach_neither_a_page_nor_a_report(client, engine, finding):
    text = "\x1b[96mcyan\x1b[0m\x07\u202e"
    error = Verdict(Outcome.FAIL, Kind.ERROR, text, site=text, log=text)
    texts = dict.fromkeys(("title", "source", "script", "stage", "version"), text)
    with writing(engine) as session:
        record(session, finding(verdict=error, needs=(text,), locations=(text,), **texts))
    for path in ("/", "/failures/1", "/api/v1/failures/1/report.md"):
        shown = client.get(path).text
        assert r"cyan\x07\u202e" in shown, path
        assert shown.replace("\n", "").isprintable() and "[96m" not in shown, path


def test_a_failure_names_its_locations_siblings_and_related_failures(client, engine, finding):
    where = ("torch/nn/functional.py:7 l1_loss", "torch/overrides.py:9 handle")
    with writing(engine) as session:
        for each in [
            finding("l1_loss", locations=where),
            finding("l1_loss", backend="onnx", digest="another program"),
            finding("l1_loss", backend="export", identity="another bug"),
            finding("l1_loss", identity="same operator", trigger="{}"),
            finding("mse_loss", locations=("torch/nn/functional.py:8 l1_loss",)),
            finding("abs", locations=("torch/nn/functional.py:7 abs",)),
        ]:
            record(session, each)
    found = client.get("/api/v1/failures/1").json()
    others = {key: [each["id"] for each in found[key]] for key in ("siblings", "linked", "related")}
    assert others == dict(siblings=[2], linked=[2, 3], related=[5, 4])
    assert (found["location"], found["locations"]) == (where[0], list(where))
    page, report = (client.get(p).text for p in ("/failures/1", "/api/v1/failures/1/report.md"))
    assert re.findall(r'href="/failures/(\d+)"', page) == ["2", "3", "5", "4"]
    assert all(location in page and location in report for location in where)


def test_the_page_shows_what_did_not_shrink_and_marks_it(client, filled):
    rows = client.get("/").text.split("<tr class=")[1:]
    assert ["not minimized" in row for row in rows] == [False, False, False, True]


def test_the_next_page_keeps_the_filters(client, filled):
    first = client.get("/?backend=tvm-fx&limit=1").text
    later = re.search(r'rel="next" href="(.*?)"', first)[1].replace("&amp;", "&")
    assert re.findall(r'href="/failures/(\d+)"', first + client.get(later).text) == ["1", "4"]


def test_coverage_links_to_failures_and_shows_what_is_untried(client, filled):
    rows = client.get("/coverage").text.split('<th scope="row"><code>')
    conv2d, sort = (next(x for x in rows if x.startswith(f"{op}<")) for op in ("conv2d", "sort"))
    assert "7 passed, 2 failed, 1 refused" in conv2d
    assert 'href="/?backend=onnx&amp;op=conv2d&amp;status=unfixed"' in conv2d
    assert "untried" in sort
    assert "3 passed, 0 failed" in client.get("/coverage?dtype=fp32").text


def test_a_browser_gets_its_errors_as_a_page(client):
    for path, status in {
        f"/failures/{2**64}": 404,
        "/nowhere": 404,
        "/?kind=odd": 422,
        "/coverage?dtype=%00": 422,
    }.items():
        response = client.get(path, headers=HTML)
        assert response.status_code == status
        assert f"<h2>Error {status}</h2>" in response.text


@pytest.mark.parametrize(
    ("seconds", "labels"),
    [(0, ["0", "1 s"]), (1200, ["0", "5 min", "10 min", "15 min", "20 min"])],
)
def test_the_time_axis_has_round_ticks(seconds, labels):
    assert [label for _, label in staircases({}, seconds).x_ticks] == labels


def test_a_line_climbs_at_each_failure():
    first, second = staircases({"onnx": [25, 50], "lazy": []}, 100).lines
    assert first.path == "M0,100H25.00V50.00H50.00V0.00H100"
    assert second.path == "M0,100H100"
