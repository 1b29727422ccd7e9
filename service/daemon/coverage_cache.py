"""Caches the coverage that steers fuzz jobs, which is too large to save after every job."""

from collections import defaultdict
from threading import Lock

from service.daemon.database_writer import DatabaseWriter
from service.store import builds
from strategies.coverage import Coverage, add

Build = tuple[str, str]  # The name of a backend, and its version.


class CoverageCache:
    def __init__(self, writer: DatabaseWriter) -> None:
        self._writer = writer
        self._stored: dict[Build, Coverage] = {}
        self._unsaved: defaultdict[Build, Coverage] = defaultdict(dict)
        self._lock = Lock()

    def snapshot(self, build: Build) -> Coverage:
        """Return a copy of the build's coverage, including what has not been saved yet."""
        with self._lock:
            if build not in self._stored:
                self._stored[build] = self._writer.do(builds.coverage, *build)
            coverage = dict(self._stored[build])
            add(coverage, self._unsaved.get(build, {}))
            return coverage

    def update(self, build: Build, more: Coverage) -> None:
        with self._lock:
            add(self._unsaved[build], more)

    def save(self) -> None:
        with self._lock:
            for build in list(self._unsaved):
                self._writer.do(builds.add, *build, self._unsaved[build])
                del self._unsaved[build]
            self._stored.clear()  # The next snapshot will include what other daemons have saved.
