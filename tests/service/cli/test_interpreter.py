"""`-b NAME,python=PATH`, with an environment that has torch, NumPy and one module of its own."""

import json
import re
import sysconfig
import venv
from importlib.util import find_spec
from pathlib import Path

import pytest

from fuzzer.backends import registry
from strategies.errors import InputError
from tests.service.cli.test_replay import dissent

pytestmark = pytest.mark.slow

TORCH = "torch torchgen functorch numpy sympy mpmath networkx jinja2 fsspec filelock"
BACKEND = """
import torch
from torch.overrides import TorchFunctionMode


class Wrong(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        return result + 1 if "cos" in function.__name__ else result


def run(model, inputs):
    with Wrong():
        return model(*inputs)
"""
MODEL = """
import sys
import torch

assert sys.prefix.endswith("other env"), "the reference is this environment's torch"


class Model(torch.nn.Module):
    def forward(self, x):
        return x.sin()


def get_inputs():
    return [torch.ones(2)]
"""


def environment(folder, packages=""):
    venv.create(folder, symlinks=True)
    site = Path(sysconfig.get_path("purelib", vars=dict(base=folder)))
    for package in packages.split():
        source = Path(find_spec(package).origin).parent
        (site / package).symlink_to(source)
    return site


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("interpreter")
    site = environment(folder / "other env", TORCH)
    (site / "only_there.py").write_text(BACKEND)
    (site / "hypothesis.py").write_text("raise SystemExit('this Hypothesis is too old')")
    return folder


def test_a_campaign_runs_there_and_only_the_command_line_can_choose_that(folder):
    backend = f"only_there:run,python={folder}/other env/bin/python"
    options = ["--ops", "cos", "--dtypes", "float32", "--cases", 5, "--workers", 1, "--seed", 1]
    done = dissent(folder, "fuzz", "-b", backend, *options, "--json")
    assert json.loads(done.stdout)["faults"] == 0, done.stderr
    assert {each["backend"] for each in json.loads(dissent(folder, "list", "--json").stdout)} == {
        backend
    }
    done = dissent(folder, "replay", 1, "-b", backend)
    assert (done.returncode, "cos" in done.stdout) == (1, True), done.stderr
    for arguments in (["replay", 1], ["retest", 1], ["retest", 1, "-b", "only_there:run"]):
        assert dissent(folder, *arguments).returncode == 2, arguments


def test_check_takes_its_reference_from_there(folder):
    (folder / "model.py").write_text(MODEL)
    done = dissent(folder, "check", "model.py", "-b", "channels-last,python=other env")
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_missing_backend_is_not_borrowed(folder):
    done = dissent(folder, "fuzz", "-b", "openvino,python=other env", "--cases", 1, "--db", "b.db")
    assert done.returncode == 125
    assert f"'{folder}/other env/bin/python' -m pip install openvino" in done.stderr


@pytest.mark.parametrize(
    ("python", "message"),
    [
        ("empty", r"cannot import torch or numpy: \S+/empty/bin/python -m pip install torch numpy"),
        ("true", "does not run as Python 3.11 or later"),
    ],
)
@pytest.mark.parametrize("command", [["fuzz", "--cases", 1], ["replay", 1]])
def test_it_says_what_is_missing(tmp_path, command, python, message):
    environment(tmp_path / "empty")
    done = dissent(tmp_path, *command, "-b", f"export,python={python}")
    assert done.returncode == 125 and re.search(message, done.stderr), done.stderr


def test_the_junit_report_says_why_the_interpreter_cannot_run(tmp_path):
    done = dissent(tmp_path, "check", "model.py", "-b", "export,python=true", "--junit", "r.xml")
    assert done.returncode == 125
    assert "does not run as Python" in (tmp_path / "r.xml").read_text()


def test_a_function_that_takes_the_keyword_gets_it(tmp_path):
    (tmp_path / "mine.py").write_text(
        "def run(model, inputs, python=None):\n"
        "    assert python == 'empty'\n"
        "    return model(*inputs)\n"
    )
    (tmp_path / "model.py").write_text(re.sub("assert .*", "", MODEL))
    environment(tmp_path / "empty")
    done = dissent(tmp_path, "check", "model.py", "-b", "mine.py:run,python=empty")
    assert done.returncode == 0, done.stdout + done.stderr


def test_it_is_part_of_a_backends_name(tmp_path, monkeypatch):
    environment(tmp_path / "env")
    monkeypatch.chdir(tmp_path)
    setting = f"python={tmp_path}/env/bin/python"
    for spelling in ("env", "env/bin/python", "./env/../env/bin/python"):
        assert registry.canonical(f"onnx,python={spelling}") == f"onnx,{setting}"
    assert registry.is_users(f"onnx,{setting}")
    assert registry.configure(f"tvm-roundtrip,{setting}").stands_in_for == f"tvm-fx,{setting}"
    with pytest.raises(InputError, match="for the `dissent` command"):
        registry.load(f"export,{setting}")
