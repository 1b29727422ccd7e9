"""Records what each backend did in a campaign."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column(
        "campaigns", sa.Column("by_backend", sa.JSON(), nullable=False, server_default="{}")
    )
    _mark_backends_that_did_not_run()


def _mark_backends_that_did_not_run() -> None:
    """Give zero counts to the backends that certainly did not run in a finished campaign.

    Such a campaign saved the coverage of each backend that ran. So a backend whose coverage has not
    been saved since the campaign began did not run in it. The counts of the others are unknown.
    """
    campaigns = sa.table(
        "campaigns",
        sa.column("id"),
        sa.column("state"),
        sa.column("started_at"),
        sa.column("backends", sa.JSON()),
        sa.column("by_backend", sa.JSON()),
    )
    builds = sa.table("builds", sa.column("backend"), sa.column("last_used"))
    connection = op.get_bind()
    for campaign in connection.execute(campaigns.select().filter_by(state="finished")).all():
        saved = sa.select(builds.c.backend).where(builds.c.last_used >= campaign.started_at)
        idle = set(campaign.backends) - set(connection.scalars(saved))
        zeros = {backend: {"cases": 0, "calls": 0, "distinct_operators": 0} for backend in idle}
        connection.execute(campaigns.update().filter_by(id=campaign.id).values(by_backend=zeros))
