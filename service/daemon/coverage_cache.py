"""The coverage that steers fuzz jobs. It is large, so it is read and written now and then."""

from collections import defaultdict
from threading import Lock

from service.daemon.database_writer import DatabaseWriter
from service.store import builds
from strategies.coverage import Coverage, add

Build = tuple[str, str]  # a backend and its version


class CoverageCache:
    def __init__(self, writer: DatabaseWriter) -> None:
        self._writer = writer
        self._stored: dict[Build, Coverage] = {}
        self._unsaved: defaultdict[Build, Coverage] = defaultdict(dict)
        self._lock = Lock()

    def snapshot(self, build: Build) -> Coverage:
        with self._lock:
            if build not in self._stored:
                self._stored[build] = self._writer.do(builds.coverage, *build)
            coverage = dict(self._stored[build])
            add(coverage, self._unsaved.get(build, {}))
            return coverage

    def learn(self, build: Build, more: Coverage) -> None:
        with self._lock:
            add(self._unsaved[build], more)

    def save(self) -> None:
        with self._lock:
            for build in list(self._unsaved):
                self._writer.do(builds.add, *build, self._unsaved[build])
                del self._unsaved[build]
            self._stored.clear()  # the next snapshot also has what other daemons have learned
