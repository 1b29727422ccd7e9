import json
import signal
import subprocess
import sys
import time
from pathlib import Path
from xml.etree import ElementTree

import pytest

pytestmark = pytest.mark.slow

DISSENT = Path(sys.executable).with_name("dissent")
BACKEND = """
import os, time
import torch
import torch.nn.functional as F

class Buggy(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = {k: v for k, v in (kwargs or {}).items() if (func, k) != (torch.sub, "alpha")}
        if func is torch.Tensor.__getitem__ and args[1] == (slice(None), -1):
            args = args[0], (slice(None), 0)
        return func(*args, **kwargs) * 2 if func is torch.special.i1 else func(*args, **kwargs)

def run(model, inputs):
    # This holds a shrink at the point where the model has been cut to a few small tensors.
    is_small = inputs[0].numel() < 12 and "sub" in model.forward.__code__.co_names
    if is_small and os.path.exists("stall"):
        os.rename("stall", "stalled")
        time.sleep(1000)
    with Buggy():
        return model(*inputs)
"""

MODEL = """\
import os
import torch
from torch import nn

os.chdir("/")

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

TRANSFORMER = """\
import torch
from torch import nn

class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention, self.norm = nn.MultiheadAttention(8, 2, batch_first=True), nn.LayerNorm(8)

    def forward(self, x, padding):
        mixed, _ = self.attention(x, x, x, key_padding_mask=padding, need_weights=False)
        return self.norm(torch.sub(x, mixed, alpha=0.5))

class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(20, 8), nn.Linear(8, 20)
        self.blocks = nn.ModuleList([Block(), Block()])
        self.eval()

    def forward(self, *, tokens, mask):
        x = self.embedding(tokens)
        for block in self.blocks:
            x = block(x, mask == 0)
        logits = self.head(x)
        return {"next": logits[:, -1]}

def get_inputs():
    return {"tokens": torch.randint(20, (2, 4)), "mask": torch.tensor([[1, 1, 1, 1], [1, 1, 0, 0]])}
"""
UNRULY = """
import os
import torch

runs = 0

class Buggy(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        if func.__name__ == "cosh":
            os._exit(0)
        result = func(*args, **kwargs or {})
        return result + 1 if func.__name__ == "sinh" and runs > 1 else result

def run(model, inputs):
    global runs
    runs += 1
    with Buggy():
        return model(*inputs)
"""
SUB = "torch.sub(alpha=…): wrong values"


@pytest.fixture
def dissent(tmp_path):
    (tmp_path / "mine.py").write_text(BACKEND)
    (tmp_path / "right.py").write_text(MODEL.format("x"))
    (tmp_path / "wrong.py").write_text(MODEL.format("torch.sub(x, x.sin(), alpha=3).relu()"))
    (tmp_path / "again.py").write_text(MODEL.format("torch.sub(x, torch.special.i0e(x), alpha=2)"))
    (tmp_path / "exotic.py").write_text(MODEL.format("torch.special.i1(x)"))
    (tmp_path / "two.py").write_text(TRANSFORMER)

    def dissent(arguments, *more):
        command = [DISSENT, *arguments.split(), *more]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    return dissent


def test_a_failure_is_stored_once_and_its_script_fails(dissent, tmp_path):
    done = dissent("check right.py wrong.py again.py exotic.py -b mine.py:run --shrink --json")
    right, wrong, again, exotic = map(json.loads, done.stdout.splitlines())
    assert done.returncode == 1
    assert [right[key] for key in ("verdict", "failure", "submodule")] == ["pass", None, None]
    assert [wrong[key] for key in ("failure", "new", "nodes", "submodule")] == [1, True, 1, "1.1"]
    assert [again[key] for key in ("failure", "new", "nodes", "submodule")] == [1, False, 1, "1.1"]
    assert (exotic["verdict"], exotic["failure"], exotic["submodule"]) == ("fail", None, "1.1")
    assert [len(line["failures"]) for line in (right, wrong, again, exotic)] == [0, 1, 1, 0]
    assert [(gap["operator"], gap["submodule"]) for gap in exotic["left_out"]] == [
        ("torch.special.i1", "1.1")
    ]

    (stored,) = json.loads(dissent("list --json").stdout)
    assert (stored["ops"], stored["occurrences"], stored["minimized"]) == (["sub"], 2, True)
    use = f"used by {tmp_path}/again.py at {tmp_path}/again.py:10 in 1.1"
    assert use in dissent("show 1").stdout
    (tmp_path / "repro.py").write_text(dissent("show 1 --format py").stdout)
    script = subprocess.run([sys.executable, "repro.py"], cwd=tmp_path, capture_output=True)
    assert script.returncode == 1
    assert b"expected" in script.stdout and not script.stderr


def test_the_terminal_shows_progress_the_line_and_what_was_left_out(dissent, tmp_path):
    done = dissent("check wrong.py exotic.py -b mine.py:run --shrink --db other.db")
    assert "captured: 6 operators" in done.stderr
    assert "shrinking: 1 operator on " in done.stderr
    wrong, exotic = done.stdout.split("exotic.py: fail (value)")
    assert f"at {tmp_path}/wrong.py:10: return torch.sub(x, x.sin(), alpha=3).relu()" in wrong
    assert "submodule at fault: 1.1 (Gate)" in wrong
    assert f"new failure 1: {SUB}" in wrong
    assert "dissent show 1 --format short --db other.db" in wrong
    assert "the rest of the captured model passes" in wrong
    assert "left out: torch.special.i1 in 1.1: it is outside the catalogue" in exotic
    assert "not shrunk: " in exotic
    assert "passes" not in exotic


def test_every_bug_is_found_with_its_line_and_must_be_accepted(dissent, tmp_path):
    done = dissent("check two.py -b mine.py:run --json --accept", SUB.replace("…", "..."))
    line = json.loads(done.stdout)
    found = {each["lines"][0]["line"]: each for each in line["failures"]}
    assert (done.returncode, len(line["failures"]), line["incomplete"]) == (1, 2, None)
    assert (found[11]["title"], found[11]["accepted"]) == (SUB, True)
    assert found[11]["submodule_class"] == "Block"
    assert found[25]["lines"][0]["code"] == 'return {"next": logits[:, -1]}'
    assert not found[25]["accepted"]
    assert line["failure"] == line["failures"][0]["failure"]

    accepted = ["--accept", SUB, "--accept", f"#{found[25]['failure']}", "--accept", "gone"]
    done = dissent("check two.py exotic.py -b mine.py:run --junit out.xml", *accepted)
    assert done.returncode == 1
    assert "No model ran into the accepted failure: gone" in done.stderr
    cases = ElementTree.parse(tmp_path / "out.xml").findall("testsuite/testcase")
    assert [case[0].tag for case in cases] == ["skipped", "failure"]


def test_a_stopped_shrink_keeps_its_best_case_until_a_later_one_finishes(dissent, tmp_path):
    (tmp_path / "stall").touch()
    command = [DISSENT, "check", "wrong.py", "right.py", "-b", "mine.py:run", "--shrink", "--json"]
    pipes = dict(stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    with subprocess.Popen(command, cwd=tmp_path, text=True, **pipes) as check:
        while not (tmp_path / "stalled").exists() and check.poll() is None:
            time.sleep(0.1)
        check.send_signal(signal.SIGINT)
        wrong, right = map(json.loads, check.communicate()[0].splitlines())
    assert (check.returncode, right["verdict"]) == (1, None)
    assert [wrong[key] for key in ("failure", "nodes", "minimized")] == [1, 1, False]
    assert (wrong["lines"][0]["line"], wrong["incomplete"]) == (10, "it was interrupted")

    assert dissent("check wrong.py -b mine.py:run --accept", SUB).returncode == 0
    stored = [x for x in json.loads(dissent("list --json").stdout) if x["status"] == "open"]
    assert [(each["title"], each["minimized"]) for each in stored] == [(SUB, True)]


def test_a_shrink_that_runs_out_of_time_accepts_nothing(dissent):
    done = dissent("check wrong.py -b mine.py:run --json --time 1ms --accept", SUB)
    line = json.loads(done.stdout)
    assert (done.returncode, line["verdict"], line["incomplete"]) == (1, "fail", "--time ran out")


def test_a_script_never_passes_unnoticed_while_the_bug_is_there(dissent, tmp_path):
    (tmp_path / "unruly.py").write_text(UNRULY)
    (tmp_path / "exits.py").write_text(MODEL.format("x.cosh()"))
    (tmp_path / "stale.py").write_text(MODEL.format("x.sinh()"))
    done = dissent("check exits.py stale.py -b unruly.py:run --shrink --json")
    assert [json.loads(line)["failure"] for line in done.stdout.splitlines()] == [1, 2]
    for id in (1, 2):
        (tmp_path / "repro.py").write_text(dissent(f"show {id} --format py").stdout)
        assert subprocess.run([sys.executable, "repro.py"], cwd=tmp_path).returncode == 1


def test_a_bad_database_is_refused_before_anything_runs(dissent):
    done = dissent("check wrong.py -b mine.py:run --shrink --db mine.py")
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "", 1)
