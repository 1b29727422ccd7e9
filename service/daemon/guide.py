"""Tracks which lines of one build a campaign has reached, and which programs reach its focus."""

from collections import Counter
from dataclasses import replace
from random import Random
from threading import Lock

from sqlalchemy.orm import Session

from fuzzer.jobs import Fuzz, Reaching, Scope
from fuzzer.reach import Reach, functions_in, union
from fuzzer.results import Discovery, Mapped, Searched
from service.daemon.database_writer import DatabaseWriter
from service.store import corpus, reach

_LEADS_A_JOB = 400
_MAX_REACHING = 100


class Guide:
    def __init__(
        self, writer: DatabaseWriter, backend: str, version: str, mapped: Mapped, scope: Scope
    ) -> None:
        self.aim = mapped.aim
        self.on_target: Reach = {}  # the changed lines that this campaign has reached
        self.hits: Counter[str] = Counter()  # the programs that did so, by function
        self._writer, self._build, self._functions = writer, (backend, version), mapped.functions
        self._reach = writer.do(reach.begin, backend, version, mapped.functions)
        self._reaching: list[Reaching] = []
        self._leads = writer.do(corpus.leads, backend, [*map(str, self.aim.goals)])
        seeds = [each.program for each in scope.like.fragments] if scope.like else []
        self._leads += Random(0).sample(seeds, len(seeds))
        self._lock = Lock()

    def guided(self, job: Fuzz) -> Fuzz:
        """Return the job with the reach so far, the focus, and leads that no other job gets."""
        with self._lock:
            leads, self._leads = self._leads[:_LEADS_A_JOB], self._leads[_LEADS_A_JOB:]
            reaching = tuple(self._reaching[-_MAX_REACHING:])
        return replace(job, reach=self._reach, leads=tuple(leads), aim=self.aim, reaching=reaching)

    def learn(self, job: Fuzz, searched: Searched) -> None:
        with self._lock:
            self._leads[:0] = job.leads[searched.leads :]
            self._reaching += searched.reaching
            self._reach = union([self._reach, *(each.reach for each in searched.discoveries)])
            self.on_target = union([self.on_target, searched.on_target])
            self.hits = self.hits + searched.hits
        if searched.discoveries or searched.reaching:
            self._writer.do(self._store, searched)

    def _store(self, session: Session, searched: Searched) -> None:
        reach.add(session, *self._build, union(each.reach for each in searched.discoveries))
        parents = (Discovery((x.program,), x.reach) for x in searched.reaching if x.program)
        for programs, lines in (*searched.discoveries, *parents):
            corpus.add(session, self._build[0], programs, {*functions_in(lines, self._functions)})
