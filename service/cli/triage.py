"""The triage commands. Each changes all its failures or none."""

from typing import Annotated, Literal

from typer import Argument, Option

from fuzzer.priority import Priority
from service.cli.options import DEFAULT_DB, Db, Id, Ids, err, out, parse_id
from service.cli.session import editing
from service.store import queries, triage
from service.store.models import Status
from strategies.errors import InputError


def merge(
    ids: Ids,
    into: Annotated[int, Option(parser=parse_id, metavar="ID", help="The failure that stays.")],
    db: Db = DEFAULT_DB,
) -> None:
    """Mark failures as duplicates of another. `dissent reopen` undoes it."""
    with editing(db) as session:
        warnings = [triage.merge(session, queries.stored(session, id), into) for id in ids]
        target = queries.failure(session, into)
    for warning in filter(None, warnings):
        err.print(f"warning: {warning}")
    for id in ids:
        out.print(f"Failure {id} is merged into {target.id}.")


def ignore(
    ids: Ids,
    reason: Annotated[str, Option("--note", help="Why, as each failure's note.")] = "",
    db: Db = DEFAULT_DB,
) -> None:
    """Mark failures as not worth fixing. Campaigns still recognise and count them."""
    with editing(db) as session:
        failures = [queries.failure(session, id) for id in ids]
        for failure in failures:
            triage.set_status(session, failure, Status.IGNORED)
            if reason:
                triage.annotate(failure, reason)
    for failure in failures:
        out.print(f"Failure {failure.id} is ignored.")


def reopen(ids: Ids, db: Db = DEFAULT_DB) -> None:
    """Mark failures as open again, undoing a merge or an ignore."""
    with editing(db) as session:
        for id in ids:
            triage.set_status(session, queries.stored(session, id), Status.OPEN)
    for id in ids:
        out.print(f"Failure {id} is open.")


def prioritize(
    ids: Ids,
    to: Annotated[
        Literal["high", "medium", "low", "auto"],
        Option(case_sensitive=False, help="auto goes back to the computed priority."),
    ],
    db: Db = DEFAULT_DB,
) -> None:
    """Override the computed priority of failures."""
    with editing(db) as session:
        failures = [queries.failure(session, id) for id in ids]
        for failure in failures:
            triage.prioritize(failure, None if to == "auto" else Priority(to))
    for failure in failures:
        out.print(f"Failure {failure.id} has {Priority.from_rank(failure.priority)} priority.")


def note(
    id: Id,
    words: Annotated[list[str] | None, Argument(metavar="[TEXT]", help='"" clears it.')] = None,
    upstream: Annotated[
        str | None, Option(metavar="URL", help='Its upstream report. "" clears it.')
    ] = None,
    db: Db = DEFAULT_DB,
) -> None:
    """Replace a failure's note, or link its upstream report."""
    if not words and upstream is None:
        raise InputError(f'Give a note, as in: dissent note {id} "text", or --upstream URL.')
    with editing(db) as session:
        failure = queries.failure(session, id)
        if words:
            triage.annotate(failure, " ".join(words))
        if upstream is not None:
            triage.link(failure, upstream)
    out.print(f"Failure {failure.id} is annotated.")
