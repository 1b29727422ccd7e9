"""A real Dask scheduler, and real workers in processes of their own, all on loopback."""

import os

import pytest
from distributed import LocalCluster

from service.daemon import cluster
from service.daemon.pool import open_pool
from service.store.models import Failure

DASK_WORKER = """
import asyncio, sys, distributed, service.daemon.worker
service.daemon.worker.JOBS = "scripted"
async def main():
    options = dict(host="127.0.0.1", nthreads=1, dashboard_address="127.0.0.1:0")
    async with distributed.Worker(sys.argv[1], **options) as worker:
        await worker.finished()
asyncio.run(main())
"""


@pytest.fixture
def scheduler():
    with LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0") as scheduler:
        yield scheduler


@pytest.fixture
def join(stage, scheduler):
    def join(name):
        environment = os.environ | {"HOST_NAME": name}
        return stage.python(DASK_WORKER, scheduler.scheduler_address, env=environment)

    return join


def test_jobs_go_to_the_workers_that_have_their_backend(stage, daemon, scheduler, join):
    stage.cue("a.missing-on-one")
    stage.cue("b.missing-on-two")
    join("one"), join("two")
    scheduler.wait_for_workers(2)
    with open_pool(scheduler.scheduler_address, None) as pool:
        assert "inductor" in pool.defaults()
        backends = stage.backend("a", bugs=1), stage.backend("b", bugs=1)
        campaign = daemon.run(*backends, pool=pool, cases=40)
    ran = {(job["backend"], job["host"]) for job in stage.journal() if job["job"] != "probe"}
    assert ran == {("a", "two"), ("b", "one")}
    assert (campaign.progress.total.cases, len(daemon.rows(Failure))) == (40, 2)
    stage.wait_for_workers_to_end()


def test_a_worker_killed_mid_job_loses_nothing(stage, daemon, scheduler, join):
    stage.cue("slow-file")
    first = join("one")
    with (
        open_pool(scheduler.scheduler_address, None) as pool,
        daemon.running(stage.backend(bugs=1), pool=pool) as campaign,
    ):
        stage.wait_for(lambda: stage.journal("file"))
        first.kill()
        stage.wait_for_workers_to_end()
        stage.uncue("slow-file")
        stage.cue("fixed")  # The bug must come from the queue, and not from a new fuzz job.
        join("two")
        stage.wait_for(lambda: campaign.progress.new)
        stage.cue("slow-fuzz")
    assert [job["host"] for job in stage.journal("file")] == ["one", "two"]
    assert campaign.halt is None
    stage.wait_for_workers_to_end()


def test_it_stops_and_says_so_when_the_scheduler_is_gone(
    stage, daemon, scheduler, join, monkeypatch
):
    monkeypatch.setattr(cluster, "CONNECT_TIMEOUT", 2)
    join("one")
    with (
        open_pool(scheduler.scheduler_address, None) as pool,
        daemon.running(stage.backend(), pool=pool) as campaign,
    ):
        stage.wait_for(lambda: campaign.progress.total.cases)
        scheduler.close()
        assert "scheduler is gone" in stage.wait_for(lambda: campaign.halt)
