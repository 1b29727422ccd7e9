"""Records which source of the search each suspect came from."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("suspects", sa.Column("source", sa.Text(), nullable=False, server_default=""))
