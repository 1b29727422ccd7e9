"""Records which source of the search each suspect came from, and what it is worth."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("suspects", sa.Column("source", sa.Text(), nullable=False, server_default=""))
    op.add_column("suspects", sa.Column("worth", sa.Double(), nullable=False, server_default="0.5"))
    op.execute("UPDATE suspects SET worth = CASE priority WHEN 0 THEN 0.1 ELSE priority * 0.5 END")
    with op.batch_alter_table("suspects", table_kwargs={"sqlite_autoincrement": True}) as table:
        table.drop_column("priority")
