"""`dissent export`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from fuzzer.findings import ScriptStatus
from service.cli import filters
from service.cli.options import DEFAULT_DB, Db, counted, err, out
from service.cli.session import reading
from service.cli.target import OptionalBackendName
from service.escaping import inert
from service.scripts import pytest_file
from service.store import queries
from service.store.listing import Sort
from strategies.errors import InputError

Folder = Annotated[Path, Option("--out", metavar="DIR", help="The folder to write the tests to.")]


def export(
    folder: Folder,
    backend: OptionalBackendName = None,
    version: filters.BackendVersion = None,
    kind: filters.KindName = None,
    status: filters.StatusName = None,
    priority: filters.PriorityName = None,
    op: filters.OperatorName = None,
    sort: filters.SortName = None,
    limit: filters.Limit = None,
    db: Db = DEFAULT_DB,
) -> None:
    """Write a pytest file for each failure that `list` shows with the same filters."""
    wanted = filters.parse_filter(backend, version, kind, status, priority, op)
    with reading(db) as session:
        if not (found := filters.select_failures(session, wanted, sort or Sort.PRIORITY)[:limit]):
            return
        for failure in (queries.stored(session, each.id) for each in found):
            _write(folder, f"test_failure_{failure.id}.py", pytest_file(failure))
            if failure.evidence.script_status == ScriptStatus.DID_NOT_FAIL:
                err.print(f"#{failure.id} does not reproduce alone, so its test may pass.")
    out.print(inert(f"Wrote {counted(len(found), 'test')} to {folder}."))


def _write(folder: Path, name: str, text: str) -> None:
    try:
        folder.expanduser().mkdir(parents=True, exist_ok=True)
        (folder.expanduser() / name).write_text(text, encoding="utf-8")
    except (OSError, RuntimeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot write {name} into the folder {folder}: {cause}.") from None
