"""Looks up single failures, and the names of the backends and operators in a database."""

import filecmp
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from sqlalchemy import CTE, ColumnElement, Integer, Select, Subquery, cast, func, select, union
from sqlalchemy.orm import InstrumentedAttribute, Session, aliased, selectinload

from fuzzer.backends import registry
from fuzzer.backends.spec import parse
from fuzzer.priority import Priority
from fuzzer.verdict import Kind
from service.store.models import Build, Covered, Failure, Status, Tag
from strategies.coverage import ANY, KNOWN, Coverage, Tally
from strategies.errors import InputError

IDS = range(1, 2**31)  # PostgreSQL raises an error when an id is compared with anything wider
_OPERATOR_FACETS = ("op", "seen_op")


class NotFoundError(InputError):
    """No record has this id."""


@dataclass(frozen=True)
class Summary:
    """A failure, as a list shows it."""

    id: int
    title: str
    backend: str
    kind: Kind
    status: Status
    priority: Priority
    location: str | None  # the backend's function that is most likely at fault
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


def merges() -> CTE:
    """Return a table that pairs each merged failure's `id` with every `target` on its chain."""
    link = aliased(Failure)
    is_merged = link.duplicate_of.is_not(None)
    pairs = select(link.id, link.duplicate_of.label("target")).where(is_merged).cte(recursive=True)
    onward = select(pairs.c.id, link.duplicate_of).where(link.id == pairs.c.target, is_merged)
    return pairs.union_all(onward)


def operator_links() -> Subquery:
    """Return a table that pairs a failure's `id` with every `op` that it has been seen with.

    One mistake in a backend often breaks several operators, and the stored case has only one of
    them. The others are those of its other triggers, and of the failing calls counted under it.
    """
    tagged = select(Tag.failure_id.label("id"), Tag.name.label("op"))
    counted = select(cast(func.substr(Covered.fact, len(KNOWN) + 1), Integer), Covered.op)
    return union(
        tagged.where(Tag.facet.in_(_OPERATOR_FACETS)),
        counted.where(Covered.fact.startswith(KNOWN), Covered.failed + Covered.raised > 0),
    ).subquery()


def summaries(session: Session, query: Select[Failure]) -> list[Summary]:
    return [summary(found) for found in session.scalars(query.options(selectinload(Failure.tags)))]


def summary(found: Failure) -> Summary:
    return Summary(
        id=found.id,
        title=found.title,
        backend=found.backend,
        kind=Kind(found.kind),
        status=Status(found.status),
        priority=Priority.from_rank(found.priority),
        location=found.location,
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


def tag_names(session: Session, *facets: str) -> list[str]:
    return [name for facet in facets for name in _distinct(session, Tag.name, Tag.facet == facet)]


def operators(session: Session) -> list[str]:
    """Return every operator that the database names. A campaign's coverage names all there are."""
    covered = select(Covered.op).where(Covered.build_id.in_(select(Build.id)), Covered.fact == ANY)
    return sorted({*session.scalars(covered.distinct()), *tag_names(session, *_OPERATOR_FACETS)})


def backend_name(text: str) -> str:
    """Return the canonical name of a backend, or the text itself if it is not installed here."""
    with suppress(InputError):
        return registry.canonical(text)
    return text.strip()


def names_of(session: Session, backend: str, *, copies: bool = False) -> list[str]:
    """Return the names under which a backend's failures are stored, its own first.

    A backend that is a file has others if it was in another folder or on another machine.
    """
    stored = backends(session) if ".py" in backend else []
    return [backend, *(name for name in stored if has_moved(name, backend, copies=copies))]


def local_name(session: Session, foreign: str, named: Sequence[str]) -> str:
    """Return the name that another person's backend has here, given those that -b has named."""
    if mine := [name for name in named if parse(name).portable == parse(foreign).portable]:
        return mine[0]
    stored = backends(session)
    moved = (name for name in stored if has_moved(foreign, name, copies=True))
    return foreign if foreign in stored else next(moved, foreign)


def has_moved(stored: str, named: str, *, copies: bool = False) -> bool:
    """Return whether a backend's files are gone, and the named one differs only in their folder.

    With `copies`, they may also still be there, with the same contents.
    """
    old, new = parse(stored), parse(named)
    if stored == named or old.portable != new.portable:
        return False
    return all(
        not os.access(a, os.R_OK) or (copies and os.access(b, os.R_OK) and filecmp.cmp(a, b, False))
        for a, b in zip(old.files, new.files, strict=True)
    )


def require_storable(text: str) -> None:
    if found := re.search("[\0\ud800-\udfff]", text):
        raise InputError(f"Text cannot hold the character U+{ord(found[0]):04X}.")


def _distinct(
    session: Session, column: InstrumentedAttribute[str], *conditions: ColumnElement[bool]
) -> list[str]:
    """Return a column's distinct values, by skipping along its index from each to the next."""
    least = select(func.min(column).label("value")).where(*conditions)
    hops = least.cte(recursive=True)
    following = least.where(column > hops.c.value).scalar_subquery()
    hops = hops.union_all(select(following).where(hops.c.value.is_not(None)))
    return list(session.scalars(select(hops.c.value).where(hops.c.value.is_not(None))))
