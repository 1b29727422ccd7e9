"""`dissent ops`."""

from typing import TYPE_CHECKING, Any

from rich.table import Table

from fuzzer.backends import registry
from service.cli.options import DEFAULT_DB, Db, Json, err, out, print_json
from service.cli.session import reading
from service.cli.target import OptionalBackendName
from service.store import queries
from service.store.database import NoDatabaseError
from strategies.coverage import ANY, DTYPE, Coverage, Tally

if TYPE_CHECKING:
    from strategies.catalogue.declarations import Operator

_MARKS = {"passed": "+", "failed": "x", "refused": "-", "untried": "."}
_STYLES = {"passed": "green", "failed": "red", "refused": "yellow", "untried": "dim"}


def ops(backend: OptionalBackendName = None, db: Db = DEFAULT_DB, json: Json = False) -> None:
    """List the operators. With -b, show what passed, failed or was refused on that backend."""
    coverage = _coverage(db, backend) if backend else None

    from strategies.catalogue.declarations import catalogue

    rows = [_row(operator, coverage) for operator in catalogue().values()]
    if json:
        print_json(rows)
    elif coverage is None:
        for row in rows:
            out.print(f"{row['name']:34}{row['family']:15}{'  '.join(row['spellings'])}")
    else:
        _print_matrix(rows)


def _coverage(db: str, backend: str) -> Coverage:

    try:
        with reading(db) as session:
            coverage = queries.coverage(session, queries.backend_name(backend))
    except NoDatabaseError:
        coverage = {}
    if not coverage:
        err.print(f"Nothing has been tried on {registry.canonical(backend)}. Run `dissent fuzz`.")
    return coverage


def _row(operator: "Operator", coverage: Coverage | None) -> dict[str, Any]:
    from fuzzer.triggers.title import spelled
    from strategies.dtypes import BY_NAME

    name = operator.name
    row = {
        "name": name,
        "family": operator.family,
        "spellings": list(map(spelled, operator.spellings)),
    }
    if coverage is None:
        return row
    tally = coverage.get((name, ANY), Tally())
    by_dtype = {dtype: _state(coverage.get((name, DTYPE + dtype), Tally())) for dtype in BY_NAME}
    counts = dict(passed=tally.passed, failed=tally.failed + tally.raised, refused=tally.refused)
    return {**row, "state": _state(tally), **counts, "dtypes": by_dtype}


def _state(tally: Tally) -> str:
    if tally.failed or tally.raised:
        return "failed"
    return "passed" if tally.passed else "refused" if tally.refused else "untried"


def _print_matrix(rows: list[dict[str, Any]]) -> None:
    short = [name.replace("float", "f").replace("int", "i") for name in rows[0]["dtypes"]]
    table = Table("operator", "pass", "fail", "refuse", *short, box=None, padding=(0, 1, 0, 0))
    for row in rows:
        counts = (str(row[count] or "") for count in ("passed", "failed", "refused"))
        marks = (_MARKS[state] for state in row["dtypes"].values())
        table.add_row(row["name"], *counts, *marks, style=_STYLES[row["state"]])
    out.print(table, soft_wrap=False, width=max(out.width, 100), crop=False)
    out.print("   ".join(f"{mark} {state}" for state, mark in _MARKS.items()))
