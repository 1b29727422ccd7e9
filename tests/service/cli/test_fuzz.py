import json
import os
import pty
import re
import signal
import time
from contextlib import suppress
from pathlib import Path

import httpx
import pytest
from sqlalchemy import select
from sqlalchemy.orm import Session

from service.store.database import connect, writing
from service.store.models import Campaign, Failure, Queued

pytestmark = pytest.mark.slow


def column(db, attribute):
    engine = connect(str(db))
    with Session(engine) as session:
        values = list(session.scalars(select(attribute).order_by(attribute.class_.id)))
    engine.dispose()
    return values


def test_json_alone_is_on_stdout_and_only_a_new_failure_fails_a_nightly_job(stage):
    command = "fuzz", "-b", stage.backend(bugs=2), "--cases", 25, "--json", "--fail-on-new"
    for status, new in ((1, 2), (0, 0)):
        done = stage.run(*command)
        summary = json.loads(done.stdout)
        assert (summary["cases"], summary["operators"], summary["new_failures"]) == (25, 50, new)
        assert (done.returncode, done.stderr.count(" new  ")) == (status, new)
        assert "\x1b" not in done.stderr


@pytest.mark.parametrize(("least", "status"), [("high", 0), ("medium", 1)])
def test_the_summary_and_the_exit_status_go_by_priority(stage, least, status):
    options = "--cases", 10, "--workers", 1, "--fail-on-new", "--min-priority", least
    done = stage.run("fuzz", "-b", stage.backend(bugs=12, important=2), *options)
    shown = re.findall(r"^  #\d+ +(\w+)", done.stdout, re.MULTILINE)
    assert (done.returncode, shown) == (status, ["medium"] * 2 + ["low"] * 8)
    assert "and 2 more: 2 low" in done.stdout


def test_a_campaign_that_compared_nothing_says_why(stage):
    stage.cue("missing")
    done = stage.run("fuzz", "-b", stage.backend(), "--time", "1h", "--workers", 1)
    assert (done.returncode, done.stdout) == (125, "")
    assert "cannot run: its library is missing" in done.stderr
    assert "Nothing was compared" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["-b", "tvm-fz"], "Did you mean tvm-fx"), (["--db", "no/such/folder.db"], "Cannot use")],
)
def test_bad_input_gets_one_line(stage, arguments, message):
    done = stage.run("fuzz", *arguments)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert message in done.stderr


@pytest.mark.parametrize(
    ("number", "cue", "runs"),
    [(signal.SIGINT, "slow-file", 1), (signal.SIGTERM, "hang-file", 0)],
)
def test_a_signal_ends_it_with_work_saved_and_a_summary(stage, number, cue, runs):
    stage.cue(cue)
    daemon = stage.start("fuzz", "-b", stage.backend(bugs=1), "--workers", 1, "--db", "my bugs.db")
    stage.wait_for(lambda: stage.journal("file"))
    daemon.send_signal(number)
    stdout, _ = daemon.communicate(timeout=10)
    assert daemon.returncode == 0
    assert "10 programs" in stdout and "dissent list --db 'my bugs.db'" in stdout
    db = stage.folder / "my bugs.db"
    assert (column(db, Campaign.state), column(db, Campaign.cases)) == (["finished"], [10])
    assert (column(db, Queued.runs), column(db, Queued.deaths)) == ([runs], [0])
    stage.wait_for_workers_to_end()


def test_a_signal_ends_it_while_the_database_is_locked(stage):
    engine = connect(str(stage.folder / "dissent.db"))
    daemon = stage.start("fuzz", "-b", stage.backend(), "--workers", 1)
    stage.wait_for(lambda: stage.journal("fuzz"))
    with writing(engine):
        daemon.terminate()
        _, stderr = daemon.communicate(timeout=10)
    assert (daemon.returncode, "not saved" in stderr) == (125, True)
    stage.wait_for_workers_to_end()


def test_after_kill_9_nothing_is_left_and_the_next_start_takes_up_the_shrink(stage, db):
    stage.cue("slow-file")
    command = "fuzz", "-b", stage.backend(bugs=1), "--db", db, "--workers", 2
    daemon = stage.start(*command)
    stage.wait_for(lambda: stage.journal("file"))
    daemon.kill()
    stage.wait_for_workers_to_end()
    stage.uncue("slow-file")
    stage.cue("fixed")  # so that it cannot be found anew
    done = stage.run(*command, "--cases", 1)
    assert column(db, Campaign.state) == ["interrupted", "finished"]
    assert column(db, Failure.title) == ["bug0"]
    assert f"dissent replay 1 -b {stage.backend(bugs=1)}" in done.stdout


def test_daemons_that_start_together_share_one_database(stage, db):
    command = "fuzz", "-b", stage.backend(bugs=8), "--db", db, "--cases", 50, "--workers", 1
    daemons = [stage.start(*command, "--json") for _ in range(3)]
    outputs = [daemon.communicate(timeout=120) for daemon in daemons]
    assert [daemon.returncode for daemon in daemons] == [0, 0, 0], outputs
    assert sum(json.loads(stdout)["new_failures"] for stdout, _ in outputs) == 8
    assert sorted(column(db, Failure.title)) == [f"bug{number}" for number in range(8)]


def test_it_reads_operators_and_serves_without_loading_torch(stage):
    chosen = "--ops", "abs, neg", "--ops", "tanh", "--dtypes", "float32"
    daemon = stage.start("fuzz", "-b", stage.backend(bugs=1), *chosen, "--serve", "--port", 0)
    url = re.search(r"http://\S+", daemon.stderr.readline())[0]
    stage.wait_for(lambda: httpx.get(f"{url}/api/v1/failures", trust_env=False).json()["items"])
    assert "libtorch" not in Path(f"/proc/{daemon.pid}/maps").read_text()
    job = stage.journal("fuzz")[0]
    assert (sorted(job["ops"]), job["dtypes"]) == (["abs", "neg", "tanh"], ["float32"])
    daemon.terminate()
    assert daemon.wait(10) == 0


def test_it_goes_on_when_its_log_loses_its_reader(stage):
    daemon = stage.start("fuzz", "-b", stage.backend(bugs=2), "--cases", 10, "--workers", 1)
    daemon.stderr.readline()
    daemon.stderr.close()
    daemon.wait(60)
    assert column(stage.folder / "dissent.db", Failure.title) == ["bug0", "bug1"]


def test_a_terminal_gets_a_live_table_until_the_time_is_up(stage, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    ours, theirs = pty.openpty()
    started = time.monotonic()
    daemon = stage.start("fuzz", "-b", stage.backend(), "--time", 4, "--workers", 1, stderr=theirs)
    os.close(theirs)
    screen = b""
    with suppress(OSError), os.fdopen(ours, "rb", buffering=0) as terminal:
        while chunk := terminal.read(4096):
            screen += chunk
    daemon.wait()
    assert 4 <= time.monotonic() - started < 14
    assert b"\x1b[2K" in screen and b"unsupported" in screen


def test_a_wrong_result_that_is_still_queued_is_no_pass(stage):
    done = stage.run(
        "fuzz", "-b", stage.backend(bugs=1, shrinks=10**9), "--time", 2, "--fail-on-new"
    )
    assert done.returncode == 125
    assert re.search(r"[1-3] wrong results? still queued", done.stderr), done.stderr
