import httpx
import pytest

from service.web.server import serving
from strategies.errors import InputError

pytestmark = pytest.mark.parametrize("db", ["sqlite"], indirect=True)
PATHS = ["/", "/api/v1/failures", "/metrics", "/openapi.json", "/static/page.css"]


def test_without_a_token_it_answers_only_to_a_loopback_name(client):
    for host in ["localhost:8000", "LOCALHOST", "127.0.0.1:1", "[::1]:8000"]:
        assert client.get("/", headers={"Host": host}).status_code == 200
    for host in ["rebound.test:8000", "localhost.rebound.test", "127.0.0.1.rebound.test", "[::"]:
        for path in PATHS:
            assert client.get(path, headers={"Host": host}).status_code == 403


def test_another_site_can_neither_read_nor_write(client, url, filled):
    for headers in [
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},  # another port of this machine
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "iframe"},
        {"Origin": "http://other.test"},
        {"Origin": "null"},
    ]:
        for method in ("GET", "OPTIONS", "PATCH"):
            response = client.request(method, "/api/v1/failures/1", json={}, headers=headers)
            assert response.status_code == 403
            assert "access-control-allow-origin" not in response.headers
    assert client.patch("/api/v1/failures/1", json={}, headers={"Origin": url}).status_code == 200


def test_a_link_from_another_site_opens_the_page(client):
    response = client.get(
        "/", headers={"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
    )
    assert response.status_code == 200
    assert "default-src 'none'" in response.headers["content-security-policy"]


def test_no_viewer_is_served_that_would_load_from_another_host(client):
    assert [client.get(path).status_code for path in ("/docs", "/redoc")] == [404, 404]


def test_beyond_loopback_it_does_not_start_without_a_token(engine, monkeypatch):
    monkeypatch.setenv("DISSENT_TOKEN", " ")
    with pytest.raises(InputError, match="DISSENT_TOKEN"), serving(engine, "0.0.0.0", 0):
        pass


def test_a_token_is_needed_for_all_but_the_health_check(engine, monkeypatch):
    monkeypatch.setenv("DISSENT_TOKEN", "s3:cret\n")
    with serving(engine, port=0) as url, httpx.Client(base_url=url, trust_env=False) as client:
        assert client.get("/healthz").status_code == 200
        for path in PATHS:
            for wrong in [b"", b"Bearer", b"Bearer s3", b"Bearer \xff", b"Basic a", b"Basic \xff"]:
                response = client.get(path, headers={"Authorization": wrong})
                assert response.status_code == 401
                assert response.headers["www-authenticate"].startswith("Basic")
            named = {"Authorization": "Bearer s3:cret", "Host": "fuzz.example.test"}
            assert client.get(path, headers=named).status_code == 200
            assert client.get(path, auth=("anyone", "s3:cret")).status_code == 200
