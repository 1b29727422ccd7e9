"""Lists the failures that meet a filter, in a chosen order and a page at a time.

A cursor holds the sort key of the last failure on its page, so a failure that is added meanwhile
moves no other to a different page. That is not enough for the order by occurrences, which a
campaign changes all the time: a failure could overtake the cursor and never be listed. So the first
page remembers that order, and its cursor also holds a token for it.
"""

import secrets
from array import array
from dataclasses import dataclass
from enum import StrEnum
from functools import lru_cache
from itertools import islice

from sqlalchemy import ColumnElement, Select, func, select, tuple_
from sqlalchemy.orm import Session, selectinload

from service.store.filters import Filter, conditions
from service.store.models import Failure
from service.store.queries import Summary, summaries
from strategies.errors import InputError


class Sort(StrEnum):
    # The highest first, then what more architectures meet, and then the oldest.
    PRIORITY = "priority"
    NEWEST = "newest"
    SEEN = "seen"  # the most occurrences first, and then the newest


# Each order is descending in all of its columns, except that by priority.
_KEYS = {
    Sort.NEWEST: (Failure.id,),
    Sort.PRIORITY: (Failure.priority, Failure.weight, Failure.id),
    Sort.SEEN: (Failure.occurrences, Failure.id),
}
_WITH_TAGS = selectinload(Failure.tags)


@dataclass(frozen=True)
class Listing:
    """One page of failures."""

    failures: list[Failure]
    next_cursor: str | None
    total: int  # on all pages


def failures(session: Session, wanted: Filter, sort: Sort = Sort.NEWEST) -> list[Summary]:
    return summaries(session, _query(session, wanted, sort))


def count(session: Session, wanted: Filter) -> int:
    query = select(func.count()).select_from(Failure).where(*conditions(session, wanted))
    return session.scalars(query).one()


def page(session: Session, wanted: Filter, sort: Sort, cursor: str | None, limit: int) -> Listing:
    """Return the page that follows a cursor, which is numbers joined by hyphens."""
    keys, query = _KEYS[sort], _query(session, wanted, sort)
    numbers = [int(part) for part in cursor.split("-")] if cursor else []
    after, token = numbers[: len(keys)], numbers[len(keys) :]
    if numbers and len(numbers) != len(keys) + (sort is Sort.SEEN):
        raise InputError(f"The cursor {cursor} does not belong to the order sort={sort}.")
    rest = query.where(_follows(sort, after)) if after else query

    if sort is Sort.SEEN:
        token = token or [secrets.randbelow(10**9)]
        order = _remembered_order(token[0], wanted)
        if not order:  # this is the first page, or the server has restarted since
            order[:] = _ids(session, rest)
        start = order.index(after[-1]) + 1 if after and after[-1] in order else 0
        still_wanted = set(_ids(session, query) if after else order)
        ids = list(islice((id for id in order[start:] if id in still_wanted), limit + 1))
        chosen = select(Failure).where(Failure.id.in_(ids)).options(_WITH_TAGS)
        found = sorted(session.scalars(chosen), key=lambda failure: ids.index(failure.id))
    else:
        found = list(session.scalars(rest.options(_WITH_TAGS).limit(limit + 1)))

    next_cursor = None
    if len(found) > limit:
        last = [getattr(found[limit - 1], key.key) for key in keys]
        next_cursor = "-".join(map(str, last + token))
    is_whole = cursor is None and next_cursor is None
    return Listing(found[:limit], next_cursor, len(found) if is_whole else count(session, wanted))


def _follows(sort: Sort, last: list[int]) -> ColumnElement[bool]:
    if sort is Sort.PRIORITY:
        *rank, id = last
        ranks = tuple_(Failure.priority, Failure.weight)
        return (ranks < tuple(rank)) | ((ranks == tuple(rank)) & (Failure.id > id))
    return tuple_(*_KEYS[sort]) < tuple(last)


def _query(session: Session, wanted: Filter, sort: Sort) -> Select[Failure]:
    order = [key.desc() for key in _KEYS[sort]]
    if sort is Sort.PRIORITY:
        order[-1] = Failure.id.asc()
    return select(Failure).where(*conditions(session, wanted)).order_by(*order)


def _ids(session: Session, query: Select[Failure]) -> "array[int]":
    return array("i", session.connection().scalars(query.with_only_columns(Failure.id)))


@lru_cache(maxsize=64)
def _remembered_order(token: int, wanted: Filter) -> "array[int]":
    """Return the array of ids that belongs to a token. It is empty until the caller fills it."""
    return array("i")
