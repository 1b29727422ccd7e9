import logging
from contextlib import contextmanager
from threading import Thread

import pytest
from sqlalchemy import select
from sqlalchemy.orm import Session

from fuzzer.jobs import Target
from service.daemon.campaign import Campaign
from service.daemon.plan import Plan
from service.daemon.pool import LocalPool
from service.store.database import connect


class Daemon:
    """Campaigns in this process, on real workers."""

    def __init__(self, engine):
        self.engine = engine

    def campaign(self, *backends, workers=1, pool=None, seed=0, **limits):
        plan = Plan(tuple(map(Target, backends)), seed, **limits)
        return Campaign(plan, self.engine, (pool or LocalPool(workers)).recruit)

    def run(self, *backends, **options):
        campaign = self.campaign(*backends, **options)
        campaign.run()
        return campaign

    @contextmanager
    def running(self, *backends, **options):
        campaign = self.campaign(*backends, **options)
        thread = Thread(target=campaign.run)
        thread.start()
        try:
            yield campaign
        finally:
            campaign.interrupt()
            thread.join()

    def rows(self, table):
        with Session(self.engine) as session:
            return session.scalars(select(table).order_by(table.id)).all()


@pytest.fixture
def daemon(stage, caplog, request):
    """On SQLite, unless the test also asks for `db`."""
    caplog.set_level(logging.INFO, "service")
    has_db = "db" in request.fixturenames
    engine = connect(request.getfixturevalue("db") if has_db else str(stage.folder / "dissent.db"))
    yield Daemon(engine)
    engine.dispose()
