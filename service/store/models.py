"""The tables."""

from datetime import UTC, datetime
from enum import StrEnum
from typing import Any, ClassVar

from sqlalchemy import (
    JSON,
    BigInteger,
    Dialect,
    ForeignKey,
    Index,
    MetaData,
    Text,
    TypeDecorator,
    UniqueConstraint,
)
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship

from fuzzer.findings import ScriptStatus
from fuzzer.priority import Priority


class Status(StrEnum):
    OPEN = "open"
    FIXED = "fixed"
    REGRESSED = "regressed"
    IGNORED = "ignored"
    DUPLICATE = "duplicate"


def as_stored(time: datetime) -> datetime:
    """Times are stored in UTC, without a zone."""
    return time.astimezone(UTC).replace(tzinfo=None) if time.tzinfo else time


def now() -> datetime:
    return as_stored(datetime.now(UTC))


class AnyText(TypeDecorator[str]):
    """Text from a backend may hold a NUL or a lone surrogate, which a database would refuse."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and value.encode(errors="replace").decode().replace("\0", "?")


class Base(DeclarativeBase):
    # Named constraints let a migration alter them on SQLite.
    metadata = MetaData(
        naming_convention={
            "pk": "pk_%(table_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "uq": "uq_%(table_name)s_%(column_0_N_name)s",
            "ix": "ix_%(table_name)s_%(column_0_N_name)s",
        }
    )
    type_annotation_map: ClassVar = {str: AnyText, list[str]: JSON, dict[str, Any]: JSON}


class Campaign(Base):
    __tablename__ = "campaigns"

    id: Mapped[int] = mapped_column(primary_key=True)
    state: Mapped[str] = mapped_column(default="running")  # or finished, or interrupted
    host: Mapped[str]
    pid: Mapped[int]
    backends: Mapped[list[str]]
    seed: Mapped[int] = mapped_column(BigInteger)
    started_at: Mapped[datetime] = mapped_column(default=now)
    updated_at: Mapped[datetime] = mapped_column(default=now)  # the heartbeat, and then the end
    cases: Mapped[int] = mapped_column(BigInteger, default=0)
    operators: Mapped[int] = mapped_column(BigInteger, default=0)  # the calls that were compared
    verdicts: Mapped[dict[str, Any]] = mapped_column(default=dict)  # counts by outcome
    faults: Mapped[int] = mapped_column(default=0)  # internal errors of torchdissent
    # A service.store.campaigns.BackendRun for each backend. Release 0.1.0 did not record these.
    by_backend: Mapped[dict[str, Any]] = mapped_column(default=dict)


class Failure(Base):
    __tablename__ = "failures"
    __table_args__ = (
        Index(None, "backend", "id"),
        Index(None, "status", "id"),
        Index(None, "kind", "id"),
        Index(None, "priority", "weight", "id"),
        {"sqlite_autoincrement": True},
    )

    id: Mapped[int] = mapped_column(primary_key=True)
    backend: Mapped[str]
    title: Mapped[str]
    kind: Mapped[str]
    status: Mapped[str] = mapped_column(default=Status.OPEN)
    duplicate_of: Mapped[int | None] = mapped_column(ForeignKey("failures.id"), index=True)
    note: Mapped[str] = mapped_column(default="")
    upstream: Mapped[str | None]
    nodes: Mapped[int]
    size: Mapped[int] = mapped_column(BigInteger)
    minimized: Mapped[bool]
    digest: Mapped[str] = mapped_column(index=True)
    occurrences: Mapped[int] = mapped_column(BigInteger, default=1)
    version: Mapped[str]  # of the backend, when the case was last run
    campaign_id: Mapped[int | None] = mapped_column(ForeignKey("campaigns.id"), index=True)
    first_seen: Mapped[datetime] = mapped_column(default=now, index=True)
    last_seen: Mapped[datetime] = mapped_column(default=now)
    # The rank of a Priority, so that it sorts. It is the user's choice if `priority_is_set`, and
    # otherwise a copy of the computed one in the evidence.
    priority: Mapped[int] = mapped_column(default=Priority.MEDIUM.rank)
    priority_is_set: Mapped[bool] = mapped_column(default=False)
    # Orders the failures of one priority. It is 0 for one that an earlier release has stored.
    weight: Mapped[int] = mapped_column(default=0)
    location: Mapped[str | None]  # the first of the evidence's locations
    # The digest of its signature. Failures of different backends share one only if the wrong
    # stage belongs to PyTorch. A failure from release 0.1.0 has none until a campaign runs it.
    signature: Mapped[str | None] = mapped_column(index=True)

    evidence: Mapped["Evidence"] = relationship(cascade="all, delete-orphan")
    tags: Mapped[list["Tag"]] = relationship(cascade="all, delete-orphan")
    history: Mapped[list["Event"]] = relationship(order_by="Event.id")


class Evidence(Base):
    """A failure's smallest case. It is bulky, so it stays out of the table that lists scan."""

    __tablename__ = "evidence"

    failure_id: Mapped[int] = mapped_column(ForeignKey("failures.id"), primary_key=True)
    case: Mapped[str]
    source: Mapped[str]
    script: Mapped[str]
    needs: Mapped[list[str]]
    verdict: Mapped[dict[str, Any]]  # a fuzzer.verdict.Verdict
    environment: Mapped[dict[str, Any]]
    stage: Mapped[str | None]
    kernels: Mapped[list[str]]
    rate: Mapped[float]
    locations: Mapped[list[str]] = mapped_column(default=list)  # each is `file:line function`
    priority: Mapped[str] = mapped_column(default=Priority.MEDIUM)
    priority_reason: Mapped[str] = mapped_column(default="")
    # These are as in fuzzer.jobs.Scripts.
    script_status: Mapped[str] = mapped_column(default=ScriptStatus.NOT_RUN)
    short: Mapped[str | None]
    system: Mapped[str] = mapped_column(default="")


class Tag(Base):
    """An operator or a dtype of a failure's case, to filter by."""

    __tablename__ = "tags"
    __table_args__ = (Index(None, "facet", "name", "failure_id"),)

    failure_id: Mapped[int] = mapped_column(ForeignKey("failures.id"), primary_key=True)
    # It is op or dtype, or seen_op for an operator of any program that showed the failure.
    facet: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(primary_key=True)


class Trigger(Base):
    """A failure has several when other operators, or merged failures, share its cause."""

    __tablename__ = "triggers"
    __table_args__ = (UniqueConstraint("backend", "digest"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    failure_id: Mapped[int] = mapped_column(ForeignKey("failures.id"), index=True)
    backend: Mapped[str]
    identity: Mapped[str] = mapped_column(index=True)  # a digest too: an index entry is bounded
    digest: Mapped[str]  # of the text
    text: Mapped[str]
    # The title and the source of the shrunk program that showed this trigger. Release 0.1.0 did
    # not keep them.
    title: Mapped[str | None]
    source: Mapped[str | None]


class Event(Base):
    """A line of a failure's history."""

    __tablename__ = "events"

    id: Mapped[int] = mapped_column(primary_key=True)
    failure_id: Mapped[int] = mapped_column(ForeignKey("failures.id"), index=True)
    at: Mapped[datetime] = mapped_column(default=now)
    what: Mapped[str]  # found, seen, shrunk, retested, noted, or the new status
    detail: Mapped[str] = mapped_column(default="")
    version: Mapped[str | None]


class Queued(Base):
    """A suspect that waits to be shrunk."""

    __tablename__ = "suspects"
    __table_args__ = ({"sqlite_autoincrement": True},)

    id: Mapped[int] = mapped_column(primary_key=True)
    backend: Mapped[str] = mapped_column(index=True)
    case: Mapped[str]
    kind: Mapped[str]
    ops: Mapped[list[str]]
    nodes: Mapped[int]
    hint: Mapped[str]
    runs: Mapped[int] = mapped_column(default=0)
    worth: Mapped[float] = mapped_column(default=Priority.MEDIUM.worth)
    passed: Mapped[str] = mapped_column(default="[]")
    source: Mapped[str] = mapped_column(default="")
    deaths: Mapped[int] = mapped_column(default=0)  # jobs on it that ended in a fault
    claimed_by: Mapped[int | None] = mapped_column(ForeignKey("campaigns.id"))


class Build(Base):
    """One version of one backend."""

    __tablename__ = "builds"
    __table_args__ = (UniqueConstraint("backend", "version"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    backend: Mapped[str]
    version: Mapped[str]
    last_used: Mapped[datetime] = mapped_column(default=now)


class Covered(Base):
    """One tally of a build's strategies.coverage.Coverage."""

    __tablename__ = "coverage"
    __table_args__ = (Index(None, "build_id", "fact"),)

    build_id: Mapped[int] = mapped_column(ForeignKey("builds.id"), primary_key=True)
    op: Mapped[str] = mapped_column(primary_key=True)
    fact: Mapped[str] = mapped_column(primary_key=True)
    passed: Mapped[int] = mapped_column(BigInteger)
    failed: Mapped[int] = mapped_column(BigInteger)
    raised: Mapped[int] = mapped_column(BigInteger)
    refused: Mapped[int] = mapped_column(BigInteger)


class SourceFile(Base):
    """One Python file of a build, and which of its lines campaigns have reached."""

    __tablename__ = "source_files"

    build_id: Mapped[int] = mapped_column(ForeignKey("builds.id"), primary_key=True)
    path: Mapped[str] = mapped_column(primary_key=True)
    functions: Mapped[list[Any]] = mapped_column(JSON)  # each is a fuzzer.reach.Definition
    reached: Mapped[str] = mapped_column(default="0")  # a set of lines, in hexadecimal


class CorpusEntry(Base):
    """Small programs that shared a compile, which reached lines that no other had."""

    __tablename__ = "corpus"
    __table_args__ = ({"sqlite_autoincrement": True},)

    id: Mapped[int] = mapped_column(primary_key=True)
    backend: Mapped[str] = mapped_column(index=True)  # without its settings or its folder
    programs: Mapped[list[str]]
    breadth: Mapped[int]  # the number of functions that those lines lie in


class CorpusLink(Base):
    """One of those functions. It has no line, so it outlives a rebuild."""

    __tablename__ = "corpus_functions"

    entry_id: Mapped[int] = mapped_column(ForeignKey("corpus.id"), primary_key=True)
    function: Mapped[str] = mapped_column(primary_key=True, index=True)  # as `path:name`
