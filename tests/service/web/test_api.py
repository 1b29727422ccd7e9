import json

import pytest
from prometheus_client.parser import text_string_to_metric_families

from service.store.database import writing
from service.store.ledger import record, recur
from service.web.app import MAX_BODY

pytestmark = pytest.mark.usefixtures("filled")
FAILURES = "/api/v1/failures"
JSON = {"Content-Type": "application/json"}


def ids(client, query=""):
    return [item["id"] for item in client.get(f"{FAILURES}?{query}").json()["items"]]


def test_the_list_holds_minimized_failures_unless_asked(client):
    assert ids(client) == [3, 2, 1]
    assert ids(client, "backend=&kind=&status=&op=&minimized=&since=&limit=&cursor=") == [3, 2, 1]
    assert ids(client, "minimized=false") == ids(client, "minimized=any&kind=crash") == [4]
    assert ids(client, "backend=onnx&op=F.conv2d&dtype=fp32&q=wrong&since=2020-01-01") == [2]
    item = client.get(FAILURES).json()["items"][-1]
    assert (
        item.items()
        >= dict(
            id=1,
            title="conv2d: wrong values",
            backend="tvm-fx",
            kind="value",
            status="open",
            ops=["conv2d"],
            nodes=1,
            minimized=True,
            occurrences=1,
        ).items()
    )


def test_paging_stays_whole_while_a_campaign_writes(client, engine, finding):
    seen, cursor = [], ""
    while cursor is not None:
        page = client.get(FAILURES, params=dict(limit=1, dtype="float32", cursor=cursor)).json()
        seen += [item["id"] for item in page["items"]]
        cursor = page["next_cursor"]
        with writing(engine) as session:
            record(session, finding(f"new{len(seen)}"))
            record(session, finding("conv2d"))
    assert seen == [3, 2, 1]


def test_each_order_is_paged_whole_and_every_page_has_the_total(client, engine):
    client.patch(f"{FAILURES}/2", json=dict(priority="high"))
    with writing(engine) as session:
        recur(session, {1: 5})
    for sort, expected in dict(newest=[3, 2, 1], priority=[2, 1, 3], seen=[1, 3, 2]).items():
        seen, cursor = [], ""
        while cursor is not None:
            page = client.get(FAILURES, params=dict(limit=1, sort=sort, cursor=cursor)).json()
            seen += [(item["id"], page["total"]) for item in page["items"]]
            cursor = page["next_cursor"]
        assert seen == [(id, 3) for id in expected]
    assert ids(client, "priority=high") == [2]
    assert client.patch(f"{FAILURES}/2", json=dict(priority=None)).json()["priority"] == "medium"


def test_since_takes_any_iso_date_or_a_unix_time(client):
    for form in ("{}1227", "{}-12-27", "{}1227T083000Z", "{}-12-27 08:30", "{}-W52-1"):
        assert ids(client, f"since={form.format(2020)}") == [3, 2, 1], form
        assert ids(client, f"since={form.format(2220)}") == [], form
    assert (ids(client, "since=1600000000"), ids(client, "since=9000000000")) == ([3, 2, 1], [])


def test_a_bulk_patch_changes_all_or_none(client):
    def patch(ids, **change):
        return client.patch(FAILURES, json=dict(change, ids=ids))

    assert patch([1, 99], status="ignored").status_code == 404
    assert patch([2], duplicate_of=2).status_code == patch([]).status_code == 422
    assert ids(client, "status=open") == [3, 2, 1]
    assert [item["status"] for item in patch([1, 3], status="ignored").json()["items"]] == [
        "ignored"
    ] * 2
    patch([1, 3, 3], duplicate_of=2)
    assert client.get(f"{FAILURES}/2").json()["occurrences"] == 3
    patch([1, 3], duplicate_of=None)
    assert (ids(client), ids(client, "status=ignored")) == ([3, 2, 1], [3, 1])


def test_the_detail_is_strict_json_and_loses_no_number(client, markup):
    found = json.loads(client.get(f"{FAILURES}/3").text, parse_constant=pytest.fail)
    special, wide = found["verdict"]["differences"][0]["elements"]
    assert (special["expected"], special["actual"]) == ("nan", "inf")
    assert wide["actual"] == "9223372036854775807"
    assert found["title"] == markup
    assert found["first_seen"].endswith("Z")


def test_the_files_are_served_as_stored(client, finding):
    assert client.get(f"{FAILURES}/1/case.json").text == finding("conv2d").case
    assert client.get(f"{FAILURES}/1/repro.py").text == finding("conv2d").script
    assert finding("conv2d").script in client.get(f"{FAILURES}/1/report.md").text
    assert client.get(f"{FAILURES}/1/short.py").text == finding("conv2d").script
    assert "def test_1_conv2d_wrong_values(" in client.get(f"{FAILURES}/1/test.py").text


def test_unknown_ids_give_404(client):
    for id in (99, 0, -1, 2**31, 2**64):
        for file in ("", "/case.json", "/repro.py", "/short.py", "/test.py", "/report.md"):
            assert client.get(f"{FAILURES}/{id}{file}").status_code == 404
        assert client.patch(f"{FAILURES}/{id}", json={}).status_code == 404


def test_bad_parameters_give_422_with_the_cause(client):
    for query, cause in {
        "kind=odd": "nonfinite",
        "limit=0": "limit",
        "limit=1001": "1000",
        f"cursor={2**64}": "cursor",
        "since=tuesday": "since",
        "since=0001-01-01T00:00:00%2B05:00": "out of range",
        "since=2026": "2026-12-27",
        "sort=priority&cursor=3": "does not belong",
        "priority=urgent": "high",
        "utm_source=chat": "utm_source",
        "q=a%00": "U+0000",
        "backend=%00": "U+0000",
        "opp=abs": "opp",
    }.items():
        response = client.get(f"{FAILURES}?{query}")
        assert response.status_code == 422, query
        assert cause in response.json()["detail"]


def test_a_patch_changes_only_what_it_names(client):
    change = dict(status="ignored", note="by design", upstream="https://example.test/1")
    assert client.patch(f"{FAILURES}/1", json=change).json().items() >= change.items()
    client.patch(f"{FAILURES}/1", json=dict(upstream=None))
    assert client.get(f"{FAILURES}/1").json().items() >= (change | dict(upstream=None)).items()


def test_a_merge_and_its_undoing(client):
    merged = client.patch(f"{FAILURES}/3", json=dict(duplicate_of=2)).json()
    assert (merged["status"], merged["duplicate_of"]) == ("duplicate", 2)
    assert client.get(f"{FAILURES}/3").json() == merged
    target = client.get(f"{FAILURES}/2").json()
    assert (target["occurrences"], [each["id"] for each in target["duplicates"]]) == (2, [3])
    assert ids(client) == [2, 1]
    assert client.patch(f"{FAILURES}/3", json=dict(duplicate_of=None)).json()["status"] == "open"
    assert client.get(f"{FAILURES}/2").json()["occurrences"] == 1


def test_a_bad_patch_changes_nothing(client):
    before = client.get(f"{FAILURES}/1").json()
    for body in [
        '{"status": "ignored", "upstream": "javascript:alert(1)"}',
        '{"status": "duplicate"}',
        '{"status": "fixed", "duplicate_of": 2}',
        '{"duplicate_of": 1}',
        '{"duplicate_of": true}',
        f'{{"duplicate_of": {2**64}}}',
        '{"duplicate_of": 2, "note": "a\\u0000"}',
        '{"note": "\\ud800"}',
        '{"\\ud800": 1}',
        '{"note": NaN}',
        '{"title": "mine"}',
        "{",
    ]:
        assert client.patch(f"{FAILURES}/1", content=body, headers=JSON).status_code == 422, body
    assert client.get(f"{FAILURES}/1").json() == before


def test_a_body_over_the_limit_is_refused_with_or_without_a_length(client):
    body = b" " * MAX_BODY + b"{}"
    for content in (body, iter([body])):
        assert client.patch(f"{FAILURES}/1", content=content, headers=JSON).status_code == 413


def test_a_campaign_that_fell_silent_is_not_live(client):
    live, silent = client.get("/api/v1/campaigns").json()["items"]
    assert (live["state"], live["new_failures"], live["seed"]) == ("running", 4, 2**63 - 1)
    assert (silent["state"], silent["new_failures"]) == ("interrupted", 0)
    assert client.get("/api/v1/campaigns?cursor=2").json()["items"] == [silent]


def test_coverage_is_by_operator_and_dtype(client):
    cells = client.get("/api/v1/coverage").json()["items"]
    assert [(cell["op"], cell["dtype"], cell["passed"]) for cell in cells] == [
        ("conv2d", None, 7),
        ("conv2d", "float32", 3),
        ("sort", None, 0),
    ]


def test_prometheus_can_read_the_metrics(client):
    families = text_string_to_metric_families(client.get("/metrics").text)
    values = {(s.name, *s.labels.values()): s.value for each in families for s in each.samples}
    assert values["dissent_failures", "onnx", "open"] == 2
    assert values["dissent_cases_total",] == 100
    assert values["dissent_campaigns_running",] == 1


@pytest.mark.parametrize("db", ["postgresql"], indirect=True)
def test_while_the_database_is_away_the_answer_is_503(client, postgres):
    postgres.stop()
    try:
        assert [client.get(path).status_code for path in ("/healthz", FAILURES)] == [503, 503]
    finally:
        postgres.start()
    assert client.get("/healthz").json() == {"status": "ok"}


def test_open_failures_are_counted_by_priority(client, filled):
    text = client.get("/metrics").text
    assert 'dissent_open_failures{backend="onnx",priority="medium"} 2.0' in text
    assert 'dissent_open_failures{backend="onnx",priority="high"} 0.0' in text
