import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Event, Thread

import pytest

pytestmark = pytest.mark.slow


@pytest.fixture
def chat():
    """A webhook on loopback. `answers` holds its next statuses, and None makes it hang."""
    posts, answers, done = [], [], Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if (status := answers.pop(0) if answers else 200) is None:
                done.wait()
                return
            posts.extend([body["text"]] * (status == 200))
            self.send_response(status)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/hooks/SECRET", posts, answers
        done.set()
        server.shutdown()


def fuzz(stage, url, *more):
    backend = stage.backend(bugs=2, important=1)
    done = stage.run(
        "fuzz", "-b", backend, "--time", 3, "--workers", 1, "--notify", url, "--json", *more
    )
    assert "SECRET" not in done.stdout + done.stderr
    assert not any(b"SECRET" in file.read_bytes() for file in stage.folder.glob("dissent.db*"))
    return done


def test_each_failure_that_matters_is_posted_once_even_after_an_error(stage, chat):
    url, posts, answers = chat
    answers.append(503)
    assert "answers 503" in fuzz(stage, url, "--min-priority", "medium").stderr
    (post,) = posts
    assert post.startswith("New failure #") and post.endswith("medium priority: `bug0`")


def test_a_webhook_that_hangs_loses_no_failure(stage, chat):
    url, _, answers = chat
    answers += [None] * 9
    done = fuzz(stage, url)
    assert (done.returncode, json.loads(done.stdout)["new"]) == (0, [1, 2])
    assert "the webhook was not told: #1, #2" in done.stderr


def test_a_bad_address_is_refused_and_not_shown(stage):
    assert fuzz(stage, "hooks.example/SECRET").returncode == 2
