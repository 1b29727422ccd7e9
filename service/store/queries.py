"""Finds failures by id, or by filters that accept names as people type them."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from sqlalchemy import ColumnElement, Select, func, or_, select
from sqlalchemy.orm import InstrumentedAttribute, Session, aliased, selectinload

from fuzzer.backends import registry
from fuzzer.verdict import Kind
from service.store.models import Build, Covered, Failure, Status, Tag
from strategies.catalogue import aliases
from strategies.coverage import Coverage, Tally
from strategies.errors import InputError

IDS = range(1, 2**31)  # PostgreSQL raises an error when an id is compared with anything wider
_MAX_LISTED_IDS = 500


class NotFoundError(InputError):
    """No record has this id."""


@dataclass(frozen=True)
class Filter:
    """The conditions that a listed failure must meet. A field that is None matches everything."""

    backend: str | None = None
    kind: Kind | None = None
    status: Status | None = None  # duplicates are listed only when this asks for them
    op: str | None = None
    dtype: str | None = None
    minimized: bool | None = None
    q: str | None = None  # words, each of which is in the title or the note
    since: datetime | None = None  # first seen


@dataclass(frozen=True)
class Summary:
    """A failure, as a list shows it."""

    id: int
    title: str
    backend: str
    kind: Kind
    status: Status
    ops: list[str]
    dtypes: list[str]
    nodes: int
    minimized: bool
    occurrences: int
    duplicate_of: int | None
    first_seen: datetime
    last_seen: datetime


def stored(session: Session, id: int) -> Failure:
    """Return the failure with this id, even if it has been merged into another."""
    found = session.get(Failure, id) if id in IDS else None
    if found is None:
        raise NotFoundError(f"There is no failure {id}. `dissent list` shows the ids.")
    return found


def merge_chain(session: Session, id: int) -> list[Failure]:
    """Return a failure, the one that it was merged into, and so on up to an unmerged one."""
    chain = [stored(session, id)]
    while (target := chain[-1].duplicate_of) is not None:
        chain.append(stored(session, target))
    return chain


def failure(session: Session, id: int) -> Failure:
    """Return the failure with this id or, if it is merged, the one that it was merged into."""
    return merge_chain(session, id)[-1]


def failures(
    session: Session, wanted: Filter, *, before: int | None = None, limit: int | None = None
) -> list[Summary]:
    """Newest first. Ids only grow, so paging by `before` neither repeats nor skips a failure."""
    for text in (wanted.backend, wanted.op, wanted.dtype, wanted.q):
        require_storable(text or "")
    query = select(Failure).where(*_conditions(session, wanted))
    # Ordered by a tag's copy of the id, the database walks that tag's index and stops at the limit.
    order: InstrumentedAttribute[int] = Failure.id
    for facet, name in _tags(session, wanted):
        tag = aliased(Tag)
        query = query.join(tag).where(tag.facet == facet, tag.name == name)
        order = tag.failure_id
    if before is not None:
        query = query.where(order < before)
    return summaries(session, query.order_by(order.desc()).limit(limit))


def summaries(session: Session, query: Select[Failure]) -> list[Summary]:
    return [summary(found) for found in session.scalars(query.options(selectinload(Failure.tags)))]


def summary(found: Failure) -> Summary:
    return Summary(
        id=found.id,
        title=found.title,
        backend=found.backend,
        kind=Kind(found.kind),
        status=Status(found.status),
        ops=sorted(tag.name for tag in found.tags if tag.facet == "op"),
        dtypes=sorted(tag.name for tag in found.tags if tag.facet == "dtype"),
        nodes=found.nodes,
        minimized=found.minimized,
        occurrences=found.occurrences,
        duplicate_of=found.duplicate_of,
        first_seen=found.first_seen.replace(tzinfo=UTC),
        last_seen=found.last_seen.replace(tzinfo=UTC),
    )


def coverage(session: Session, backend: str) -> Coverage:
    """Return the coverage of the most recently used build of this backend."""
    rows = session.scalars(select(Covered).where(Covered.build_id == latest_build(backend)))
    return {(row.op, row.fact): tally(row) for row in rows}


def latest_build(backend: str | InstrumentedAttribute[str]) -> ColumnElement[int]:
    build = aliased(Build)
    builds = select(build.id).where(build.backend == backend)
    return builds.order_by(build.last_used.desc(), build.id.desc()).limit(1).scalar_subquery()


def tally(row: Covered) -> Tally:
    return Tally(row.passed, row.failed, row.raised, row.refused)


def backends(session: Session) -> list[str]:
    """Return the backends that have failures."""
    return _distinct(session, Failure.backend)


def tag_names(session: Session, facet: str) -> list[str]:
    return _distinct(session, Tag.name, Tag.facet == facet)


def backend_name(text: str) -> str:
    """Return the canonical name of a backend, or the text itself if it is not installed here."""
    with suppress(InputError):
        return registry.canonical(text)
    return text.strip()


def require_storable(text: str) -> None:
    if found := re.search("[\0\ud800-\udfff]", text):
        raise InputError(f"Text cannot hold the character U+{ord(found[0]):04X}.")


def _conditions(session: Session, wanted: Filter) -> list[ColumnElement[bool]]:
    conditions = [
        Failure.status == wanted.status if wanted.status else Failure.status != Status.DUPLICATE
    ]
    if wanted.backend:
        conditions.append(Failure.backend.in_({wanted.backend, backend_name(wanted.backend)}))
    if wanted.kind:
        conditions.append(Failure.kind == wanted.kind)
    if wanted.minimized is not None:
        conditions.append(Failure.minimized == wanted.minimized)
    if wanted.since:
        conditions.append(_found_since(session, wanted.since))
    # SQLite's LIKE ignores case by itself, and lower() around it doubles the time of a search.
    is_sqlite = session.get_bind().dialect.name == "sqlite"
    holds = [
        text.contains if is_sqlite else text.icontains for text in (Failure.title, Failure.note)
    ]
    for word in (wanted.q or "").split():
        conditions.append(or_(*(each(word, autoescape=True) for each in holds)))
    return conditions


def _found_since(session: Session, time: datetime) -> ColumnElement[bool]:
    """Return the condition that a failure was first seen at or after this time.

    If few failures meet it, they are listed by id. Otherwise the database would scan all the older
    failures in an attempt to fill the page.
    """
    try:
        time = time.astimezone(UTC).replace(tzinfo=None) if time.tzinfo else time
    except OverflowError:
        raise InputError(f"The time {time.isoformat()} is out of range.") from None
    is_recent = Failure.first_seen >= time
    ids = session.scalars(select(Failure.id).where(is_recent).limit(_MAX_LISTED_IDS)).all()
    return Failure.id.in_(ids) if len(ids) < _MAX_LISTED_IDS else is_recent


def _tags(session: Session, wanted: Filter) -> list[tuple[str, str]]:
    """The facets and stored names that the filter asks for, the most selective last."""
    tags = []
    if wanted.dtype:
        tags.append(("dtype", aliases.dtype(wanted.dtype)))
    if wanted.op:
        names = {aliases.fold(name): name for name in tag_names(session, "op")}
        tags.append(("op", names.get(aliases.fold(wanted.op), wanted.op)))
    return tags


def _distinct(
    session: Session, column: InstrumentedAttribute[str], *conditions: ColumnElement[bool]
) -> list[str]:
    """Return a column's distinct values, by skipping along its index from each to the next."""
    least = select(func.min(column).label("value")).where(*conditions)
    hops = least.cte(recursive=True)
    following = least.where(column > hops.c.value).scalar_subquery()
    hops = hops.union_all(select(following).where(hops.c.value.is_not(None)))
    return list(session.scalars(select(hops.c.value).where(hops.c.value.is_not(None))))
