import time
from textwrap import indent

import pytest

from fuzzer.jobs import Target
from fuzzer.run.runner import Runner
from fuzzer.sandbox.keeper import is_alive
from fuzzer.subject import Subject

BACKEND = """
hoard = []


def run(model, inputs):
    if hasattr(model, "misbehave"):
        model.misbehave(hoard)
    return model(*inputs)
"""

SUBJECT = """
import ctypes, os, pathlib, signal, subprocess, sys, tempfile, time
import torch


class Model(torch.nn.Module):
    def forward(self, x):
        return x + 1

    def misbehave(self, hoard):
{}


def get_inputs():
    return [torch.ones(3)]
"""


@pytest.fixture(scope="session")
def obedient(tmp_path_factory):
    """A backend that is correct, once it has done what its subject tells it to."""
    path = tmp_path_factory.mktemp("backend") / "obedient.py"
    path.write_text(BACKEND)
    return f"{path}:run"


@pytest.fixture(scope="session")
def doing():
    """A subject that has the backend run these statements."""
    return lambda statements: Subject(SUBJECT.format(indent(statements, " " * 8)))


@pytest.fixture(scope="module")
def runner(obedient):
    with Runner(Target(obedient, memory=1 << 30)) as runner:
        yield runner


@pytest.fixture
def executor(runner, doing, tmp_path):
    """Asks the executor for its process id."""

    def ask():
        runner.judge(doing(f"pathlib.Path({str(tmp_path)!r}, 'pid').write_text(str(os.getpid()))"))
        return int((tmp_path / "pid").read_text())

    return ask


@pytest.fixture
def eventually():
    def wait(condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.02)

    return wait


@pytest.fixture
def await_end(eventually):
    return lambda *pids: eventually(lambda: not any(map(is_alive, pids)))
