"""A failure with all that is stored of it, as plain data that another database can take."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Annotated

from pydantic import AfterValidator, BaseModel, Field, PlainSerializer
from sqlalchemy import select
from sqlalchemy.orm import Session

from fuzzer.findings import ScriptStatus
from fuzzer.priority import Priority
from fuzzer.verdict import Kind, Verdict
from service.store.models import Failure, Status, Trigger, as_stored

Count = Annotated[int, Field(ge=0, lt=2**31)]
Time = Annotated[
    datetime,
    AfterValidator(as_stored),
    PlainSerializer(lambda time: time.replace(tzinfo=UTC), datetime, when_used="json"),
]


class _Row(BaseModel, from_attributes=True):
    pass


class EvidenceRow(_Row):
    case: str
    source: str
    script: str
    needs: list[str]
    verdict: Verdict
    environment: dict[str, str]
    stage: str | None
    kernels: list[str]
    rate: Annotated[float, Field(ge=0, le=1)]
    locations: list[str]
    priority: Priority
    priority_reason: str
    script_status: ScriptStatus
    short: str | None
    system: str


class TagRow(_Row):
    facet: str
    name: str


class EventRow(_Row):
    at: Time
    what: str
    detail: str
    version: str | None


class TriggerRow(_Row):
    backend: str
    identity: str
    digest: str
    text: str
    title: str | None
    source: str | None


class Record(_Row):
    """One failure, for `dissent import`. Its fields may change between releases."""

    id: Count
    duplicate_of: Count | None
    backend: str
    title: str
    kind: Kind
    status: Status
    note: str
    upstream: str | None
    nodes: Count
    size: Annotated[int, Field(ge=0, lt=2**63)]
    minimized: bool
    digest: str
    occurrences: Annotated[int, Field(ge=0, lt=2**62)]
    version: str
    first_seen: Time
    last_seen: Time
    priority: Annotated[int, Field(ge=0, le=2)]
    priority_is_set: bool
    weight: Count
    location: str | None
    signature: str | None
    evidence: EvidenceRow
    tags: list[TagRow]
    history: list[EventRow]
    triggers: list[TriggerRow] = []


def records(session: Session, after: int = 0) -> Iterator[Record]:
    """Yield the failures whose ids are above `after`, in their order."""
    ids = select(Failure.id).where(Failure.id > after).order_by(Failure.id)
    for id in session.scalars(ids).all():
        record = Record.model_validate(session.get_one(Failure, id))
        triggers = session.scalars(select(Trigger).filter_by(failure_id=id).order_by(Trigger.id))
        record.triggers = [*map(TriggerRow.model_validate, triggers)]
        yield record
