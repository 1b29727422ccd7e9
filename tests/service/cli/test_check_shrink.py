import json
import subprocess
import sys
from pathlib import Path

import pytest

BACKEND = """
import torch

class Buggy(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = {k: v for k, v in (kwargs or {}).items() if (func, k) != (torch.sub, "alpha")}
        return func(*args, **kwargs) * 2 if func is torch.special.i1 else func(*args, **kwargs)

def run(model, inputs):
    with Buggy():
        return model(*inputs)
"""

MODEL = """\
import torch
from torch import nn

class Gate(nn.Module):
    def forward(self, x):
        print("noise from the model")
        return {}

class Model(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Linear(8, 8), nn.Sequential(nn.Tanh(), Gate()), nn.Linear(8, 2))

def get_inputs():
    return [torch.randn(3, 8)]
"""


@pytest.fixture
def dissent(tmp_path):
    (tmp_path / "mine.py").write_text(BACKEND)
    (tmp_path / "right.py").write_text(MODEL.format("x"))
    (tmp_path / "wrong.py").write_text(MODEL.format("torch.sub(x, x.sin(), alpha=3).relu()"))
    (tmp_path / "again.py").write_text(MODEL.format("torch.sub(x, torch.special.i0e(x), alpha=2)"))
    (tmp_path / "exotic.py").write_text(MODEL.format("torch.special.i1(x)"))

    def dissent(arguments):
        command = [Path(sys.executable).with_name("dissent"), *arguments.split()]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    return dissent


def test_a_failure_is_stored_once_and_its_script_fails(dissent, tmp_path):
    done = dissent("check right.py wrong.py again.py exotic.py -b mine.py:run --shrink --json")
    right, wrong, again, exotic = map(json.loads, done.stdout.splitlines())
    assert done.returncode == 1
    assert (right["verdict"], right["failure"], right["submodule"]) == ("pass", None, None)
    assert [wrong[key] for key in ("failure", "new", "nodes", "submodule")] == [1, True, 1, "1.1"]
    assert [again[key] for key in ("failure", "new", "nodes", "submodule")] == [1, False, 1, "1.1"]
    assert (exotic["verdict"], exotic["failure"], exotic["submodule"]) == ("fail", None, "1.1")
    assert [(gap["operator"], gap["submodule"]) for gap in exotic["left_out"]] == [
        ("torch.special.i1", "1.1")
    ]

    (stored,) = json.loads(dissent("list --json").stdout)
    assert (stored["ops"], stored["occurrences"], stored["minimized"]) == (["sub"], 2, True)
    (tmp_path / "repro.py").write_text(dissent("show 1 --format py").stdout)
    script = subprocess.run([sys.executable, "repro.py"], cwd=tmp_path, capture_output=True)
    assert script.returncode == 1
    assert b"expected" in script.stdout and not script.stderr


def test_the_terminal_shows_progress_the_submodule_and_what_was_left_out(dissent):
    done = dissent("check wrong.py exotic.py -b mine.py:run --shrink --db other.db")
    assert "captured: 6 operators" in done.stderr
    assert "shrinking: 1 operator on " in done.stderr
    wrong, exotic = done.stdout.split("exotic.py: fail (value)")
    assert "submodule at fault: 1.1 (Gate)" in wrong
    assert "new failure 1: torch.sub(alpha=…)" in wrong
    assert "dissent show 1 --format py --db other.db" in wrong
    assert "left out: torch.special.i1 in 1.1: it is outside the catalogue" in exotic
    assert "not shrunk: " in exotic


def test_a_bad_database_is_refused_before_anything_runs(dissent):
    done = dissent("check wrong.py -b mine.py:run --shrink --db mine.py")
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "", 1)
