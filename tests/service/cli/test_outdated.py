"""Speed-ups and stages that no longer fit a backend are named once, and change no finding."""

import json
import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from fuzzer.jobs import Target
from fuzzer.run.runner import Runner
from tests.fuzzer.filing.filing import shrink
from tests.written import Writer

pytestmark = pytest.mark.slow

OUTDATED = Path(__file__).parents[2] / "outdated"
FUZZ = ["fuzz", "-b", "aot-eager", "--ops", "cos,sinh,tanh,abs", "--dtypes", "float32", "--json"]
MODEL = """
import torch

class Model(torch.nn.Module):
    def forward(self, x):
        return x.sinh()

def get_inputs():
    return [torch.ones(3)]
"""


@pytest.fixture
def dissent(tmp_path):
    path = os.pathsep.join([str(OUTDATED), str(OUTDATED.parents[1])])
    variables = os.environ | {"PYTHONPATH": path, "SPEEDUP_USED": str(tmp_path / "used")}

    def run(*arguments):
        command = [sys.executable, "-m", "torchdissent", *arguments]
        return subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)

    return run


def failing_ops(dissent):
    return sorted(op for each in json.loads(dissent("list", "--json").stdout) for op in each["ops"])


def test_a_campaign_names_each_once_and_finds_only_the_backends_bugs(dissent, tmp_path):
    done = dissent(*FUZZ, "--cases", "2500", "--workers", "1", "--seed", "1")
    assert (done.returncode, json.loads(done.stdout)["faults"]) == (0, 0)
    said = [line.partition(" goes on without ")[2] for line in done.stderr.splitlines()]
    assert sorted(filter(None, said)) == [
        "the source path torch/_moved/: there is no such file",
        "the speed-up breaking: RuntimeError: the binding has changed",
        "the speed-up unappliable: AttributeError: what it patches is gone",
        "the stage early: TypeError: a private function has changed",
    ]
    assert failing_ops(dissent) == ["cos", "sinh"]

    (tmp_path / "used").unlink()
    (tmp_path / "model.py").write_text(MODEL)
    assert dissent("check", "model.py", "-b", "aot-eager", "--shrink").returncode == 1
    assert dissent("replay", "1").returncode == 1
    assert dissent("retest").stdout.count("still open") == 2
    assert not (tmp_path / "used").exists()


def test_as_shipped_uses_no_speedup(dissent, tmp_path):
    assert dissent(*FUZZ, "--cases", "100", "--workers", "1", "--as-shipped").returncode == 0
    assert failing_ops(dissent) == ["cos", "sinh"]
    assert not (tmp_path / "used").exists()


def test_a_shrink_that_a_speedup_misleads_is_done_again_without_it(monkeypatch, tmp_path):
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(OUTDATED), str(OUTDATED.parents[1])]))
    monkeypatch.setenv("SPEEDUP_USED", str(tmp_path / "used"))
    w = Writer()
    program = w.program(w.call("abs", w.call("sinh", w.call("tanh", w.input(3)))))
    with closing(Runner(Target("aot-eager"))) as runner, runner.speedups(True):
        finding = shrink(runner, program).ending.finding
    assert (finding.title, finding.minimized) == ("sinh: wrong values", True)
