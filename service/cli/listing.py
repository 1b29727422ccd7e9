"""`dissent list`."""

from typing import TYPE_CHECKING, Annotated

from rich.text import Text
from typer import Option

from fuzzer.verdict import Kind
from service.cli.options import DEFAULT_DB, Db, Json, err, out, print_json
from service.cli.target import OptionalBackendName
from service.cli.verdicts import inert
from strategies.errors import unknown_name

if TYPE_CHECKING:
    from service.store.queries import Summary

_STYLES = {"open": "", "regressed": "red"}


def list_failures(
    backend: OptionalBackendName = None,
    kind: Annotated[Kind | None, Option(case_sensitive=False, help="How it fails.")] = None,
    status: Annotated[
        str | None, Option(help="open, fixed, regressed or ignored; duplicate shows merged ones.")
    ] = None,
    op: Annotated[str | None, Option(help="An operator, in any spelling.")] = None,
    db: Db = DEFAULT_DB,
    json: Json = False,
) -> None:
    """List the stored failures, newest first."""
    from pydantic_core import to_jsonable_python

    from fuzzer.backends import registry
    from service.cli.session import reading
    from service.store import queries
    from service.store.database import NoDatabaseError
    from service.store.models import Status

    try:
        asked = Status(status.strip().lower()) if status else None
    except ValueError:
        raise unknown_name(
            "status", str(status), Status, f"Choose from {', '.join(Status)}."
        ) from None
    wanted = queries.Filter(backend=backend, kind=kind, status=asked, op=op)
    try:
        with reading(db) as session:
            found = queries.failures(session, wanted)
            if backend and queries.backend_name(backend) not in queries.backends(session):
                registry.canonical(backend)  # a typo is an error, not an empty list
    except NoDatabaseError as error:
        found = []
        err.print(str(error))
    else:
        if not found:
            unfiltered = wanted == queries.Filter()
            err.print(
                "No failures yet. Run `dissent fuzz`." if unfiltered else "No failure matches."
            )

    if json:
        print_json(to_jsonable_python(found))
    elif found:
        _print_table(found)


def _print_table(failures: list["Summary"]) -> None:
    """Print a line for each failure. The title is last and never wraps, so that grep works."""
    rows = [("id", "backend", "kind", "status", "seen", "title")] + [
        (
            str(failure.id),
            inert(failure.backend),
            failure.kind,
            failure.status,
            str(failure.occurrences),
            inert(failure.title) + ("" if failure.minimized else "  (not minimized)"),
        )
        for failure in failures
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    line = "{0:>{w[0]}}  {1:{w[1]}}  {2:{w[2]}}  {3:{w[3]}}  {4:>{w[4]}}  {5}"
    styles = ["bold", *(_STYLES.get(failure.status, "dim") for failure in failures)]
    lines = (
        Text(line.format(*row, w=widths), style) for row, style in zip(rows, styles, strict=True)
    )
    out.print(Text("\n").join(lines))
