"""Gives failures a signature, a location and a priority."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    columns: list[tuple[str, sa.Column[Any]]] = [
        ("failures", sa.Column("priority", sa.Integer(), nullable=False, server_default="1")),
        (
            "failures",
            sa.Column("priority_is_set", sa.Boolean(), nullable=False, server_default=sa.false()),
        ),
        ("failures", sa.Column("location", sa.Text())),
        ("failures", sa.Column("signature", sa.Text())),
        ("evidence", sa.Column("locations", sa.JSON(), nullable=False, server_default="[]")),
        ("evidence", sa.Column("priority", sa.Text(), nullable=False, server_default="medium")),
        ("evidence", sa.Column("priority_reason", sa.Text(), nullable=False, server_default="")),
        ("triggers", sa.Column("title", sa.Text())),
        ("triggers", sa.Column("source", sa.Text())),
    ]
    for table, column in columns:
        op.add_column(table, column)
    op.create_index("ix_failures_priority_id", "failures", ["priority", "id"])
    op.create_index("ix_failures_signature", "failures", ["signature"])
