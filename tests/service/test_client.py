import time
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

from service import client
from service.client import fetch_case
from service.store.database import writing
from service.store.ledger import record
from service.web.server import serving
from strategies.errors import InputError


class Host(BaseHTTPRequestHandler):
    """Answers with the credentials that it was sent, unless the path asks for mischief."""

    def do_GET(self):
        target = self.path.partition("/to/")[2] or (self.path == "/loop" and "/loop")
        self.send_response(302 if target else 200)
        if target:
            self.send_header("Location", target)
        self.end_headers()
        with suppress(ConnectionError):
            while self.path == "/flood":
                self.wfile.write(bytes(1 << 20))
            while self.path == "/drip":
                self.wfile.write(b" ")
                time.sleep(0.05)
            self.wfile.write(self.headers.get("Authorization", "nothing").encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def host(monkeypatch):
    """Starts a server, and returns its URL."""
    monkeypatch.setenv("DISSENT_TOKEN", "secret")
    monkeypatch.delenv("DISSENT_URL", raising=False)
    with ExitStack() as stack:

        def start():
            server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Host))
            Thread(target=server.serve_forever, args=(0.01,)).start()
            stack.callback(server.shutdown)
            return f"http://127.0.0.1:{server.server_port}"

        yield start


@pytest.mark.parametrize("db", ["sqlite"], indirect=True)
def test_any_address_of_a_failure_gives_its_case(engine, finding, monkeypatch):
    with writing(engine) as session:
        record(session, finding())
    monkeypatch.setenv("DISSENT_TOKEN", "secret")
    monkeypatch.delenv("DISSENT_URL", raising=False)
    with serving(engine, port=0) as url:
        with pytest.raises(InputError, match=f"DISSENT_URL to {url}$"):
            fetch_case(f"{url}/failures/1")
        monkeypatch.setenv("DISSENT_URL", f"{url}/")
        for path in [
            "/failures/1",
            "/failures/1/#top",
            "/api/v1/failures/1",
            "/api/v1/failures/1/case.json",
        ]:
            assert fetch_case(f" {url}{path}\n") == finding().case.encode()
        with pytest.raises(InputError, match="404 Not Found"):
            fetch_case(f"{url}/failures/2")
        with pytest.raises(InputError, match="web page"):
            fetch_case(url)


def test_the_token_goes_only_to_the_named_origin(host, monkeypatch):
    home, other = host(), host()
    assert fetch_case(home) == b"nothing"
    monkeypatch.setenv("DISSENT_URL", home)
    assert fetch_case(home) == fetch_case(f"{home}/to/{home}") == b"Bearer secret"
    assert fetch_case(other) == fetch_case(f"{home}/to/{other}") == b"nothing"


def test_size_time_and_redirects_are_bounded(host, monkeypatch):
    url = host()
    with pytest.raises(InputError, match="limit of 16 MiB"):
        fetch_case(f"{url}/flood")
    with pytest.raises(InputError, match="redirects"):
        fetch_case(f"{url}/loop")
    for target in ("ftp://127.0.0.1/case.json", "http://127.0.0.1:99999"):
        with pytest.raises(InputError, match="is not a URL"):
            fetch_case(f"{url}/to/{target}")
    monkeypatch.setattr(client, "SECONDS", 0.3)
    with pytest.raises(InputError, match="took over"):
        fetch_case(f"{url}/drip")


@pytest.mark.parametrize(
    "url", ["", "http://", "ftp://127.0.0.1/1", "http://[::", "http://127.0.0.1:99999"]
)
def test_what_is_no_url_is_refused(url):
    with pytest.raises(InputError, match="is not a URL"):
        fetch_case(url)
