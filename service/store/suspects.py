"""The queue of suspects. It is stored, so shrinking outlives a campaign and is shared by all."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import asdict

from sqlalchemy import delete, func, select, update
from sqlalchemy.orm import Session, defer

from fuzzer.identity.priority import Priority
from fuzzer.jobs import Suspect
from fuzzer.verdict import Kind
from service.store.models import Queued

MAX_QUEUED = 100  # wrong results of one backend, and as many errors, crashes and timeouts
MAX_OF_A_HINT = 3
MAX_DEATHS = 3


def add(session: Session, backend: str, suspects: Iterable[Suspect]) -> None:
    """Queue the suspects that fit. In a full queue, a new hint displaces a repeated one."""
    queue = _queue(session, backend)
    for suspect in sorted(suspects, key=lambda suspect: suspect.nodes):
        rivals = [row for row in queue if _is_wrong(row) == suspect.kind.is_wrong_result]
        hints = Counter(row.hint for row in rivals)
        if hints[suspect.hint] >= MAX_OF_A_HINT:
            continue
        if len(rivals) >= MAX_QUEUED:
            repeats = [row for row in rivals if hints[row.hint] > 1 and row.claimed_by is None]
            if hints[suspect.hint] or not repeats:
                continue
            queue.remove(repeats[-1])
            session.delete(repeats[-1])
        queue.append(Queued(backend=backend, **asdict(suspect)))
        session.add(queue[-1])
        session.flush()


def claim(
    session: Session,
    campaign_id: int,
    backend: str,
    *,
    shrunk: Mapping[str, int],
    least: Priority = Priority.LOW,
    errors: bool = True,
    urgent: bool = False,
    wrong_first: bool = True,
) -> tuple[int, Suspect] | None:
    """Take the most promising suspect of at least the priority `least`.

    `shrunk` counts, by hint, the suspects that have been shrunk already. An `urgent` suspect has a
    new hint, and is a wrong result if `wrong_first` is true. Without `errors`, a suspect that
    raises an exception is passed over.
    """
    queue = _queue(session, backend)
    busy = {row.hint for row in queue if row.claimed_by is not None}
    free = [row for row in queue if row.hint not in busy and row.priority >= least.rank]
    free = [row for row in free if errors or row.kind != Kind.ERROR]
    if urgent:
        free = [
            row for row in free if row.hint not in shrunk and (_is_wrong(row) or not wrong_first)
        ]
    if not free:
        return None
    row = min(
        free,
        key=lambda row: (
            row.hint in shrunk,
            _is_wrong(row) != wrong_first,
            not row.runs,  # Finish what was begun.
            -row.priority,
            shrunk.get(row.hint, 0),
            row.nodes,
        ),
    )
    row.claimed_by = campaign_id
    return row.id, Suspect(
        row.case,
        Kind(row.kind),
        tuple(row.ops),
        row.nodes,
        row.hint,
        row.runs,
        row.priority,
        row.passed,
    )


def put_back(session: Session, suspect_id: int, suspect: Suspect) -> None:
    changes = asdict(suspect) | {"claimed_by": None}
    session.execute(update(Queued).where(Queued.id == suspect_id).values(changes))


def drop(session: Session, suspect_id: int) -> None:
    session.execute(delete(Queued).where(Queued.id == suspect_id))


def blame(session: Session, suspect_id: int) -> None:
    """Record that a suspect's worker was lost. That may be chance, so it gets a few more tries."""
    if row := session.get(Queued, suspect_id):
        row.claimed_by = None
        row.deaths += 1
        if row.deaths >= MAX_DEATHS:
            session.delete(row)


def count(session: Session, backends: Iterable[str]) -> int:
    return session.scalar(select(func.count()).where(Queued.backend.in_(backends))) or 0


def _queue(session: Session, backend: str) -> list[Queued]:
    rows = (
        select(Queued)
        .where(Queued.backend == backend)
        .options(defer(Queued.case), defer(Queued.passed))
    )
    return list(session.scalars(rows.order_by(Queued.id)))


def _is_wrong(row: Queued) -> bool:
    return Kind(row.kind).is_wrong_result
