"""Models and shells in which a careless check would pass wrongly, or die."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

BACKEND = """
import torch
import utils

class Buggy(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        return result + utils.SHIFT if func.__name__ in ("cosh", "silu", "argmin") else result

def run(model, inputs):
    with Buggy():
        return model(*inputs)

def threaded(model, inputs):
    return model(*inputs) + (torch.get_num_threads() > 1) * hasattr(model, "races")

def compiled(model, inputs):
    return torch.compile(model, backend="eager")(*inputs)
"""

MODEL = """\
import ctypes, os, time, types
import numpy as np
import torch
import torch.nn.functional as F
{head}

class Model(torch.nn.Module):
    races = True

    def forward(self, x):
        return {body}

def get_inputs():
    return [{input}]
"""
UNSEEDED = "torch.tensor(np.random.default_rng().random(5))"
MODELS = {
    "segfault": dict(body="ctypes.string_at(0)"),
    "hang": dict(body="time.sleep(1000)"),
    "exits": dict(head="os._exit(0)"),
    "bad_target": dict(body="F.binary_cross_entropy(x, x + 3)"),
    "logs": dict(body="x + os.write(1, b'native noise')"),
    "unseeded_right": dict(input=UNSEEDED),
    "unseeded_wrong": dict(body="x.cosh()", input=UNSEEDED),
    "object": dict(body="types.SimpleNamespace(logits=x.cosh())"),
    "opaque": dict(body="x, iter([x.cosh()])"),
    "nothing": dict(body="None"),
    "dropout": dict(body="x, F.silu(F.dropout(x, 0.1, self.training))"),
    "tie": dict(body="x.argmin()", input="torch.tensor([1, 3, 1])"),
    "moves": dict(head="os.chdir('models')"),
    "neighbour": dict(head="import utils", body="x * utils.SCALE"),
    "plain": {},
}


@pytest.fixture(scope="module")
def check(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hazards")
    (folder / "mine.py").write_text(BACKEND)
    (folder / "utils.py").write_text("SHIFT = 50")
    (folder / "models").mkdir()
    (folder / "models" / "utils.py").write_text("SCALE = 2")
    for name, parts in MODELS.items():
        parts = {"head": "", "body": "x * 2", "input": "torch.rand(64)", **parts}
        (folder / "models" / f"{name}.py").write_text(MODEL.format(**parts))

    def check(names, backend, *options, **variables):
        command = [Path(sys.executable).with_name("dissent"), "check", "--json", "-b", backend]
        command += [*options, *(f"models/{name}.py" for name in names)]
        done = subprocess.run(
            command, cwd=folder, capture_output=True, text=True, env=os.environ | variables
        )
        lines = map(json.loads, done.stdout.splitlines())
        return done, {Path(line["file"]).stem: line for line in lines}

    return check


@pytest.fixture(scope="module")
def lines(check):
    done, lines = check([name for name in MODELS if name != "hang"], "mine.py:run")
    assert done.returncode == 2
    assert "native noise" in done.stderr
    assert "Traceback" not in done.stderr
    return lines


@pytest.mark.parametrize("name", ["logs", "unseeded_right", "moves", "neighbour", "plain"])
def test_a_right_model_passes(lines, name):
    assert lines[name]["verdict"] == "pass", lines[name]


@pytest.mark.parametrize("name", ["unseeded_wrong", "object", "tie"])
def test_a_wrong_result_fails(lines, name):
    assert (lines[name]["verdict"], lines[name]["kind"]) == ("fail", "value"), lines[name]


@pytest.mark.parametrize(
    ("name", "words"),
    [("opaque", ["output 1", "list_iterator"]), ("dropout", ["output 1", "eval()"])],
)
def test_an_output_that_cannot_be_judged_is_named(lines, name, words):
    assert lines[name]["verdict"] == "undefined"
    assert all(word in lines[name]["explanation"] for word in words), lines[name]["explanation"]
    assert [output["compared"] for output in lines[name]["outputs"]] == [64, 0]


def test_a_model_that_returns_nothing_has_not_passed(lines):
    assert lines["nothing"]["verdict"] == "undefined"


def test_a_model_that_dies_in_eager_gets_a_message(lines):
    assert "fails in eager: it died of SIGSEGV" in lines["segfault"]["error"]
    assert "at line 11" in lines["segfault"]["error"]
    assert "exited with status 0" in lines["exits"]["error"]


def test_what_eager_refuses_is_bad_input(lines):
    assert "fails in eager: RuntimeError: all elements of target" in lines["bad_target"]["error"]


def test_a_model_that_hangs_in_eager_gets_a_message(check):
    done, lines = check(["hang"], "mine.py:run", "--timeout", "1s")
    assert done.returncode == 2
    assert lines["hang"]["error"].endswith("did not finish in 1 s at line 11. Raise --timeout.")


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="torch would use one thread")
def test_the_backend_gets_as_many_threads_as_torch_would(check):
    variables = dict(OMP_NUM_THREADS="2", MKL_DYNAMIC="false", TVM_BIND_THREADS="0")
    done, lines = check(["plain"], "mine.py:threaded", **variables)
    assert (done.returncode, lines["plain"]["threads"]) == (1, 2)
    assert lines["plain"]["variables"]["TVM_BIND_THREADS"] == "0"
    assert "OMP_NUM_THREADS" not in lines["plain"]["variables"]
    assert "TVM_BIND_THREADS=0" in done.stderr
    assert check(["plain"], "mine.py:threaded", "--threads", "1", **variables)[0].returncode == 0


@pytest.mark.parametrize("backend", ["aot-eager", "mine.py:compiled"])
def test_a_compiler_that_is_switched_off_has_not_passed(check, backend):
    done, lines = check(["plain"], backend, TORCHDYNAMO_DISABLE="1")
    assert done.returncode == 125
    assert "TORCHDYNAMO_DISABLE=1" in lines["plain"]["error"]
