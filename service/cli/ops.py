"""`dissent ops`."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from rich.table import Table

from fuzzer.backends import registry
from service.cli.options import DEFAULT_DB, Db, Json, err, out, print_json
from service.cli.session import reading
from service.cli.target import OptionalBackendName
from service.store import queries
from service.store.database import NoDatabaseError
from service.store.matrix import Matrix, Square, State
from strategies.coverage import Tally

if TYPE_CHECKING:
    from strategies.catalogue.declarations import Operator

Squares = Callable[[str, str | None], Square]  # of an operator, in a dtype or in all

_MARKS = {"passed": "+", "failed": "x", "refused": "-", "untried": "."}
_STYLES = {"passed": "green", "failed": "red", "refused": "yellow", "untried": "dim"}


def ops(backend: OptionalBackendName = None, db: Db = DEFAULT_DB, json: Json = False) -> None:
    """List the operators. With -b, show what passed, failed or was refused on that backend."""
    squares = _squares(db, backend) if backend else None

    from strategies.catalogue.declarations import catalogue

    rows = [_row(operator, squares) for operator in catalogue().values()]
    if json:
        print_json(rows)
    elif squares is None:
        for row in rows:
            out.print(f"{row['name']:34}{row['family']:15}{'  '.join(row['spellings'])}")
    else:
        _print_matrix(rows)


def _squares(db: str, backend: str) -> Squares:
    name = queries.backend_name(backend)
    with suppress(NoDatabaseError), reading(db) as session:
        if name in (matrix := Matrix(session)).versions:
            return partial(matrix.square, name)
    err.print(f"Nothing has been tried on {registry.canonical(backend)}. Run `dissent fuzz`.")
    return lambda op, dtype: Square(Tally(), False, 0, 0, "")


def _row(operator: "Operator", squares: Squares | None) -> dict[str, Any]:
    from fuzzer.triggers.title import spelled
    from strategies.dtypes import BY_NAME

    name = operator.name
    row = {
        "name": name,
        "family": operator.family,
        "spellings": list(map(spelled, operator.spellings)),
    }
    if squares is None:
        return row
    square, by_dtype = squares(name, None), {x: _state(squares(name, x)) for x in BY_NAME}
    counts = dict(
        passed=square.tally.passed, failed=square.failed_calls, refused=square.tally.refused
    )
    return {**row, "state": _state(square), **counts, "dtypes": by_dtype}


def _state(square: Square) -> str:
    return State.FAILED if square.state is State.CLEARED else square.state


def _print_matrix(rows: list[dict[str, Any]]) -> None:
    short = [name.replace("float", "f").replace("int", "i") for name in rows[0]["dtypes"]]
    table = Table("operator", "pass", "fail", "refuse", *short, box=None, padding=(0, 1, 0, 0))
    for row in rows:
        counts = (str(row[count] or "") for count in ("passed", "failed", "refused"))
        marks = (_MARKS[state] for state in row["dtypes"].values())
        table.add_row(row["name"], *counts, *marks, style=_STYLES[row["state"]])
    out.print(table, soft_wrap=False, width=max(out.width, 100), crop=False)
    out.print("   ".join(f"{mark} {state}" for state, mark in _MARKS.items()))
