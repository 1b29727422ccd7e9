"""Whatever a backend does, it is a verdict or nothing at all, and the next subject is judged."""

import os
import shutil
import signal
from contextlib import closing
from inspect import getsource
from pathlib import Path

import psutil
import pytest

from fuzzer.backends.base import UnavailableError
from fuzzer.run.confirmation import confirm
from fuzzer.sandbox import debugger, processes, warm
from fuzzer.sandbox.errors import Died
from fuzzer.sandbox.processes import Limits, Sandbox
from fuzzer.verdict import Frame, Kind, Outcome
from tests.planted import write_past

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def goes_on(runner, doing):
    yield
    assert runner.judge(doing("pass")).outcome is Outcome.PASS


@pytest.mark.parametrize(
    ("statement", "site"),
    [
        ("ctypes.string_at(0)", "SIGSEGV"),
        ("os.abort()", "SIGABRT"),
        ("sys.exit(3)", "exit(3)"),
        ("os._exit(0)", "exit(0)"),
        ("os.killpg(0, signal.SIGKILL)", "SIGKILL"),
        ("while True: hoard.append(b'x' * (20 << 20)); time.sleep(0.01)", "memory"),
    ],
)
def test_a_death_is_a_crash(runner, doing, statement, site):
    verdict = runner.judge(doing(f"print('last words')\n{statement}"))
    assert (verdict.outcome, verdict.kind, verdict.site) == (Outcome.FAIL, Kind.CRASH, site)
    assert "last words" in verdict.log


def test_a_segfault_deep_in_a_stack_shows_its_frame_and_the_output(runner, doing):
    deep = "def dive(n): dive(n - 1) if n else ctypes.string_at(0)\nprint('diving')\ndive(200)"
    log = runner.judge(doing(deep)).log
    assert "in string_at" in log
    assert log.endswith("diving\n")
    assert "in string_at" not in runner.judge(doing("os.abort()")).log


def test_a_hang_that_holds_the_interpreter_is_a_timeout(runner, doing):
    verdict = runner.run(doing("ctypes.PyDLL(None).sleep(1000)"), timeout=1.5).verdict
    assert (verdict.kind, verdict.explanation) == (Kind.TIMEOUT, "did not finish in 1.5 s")
    assert "in misbehave" in verdict.log


def test_a_crash_and_a_hang_have_the_backends_python_frames(runner, doing):
    crash = runner.judge(doing("os.abort()"))
    hang = runner.run(doing("time.sleep(1000)"), timeout=0.5).verdict
    assert crash.frames == hang.frames == (Frame("obedient.py", 7, "run"),)


@pytest.mark.skipif(not debugger.is_installed() and "CI" not in os.environ, reason="needs gdb")
def test_a_confirmed_crash_starts_with_its_native_frames(runner, doing):
    crash = doing("torch.div(torch.tensor(-(2**63)), torch.tensor(-1), rounding_mode='trunc')")
    runs = runner.runs
    verdict, _ = confirm(runner, crash, runs=1)
    assert (verdict.site, runner.runs) == ("SIGFPE", runs + 2)
    assert verdict.frames[0].file == "torch/lib/libtorch_cpu.so"
    assert any("div_trunc_kernel" in frame.function for frame in verdict.frames)
    assert verdict.frames[-1] == Frame("obedient.py", 7, "run")


@pytest.mark.skipif(not debugger.is_installed() and "CI" not in os.environ, reason="needs gdb")
def test_the_frames_of_an_abort_leave_out_the_c_library(runner, doing):
    frames = confirm(runner, doing("os.abort()"), runs=1)[0].frames
    assert frames[-1] == Frame("obedient.py", 7, "run")
    assert not any("raise" in frame.function or "kill" in frame.function for frame in frames)


def test_a_crash_is_confirmed_without_a_debugger(runner, doing, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert confirm(runner, doing("os.abort()"))[0].frames == (Frame("obedient.py", 7, "run"),)


OVERRUN = f"{getsource(write_past)}y = torch.ones(5); write_past(y)"


@pytest.mark.parametrize("holder", ["", "; self.cycle = [self, y]"], ids=["local", "cycle"])
def test_a_write_out_of_bounds_kills_the_run_that_wrote(runner, doing, holder):
    verdict = runner.judge(doing(OVERRUN + holder))
    assert verdict.kind is Kind.CRASH and "write out of bounds" in verdict.explanation
    assert "MALLOC_CHECK_" in runner.environment


def test_a_heap_that_an_earlier_run_corrupted_is_not_blamed_on_a_later_one(runner, doing):
    runner.judge(doing(f"{OVERRUN}; hoard.append(y)"), fresh=True)
    runs = runner.runs
    assert runner.judge(doing("hoard.clear()")).outcome is Outcome.PASS
    assert runner.runs == runs + 2


def test_a_crash_is_noticed_while_a_child_holds_the_connection(runner, doing):
    verdict = runner.judge(doing("os.abort() if os.fork() else time.sleep(1000)"))
    assert verdict.site == "SIGABRT"


def test_the_memory_of_children_counts(runner, doing):
    child = "import time; held = b'x' * (1 << 30); time.sleep(1000)"
    verdict = runner.judge(doing(f"subprocess.run([sys.executable, '-c', {child!r}])"), fresh=True)
    assert verdict.site == "memory"


def test_a_slow_leak_is_blamed_on_no_subject(runner, doing):
    leak = doing("hoard.append(b'x' * (100 << 20))")
    assert {runner.judge(leak).outcome for _ in range(12)} == {Outcome.PASS}


def test_what_earlier_runs_hold_does_not_count_against_a_subject(runner, doing):
    runner.judge(doing("hoard.append(b'x' * (300 << 20))"), fresh=True)
    large = doing("held = b'x' * (600 << 20); time.sleep(0.3)")
    assert runner.judge(large).outcome is Outcome.PASS


def test_a_flood_is_cut_to_its_end_and_reaches_no_terminal(runner, doing, capfd):
    flood = "for _ in range(300): os.write(1, b'\\xff' * 100_000)\nprint('the end')\n1 / 0"
    verdict = runner.judge(doing(flood))
    assert verdict.kind is Kind.ERROR
    assert verdict.log.endswith("the end\n")
    assert len(verdict.log) < 20_000
    assert capfd.readouterr() == ("", "")


def test_an_endless_flood_is_a_timeout(runner, doing):
    assert (
        runner.run(doing("while True: print('x' * 999)"), timeout=0.3).verdict.kind is Kind.TIMEOUT
    )


def test_the_output_of_earlier_runs_is_not_in_a_log(runner, doing):
    runner.judge(doing("print('ear' + 'lier')"))
    assert "earlier" not in runner.judge(doing("1 / 0")).log


def test_a_backend_that_reads_its_input_gets_nothing(runner, doing):
    assert runner.judge(doing("input()")).explanation.startswith("EOFError")


def test_children_and_files_end_with_their_executor(runner, doing, tmp_path, await_end):
    note = tmp_path / "note"
    leave = (
        "child = subprocess.Popen(['sleep', '1000'], start_new_session=True)\n"
        f"pathlib.Path({str(note)!r}).write_text(f'{{child.pid}} {{tempfile.mkdtemp()}}')"
    )
    runner.judge(doing(leave))
    child, folder = note.read_text().split()
    assert Path(folder).is_dir()
    runner.judge(doing("pass"), fresh=True)
    await_end(int(child))
    assert not Path(folder).exists()


@pytest.mark.parametrize(
    "statement",
    [
        "hoard += [subprocess.Popen(['sleep', '1000']) for _ in range(3)]",
        "os.truncate(tempfile.mkstemp()[1], 2 << 20)",
    ],
)
def test_an_executor_that_gathers_too_much_is_replaced(
    runner, doing, executor, monkeypatch, statement
):
    monkeypatch.setattr(warm, "GROWTH", processes.Usage(1 << 30, files=1 << 20, processes=3))
    before = executor()
    assert runner.judge(doing(f"{statement}\ntime.sleep(0.7)")).outcome is Outcome.PASS
    assert executor() != before


def test_filling_the_scratch_folder_is_a_crash(runner, doing):
    sparse = "os.truncate(tempfile.mkstemp()[1], 3 << 30); time.sleep(1000)"
    assert runner.judge(doing(sparse), fresh=True).site == "disk"


def test_an_error_on_a_full_disk_is_not_the_backends(runner, doing, monkeypatch):
    full = shutil.disk_usage("/")._replace(free=0)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: full)
    with pytest.raises(UnavailableError, match="is full"):
        runner.judge(doing("raise OSError(28, 'No space left on device')"))


def test_an_executor_stays_until_a_fresh_one_is_asked_for(runner, doing, executor):
    before = executor()
    runner.judge(doing("1 / 0"))
    assert executor() == before
    runner.judge(doing("pass"), fresh=True)
    assert executor() != before


@pytest.mark.parametrize(
    ("generation", "number"),
    [(0, signal.SIGKILL), (0, signal.SIGSEGV), (1, signal.SIGKILL), (2, signal.SIGKILL)],
    ids=["executor", "executor-segv", "host", "keeper"],
)
def test_a_kill_while_idle_is_no_verdict(runner, doing, executor, await_end, generation, number):
    process = psutil.Process(executor())
    family = [relative.pid for relative in [process, *process.parents()[:2]]]
    os.kill(family[generation], number)
    await_end(family[generation])
    assert runner.judge(doing("pass")).outcome is Outcome.PASS
    await_end(*family[: generation + 1])


def test_a_host_that_was_killed_behind_its_executor_has_died(await_end):
    with closing(Sandbox(lambda: False)) as sandbox:
        limits = Limits(60, 4 << 30)
        os.kill(host := sandbox.call(os.getppid, limits), signal.SIGKILL)
        await_end(host)
        with pytest.raises(Died, match="SIGKILL"):
            sandbox.call_host(os.getpid, limits)


@pytest.mark.parametrize("victim", ["os.getpid()", "os.getppid()"], ids=["executor", "host"])
def test_one_kill_during_a_run_is_no_verdict(runner, doing, tmp_path, victim):
    once = (
        f"if not (mark := pathlib.Path({str(tmp_path)!r}, 'killed')).exists():\n"
        f"    mark.touch(); os.kill({victim}, signal.SIGKILL); time.sleep(1000)"
    )
    assert runner.judge(doing(once)).outcome is Outcome.PASS
    assert (tmp_path / "killed").exists()
