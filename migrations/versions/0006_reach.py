"""Adds the reach of each build, the corpus, and the weight by which failures are ranked."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.add_column("failures", sa.Column("weight", sa.Integer(), nullable=False, server_default="0"))
    op.drop_index("ix_failures_priority_id", "failures")
    op.create_index("ix_failures_priority_weight_id", "failures", ["priority", "weight", "id"])
    op.create_table(
        "source_files",
        sa.Column("build_id", sa.Integer(), nullable=False),
        sa.Column("path", sa.Text(), nullable=False),
        sa.Column("functions", sa.JSON(), nullable=False),
        sa.Column("reached", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("build_id", "path", name="pk_source_files"),
        sa.ForeignKeyConstraint(["build_id"], ["builds.id"], name="fk_source_files_build_id"),
    )
    op.create_table(
        "corpus",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("backend", sa.Text(), nullable=False),
        sa.Column("programs", sa.JSON(), nullable=False),
        sa.Column("breadth", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_corpus"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_corpus_backend", "corpus", ["backend"])
    op.create_table(
        "corpus_functions",
        sa.Column("entry_id", sa.Integer(), nullable=False),
        sa.Column("function", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("entry_id", "function", name="pk_corpus_functions"),
        sa.ForeignKeyConstraint(["entry_id"], ["corpus.id"], name="fk_corpus_functions_entry_id"),
    )
    op.create_index("ix_corpus_functions_function", "corpus_functions", ["function"])
