"""Gives failures a signature, a location and a priority, and rewrites facts as typed values.

Release 0.1.0 stored each fact as an English phrase, in triggers and in the coverage. A stored
failure gets its signature and its location when a campaign next runs its backend.
"""

import hashlib
import json
import re
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

Fact = tuple[str, str, str]  # a property, an argument and a value

_PHRASES = {
    "": "",
    "in place": "in_place",
    "by keyword": "by_keyword",
    "by position": "by_position",
    "required arguments by keyword": "required_by_keyword",
    "a Python bool": "python_bool",
    "mixed dtypes": "mixed_dtypes",
    "NaN or Inf": "nonfinite",
    "empty": "empty",
    "0-d": "zero_dim",
    "strided": "strided",
    "aliased": "aliased",
    "large values": "huge",
    "tiny values": "tiny",
    "negative values": "negative",
    "zeros": "zero",
    "16 or more elements": "long",
    "broadcast": "broadcast",
    "weights": "weight",
    "backward": "backward",
    "dynamic shapes": "dynamic",
    "no inputs": "no_inputs",
    "an input returned as it is": "returns_input",
    "a tuple of one": "tuple_of_one",
}
# The first pattern that matches a phrase gives its property.
_PATTERNS = {
    r"spelling=(?P<value>.*)": "spelling",
    r"dtype=(?P<value>.*)": "dtype",
    r"rank (?P<value>.*)": "rank",
    r"storage format (?P<value>.*)": "format",
    r"failure (?P<value>.*)": "known",
    r"\.(?P<argument>\w+)=…": "given",
    r"\.(?P<argument>\w+)=(?P<value>.*)": "equals",
    r"\.(?P<argument>\w+) given as its default": "default",
    r"\.(?P<argument>\w+)<0": "below_zero",
    r"\.(?P<argument>\w+) is tiny": "near_zero",
    r"\.(?P<argument>\w+) is not finite": "not_finite",
    r"\.(?P<argument>\w+) is a number": "number",
    r"\.(?P<argument>\w+) is an? (?P<value>.*)": "type",
    r"\.(?P<argument>\w+) has several": "several",
    r"\.(?P<argument>\w+) has (an? )?(?P<value>.*)": "index",
}
# Release 0.1.0 listed these if the shrunk program happened to have them, without a test.
_UNTESTED = ("negative", "zero", "long", "broadcast")
_EXOTIC = {"nonfinite", "not_finite", "huge", "zero_dim", "empty", "strided", "aliased"}


def upgrade() -> None:
    _add_columns()
    connection = op.get_bind()
    _convert_coverage(connection)
    _convert_triggers(connection)


def _add_columns() -> None:
    def required(name: str, type: Any, default: Any) -> sa.Column[Any]:
        return sa.Column(name, type, nullable=False, server_default=default)

    op.add_column("failures", required("priority", sa.Integer(), "1"))
    op.add_column("failures", required("priority_is_set", sa.Boolean(), sa.false()))
    op.add_column("failures", sa.Column("location", sa.Text()))
    op.add_column("failures", sa.Column("signature", sa.Text()))
    op.add_column("evidence", required("locations", sa.JSON(), "[]"))
    op.add_column("evidence", required("priority", sa.Text(), "medium"))
    op.add_column("evidence", required("priority_reason", sa.Text(), ""))
    op.add_column("evidence", required("script_status", sa.Text(), "not run"))
    op.add_column("evidence", sa.Column("short", sa.Text()))
    op.add_column("evidence", required("system", sa.Text(), ""))
    op.add_column("triggers", sa.Column("title", sa.Text()))
    op.add_column("triggers", sa.Column("source", sa.Text()))
    op.add_column("suspects", required("priority", sa.Integer(), "1"))
    op.add_column("suspects", required("passed", sa.Text(), "[]"))
    op.create_index("ix_failures_priority_id", "failures", ["priority", "id"])
    op.create_index("ix_failures_signature", "failures", ["signature"])


def _convert_coverage(connection: sa.Connection) -> None:
    phrases = connection.scalars(sa.text("SELECT DISTINCT fact FROM coverage")).all()
    changes = [{"old": old, "new": new} for old in phrases if (new := _key(_fact(old))) != old]
    if changes:
        # Naming the builds lets each update use the index on (build_id, fact).
        where = "build_id IN (SELECT id FROM builds) AND fact = :old"
        connection.execute(sa.text(f"UPDATE coverage SET fact = :new WHERE {where}"), changes)


def _convert_triggers(connection: sa.Connection) -> None:
    rated, seen = set(), set()
    query = "SELECT id, failure_id, text FROM triggers ORDER BY id"
    for id, failure_id, old in connection.execute(sa.text(query)).all():
        trigger = _trigger(json.loads(old))
        # The old text goes into the digest, since two old triggers may convert to the same text.
        digest = hashlib.sha256(f"0001 {old}".encode(errors="replace")).hexdigest()
        connection.execute(
            sa.text("UPDATE triggers SET text = :text, digest = :digest WHERE id = :id"),
            {"id": id, "text": json.dumps(trigger, ensure_ascii=False), "digest": digest},
        )
        if failure_id not in rated:
            rated.add(failure_id)
            _rate(connection, failure_id, trigger)
        seen |= {(failure_id, call["op"]) for call in trigger["calls"]}
    # A name with a space, such as "any view", stands for a class of operators.
    if tags := [{"id": id, "name": name} for id, name in seen if " " not in name]:
        insert = "INSERT INTO tags (failure_id, facet, name) VALUES (:id, 'seen_op', :name)"
        connection.execute(sa.text(insert), tags)


def _rate(connection: sa.Connection, failure_id: int, trigger: dict[str, Any]) -> None:
    """Give a rough priority, which the next campaign on the failure's backend replaces."""
    kind = trigger["symptom"][0]
    facts = [fact for call in trigger["calls"] for fact in call["facts"]]
    is_exotic = any(each[0] in _EXOTIC or each[1] == "out" or each[2] == "()" for each in facts)
    rank = 0 if kind == "nonfinite" else 2 - is_exotic - (kind in ("error", "timeout"))
    values = {"id": failure_id, "rank": rank, "name": ("low", "medium", "high")[rank]}
    connection.execute(sa.text("UPDATE failures SET priority = :rank WHERE id = :id"), values)
    connection.execute(
        sa.text(
            "UPDATE evidence SET priority = :name, priority_reason = :reason WHERE failure_id = :id"
        ),
        values | {"reason": "An estimate, until a campaign runs this failure again."},
    )


def _trigger(old: dict[str, Any]) -> dict[str, Any]:
    kind, _, site = old["symptom"].partition(": ")
    calls = [
        {
            "op": need["op"],
            "facts": sorted(f for f in map(_fact, need["facts"]) if f[0] not in _UNTESTED),
            "spellings": need["spellings"],
            "dtypes": need["dtypes"],
        }
        for need in old["needs"]
    ]
    facts = sorted(map(_fact, old["whole"]))
    return {"symptom": [kind, site], "calls": calls, "facts": facts, "origin": None}


def _fact(phrase: str) -> Fact:
    if phrase in _PHRASES:
        return _PHRASES[phrase], "", ""
    for pattern, property in _PATTERNS.items():
        if match := re.fullmatch(pattern, phrase, re.DOTALL):
            parts = match.groupdict()
            return property, parts.get("argument", ""), parts.get("value", "")
    raise ValueError(f"Release 0.1.0 wrote no fact like {phrase!r}.")


def _key(fact: Fact) -> str:
    property, argument, value = fact
    about = f"{property}:{argument}" if argument else property
    return f"{about}={value}" if value else about
