"""The queue of suspects. It is stored, so shrinking outlives a campaign and is shared by all."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from enum import StrEnum

from sqlalchemy import delete, func, select, update
from sqlalchemy.orm import Session, defer

from fuzzer.jobs import Suspect
from fuzzer.priority import Priority
from fuzzer.verdict import Kind
from service.store.models import Queued

MAX_QUEUED = 100  # wrong results of one backend, and as many errors, crashes and timeouts
MAX_OF_A_HINT = 3
MAX_FAULTS = 3  # on one suspect, after which it waits for the next campaign


class Dropped(StrEnum):
    """Why a failing program was not filed."""

    REPEAT = "like several others"
    QUEUE_FULL = "the queue was full"
    PASSED = "did not fail again"
    OLDER = "the old build is wrong too"


def add(session: Session, backend: str, suspects: Iterable[Suspect]) -> Counter[Dropped]:
    """Queue the suspects, and count those that do not fit. The least promising ones make way."""
    queue, dropped = _queue(session, backend), Counter[Dropped]()
    for suspect in sorted(suspects, key=lambda suspect: suspect.nodes):
        rivals = [row for row in queue if _is_wrong(row) == suspect.kind.is_wrong_result]
        alike = [row for row in rivals if row.hint == suspect.hint]
        new = Queued(backend=backend, **asdict(suspect))
        if len(alike) >= MAX_OF_A_HINT or len(rivals) >= MAX_QUEUED:
            is_repeat = len(alike) >= MAX_OF_A_HINT
            dropped[Dropped.REPEAT if is_repeat else Dropped.QUEUE_FULL] += 1
            if (worst := _least_promising([*(alike if is_repeat else rivals), new])) is new:
                continue
            queue.remove(worst)
            session.delete(worst)
        queue.append(new)
        session.add(new)
        session.flush()
    return dropped


def _least_promising(rows: list[Queued]) -> Queued:
    """Return a repeat if there is one, worth the least, the least shrunk and the latest."""
    hints = Counter(row.hint for row in rows)
    free = (row for row in reversed(rows) if row.claimed_by is None)
    return min(free, key=lambda row: (hints[row.hint] == 1, row.worth, row.runs))


def claim(
    session: Session, campaign_id: int, backend: str, filed: Mapping[str, int], least: float = 0
) -> tuple[int, Suspect] | None:
    """Take the suspect whose expected worth is the highest, if that is at least `least`.

    `filed` counts the suspects that have been filed, by hint. Each makes the next less likely new.
    """

    def expected(row: Queued) -> float:
        return row.worth / (1 + filed.get(row.hint, 0)) ** 2

    queue = _queue(session, backend)
    busy = {row.hint for row in queue if row.claimed_by and row.deaths < MAX_FAULTS}
    free = (row for row in queue if not row.claimed_by and row.hint not in busy)
    row = min(
        (row for row in free if row.runs or expected(row) >= least),
        key=lambda row: (
            row.deaths >= MAX_FAULTS,
            not row.runs,  # Finish what was begun.
            -expected(row),
            not _is_wrong(row),
            row.nodes,
        ),
        default=None,
    )
    if row is None:
        return None
    row.claimed_by = campaign_id
    return row.id, Suspect(
        row.case,
        Kind(row.kind),
        tuple(row.ops),
        row.nodes,
        row.hint,
        row.runs,
        row.worth,
        row.passed,
        row.source,
    )


def put_back(session: Session, suspect_id: int, suspect: Suspect) -> None:
    changes = asdict(suspect) | {"claimed_by": None}
    session.execute(update(Queued).where(Queued.id == suspect_id).values(changes))


def drop(session: Session, suspect_id: int) -> None:
    session.execute(delete(Queued).where(Queued.id == suspect_id))


def set_aside(session: Session, suspect_id: int, campaign_id: int) -> None:
    """Keep a suspect whose job ended in a fault, or whose worker was lost.

    That may be chance, so it gets a few more tries. It then stays claimed until the campaign ends,
    and each later campaign, which may be of a release that has a fix, tries it once.
    """
    if row := session.get(Queued, suspect_id):
        row.deaths += 1
        row.claimed_by = campaign_id if row.deaths >= MAX_FAULTS else None


def count(session: Session, backends: Iterable[str]) -> int:
    return session.scalar(select(func.count()).where(Queued.backend.in_(backends))) or 0


def wrong_results(session: Session, backends: Iterable[str], least: Priority) -> int:
    """Count the queued wrong results that could turn out to have at least this priority.

    Shrinking may remove whatever looks exotic, but wrong handling of NaN or Inf is always low.
    """
    rows = (row for backend in backends for row in _queue(session, backend) if _is_wrong(row))
    return sum(least is Priority.LOW or row.kind != Kind.NONFINITE for row in rows)


def _queue(session: Session, backend: str) -> list[Queued]:
    rows = (
        select(Queued)
        .where(Queued.backend == backend)
        .options(defer(Queued.case), defer(Queued.passed))
    )
    return list(session.scalars(rows.order_by(Queued.id)))


def _is_wrong(row: Queued) -> bool:
    return Kind(row.kind).is_wrong_result
