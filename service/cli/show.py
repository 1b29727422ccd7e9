"""`dissent show`."""

import sys
from collections.abc import Iterable
from enum import StrEnum
from textwrap import indent
from typing import Annotated

from typer import Option

from fuzzer.findings import ScriptStatus
from service.cli.options import DEFAULT_DB, Db, Id, err, out
from service.cli.session import db_option, reading
from service.cli.verdicts import print_verdict
from service.escaping import inert
from service.report import draft
from service.scripts import pytest_file, short_script
from service.store import queries
from service.store.detail import Detail, detail, replay_command
from service.store.queries import Summary

_HISTORY_SHOWN = 10
_VARIANT_SOURCES_SHOWN = 2
_FORMATS = (
    "short: a reproducer to read. py: a script for git bisect. pytest: a regression test."
    " case: a case file. md: a bug report."
)
_SCRIPT_STATUSES = {
    ScriptStatus.VERIFIED: "verified: it failed in a new process",
    ScriptStatus.DID_NOT_FAIL: "did not fail, so this failure does not reproduce alone",
    ScriptStatus.NOT_RUN: "not run; `dissent retest` runs it, and adds a short reproducer",
}


class Format(StrEnum):
    TEXT = "text"
    SHORT = "short"
    PY = "py"
    PYTEST = "pytest"
    CASE = "case"
    MD = "md"


def show(
    id: Id,
    format: Annotated[Format, Option(case_sensitive=False, help=_FORMATS)] = Format.TEXT,
    db: Db = DEFAULT_DB,
) -> None:
    """Show one failure, or print its reproducer, its case file or its bug report."""
    with reading(db) as session:
        stored = queries.failure(session, id)
        failure, evidence = detail(session, stored), stored.evidence
    if failure.id != id:
        err.print(f"Failure {id} is merged into {failure.id}.")
    if format is Format.TEXT:
        _print_failure(failure)
        command = replay_command(failure.id, failure.backend) + db_option(db)
        out.print(f"\nTo replay it: {inert(command)}")
        return
    if format is Format.SHORT and not failure.short:
        status = _SCRIPT_STATUSES[failure.script_status]
        err.print(f"It has no short reproducer. This is its standalone script ({status}).")
    elif format is not Format.CASE and failure.script_status is ScriptStatus.DID_NOT_FAIL:
        err.print(f"Its script {_SCRIPT_STATUSES[failure.script_status]}.")
    text = {
        Format.SHORT: lambda: short_script(stored),
        Format.PY: lambda: evidence.script,
        Format.PYTEST: lambda: pytest_file(stored),
        Format.CASE: lambda: evidence.case,
        Format.MD: lambda: draft(failure, evidence),
    }[format]()
    if sys.stdout.isatty():
        out.print(text, end="")
    else:
        sys.stdout.buffer.write(text.encode())  # a file: exact, and UTF-8 in any locale


def _backends(failures: Iterable[Summary]) -> str:
    return ", ".join(f"{failure.backend} ({failure.id})" for failure in failures)


def _print_failure(failure: Detail) -> None:
    out.print(f"{failure.id}: {inert(failure.title)}", style="bold")
    facts = {
        "backend": f"{failure.backend} ({failure.version})",
        "status": failure.status + ("" if failure.minimized else ", not minimized"),
        "priority": f"{failure.priority}. {failure.priority_reason}",
        "location": "\n".join(failure.locations),
        "trigger": "\n".join(failure.trigger),
        "stage": failure.stage,
        "kernels": ", ".join(failure.kernels),
        "seen": f"{failure.occurrences:,}×, last at {failure.last_seen:%Y-%m-%d %H:%M} UTC",
        "fails in": f"{failure.rate:.0%} of fresh runs",
        "same bug": _backends(failure.siblings),
        "script": _SCRIPT_STATUSES[failure.script_status],
        "also on": _backends(each for each in failure.linked if each not in failure.siblings),
        "merged": ", ".join(str(other.id) for other in failure.duplicates),
        "upstream": failure.upstream,
        "note": failure.note,
    }
    for name, value in facts.items():
        for number, line in enumerate((value or "").splitlines()):
            out.print(f"  {'' if number else name:10}{inert(line)}")
    out.print()
    out.print((failure.short or failure.source).rstrip())
    out.print()
    print_verdict(failure.verdict)

    if failure.also_seen_as:
        out.print("\nAlso seen as", style="bold")
    for number, variant in enumerate(failure.also_seen_as):
        out.print(f"  {inert(variant.title)}")
        if variant.source and number < _VARIANT_SOURCES_SHOWN:
            out.print(indent(variant.source.rstrip(), "      "), style="dim")
    if failure.related:
        out.print("\nRelated", style="bold")
    for other in failure.related:
        where = f"  ({other.location})" if other.location else ""
        out.print(inert(f"  #{other.id}  {other.title}{where}"))

    out.print("\nVersions", style="bold")
    for name, version in failure.environment.items():
        out.print(inert(f"  {name}: {version}"))
    out.print("\nHistory", style="bold")
    for entry in failure.history[-_HISTORY_SHOWN:]:
        what = " ".join(f"{entry.what} {entry.detail}".split())
        out.print(f"  {entry.at:%Y-%m-%d %H:%M}  {inert(what)}")
