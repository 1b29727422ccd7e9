"""`--focus`, the corpus and `dissent coverage`, on a small compiler of the user's."""

import difflib
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

BACKEND = """\
import torch
import passes

class Rewriting(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        return passes.rewrite(function, args, kwargs or {})

def run(model, inputs):
    with Rewriting():
        return model(*inputs)
"""
PASSES = """\
import torch

LIMIT = 1

def rewrite(function, args, kwargs):
    if function is torch.cumsum and len(args) == 2 and not kwargs:
        return scan(*args)
    return function(*args, **kwargs) + 1 if function is torch.tanh else function(*args, **kwargs)

def scan(x, dim):
    if dim < 0:
        return x.cumsum(dim)
    return x.cumsum(max(dim, 0))

def never():
    return 0
"""
UNGUARDED = PASSES.replace("    if dim < 0:\n        return x.cumsum(dim)\n", "")
HARMLESS = PASSES.replace("max(dim, 0)", "dim")
DRAWING = ["--ops", "cumsum,tanh,sin,add,sum", "--dtypes", "float32", "--workers", 1, "--seed", 1]


def dissent(folder, *arguments, stdin=None):
    command = [Path(sys.executable).with_name("dissent"), *map(str, arguments)]
    return subprocess.run(command, cwd=folder, input=stdin, capture_output=True, text=True)


def checkout(folder, passes):
    folder.mkdir(exist_ok=True)
    (folder / "backend.py").write_text(BACKEND)
    (folder / "passes.py").write_text(passes)
    return folder


def diff(new):
    lines = (text.splitlines(keepends=True) for text in (PASSES, new))
    return "".join(difflib.unified_diff(*lines, "a/passes.py", "b/passes.py"))


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    """A checkout in which a campaign has run."""
    base = checkout(tmp_path_factory.mktemp("base"), PASSES)
    done = dissent(base, "fuzz", "-b", "backend.py:run", *DRAWING, "--cases", 300)
    assert done.returncode == 0, done.stderr
    return base


def test_coverage_names_what_was_never_reached(base):
    formats = ["--json", "--lcov", "out.lcov", "--html", "html"]
    found = json.loads(dissent(base, "coverage", "-b", "backend.py:run", *formats).stdout)
    assert {"path": "passes.py", "lines": 7, "reached": 6} in found["files"]
    assert found["unreached"] == ["passes.py:15 never"]
    lcov = (base / "out.lcov").read_text()
    assert "DA:13,1" in lcov and "DA:16,0" in lcov and "DA:3," not in lcov
    assert "passes.py" in (base / "html/index.html").read_text()
    refused = dissent(base, "coverage", "-b", "backend.py:run", "--lcov", "passes.py")
    assert (refused.returncode, (base / "passes.py").read_text()) == (2, PASSES)


@pytest.mark.parametrize(("passes", "status"), [(UNGUARDED, 1), (HARMLESS, 0)], ids=["bug", "fine"])
def test_a_pull_request_fails_only_on_its_own_mistake(base, tmp_path, passes, status):
    checkout(tmp_path, passes)
    backends = "-b", f"{base}/backend.py:run", "-b", "backend.py:run"
    patch = diff(passes) + "--- a/kernel.cpp\n+++ b/kernel.cpp\n@@ -1 +1 @@\n-a\n+b\n"
    options = [*DRAWING, "--time", 25, "--focus", "-", "--json"]
    done = dissent(tmp_path, "compare", *backends, *options, stdin=patch)
    found = json.loads(done.stdout)
    assert done.returncode == status, done.stderr
    (focus,) = found["focus"]
    assert (focus["function"], focus["lines"], focus["reached"]) == ("passes.py:scan", 1, 1)
    assert focus["programs"] > 1 and "kernel.cpp is not Python" in done.stderr
    failures = json.loads(dissent(tmp_path, "list", "--json").stdout)
    assert [x["location"] for x in failures] == ["passes.py:11 scan"] * status  # and not tanh


def test_the_corpus_outlives_a_rebuild_and_leads_straight_to_a_function(base, tmp_path):
    shutil.copy(base / "dissent.db", checkout(tmp_path, HARMLESS))
    options = ["--focus", "passes.py:scan", "--cases", 120, "--workers", 1, "--seed", 1, "--json"]
    found = json.loads(dissent(tmp_path, "fuzz", "-b", "backend.py:run", *options).stdout)
    assert found["focus"][0]["reached"] > 1
    assert {"corpus", "focus"} <= found["sources"].keys()


@pytest.mark.parametrize(
    ("focus", "status", "words"),
    [("passes.py:never", 125, "No program reached"), ("./passes.py:scam", 2, "scan")],
)
def test_a_focus_that_is_missed_is_no_pass(tmp_path, focus, status, words):
    options = ["--focus", focus, "--ops", "sin", "--cases", 5, "--workers", 1]
    done = dissent(checkout(tmp_path, PASSES), "fuzz", "-b", "backend.py:run", *options)
    assert (done.returncode, words in done.stderr) == (status, True), done.stderr
