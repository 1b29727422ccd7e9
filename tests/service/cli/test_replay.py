"""The whole path: a campaign, then its failure through each way of replaying it."""

import json
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from service.client import fetch_case
from service.store.database import connect
from service.web.server import serving
from tests.written import PLANTED

pytestmark = pytest.mark.slow

TEN, SOUND = f"{PLANTED}:ten", f"{PLANTED}:sound"


def dissent(folder, *arguments):
    command = [Path(sys.executable).with_name("dissent"), *map(str, arguments)]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("campaign")
    for name in ("service", "strategies", "fuzzer"):
        (folder / f"{name}.py").write_text("raise SystemExit('a file of the user was imported')")
    options = ["--ops", "sub", "--dtypes", "float32", "--cases", 100, "--workers", 1, "--seed", 1]
    run = dissent(folder, "fuzz", "-b", TEN, *options, "--json")
    assert json.loads(run.stdout)["new_failures"] == 1, run.stderr
    return folder


def test_a_failure_replays_by_its_id(folder):
    run = dissent(folder, "replay", 1, "-b", TEN, "--json")
    reported = json.loads(run.stdout)
    assert (run.returncode, reported["verdict"], reported["kind"]) == (1, "fail", "value")


def test_a_case_file_passes_on_a_sound_backend(folder, tmp_path):
    case = dissent(folder, "show", 1, "--format", "case").stdout
    (tmp_path / "a case.json").write_text(case, encoding="utf-8-sig", newline="\r\n")
    run = dissent(tmp_path, "replay", "a case.json", "-b", SOUND)
    assert run.returncode == 0
    assert "alpha=" in run.stdout
    assert [path.name for path in tmp_path.iterdir()] == ["a case.json"]


def test_a_failure_replays_over_http_and_as_its_script(folder, tmp_path):
    with serving(connect(str(folder / "dissent.db")), "127.0.0.1", 0) as url:
        failure = f"{url.rstrip('/')}/api/v1/failures/1"
        assert dissent(tmp_path, "replay", failure, "-b", TEN).returncode == 1
        assert fetch_case(f"{failure}/short.py") == fetch_case(failure)
        (tmp_path / "repro.py").write_bytes(httpx.get(f"{failure}/repro.py").content)
    assert subprocess.run([sys.executable, "repro.py"], cwd=tmp_path).returncode == 1


def test_code_that_a_case_names_is_not_loaded(folder):
    run = dissent(folder, "replay", 1)
    assert run.returncode == 2
    assert run.stderr.strip().endswith(f"dissent replay 1 -b {TEN}")


@pytest.mark.parametrize(
    ("where", "advice"),
    [
        ("99", "dissent list"),
        ("none.json", "Give a failure's id"),
        ("~case.json", "Cannot read ~case.json"),
    ],
)
def test_an_unknown_case_gets_one_line(folder, where, advice):
    run = dissent(folder, "replay", where)
    assert (run.returncode, run.stderr.count("\n")) == (2, 1)
    assert advice in run.stderr


def test_a_terminal_escape_in_a_case_is_written_out(folder, tmp_path):
    case = json.loads(dissent(folder, "show", 1, "--format", "case").stdout)
    arguments = {"input": {"ref": [0]}, "device": "\x1b[2Jcpu"}
    call = dict(op="to", spelling="Tensor.to", arguments=arguments, positional=None)
    case["program"]["calls"] = [call]
    (tmp_path / "case.json").write_text(json.dumps(case))
    run = dissent(tmp_path, "replay", "case.json", "-b", SOUND)
    assert (run.returncode, "\x1b" in run.stderr) == (2, False)
    assert r"Invalid device string: '\x1b[2Jcpu'" in run.stderr


def test_ops_shows_what_the_campaign_met(folder):
    rows = {
        row["name"]: row for row in json.loads(dissent(folder, "ops", "-b", TEN, "--json").stdout)
    }
    assert (rows["sub"]["state"], rows["sub"]["dtypes"]["int8"]) == ("failed", "untried")
    assert rows["conv2d"]["state"] == "untried"


def test_generate_writes_the_same_files_for_a_seed(tmp_path):
    for out in ("a", "b"):
        dissent(tmp_path, "generate", "-n", 5, "--nodes", 4, "--seed", 3, "--out", out)
    first, second = (
        [path.read_text() for path in sorted((tmp_path / out).iterdir())] for out in "ab"
    )
    assert first == second
    assert len(set(first)) == 5
