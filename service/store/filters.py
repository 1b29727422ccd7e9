"""Turns a filter, whose names are as people type them, into SQL conditions on failures."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, SQLColumnExpression, and_, literal, or_, select
from sqlalchemy.orm import Session

from fuzzer.priority import Priority
from fuzzer.verdict import Kind
from service.store import queries
from service.store.models import Failure, Status, Tag, Trigger, as_stored
from service.store.operator_names import operator_named, operators_named
from strategies.catalogue import aliases
from strategies.errors import InputError

Condition = ColumnElement[bool]

_MAX_LISTED_IDS = 500


@dataclass(frozen=True)
class Filter:
    """The conditions that a listed failure must meet. A field that is None matches everything."""

    backend: str | None = None
    version: str | None = None  # of the backend when the case last ran, or a part such as 0.27
    kind: Kind | None = None
    status: Status | None = None  # duplicates are listed only when this asks for them
    hidden: Status | None = None  # a status to leave out
    priority: Priority | None = None
    op: str | None = None
    dtype: str | None = None
    minimized: bool | None = None
    q: str | None = None  # words, each of which is in the title or the note
    since: datetime | None = None  # first seen
    campaign: int | None = None  # that found it
    # The page's wider search. A failure also matches through the failures that are merged into it
    # and the other operators that it was seen with. A word of `q` may also be in its location or
    # its other titles, or name an operator, a dtype or a backend. `q` may also be a list of ids.
    wide: bool = False


def conditions(session: Session, wanted: Filter) -> list[Condition]:
    for text in (wanted.backend, wanted.version, wanted.op, wanted.dtype, wanted.q):
        queries.require_storable(text or "")
    content = list(_content_conditions(session, wanted))
    if wanted.wide and content:
        merges = queries.merges()
        through = select(merges.c.target).join(Failure, Failure.id == merges.c.id).where(*content)
        content = [or_(and_(*content), Failure.id.in_(through.correlate(None)))]
    return [*_record_conditions(session, wanted), *content]


def dtype_named(word: str) -> str | None:
    with suppress(InputError):
        return aliases.dtype(word)
    return None


def _record_conditions(session: Session, wanted: Filter) -> Iterator[Condition]:
    """Yield the conditions that only the listed failure itself can meet."""
    yield Failure.status == wanted.status if wanted.status else Failure.status != Status.DUPLICATE
    if wanted.hidden:
        yield Failure.status != wanted.hidden
    if wanted.priority:
        yield Failure.priority == wanted.priority.rank
    if wanted.kind:
        yield Failure.kind == wanted.kind
    if wanted.minimized is not None:
        yield Failure.minimized == wanted.minimized
    if wanted.campaign:
        yield Failure.campaign_id == wanted.campaign
    if wanted.since:
        yield _found_since(session, wanted.since)
    if wanted.version:
        # `2.1` is a part of `torch 2.1.0`, but not of `torch 2.13.0` or `torch 1.2.1`.
        part = re.compile(rf"(?<![\w.]){re.escape(wanted.version.strip())}(?!\w)", re.IGNORECASE)
        versions = session.scalars(select(Failure.version).distinct())
        yield Failure.version.in_(list(filter(part.search, versions)))


def _content_conditions(session: Session, wanted: Filter) -> Iterator[Condition]:
    """Yield the conditions that, in a wide search, a merged failure can meet for its target."""
    if wanted.backend:
        names = queries.names_of(session, queries.backend_name(wanted.backend), copies=True)
        yield Failure.backend.in_({wanted.backend, *names})
    if wanted.dtype:
        yield _is_tagged("dtype", aliases.dtype(wanted.dtype))
    if wanted.op:
        operators = queries.operators(session) if wanted.wide else queries.tag_names(session, "op")
        op = operator_named(wanted.op, operators) or wanted.op
        yield _is_seen_with(op) if wanted.wide else _is_tagged("op", op)
    words = (wanted.q or "").split()
    if wanted.wide and (ids := ids_in(wanted.q or "")):
        yield Failure.id.in_(ids)
    else:
        yield from ((_means if wanted.wide else _is_in_words)(session, word) for word in words)


def ids_in(text: str) -> list[int]:
    """Return the ids of a search such as `33 34` or `#33, #34`, or none if it has other words."""
    is_list = re.fullmatch(r"([\s,]*#?[0-9]{1,9}\b)+[\s,]*", text)
    return [int(id) for id in re.findall("[0-9]+", text)] if is_list else []


def _is_in_words(session: Session, word: str) -> Condition:
    return or_(*(_contains(session, column, word) for column in (Failure.title, Failure.note)))


def _means(session: Session, word: str) -> Condition:
    """Return what a word of the page's search asks for. A name stands for what it names."""
    is_noted = _contains(session, literal(" ") + Failure.note + " ", f" {word} ")
    if backends := [x for x in queries.backends(session) if word.lower() in _short_names(x)]:
        return Failure.backend.in_(backends) | is_noted
    # `half` is the dtype, and `Tensor.half` is the cast.
    if (dtype := dtype_named(word)) and "tensor." not in word.lower():
        return _is_tagged("dtype", dtype) | _is_in_words(session, word)
    if ops := operators_named(word, queries.operators(session)):
        return _is_seen_with(*ops) | is_noted
    other_titles = select(Trigger.failure_id).where(_contains(session, Trigger.title, word))
    is_located = _contains(session, Failure.location, word)
    return _is_in_words(session, word) | is_located | Failure.id.in_(other_titles)


def _short_names(backend: str) -> set[str]:
    name = backend.partition(",")[0].rpartition("/")[2].lower()
    return {backend.lower(), name, name.replace("-", "_")}


def _is_tagged(facet: str, name: str) -> Condition:
    return Failure.id.in_(select(Tag.failure_id).where(Tag.facet == facet, Tag.name == name))


def _is_seen_with(*ops: str) -> Condition:
    links = queries.operator_links()
    return Failure.id.in_(select(links.c.id).where(links.c.op.in_(ops)))


def _contains(session: Session, column: SQLColumnExpression[Any], word: str) -> Condition:
    # SQLite's LIKE ignores case by itself, and lower() around it doubles the time of a search.
    is_sqlite = session.get_bind().dialect.name == "sqlite"
    return (column.contains if is_sqlite else column.icontains)(word, autoescape=True)


def _found_since(session: Session, time: datetime) -> Condition:
    """Return the condition that a failure was first seen at or after this time.

    If few failures meet it, they are listed by id. Otherwise the database would scan all the older
    failures in an attempt to fill the page.
    """
    try:
        time = as_stored(time)
    except OverflowError:
        raise InputError(f"The time {time.isoformat()} is out of range.") from None
    is_recent = Failure.first_seen >= time
    ids = session.scalars(select(Failure.id).where(is_recent).limit(_MAX_LISTED_IDS)).all()
    return Failure.id.in_(ids) if len(ids) < _MAX_LISTED_IDS else is_recent
