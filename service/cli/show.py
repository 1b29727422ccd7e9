"""`dissent show`."""

import sys
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from service.cli.options import DEFAULT_DB, Db, err, out
from service.cli.verdicts import inert, print_verdict

if TYPE_CHECKING:
    from service.store.detail import Detail

_HISTORY_SHOWN = 10


class Format(StrEnum):
    TEXT = "text"
    PY = "py"
    CASE = "case"
    MD = "md"


def show(
    id: Annotated[int, Argument(metavar="ID", help="From `dissent list`.")],
    format: Annotated[
        Format,
        Option(case_sensitive=False, help="py: a script. case: a case file. md: a draft report."),
    ] = Format.TEXT,
    db: Db = DEFAULT_DB,
) -> None:
    """Show one failure, its script, its case file or a draft of its bug report."""
    from service.cli.db_option import db_option
    from service.cli.session import reading
    from service.report import draft
    from service.store import queries
    from service.store.detail import detail, replay_command

    with reading(db) as session:
        stored = queries.failure(session, id)
        failure, evidence = detail(session, stored), stored.evidence
        same_db = db_option(db, session.get_bind().engine)
    if failure.id != id:
        err.print(f"Failure {id} is merged into {failure.id}.")
    if format is Format.TEXT:
        _print_failure(failure)
        command = replay_command(failure.id, failure.backend) + same_db
        out.print(f"\nTo replay it: {inert(command)}")
        return
    if format is Format.MD:
        text = draft(failure, evidence.script)
    else:
        text = evidence.script if format is Format.PY else evidence.case
    if sys.stdout.isatty():
        _print_lines(text)
    else:
        sys.stdout.buffer.write(text.encode())  # a file: exact, and UTF-8 in any locale


def _print_failure(failure: "Detail") -> None:
    out.print(f"{failure.id}: {inert(failure.title)}", style="bold")
    facts = {
        "backend": f"{failure.backend} ({failure.version})",
        "status": failure.status + ("" if failure.minimized else ", not minimized"),
        "trigger": "\n".join(failure.trigger),
        "stage": failure.stage,
        "kernels": ", ".join(failure.kernels),
        "seen": f"{failure.occurrences:,}×, last at {failure.last_seen:%Y-%m-%d %H:%M} UTC",
        "fails in": f"{failure.rate:.0%} of fresh runs",
        "also on": ", ".join(f"{other.backend} ({other.id})" for other in failure.linked),
        "merged": ", ".join(str(other.id) for other in failure.duplicates),
        "upstream": failure.upstream,
        "note": failure.note,
    }
    for name, value in facts.items():
        for number, line in enumerate((value or "").splitlines()):
            out.print(f"  {'' if number else name:10}{inert(line)}")
    out.print()
    _print_lines(failure.source.rstrip())
    out.print()
    print_verdict(failure.verdict)

    out.print("\nVersions", style="bold")
    for name, version in failure.environment.items():
        out.print(inert(f"  {name}: {version}"))
    out.print("\nHistory", style="bold")
    for entry in failure.history[-_HISTORY_SHOWN:]:
        what = " ".join(f"{entry.what} {entry.detail}".split())
        out.print(f"  {entry.at:%Y-%m-%d %H:%M}  {inert(what)}")


def _print_lines(text: str) -> None:
    for line in text.splitlines():
        out.print(inert(line))
