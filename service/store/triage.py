"""Applies a user's decisions to failures. Call these functions inside `database.writing`."""

import re

from sqlalchemy.orm import Session

from fuzzer.priority import Priority
from service.store.models import Event, Failure, Status
from service.store.queries import NotFoundError, merge_chain, require_storable
from strategies.errors import InputError

MAX_NOTE = 10_000
MAX_LINK = 2_000


def set_status(session: Session, failure: Failure, status: Status) -> None:
    """Change the status. If the failure was merged into another, this undoes the merge."""
    if status == failure.status:
        return
    if status is Status.DUPLICATE:
        raise InputError("A duplicate needs the failure that it repeats: give duplicate_of.")
    _detach(session, failure)
    failure.status = status
    _log(failure, status, "")


def merge(session: Session, duplicate: Failure, into: int) -> str | None:
    """Merge a failure into another. It keeps its case, triggers and count, to allow an undo.

    Returns a warning if the target would have hidden it.
    """
    try:
        chain = merge_chain(session, into)
    except NotFoundError as error:
        # The failure to change exists, so the API must answer 422 and not 404.
        raise InputError(str(error)) from None
    if duplicate is chain[0]:
        raise InputError(f"Failure {into} cannot be a duplicate of itself.")
    if duplicate in chain:
        raise InputError(f"Failure {into} is merged into {duplicate.id}. Reopen {into} first.")
    target = chain[-1]
    if duplicate.duplicate_of in (into, target.id):
        return None
    warning = _keep_in_view(duplicate, target)
    _detach(session, duplicate)
    duplicate.status, duplicate.duplicate_of = Status.DUPLICATE, target.id
    target.occurrences += duplicate.occurrences
    target.last_seen = max(target.last_seen, duplicate.last_seen)
    _log(duplicate, Status.DUPLICATE, f"of {target.id}")
    _log(target, "merged", f"{duplicate.id}: {duplicate.title}")
    return warning


def _keep_in_view(duplicate: Failure, target: Failure) -> str | None:
    """Reopen the target and raise its priority, so that it does not hide an open duplicate."""
    if duplicate.status not in (Status.OPEN, Status.REGRESSED):
        return None
    changes = []
    if target.status == Status.FIXED:
        target.status = Status.OPEN
        _log(target, Status.OPEN, f"since {duplicate.id} is merged into it")
        changes.append("was fixed, and is open again")
    if target.priority < duplicate.priority:
        prioritize(target, priority := Priority.from_rank(duplicate.priority))
        changes.append(f"now has {priority} priority")
    if target.status == Status.IGNORED:
        changes.append(f"is ignored, and so now hides {duplicate.id}")
    return f"Failure {target.id} {' and '.join(changes)}." if changes else None


def unmerge(session: Session, failure: Failure) -> None:
    """Undo a merge, if there is one, and restore the status that the failure had before it."""
    if failure.status == Status.DUPLICATE:
        set_status(session, failure, status_before_merge(failure))


def status_before_merge(failure: Failure) -> Status:
    statuses = set(Status) - {Status.DUPLICATE}
    earlier = (Status(e.what) for e in reversed(failure.history) if e.what in statuses)
    return next(earlier, Status.OPEN)


def prioritize(failure: Failure, priority: Priority | None) -> None:
    """Override the computed priority or, with None, go back to it."""
    rank = (priority or Priority(failure.evidence.priority)).rank
    if (rank, priority is not None) != (failure.priority, failure.priority_is_set):
        failure.priority, failure.priority_is_set = rank, priority is not None
        _log(failure, "prioritized", priority or f"{failure.evidence.priority}, as computed")


def annotate(failure: Failure, note: str) -> None:
    """Replace the note. The history keeps the earlier ones."""
    note = _checked("A note", note, MAX_NOTE)
    if note != failure.note:
        failure.note = note
        _log(failure, "noted", note)


def link(failure: Failure, url: str) -> None:
    """Set the link to the upstream report. Empty text removes it."""
    url = _checked("An upstream link", url, MAX_LINK)
    # The page makes a link of it, so a scheme such as javascript: must never be stored.
    if url and not (url.isprintable() and re.fullmatch(r"(?i)https?://\S+", url)):
        raise InputError("An upstream link starts with http:// or https:// and has no spaces.")
    if url != (failure.upstream or ""):
        failure.upstream = url or None
        _log(failure, "linked", url)


def _detach(session: Session, failure: Failure) -> None:
    if failure.duplicate_of is None:
        return
    chain = merge_chain(session, failure.duplicate_of)
    for target in chain:
        target.occurrences -= failure.occurrences
    failure.duplicate_of = None
    _log(chain[0], "unmerged", f"{failure.id}: {failure.title}")


def _checked(what: str, text: str, limit: int) -> str:
    require_storable(text)
    if len(text) > limit:
        raise InputError(f"{what} can have at most {limit:,} characters.")
    return text.strip()


def _log(failure: Failure, what: str, detail: str) -> None:
    failure.history.append(Event(what=what, detail=detail))
