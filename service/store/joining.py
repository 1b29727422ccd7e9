"""Adds another database's failures to this one. Call this inside `database.writing`."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict

from sqlalchemy import select
from sqlalchemy.orm import Session

from fuzzer.priority import Priority
from service.store import queries, triage
from service.store.models import Event, Evidence, Failure, Status, Tag, Trigger
from service.store.records import Record
from strategies.errors import InputError

_APART = {"id", "duplicate_of", "evidence", "tags", "history", "triggers", "upstream"}


def join(session: Session, records: Sequence[Record], named: Sequence[str]) -> Counter[bool]:
    """Count the records by whether they are new. `named` are backends that are files here."""
    names = {x.backend for x in records} | {each.backend for x in records for each in x.triggers}
    here = {name: queries.local_name(session, name, named) for name in names}
    ours: dict[int, Failure] = {}
    new: set[int] = set()
    for record in records:
        if failure := _same(session, record, here[record.backend], apart_from=new):
            _combine(session, failure, record)
        else:
            new.add((failure := _copy(session, record, here[record.backend])).id)
        triage.link(failure, failure.upstream or record.upstream or "")
        _add_triggers(session, failure, record, here)
        ours[record.id] = failure
    for record in records:
        failure, target = ours[record.id], ours.get(record.duplicate_of or 0)
        if target and (failure.id in new or not _is_triaged(failure)):
            _merge(session, failure, target)
    return Counter(failure.id in new for failure in ours.values())


def _same(session: Session, record: Record, backend: str, apart_from: set[int]) -> Failure | None:
    """Return the failure with the same program, or else with a trigger or a signature in common."""
    names = queries.names_of(session, backend, copies=True)
    owners = select(Trigger.failure_id).where(Trigger.backend.in_(names)).order_by(Trigger.id)
    twins = select(Failure.id).where(Failure.backend.in_(names), Failure.digest == record.digest)
    for query in (
        owners.where(Trigger.digest.in_([each.digest for each in record.triggers[:1]])),
        twins.where(Failure.kind == record.kind).order_by(Failure.id),
        owners.where(Trigger.identity.in_([each.identity for each in record.triggers])),
        owners.where(Trigger.digest.in_([each.digest for each in record.triggers])),
    ):
        if id := next((id for id in session.scalars(query) if id not in apart_from), None):
            return session.get_one(Failure, id)
    return None


def _copy(session: Session, record: Record, backend: str) -> Failure:
    evidence = record.evidence.model_dump() | {"verdict": asdict(record.evidence.verdict)}
    if backend != record.backend:
        evidence["case"] = (
            json.dumps(json.loads(record.evidence.case) | {"backend": backend}) + "\n"
        )
    failure = Failure(
        **record.model_dump(exclude=_APART) | {"backend": backend},
        evidence=Evidence(**evidence),
        tags=[Tag(facet=a, name=b) for a, b in {(x.facet, x.name) for x in record.tags}],
        history=[Event(**each.model_dump()) for each in record.history],
    )
    if record.status is Status.DUPLICATE:  # It is merged once its target is here too.
        failure.status = triage.status_before_merge(failure)
    failure.history.append(Event(what="imported", detail=f"where it was {record.id}"))
    session.add(failure)
    session.flush()
    return failure


def _combine(session: Session, failure: Failure, record: Record) -> None:
    """Add the other side's triage. Where both sides have decided, this one's decision stands."""
    if not _is_triaged(failure) and record.status is not Status.DUPLICATE:
        triage.set_status(session, failure, record.status)
    if record.priority_is_set and not failure.priority_is_set:
        triage.prioritize(failure, Priority.from_rank(record.priority))
    known = {event.detail for event in failure.history} | {failure.upstream, None, ""}
    if record.note not in known and record.note not in failure.note:
        both = record.note if failure.note in record.note else f"{failure.note}\n\n{record.note}"
        failure.history.append(Event(what="imported", detail=record.note))
        with suppress(InputError):  # If they are too long together, the history has the other.
            triage.annotate(failure, both)
    if failure.upstream and record.upstream not in known:
        failure.history.append(Event(what="also reported at", detail=record.upstream))
    failure.occurrences = max(failure.occurrences, record.occurrences)  # so a repeat adds nothing
    failure.last_seen = max(failure.last_seen, record.last_seen)


def _is_triaged(failure: Failure) -> bool:
    return failure.status != Status.OPEN or any(x.what in set(Status) for x in failure.history)


def _add_triggers(
    session: Session, failure: Failure, record: Record, here: Mapping[str, str]
) -> None:
    for trigger in record.triggers:
        row = trigger.model_dump() | {"backend": here[trigger.backend]}
        stored = select(Trigger.id).filter_by(backend=row["backend"], digest=trigger.digest)
        if session.scalar(stored) is None:
            session.add(Trigger(failure_id=failure.id, **row))


def _merge(session: Session, failure: Failure, target: Failure) -> None:
    """Repeat a merge. Its target's count includes the duplicate's already."""
    chain = queries.merge_chain(session, target.id)
    if failure not in chain:
        failure.status, failure.duplicate_of = Status.DUPLICATE, target.id
        failure.history.append(Event(what=Status.DUPLICATE, detail=f"of {target.id}"))
