"""Scripts are run before they are stored. These run them again, as a user would."""

import subprocess
import sys
from inspect import getsource

import pytest

from fuzzer.findings import ScriptStatus
from fuzzer.jobs import Target
from fuzzer.reproducer.regression import regression_test
from fuzzer.reproducer.verification import fails_like, run_script, scripts
from fuzzer.run.packing import subject_of
from fuzzer.run.runner import Runner
from fuzzer.sandbox.scripts import Ending
from fuzzer.sandbox.variables import heap_check
from fuzzer.verdict import Kind, Outcome, Verdict
from tests.planted import write_past
from tests.written import Writer

BACKEND = """
import ctypes, os, sys
import torch

runs = []


class Planted(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, result = function.__name__, function(*args, **kwargs or {})
        if os.path.exists(__file__ + ".fixed"):
            return result
        if name == "cos":
            print("warning: cos is approximate", file=sys.stderr)
            return result + 1
        if name == "sinh" and len(runs) > 1:
            return result + 1
        if name == "cosh":
            os._exit(0)
        if name == "tan":
            raise KeyError("no converter for tan")
        if name == "atan":
            write_past(result)
        return result


def run(model, inputs):
    runs.append(model)
    with Planted():
        return model(*inputs)
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("verified")
    (folder / "mine.py").write_text(BACKEND + getsource(write_past))
    return folder


@pytest.fixture(scope="module")
def runner(folder):
    with Runner(Target(f"{folder}/mine.py:run")) as runner:
        yield runner


@pytest.fixture
def fixed(folder):
    (folder / "mine.py.fixed").touch()
    yield
    (folder / "mine.py.fixed").unlink()


def calling(op):
    w = Writer()
    return subject_of(w.program(w.call(op, w.input(5))))


@pytest.fixture(scope="module")
def written(runner):
    def write(op):
        verdict = runner.judge(calling(op))
        if verdict.outcome is Outcome.PASS:  # the first run in a process
            verdict = runner.judge(calling(op))
        assert verdict.outcome is Outcome.FAIL
        return scripts(runner, calling(op), verdict, op, rate=1)

    return {op: write(op) for op in ("cos", "sinh", "cosh", "tan")}


def run(text, folder, *command):
    (folder / "test_repro.py").write_text(text)
    command = [sys.executable, *command, "test_repro.py"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def test_each_script_was_seen_to_fail(written):
    assert {each.script_status for each in written.values()} == {ScriptStatus.VERIFIED}


def test_the_short_reproducer_shows_the_bug_and_the_backends_warning(written, tmp_path):
    assert "warning: cos is approximate" in written["cos"].output
    assert len(written["cos"].short.splitlines()) <= 22
    assert "Tensor-likes are not close" in run(written["cos"].short, tmp_path).stderr


def test_a_backend_that_exits_with_zero_has_not_passed(written, tmp_path):
    assert run(written["cosh"].script, tmp_path).returncode == 1


def test_a_bug_that_needs_an_earlier_run_gets_one(written, runner):
    assert written["sinh"].short is None
    assert run_script(runner, written["sinh"].script, 60).status == 1


def test_every_script_passes_once_the_bug_is_fixed(written, runner, fixed):
    texts = [text for each in written.values() for text in (each.script, each.short) if text]
    assert {run_script(runner, text, 60).status for text in texts} == {0}


def test_a_script_that_does_not_fail_is_marked(runner, folder):
    verdict = runner.judge(calling("cos"))
    unrelated = scripts(runner, calling("sin"), verdict, "sin", rate=1)
    assert (unrelated.script_status, unrelated.short) == (ScriptStatus.DID_NOT_FAIL, None)


@pytest.mark.skipif(not heap_check(), reason="needs glibc's heap check")
def test_a_write_out_of_bounds_fails_from_a_plain_shell(runner, tmp_path):
    verdict = runner.judge(calling("atan"), fresh=True)
    made = scripts(runner, calling("atan"), verdict, "atan", rate=1)
    assert made.script_status is ScriptStatus.VERIFIED
    done = run(made.script, tmp_path)
    assert (done.returncode, "ended with status -6" in done.stdout) == (1, True)


def test_regression_tests_fail_while_the_bug_exists(written, tmp_path):
    tests = (regression_test(1, op, written[op].script, written[op].short) for op in ("cos", "tan"))
    for i, text in enumerate(tests):
        (tmp_path / f"test_{i}.py").write_text(text)
    missing = written["cos"].short.replace("from mine ", "from not_installed ")
    text = regression_test(3, "missing", "", missing)
    done = run(text, tmp_path, "-m", "pytest", "-q", "test_0.py", "test_1.py")
    assert "2 failed, 1 skipped" in done.stdout
    assert "not close" in done.stdout and "no converter for tan" in done.stdout


def test_the_reason_for_an_error_may_be_printed_and_not_raised():
    reason = "[pad.cpp:9] Check failed: the padding is negative"
    verdict = Verdict(Outcome.FAIL, Kind.ERROR, f"RuntimeError: {reason}")
    code = "RuntimeError: error 0x12"
    assert fails_like(Ending(1, error=code, output=reason), verdict)
    assert not fails_like(Ending(1, error=code, output="Check failed: another reason"), verdict)
    assert not fails_like(Ending(0, output=f"RuntimeError: {reason}"), verdict)
