"""The corpus: programs that reached new code of a backend, by the functions that hold that code.

An entry holds all the programs of one compile, since it would take several more compiles to tell
which of them reached the code. Only a campaign that is aimed at one of the functions spends those.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import chain
from pathlib import PurePath

from sqlalchemy import Select, delete, insert, select, tuple_
from sqlalchemy.orm import Session

from fuzzer.backends.spec import parse
from service.store.models import CorpusEntry, CorpusLink

MAX_ENTRIES = 2000  # of one backend
MAX_OF_A_FUNCTION = 6
_MAX_BYTES = 1 << 18  # of an entry
_MAX_LEADS = 400


def add(
    session: Session, backend: str, programs: Sequence[str], functions: Collection[str]
) -> None:
    """Store an entry. Each function keeps the entries that reached the fewest other functions."""
    if not functions or sum(map(len, programs)) > _MAX_BYTES:
        return
    entry = CorpusEntry(backend=_family(backend), programs=list(programs), breadth=len(functions))
    session.add(entry)
    session.flush()
    links = [{"entry_id": entry.id, "function": name} for name in set(functions)]
    session.execute(insert(CorpusLink), links)
    by_function = defaultdict(list)
    for id, function in session.execute(_links(backend, functions)):
        by_function[function].append((id, function))
    surplus = [link for each in by_function.values() for link in each[MAX_OF_A_FUNCTION:]]
    keys = tuple_(CorpusLink.entry_id, CorpusLink.function)
    for start in range(0, len(surplus), 200):
        session.execute(delete(CorpusLink).where(keys.in_(surplus[start : start + 200])))
    own = select(CorpusEntry.id).filter_by(backend=entry.backend)
    oldest = session.scalars(own.order_by(CorpusEntry.id.desc()).offset(MAX_ENTRIES)).all()
    session.execute(delete(CorpusLink).where(CorpusLink.entry_id.in_(oldest)))
    is_linked = select(CorpusLink).where(CorpusLink.entry_id == CorpusEntry.id).exists()
    session.execute(delete(CorpusEntry).filter_by(backend=entry.backend).where(~is_linked))


def leads(session: Session, backend: str, functions: Collection[str]) -> list[str]:
    """Return programs that are likely to reach the functions, the likeliest first."""
    ids = dict.fromkeys(id for id, _ in session.execute(_links(backend, functions)))
    entries = (session.get_one(CorpusEntry, id).programs for id in [*ids][:_MAX_LEADS])
    return [*dict.fromkeys(chain.from_iterable(entries))][:_MAX_LEADS]


def _links(backend: str, functions: Collection[str]) -> Select[int, str]:
    return (
        select(CorpusLink.entry_id, CorpusLink.function)
        .join(CorpusEntry)
        .where(CorpusEntry.backend == _family(backend), CorpusLink.function.in_(functions))
        .order_by(CorpusEntry.breadth, CorpusEntry.id.desc())
    )


def _family(backend: str) -> str:
    """Return the name that a backend has with any settings, in any environment or folder."""
    return PurePath(parse(backend).name).name
