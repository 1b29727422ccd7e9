"""Removes the secrets that release 0.2.0 stored, and converts triggers that 0.1.0 wrote late.

Release 0.2.0 recorded the values of environment variables that may hold keys and passwords. It also
migrated a database under a running campaign of 0.1.0, which then went on writing in its own format.
"""

import ast
import json
from collections.abc import Iterator
from pathlib import Path
from runpy import run_path
from typing import Any

import sqlalchemy as sa
from alembic import op

from fuzzer.reproducer.imports import setting
from fuzzer.sandbox.variables import HIDDEN, parsed, spelled

revision = "0005"
down_revision = "0004"

_EVIDENCE = sa.table(
    "evidence",
    *map(sa.column, ("failure_id", "case", "script", "short")),
    sa.column("environment", sa.JSON()),
)


def upgrade() -> None:
    connection = op.get_bind()
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql("PRAGMA secure_delete = ON")
    for id, environment in connection.execute(
        sa.select(_EVIDENCE.c.failure_id, _EVIDENCE.c.environment)
    ).all():
        variables = parsed(environment.get("variables", ""))
        if hidden := [name for name, value in variables.items() if value == HIDDEN]:
            _hide(connection, id, hidden, environment | {"variables": spelled(variables)})
    _convert_late_triggers(connection)


def _hide(
    connection: sa.Connection, id: int, names: list[str], environment: dict[str, Any]
) -> None:
    is_it = _EVIDENCE.c.failure_id == id
    row = connection.execute(_EVIDENCE.select().where(is_it)).one()
    changes = {
        "environment": environment,
        "case": json.dumps(json.loads(row.case) | {"environment": environment}) + "\n",
        "script": _without_values(row.script, names),
        "short": row.short and _without_values(row.short, names),
    }
    connection.execute(_EVIDENCE.update().where(is_it).values(changes))


def _without_values(script: str, names: list[str]) -> str:
    """Return a script that asks for these variables, where it set them or showed them."""
    lines = script.split("\n")
    for first, last, name in sorted(_places(script, names), reverse=True):
        lines[first:last] = ["import os", *setting({name: HIDDEN})]
    return "\n".join(lines)


def _places(script: str, names: list[str]) -> Iterator[tuple[int, int, str]]:
    statements = [(ast.unparse(node), node) for node in ast.parse(script).body]
    for name in names:
        for number, line in enumerate(script.split("\n")):
            if line.startswith(f"# Found with {name}="):
                yield number, number + 1, name
        for text, node in statements:
            if text.startswith(f"os.environ.setdefault({name!r},"):
                yield node.lineno - 1, node.end_lineno or node.lineno, name


def _convert_late_triggers(connection: sa.Connection) -> None:
    converted = run_path(str(Path(__file__).with_name("0002_identity.py")))["_trigger"]
    for id, text in connection.execute(sa.text("SELECT id, text FROM triggers")).all():
        if text.startswith("{") and "whole" in (old := json.loads(text)):
            values = {"id": id, "text": json.dumps(converted(old), ensure_ascii=False)}
            connection.execute(sa.text("UPDATE triggers SET text = :text WHERE id = :id"), values)
