"""`dissent list`."""

from collections import Counter
from collections.abc import Iterable

from pydantic_core import to_jsonable_python
from rich.text import Text

from fuzzer.priority import Priority
from service.cli import filters
from service.cli.options import DEFAULT_DB, Db, Json, err, out, print_json
from service.cli.session import reading
from service.cli.target import OptionalBackendName
from service.escaping import inert
from service.store.database import NoDatabaseError
from service.store.listing import Sort
from service.store.queries import Summary

_STYLES = {"open": "", "regressed": "red"}


def list_failures(
    backend: OptionalBackendName = None,
    version: filters.BackendVersion = None,
    kind: filters.KindName = None,
    status: filters.StatusName = None,
    priority: filters.PriorityName = None,
    op: filters.OperatorName = None,
    sort: filters.SortName = None,
    limit: filters.Limit = None,
    db: Db = DEFAULT_DB,
    json: Json = False,
) -> None:
    """List the stored failures, the most important first."""
    wanted = filters.parse_filter(backend, version, kind, status, priority, op)
    sort = sort or (Sort.NEWEST if json else Sort.PRIORITY)
    try:
        with reading(db) as session:
            found = filters.select_failures(session, wanted, sort)
    except NoDatabaseError as error:
        err.print(str(error))
        found = []
    shown = found[:limit]
    if json:
        print_json(to_jsonable_python(shown))
    elif shown:
        _print_table(shown)
        if rest := found[len(shown) :]:
            out.print(count_of_the_rest(failure.priority for failure in rest))


def count_of_the_rest(priorities: Iterable[Priority]) -> str:
    """Return a line such as `and 12 more: 4 medium, 8 low`."""
    counts = Counter(priorities)
    parts = (f"{counts[priority]:,} {priority}" for priority in Priority if counts[priority])
    return f"and {counts.total():,} more: {', '.join(parts)}"


def _print_table(failures: list[Summary]) -> None:
    """Print a line for each failure. The title is last and never wraps, so that grep works."""
    rows = [("id", "priority", "backend", "kind", "status", "seen", "title")] + [
        (
            str(failure.id),
            failure.priority,
            inert(failure.backend),
            failure.kind,
            failure.status,
            str(failure.occurrences),
            inert(failure.title) + ("" if failure.minimized else "  (not minimized)"),
        )
        for failure in failures
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    line = "{0:>{w[0]}}  {1:{w[1]}}  {2:{w[2]}}  {3:{w[3]}}  {4:{w[4]}}  {5:>{w[5]}}  {6}"
    styles = ["bold", *(_STYLES.get(failure.status, "dim") for failure in failures)]
    lines = (
        Text(line.format(*row, w=widths), style) for row, style in zip(rows, styles, strict=True)
    )
    out.print(Text("\n").join(lines))
