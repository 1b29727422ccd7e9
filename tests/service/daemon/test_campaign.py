from collections import Counter

import pytest
from sqlalchemy.orm import Session

from service.store import builds
from service.store.models import Campaign, Failure, Queued
from strategies.coverage import Tally


def test_each_bug_is_stored_once_and_the_queue_drains(stage, daemon, db):
    campaign = daemon.run(stage.backend(bugs=3, shrinks=2), workers=2, cases=95)
    assert sorted(failure.title for failure in daemon.rows(Failure)) == ["bug0", "bug1", "bug2"]
    assert (len(campaign.progress.new), daemon.rows(Queued)) == (3, [])
    (row,) = daemon.rows(Campaign)
    assert (row.state, row.cases, row.operators, row.faults) == ("finished", 95, 190, 0)
    assert {failure.campaign_id for failure in daemon.rows(Failure)} == {row.id}
    assert row.by_backend[campaign.backends[0]]["sources"]["plain"]["failures"] == 3
    stage.wait_for_workers_to_end()


@pytest.mark.parametrize("workers", [1, 4])
def test_cases_are_shared_among_the_backends_that_run(stage, daemon, workers):
    stage.cue("b.missing")
    campaign = daemon.run(*map(stage.backend, "abc"), workers=workers, cases=61)
    assert [score.cases for score in campaign.progress.scores.values()] == [31, 0, 30]
    assert [lane.unavailable for lane in campaign.scheduler.lanes][:2] == [
        None,
        "its library is missing",
    ]


def test_a_restart_goes_on_from_what_was_learned_of_that_version(stage, daemon, db):
    backend = stage.backend()
    for version in "112":
        stage.cue("version", version)
        daemon.run(backend, cases=20)
    assert [job["covered"] for job in stage.journal("fuzz")] == [0, 10, 20, 30, 0, 10]
    with Session(daemon.engine) as session:
        assert builds.coverage(session, backend, "1") == {("abs", ""): Tally(passed=40)}


def test_every_job_has_a_new_seed_that_follows_from_the_campaigns(stage, daemon):
    for seed in (7, 7, 8):
        daemon.run(stage.backend(), cases=20, seed=seed)
    seeds = [job["seed"] for job in stage.journal("fuzz")]
    assert seeds[:2] == seeds[2:4]
    assert len(set(seeds)) == 4


def test_a_new_version_is_retested_unasked(stage, daemon):
    backend = stage.backend(bugs=1)
    daemon.run(backend, cases=10)
    assert daemon.run(backend, cases=10).progress.new == stage.journal("retest") == []

    stage.cue("version", "2")
    stage.cue("fixed")
    assert [each.id for each in daemon.run(backend, cases=10).progress.fixed] == [1]

    stage.cue("version", "3")
    stage.uncue("fixed")
    progress = daemon.run(backend, cases=10).progress
    assert (progress.new, [each.id for each in progress.regressed]) == ([], [1])
    assert [(each.status, each.version) for each in daemon.rows(Failure)] == [("regressed", "3")]


def test_finding_goes_on_while_a_suspect_takes_long_to_shrink(stage, daemon):
    with daemon.running(stage.backend(bugs=1, shrinks=10**9)):
        stage.wait_for(lambda: len(stage.journal("fuzz")) > 5)
    assert Counter(job["job"] for job in stage.journal())["file"] >= 1
    assert daemon.rows(Queued)[0].runs == len(stage.journal("file"))
