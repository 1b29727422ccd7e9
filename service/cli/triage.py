"""`dissent merge`, `ignore`, `reopen` and `note`. Each changes all its failures or none."""

from typing import Annotated

from typer import Argument, Option

from service.cli.options import DEFAULT_DB, Db, out
from strategies.errors import InputError

Ids = Annotated[list[int], Argument(metavar="ID...", help="From `dissent list`.")]


def merge(
    ids: Ids,
    into: Annotated[int, Option(metavar="ID", help="The failure that stays.")],
    db: Db = DEFAULT_DB,
) -> None:
    """Mark failures as duplicates of another. `dissent reopen` undoes it."""
    from service.cli.session import editing
    from service.store import queries, triage

    with editing(db) as session:
        for id in ids:
            triage.merge(session, queries.stored(session, id), into)
        target = queries.failure(session, into)
    for id in ids:
        out.print(f"Failure {id} is merged into {target.id}.")


def ignore(
    ids: Ids,
    reason: Annotated[str, Option("--note", help="Why, as each failure's note.")] = "",
    db: Db = DEFAULT_DB,
) -> None:
    """Mark failures as not worth fixing. Campaigns still recognise and count them."""
    from service.cli.session import editing
    from service.store import queries, triage
    from service.store.models import Status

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
    from service.cli.session import editing
    from service.store import queries, triage
    from service.store.models import Status

    with editing(db) as session:
        for id in ids:
            triage.set_status(session, queries.stored(session, id), Status.OPEN)
    for id in ids:
        out.print(f"Failure {id} is open.")


def note(
    id: Annotated[int, Argument(metavar="ID", help="From `dissent list`.")],
    words: Annotated[list[str] | None, Argument(metavar="[TEXT]", help='"" clears it.')] = None,
    upstream: Annotated[
        str | None, Option(metavar="URL", help='Its upstream report. "" clears it.')
    ] = None,
    db: Db = DEFAULT_DB,
) -> None:
    """Replace a failure's note, or link its upstream report."""
    from service.cli.session import editing
    from service.store import queries, triage

    if not words and upstream is None:
        raise InputError(f'Give a note, as in: dissent note {id} "text", or --upstream URL.')
    with editing(db) as session:
        failure = queries.failure(session, id)
        if words:
            triage.annotate(failure, " ".join(words))
        if upstream is not None:
            triage.link(failure, upstream)
    out.print(f"Failure {failure.id} is annotated.")
