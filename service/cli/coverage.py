"""`dissent coverage`."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

from rich.table import Table
from typer import Option

from fuzzer.backends import registry
from fuzzer.backends.base import UnavailableError
from fuzzer.jobs import Probe, Target
from fuzzer.results import Mapped
from service.cli.options import DEFAULT_DB, Db, Json, err, out, print_json, table_of_numbers
from service.cli.session import reading
from service.cli.target import BackendName
from service.coverage_reports import write_reports
from service.daemon.worker import LocalWorker
from service.escaping import inert
from service.store import reach
from service.store.reach import FileReach
from strategies.errors import InputError

Html = Annotated[Path | None, Option(metavar="DIR", help="Write the source, marked line by line.")]
Lcov = Annotated[Path | None, Option(metavar="FILE", help="Write an LCOV file.")]


def coverage(
    backend: BackendName,
    html: Html = None,
    lcov: Lcov = None,
    db: Db = DEFAULT_DB,
    as_json: Json = False,
) -> None:
    """Show which of the backend's Python source campaigns on this build have reached."""
    name = registry.canonical(backend)
    with reading(db) as session:
        version, mapped = _mapped(name)
        files = reach.files(mapped.functions, reach.of_build(session, name, version))
    if not files:
        raise InputError(f"{name} has no Python source that can be watched.")
    if not any(file.reached for file in files):
        err.print(inert(f"No campaign has run on {version}. Run `dissent fuzz`."))
    if html or lcov:
        write_reports(files, mapped.filenames, html, lcov)
    unreached = [f"{f.path}:{each.line} {each.name}" for f in files for each in f.unreached]
    if as_json:
        rows = [
            dict(path=file.path, lines=file.counts[0], reached=file.counts[1]) for file in files
        ]
        print_json({"files": rows, "unreached": unreached})
    elif html or lcov:
        out.print(_total(files))
    else:
        out.print(_table(files), soft_wrap=False)
        # Leave out the files that were never entered, since the table already shows them.
        entered = tuple(f"{file.path}:" for file in files if file.reached)
        if listed := [each for each in unreached if each.startswith(entered)]:
            out.print("\nNever reached:", style="bold")
            out.print("\n".join(f"  {inert(each)}" for each in listed))
        out.print(f"\n{_total(files)}")


def _mapped(backend: str) -> tuple[str, Mapped]:
    """Start the backend, and return the version of its build and its source."""
    with closing(LocalWorker()) as worker:
        result = worker.run(Probe(Target(backend), maps=True))
    if not (result.build and isinstance(result.report, Mapped)):
        raise UnavailableError(f"{backend} cannot run: {result.unavailable or result.fault}")
    return result.build.version, result.report


def _table(files: list[FileReach]) -> Table:
    table = table_of_numbers("file", "lines", "reached", "")
    for file in files:
        lines, reached = file.counts
        table.add_row(inert(file.path), f"{lines:,}", f"{reached:,}", f"{reached / lines:.0%}")
    return table


def _total(files: list[FileReach]) -> str:
    lines, reached = map(sum, zip(*(file.counts for file in files), strict=True))
    return f"Reached {reached:,} of {lines:,} lines in {len(files):,} files."
