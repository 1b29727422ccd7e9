"""Remembers which of the user's models run into a failure. Call these inside `database.writing`."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from service.store import ranking, triage
from service.store.models import Event, Failure, Status

_UNFINISHED = "unfinished"


def record_use(failure: Failure, model: str, place: str) -> None:
    """Add to the failure's history, once, that a model makes the failing call at this place."""
    _log_once(failure, ranking.USED, f"by {model}{f' {place}' if place else ''}")
    ranking.update(failure)


def record_unfinished(failure: Failure, model: str) -> None:
    _log_once(failure, _UNFINISHED, _stopped(model))


def unfinished(session: Session, model: str | None = None) -> list[Failure]:
    """Return the failures that an interrupted shrink has left, of one model or of any."""
    events = select(Event.failure_id).where(Event.what == _UNFINISHED)
    if model is not None:
        events = events.where(Event.detail == _stopped(model))
    is_open = ~Failure.minimized & (Failure.status != Status.DUPLICATE)
    return list(session.scalars(select(Failure).where(Failure.id.in_(events), is_open)))


def supersede_unfinished(session: Session, failure: Failure, model: str) -> None:
    """Merge into a shrunk failure the larger cases of it that were kept for the same model."""
    for earlier in unfinished(session, model):
        is_other = earlier is not failure and earlier.backend == failure.backend
        if is_other and _ops(failure) <= _ops(earlier):
            triage.merge(session, earlier, failure.id)


def _ops(failure: Failure) -> set[str]:
    return {tag.name for tag in failure.tags if tag.facet == "op"}


def _stopped(model: str) -> str:
    return f"when shrinking {model} was stopped"


def _log_once(failure: Failure, what: str, detail: str) -> None:
    if all((event.what, event.detail) != (what, detail) for event in failure.history):
        failure.history.append(Event(what=what, detail=detail))
