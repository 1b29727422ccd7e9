"""After a fault, a campaign either continues or stops with a reason. It loses no stored failure."""

import os
import signal

import pytest
from sqlalchemy import event, text

from service.daemon import scheduler, worker
from service.store import database, suspects
from service.store.database import connect, writing
from service.store.models import Campaign, Failure


def more_cases(stage, campaign):
    cases = campaign.progress.total.cases
    stage.wait_for(lambda: campaign.progress.total.cases > cases + 20)


@pytest.fixture
def short_backoff(monkeypatch):
    monkeypatch.setattr(scheduler, "FIRST_BACKOFF", 0.1)


def test_a_killed_worker_is_replaced(stage, daemon):
    stage.cue("hang-file")
    with daemon.running(stage.backend(bugs=1)) as campaign:
        os.kill(stage.wait_for(lambda: stage.journal("file"))[0]["pid"], signal.SIGKILL)
        stage.uncue("hang-file")
        stage.wait_for(lambda: campaign.progress.new)
    assert campaign.progress.faults == 1
    assert len({job["pid"] for job in stage.journal()}) == 2


@pytest.mark.parametrize("kills", [1, scheduler.MAX_ERRORS])
def test_workers_killed_as_they_start_do_not_end_the_campaign(stage, daemon, short_backoff, kills):
    stage.cue("hang-probe")
    with daemon.running(stage.backend()) as campaign:
        for done in range(kills):
            started = stage.wait_for(lambda done=done: stage.journal()[done:])
            os.kill(started[0]["pid"], signal.SIGKILL)
        stage.uncue("hang-probe")
        more_cases(stage, campaign)
    assert campaign.scheduler.lanes[0].unavailable is None


def test_sandboxes_killed_as_they_start_do_not_end_the_campaign(stage, daemon, monkeypatch, caplog):
    monkeypatch.setattr(scheduler, "FIRST_BACKOFF", 1)
    stage.cue("killed")
    with daemon.running(stage.backend()) as campaign:
        stage.wait_for(lambda: "paused for 1 s: its sandbox was killed" in caplog.text)
        stage.uncue("killed")
        more_cases(stage, campaign)
    assert campaign.scheduler.lanes[0].unavailable is None


def test_a_suspect_that_keeps_killing_its_worker_waits_for_the_next_campaign(stage, daemon, caplog):
    stage.cue("crash-file")
    campaign = daemon.run(stage.backend(bugs=1), cases=10)
    assert campaign.progress.faults == len(stage.journal("file")) == suspects.MAX_FAULTS
    assert (campaign.queued, daemon.rows(Failure)) == (1, [])
    assert "Segmentation fault" in caplog.text
    stage.uncue("crash-file")
    assert [each.title for each in daemon.run(stage.backend(bugs=1), cases=10).progress.new] == [
        "bug0"
    ]


def test_a_crash_in_eager_is_a_fault_and_no_bug(stage, daemon, short_backoff):
    with daemon.running(stage.backend()) as campaign:
        more_cases(stage, campaign)
        stage.cue("crash-fuzz")
        stage.wait_for(lambda: campaign.progress.faults)
        stage.uncue("crash-fuzz")
        more_cases(stage, campaign)
    assert daemon.rows(Failure) == []
    assert daemon.rows(Campaign)[0].faults == campaign.progress.faults


def test_our_own_exception_is_logged_once_and_does_not_spin(stage, daemon, caplog):
    stage.cue("raise-fuzz")
    campaign = daemon.run(stage.backend())
    assert campaign.progress.faults == 3
    assert caplog.text.count("KeyError: 'a bug of our own'") == 1
    assert (
        campaign.scheduler.lanes[0].unavailable == "its fuzz jobs ended without judging any program"
    )


def test_a_hung_worker_is_killed(stage, daemon, monkeypatch):
    monkeypatch.setattr(worker, "job_timeout", lambda job: 0.2 if hasattr(job, "suspect") else 60)
    stage.cue("hang-file")
    campaign = daemon.run(stage.backend(bugs=1), cases=10)
    assert campaign.progress.faults == suspects.MAX_FAULTS
    stage.wait_for_workers_to_end()


def test_a_worker_that_leaks_is_renewed_and_its_output_is_not_kept(
    stage, daemon, monkeypatch, capfd
):
    monkeypatch.setattr(worker, "MAX_GROWTH", 70 << 20)
    stage.cue("leak")
    stage.cue("flood")
    progress = daemon.run(stage.backend(), cases=50).progress
    assert (progress.total.cases, progress.faults) == (50, 0)
    assert len({job["pid"] for job in stage.journal()}) == 2
    assert capfd.readouterr() == ("", "")


def test_a_backend_that_stops_working_is_paused_longer_each_time_and_comes_back(
    stage, daemon, short_backoff, caplog
):
    with daemon.running(stage.backend()) as campaign:
        more_cases(stage, campaign)
        stage.cue("missing")
        stage.wait_for(lambda: "paused for 0.4 s: its library is missing" in caplog.text)
        stage.uncue("missing")
        more_cases(stage, campaign)
    assert campaign.scheduler.lanes[0].unavailable is None


def test_it_waits_for_a_locked_database(stage, daemon, db, monkeypatch, caplog):
    monkeypatch.setattr(database, "PATIENCE", 0.1)
    daemon.engine.dispose()
    daemon.engine = connect(db) if "://" not in db else daemon.engine
    stage.cue("hang-file")
    with daemon.running(stage.backend(bugs=1)) as campaign:
        stage.wait_for(lambda: stage.journal("file"))
        with writing(daemon.engine):
            stage.uncue("hang-file")
            stage.wait_for(lambda: "Waiting for the database" in caplog.text)
        stage.wait_for(lambda: campaign.progress.new)
    assert [failure.title for failure in daemon.rows(Failure)] == ["bug0"]


def test_it_waits_for_a_server_that_is_unreachable(stage, daemon, postgres, caplog):
    daemon.engine = connect(postgres.new_database().replace("dissent@", "dissent:hunter2@"))
    stage.cue("hang-file")
    with daemon.running(stage.backend(bugs=1)) as campaign:
        stage.wait_for(lambda: stage.journal("file"))
        postgres.stop()
        try:
            stage.uncue("hang-file")
            stage.wait_for(lambda: "Waiting for the database" in caplog.text)
        finally:
            postgres.start()
        stage.wait_for(lambda: campaign.progress.new)
    assert [failure.title for failure in daemon.rows(Failure)] == ["bug0"]
    assert "hunter2" not in caplog.text
    daemon.engine.dispose()


def test_a_full_database_stops_it_with_the_store_intact(stage, daemon):
    daemon.run(stage.backend(bugs=1), cases=10)
    daemon.engine.dispose()
    # SQLite answers this limit as it does a full disk. It cannot be set below the present size.
    event.listen(daemon.engine, "connect", lambda raw, _: raw.execute("PRAGMA max_page_count = 1"))
    campaign = daemon.run(stage.backend(bugs=100), cases=10)
    assert "is full" in campaign.halt
    assert daemon.rows(Failure)[0].title == "bug0"
    with daemon.engine.connect() as connection:
        assert connection.scalar(text("PRAGMA integrity_check")) == "ok"
    stage.wait_for_workers_to_end()


def test_full_scratch_space_stops_it(stage, daemon, monkeypatch):
    monkeypatch.setattr(worker, "MIN_FREE", 1 << 60)
    assert "is full. Free some space, or set TMPDIR" in daemon.run(stage.backend()).halt
    assert daemon.rows(Campaign)[0].state == "interrupted"
