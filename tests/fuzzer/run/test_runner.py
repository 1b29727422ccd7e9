import os
import subprocess
import sys
from dataclasses import replace

import pytest

from fuzzer.backends.base import Option, UnavailableError
from fuzzer.jobs import Target
from fuzzer.oracle.reference import EagerError
from fuzzer.reproducer.requirements import requirements_of
from fuzzer.reproducer.script import standalone
from fuzzer.run.confirmation import confirm
from fuzzer.run.runner import Runner
from fuzzer.run.stages import first_wrong_stage
from fuzzer.sandbox.errors import Fault
from fuzzer.sandbox.host import default_threads
from fuzzer.sandbox.messages import Watch
from fuzzer.subject import Subject
from fuzzer.verdict import Kind, Outcome
from strategies.errors import InputError

PLANTED = """
import os, pathlib, threading, time
import torch

runs = []
# A thread does not survive a fork, so this only works in the process that imported it.
thread = threading.Thread(target=time.sleep, args=[1000], daemon=True)
thread.start()


class Planted(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, result = function.__name__, function(*args, **kwargs or {})
        if name == "sub":
            os.abort()
        if name == "relu":
            raise NotImplementedError("no relu yet")
        if name == "tan":
            raise KeyError(name)
        if name == "cosh":
            with pathlib.Path(__file__ + ".count").open("a") as count:
                count.write("1")
                return result + (count.tell() % 2)
        if name == "sinh":
            return result + len(runs[2:])
        return result + 1 if name == "cos" else result


def run(model, inputs):
    assert thread.is_alive() and not os.path.exists(__file__ + ".broken")
    runs.append(model)
    with Planted():
        return model(*inputs)
"""


def subject(expression):
    return Subject(
        "import torch\n"
        "class Model(torch.nn.Module):\n"
        f"    def forward(self, x): return {expression}\n"
        "def get_inputs(): return [torch.arange(4.0)]\n"
    )


def backend(folder, source):
    (folder / "planted.py").write_text(source)
    return f"{folder}/planted.py:run"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("planted")


@pytest.fixture(scope="module")
def runner(folder):
    """It crashes on the first canary and refuses the second."""
    with Runner(Target(backend(folder, PLANTED))) as runner:
        yield runner


@pytest.mark.parametrize(
    ("expression", "outcome", "kind"),
    [
        ("x.sin()", Outcome.PASS, None),
        ("x.cos()", Outcome.FAIL, Kind.VALUE),
        ("x.tan()", Outcome.FAIL, Kind.ERROR),
        ("x - 1", Outcome.FAIL, Kind.CRASH),
        ("x.relu()", Outcome.UNSUPPORTED, None),
        ("x.expand(2, 4).fill_(1).tan()", Outcome.UNDEFINED, None),
    ],
)
def test_each_end_of_a_run_has_its_verdict(runner, expression, outcome, kind):
    runs = runner.runs
    verdict = runner.judge(subject(expression))
    assert (verdict.outcome, verdict.kind) == (outcome, kind)
    assert runner.runs == runs + 1


def test_an_error_says_what_and_where(runner):
    seconds = runner.seconds
    verdict = runner.judge(subject("x.tan()"))
    assert verdict.explanation == "KeyError: 'tan'"
    assert verdict.site == "KeyError at planted.py:__torch_function__"
    assert "return x.tan()" in verdict.log
    assert runner.seconds > seconds


def test_a_subject_that_fails_in_eager_is_not_run(runner):
    runs = runner.runs
    with pytest.raises(EagerError):
        runner.judge(subject("x[9]"))
    assert runner.runs == runs


def test_a_fault_outside_the_backend_is_not_blamed_on_it(runner):
    source = subject("x").source + "import os\nassert 'dissent-' not in os.getenv('TMPDIR', '')\n"
    with pytest.raises(Fault, match="AssertionError"):
        runner.judge(Subject(source))


def stage_at_fault(runner, subject):
    return first_wrong_stage(runner, subject, runner.judge(subject)).stage.name or None


def script(runner, subject, verdict, title):
    required = requirements_of(runner.reference(subject), runner.traits, verdict)
    return standalone(required, runner.adapter(subject), runner.target, title)


def test_the_kernels_that_ran_are_listed(runner):
    assert "aten::sin" in runner.run(subject("x.sin()"), watch=Watch(kernels=True)).seen.kernels


def test_a_backend_without_stages_names_none(runner):
    assert stage_at_fault(runner, subject("x.cos()")) is None


def test_the_canary_notices_a_backend_that_breaks_and_recovers(runner, folder):
    (folder / "planted.py.broken").touch()
    with pytest.raises(UnavailableError, match=r"trivial program.*AssertionError"):
        runner.canary()
    (folder / "planted.py.broken").unlink()
    runner.canary()


def test_a_steady_failure_is_confirmed(runner):
    verdict, rate = confirm(runner, subject("x.cos()"))
    assert (verdict.kind, rate) == (Kind.VALUE, 1)


def test_a_failure_that_comes_and_goes_has_a_rate(runner):
    verdict, rate = confirm(runner, subject("x.cosh()"))
    assert (verdict.kind, rate) == (Kind.VALUE, 0.5)


def test_a_failure_that_needs_earlier_runs_is_not_confirmed(runner):
    runner.judge(subject("x.sin()"))
    assert runner.judge(subject("x.sinh()")).outcome is Outcome.FAIL
    verdict, rate = confirm(runner, subject("x.sinh()"))
    assert (verdict.outcome, rate) == (Outcome.PASS, 0)


def test_the_script_fails_as_the_runner_does(runner, tmp_path):
    wrong = subject("x.cos()")
    (tmp_path / "repro.py").write_text(script(runner, wrong, runner.judge(wrong), "cos"))
    done = subprocess.run([sys.executable, "repro.py"], cwd=tmp_path, capture_output=True)
    assert done.returncode == 1
    assert b"expected" in done.stdout


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("import no_such_compiler", "No module named 'no_such_compiler'"),
        ("import os; os.abort()", "SIGABRT"),
        ("def run(model, inputs): return model(*inputs) + 1", "`x - y`.*67 elements differ"),
    ],
)
def test_a_backend_that_does_not_work_is_unavailable(tmp_path, source, cause):
    with pytest.raises(UnavailableError, match=cause), Runner(Target(backend(tmp_path, source))):
        pass


def test_an_unknown_backend_is_refused_at_once():
    with pytest.raises(InputError, match="Did you mean inductor"):
        Runner(Target("inducter"))


def test_small_limits_do_not_cut_the_canary_short_but_are_reported(tmp_path):
    slow = "import time\ndef run(model, inputs): time.sleep(0.3); return model(*inputs)"
    target = Target(backend(tmp_path, slow), timeout=0.01, memory=1 << 20)
    with pytest.raises(UnavailableError, match=r"when idle\. Raise --memory"), Runner(target):
        pass


def test_a_backend_that_declines_every_canary_is_usable(tmp_path):
    narrow = "def run(model, inputs): raise NotImplementedError"
    with Runner(Target(backend(tmp_path, narrow))) as runner:
        assert runner.judge(subject("x")).outcome is Outcome.UNSUPPORTED


@pytest.mark.parametrize(("starts_thread", "imports"), [(False, 2), (True, 5)])
def test_late_imports_move_to_the_host_unless_they_start_a_thread(tmp_path, starts_thread, imports):
    (tmp_path / "compiler").mkdir()
    (tmp_path / "compiler" / "late.py").write_text(
        "import threading, time\n"
        "with open(__file__ + '.count', 'a') as count: count.write('1')\n"
        "thread = threading.Thread(target=time.sleep, args=[1000])\n"
        f"if {starts_thread}: thread.start()\n"
    )
    source = (
        "import compiler\n"
        "def run(model, inputs):\n"
        "    import compiler.late\n"
        f"    assert compiler.late.thread.is_alive() == {starts_thread}\n"
        "    return model(*inputs)\n"
    )
    with Runner(Target(backend(tmp_path, source))) as runner:
        for _ in range(4):
            assert runner.judge(subject("x + 1"), fresh=True).outcome is Outcome.PASS
    assert len((tmp_path / "compiler" / "late.py.count").read_text()) == imports


def test_a_run_without_the_expected_kernel_fails():
    with Runner(Target("onednn-off", expect_kernel="aten::sin")) as runner:
        assert runner.judge(subject("x.sin()")).outcome is Outcome.PASS
        verdict = runner.judge(subject("x.cos()"))
    assert (verdict.kind, verdict.site) == (Kind.ERROR, "missing kernel")
    assert "aten::cos" in verdict.log


def test_the_first_wrong_stage_is_named():
    # Dynamo traces the branch that eager does not take.
    wrong = subject("x + torch.compiler.is_compiling()")
    with Runner(Target("aot-eager")) as runner:
        assert runner.judge(wrong).kind is Kind.VALUE
        assert stage_at_fault(runner, wrong) == "dynamo"
        assert stage_at_fault(runner, subject("x + 1")) == "aot"

        # These are wrong only where a size is symbolic.
        static = subject("x + (not has_static_value(x.size(0)))").source
        static += "from torch.fx.experimental.symbolic_shapes import has_static_value\n"
        varying = static + "EXTRA_SIZES = (0, 2)\nget_inputs = lambda n: [torch.ones(3 + n)]\n"
        assert runner.judge(Subject(static)).outcome is Outcome.PASS
        assert stage_at_fault(runner, Subject(varying)) == "dynamo"
        assert stage_at_fault(runner, Subject(static, options=(("dynamic", True),))) == "dynamo"
        assert runner.judge(Subject(static), stage="importer").outcome is Outcome.UNSUPPORTED


TUNABLE = """
import torch

def run(model, inputs, level, fast):
    y = model(*inputs)
    return y + (level == 2) + (torch.get_num_threads() == 3 and y.numel() == 1)

run.options = {"level": [0, 1, 2], "fast": [False, True]}
"""


@pytest.fixture(scope="module")
def tunable(tmp_path_factory):
    name = backend(tmp_path_factory.mktemp("tunable"), TUNABLE)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TVM_LOG_DEBUG", "1")
        patch.setenv("TORCHINDUCTOR_REDIS_URL", "redis://user:password@localhost")
        runner = Runner(Target(f"{name},fast=false", threads=3))
    with runner:
        yield runner


def script_of(runner, subject, verdict):
    required = requirements_of(runner.reference(subject), runner.traits, verdict)
    return standalone(required, runner.adapter(subject), runner.target, "a title")


def exit_code(script, folder):
    (folder / "repro.py").write_text(script)
    variables = os.environ | {"TORCHINDUCTOR_REDIS_URL": ""}  # The script asks for it.
    return subprocess.run([sys.executable, "repro.py"], cwd=folder, env=variables).returncode


def test_an_option_holds_for_one_run_and_reaches_the_script(tunable, tmp_path):
    assert tunable.options == (Option("level", (0, 1, 2)),)
    wrong = replace(subject("x + 1"), options=(("level", 2),))
    verdict = tunable.judge(wrong)
    assert verdict.kind is Kind.VALUE
    assert tunable.judge(subject("x + 1")).outcome is Outcome.PASS
    assert exit_code(script_of(tunable, wrong, verdict), tmp_path) == 1
    with pytest.raises(InputError, match="level is 0 or 1 or 2"):
        tunable.judge(replace(wrong, options=(("level", 9),)))


def test_the_threads_reach_every_executor_and_the_script(tunable, tmp_path):
    wrong = subject("x.repeat(100_000).sum()[None] * 0")  # large enough for OpenMP's pool
    verdict, rate = confirm(tunable, wrong)
    assert (verdict.kind, rate) == (Kind.VALUE, 1)
    assert exit_code(script_of(tunable, wrong, verdict), tmp_path) == 1
    assert default_threads() == 1  # as OMP_NUM_THREADS asks


def test_variables_that_change_a_backend_are_recorded_without_secrets(tunable):
    recorded = tunable.build.environment["variables"]
    assert "TVM_LOG_DEBUG=1" in recorded and "password" not in recorded
    assert tunable.environment["TVM_LOG_DEBUG"] == "1"


def test_a_users_compiler_that_is_switched_off_is_unavailable(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHDYNAMO_DISABLE", "1")
    source = "import torch\ndef run(model, inputs): return torch.compile(model)(*inputs)"
    target = Target(backend(tmp_path, source))
    with pytest.raises(UnavailableError, match="TORCHDYNAMO_DISABLE"), Runner(target):
        pass
