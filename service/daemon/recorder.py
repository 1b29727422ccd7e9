"""Stores what one backend's jobs report, each report in one transaction."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import assert_never

from sqlalchemy.orm import Session

from fuzzer.jobs import BuildInfo, Suspect, Use
from fuzzer.results import (
    Faulted,
    Filed,
    New,
    NotReproduced,
    Older,
    Recognised,
    Searched,
    Unfinished,
)
from fuzzer.yields import Yield
from service.daemon.context import CampaignContext
from service.store import ledger, suspects, usage
from service.store.models import Failure, Status
from service.store.suspects import Dropped

Uses = Mapping[int | None, Use]


@dataclass(frozen=True)
class Recorder:
    context: CampaignContext
    backend: str

    def searched(self, searched: Searched, uses: Uses) -> None:
        def store(session: Session) -> Counter[Dropped]:
            ledger.recur(session, searched.recurred)
            self._store_uses(session, uses)
            return suspects.add(session, self.backend, searched.suspects)

        dropped = Counter({Dropped.REPEAT: searched.repeats, Dropped.PASSED: searched.vanished})
        self.context.progress.drop(self.backend, dropped + self.context.writer.do(store))

    def filed(
        self, id: int, suspect: Suspect, filed: Filed, build: BuildInfo, uses: Uses
    ) -> Failure | None:
        """Store what came of a suspect. Return its failure, if that is new or has regressed."""
        progress, ending = self.context.progress, filed.ending
        failure, dropped = self.context.writer.do(self._store, id, suspect, filed, build, uses)
        progress.drop(self.backend, dropped)
        if isinstance(ending, New | Faulted) and ending.fault:
            progress.fault(self.backend, ending.fault)
        if failure:
            progress.announce(failure, is_new=failure.status != Status.REGRESSED)
        if failure and suspect.source:
            progress.add_search(self.backend, Searched(yields={suspect.source: Yield(failures=1)}))
        return failure

    def _store(
        self,
        session: Session,
        id: int,
        suspect: Suspect,
        filed: Filed,
        build: BuildInfo,
        uses: Uses,
    ) -> tuple[Failure | None, Counter[Dropped]]:
        """Return the failure if it is new or has regressed, and the suspects that were dropped."""
        news, dropped = None, Counter[Dropped]()
        match filed.ending:
            case New(finding, sightings):
                was_fixed = ledger.is_fixed(session, finding)
                failure, is_new = ledger.record(session, finding, self.context.campaign_id)
                ledger.add_sightings(session, build.filed_under, sightings, failure)
                uses = {key or failure: place for key, place in uses.items()}
                news = session.get_one(Failure, failure) if is_new or was_fixed else None
                suspects.drop(session, id)
            case Recognised(failure, sightings):
                ledger.recur(session, {failure: 1})
                ledger.add_sightings(session, build.filed_under, sightings, failure)
                suspects.drop(session, id)
            case NotReproduced():
                suspects.drop(session, id)
                dropped[Dropped.PASSED] += 1
            case Older():
                suspects.drop(session, id)
                dropped[Dropped.OLDER] += 1
            case Unfinished(smaller):
                suspects.put_back(session, id, replace(smaller, source=suspect.source))
            case Faulted():
                suspects.set_aside(session, id, self.context.campaign_id)
            case other:
                assert_never(other)
        self._store_uses(session, uses)
        others = [replace(each, source=suspect.source) for each in filed.suspects]
        return news, dropped + suspects.add(session, self.backend, others)

    def _store_uses(self, session: Session, uses: Uses) -> None:
        for failure_id, use in uses.items():
            if failure := ledger.resolve(session, failure_id or 0):
                usage.record_use(failure, *use)
                self.context.progress.used[failure.id] = failure.title, use.place
