"""Posts a campaign's new and regressed failures to a chat's webhook.

A thread of its own does that, so a webhook that is dead or slow holds up nothing. The URL is a
secret, and no message shows it.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Event, Thread

import httpx

from fuzzer.priority import Priority
from service.daemon.progress import Progress
from service.escaping import inert
from service.store.models import Failure, Status
from strategies.errors import InputError

SECONDS = 10.0  # for one post
LAST_SECONDS = 5.0  # for what is left when the campaign ends
_LONGEST_PAUSE = 300.0
# Chats would read these as markup, a link or a mention.
_LITERAL = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "`": "'", "@": "@\u200b"})

log = logging.getLogger(__name__)


class Webhook:
    def __init__(self, url: str, least: Priority) -> None:
        try:
            self._url = httpx.URL(url.strip())
        except (httpx.InvalidURL, UnicodeError):
            self._url = httpx.URL()
        if self._url.scheme not in ("http", "https") or not self._url.host:
            raise InputError("--notify takes a URL that starts with http:// or https://.")
        self._least = least
        self._posted: set[tuple[int, str]] = set()
        self._ending = Event()

    @contextmanager
    def following(self, progress: Progress) -> Iterator[None]:
        thread = Thread(target=self._deliver, args=(progress,), daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._ending.set()
            thread.join(LAST_SECONDS)
            if left := [f"#{failure.id}" for failure, _ in self._due(progress)]:
                log.warning("These are stored, but the webhook was not told: %s", ", ".join(left))

    def _due(self, progress: Progress) -> list[tuple[Failure, str]]:
        news = {"New": progress.new, "Regressed": progress.regressed}
        return [
            (failure, what)
            for what, failures in news.items()
            for failure in failures
            if failure.priority >= self._least.rank
            and failure.status != Status.IGNORED
            and (failure.id, what) not in self._posted
        ]

    def _deliver(self, progress: Progress) -> None:
        pause, is_last = 0.5, False
        while not is_last:
            is_last = self._ending.wait(pause)
            problems = [*filter(None, (self._post(*each) for each in self._due(progress)))]
            if problems and pause < 1:
                log.warning("The webhook %s. It will be tried again.", problems[0])
            pause = min(2 * pause, _LONGEST_PAUSE) if problems else 0.5

    def _post(self, failure: Failure, what: str) -> str | None:
        """Return what went wrong, if anything did."""
        priority, backend = Priority.from_rank(failure.priority), failure.backend.rpartition("/")[2]
        backend, title = (inert(text).translate(_LITERAL) for text in (backend, failure.title))
        text = f"{what} failure #{failure.id} on `{backend}`, {priority} priority: `{title}`"
        try:
            with httpx.stream("POST", self._url, json={"text": text}, timeout=SECONDS) as response:
                if not response.is_success:
                    return f"answers {response.status_code}"
        except (httpx.HTTPError, OSError, OverflowError, UnicodeError) as error:
            return f"cannot be reached ({type(error).__name__})"
        self._posted.add((failure.id, what))
        return None
