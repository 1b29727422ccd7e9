"""Whatever a backend does, it is a verdict or nothing at all, and the next subject is judged."""

import os
import shutil
import signal
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from fuzzer.backends.base import UnavailableError
from fuzzer.sandbox import processes, warm
from fuzzer.sandbox.errors import Died
from fuzzer.sandbox.processes import Limits, Sandbox
from fuzzer.verdict import Kind, Outcome


@pytest.fixture(autouse=True)
def goes_on(bench, doing):
    yield
    assert bench.judge(doing("pass")).outcome is Outcome.PASS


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
def test_a_death_is_a_crash(bench, doing, statement, site):
    verdict = bench.judge(doing(f"print('last words')\n{statement}"))
    assert (verdict.outcome, verdict.kind, verdict.site) == (Outcome.FAIL, Kind.CRASH, site)
    assert "last words" in verdict.log


def test_a_segfault_deep_in_a_stack_shows_its_frame_and_the_output(bench, doing):
    deep = "def dive(n): dive(n - 1) if n else ctypes.string_at(0)\nprint('diving')\ndive(200)"
    log = bench.judge(doing(deep)).log
    assert "in string_at" in log
    assert log.endswith("diving\n")
    assert "in string_at" not in bench.judge(doing("os.abort()")).log


def test_a_hang_that_holds_the_interpreter_is_a_timeout(bench, doing):
    verdict = bench.judge(doing("ctypes.PyDLL(None).sleep(1000)"), timeout=1.5)
    assert (verdict.kind, verdict.explanation) == (Kind.TIMEOUT, "did not finish in 1.5 s")
    assert "in misbehave" in verdict.log


def test_a_crash_is_noticed_while_a_child_holds_the_connection(bench, doing):
    verdict = bench.judge(doing("os.abort() if os.fork() else time.sleep(1000)"))
    assert verdict.site == "SIGABRT"


def test_the_memory_of_children_counts(bench, doing):
    child = "import time; held = b'x' * (1 << 30); time.sleep(1000)"
    verdict = bench.judge(doing(f"subprocess.run([sys.executable, '-c', {child!r}])"), fresh=True)
    assert verdict.site == "memory"


def test_a_slow_leak_is_blamed_on_no_subject(bench, doing):
    leak = doing("hoard.append(b'x' * (100 << 20))")
    assert {bench.judge(leak).outcome for _ in range(12)} == {Outcome.PASS}


def test_what_earlier_runs_hold_does_not_count_against_a_subject(bench, doing):
    bench.judge(doing("hoard.append(b'x' * (300 << 20))"), fresh=True)
    large = doing("held = b'x' * (600 << 20); time.sleep(0.3)")
    assert bench.judge(large).outcome is Outcome.PASS


def test_a_flood_is_cut_to_its_end_and_reaches_no_terminal(bench, doing, capfd):
    flood = "for _ in range(300): os.write(1, b'\\xff' * 100_000)\nprint('the end')\n1 / 0"
    verdict = bench.judge(doing(flood))
    assert verdict.kind is Kind.ERROR
    assert verdict.log.endswith("the end\n")
    assert len(verdict.log) < 20_000
    assert capfd.readouterr() == ("", "")


def test_an_endless_flood_is_a_timeout(bench, doing):
    assert bench.judge(doing("while True: print('x' * 999)"), timeout=0.3).kind is Kind.TIMEOUT


def test_the_output_of_earlier_runs_is_not_in_a_log(bench, doing):
    bench.judge(doing("print('ear' + 'lier')"))
    assert "earlier" not in bench.judge(doing("1 / 0")).log


def test_a_backend_that_reads_its_input_gets_nothing(bench, doing):
    assert bench.judge(doing("input()")).explanation.startswith("EOFError")


def test_children_and_files_end_with_their_runner(bench, doing, tmp_path, await_end):
    note = tmp_path / "note"
    leave = (
        "child = subprocess.Popen(['sleep', '1000'], start_new_session=True)\n"
        f"pathlib.Path({str(note)!r}).write_text(f'{{child.pid}} {{tempfile.mkdtemp()}}')"
    )
    bench.judge(doing(leave))
    child, folder = note.read_text().split()
    assert Path(folder).is_dir()
    bench.judge(doing("pass"), fresh=True)
    await_end(int(child))
    assert not Path(folder).exists()


@pytest.mark.parametrize(
    "statement",
    [
        "hoard += [subprocess.Popen(['sleep', '1000']) for _ in range(3)]",
        "os.truncate(tempfile.mkstemp()[1], 2 << 20)",
    ],
)
def test_a_runner_that_gathers_too_much_is_replaced(bench, doing, runner, monkeypatch, statement):
    monkeypatch.setattr(warm, "GROWTH", processes.Usage(1 << 30, files=1 << 20, processes=3))
    before = runner()
    assert bench.judge(doing(f"{statement}\ntime.sleep(0.7)")).outcome is Outcome.PASS
    assert runner() != before


def test_filling_the_scratch_folder_is_a_crash(bench, doing):
    sparse = "os.truncate(tempfile.mkstemp()[1], 3 << 30); time.sleep(1000)"
    assert bench.judge(doing(sparse), fresh=True).site == "disk"


def test_an_error_on_a_full_disk_is_not_the_backends(bench, doing, monkeypatch):
    full = shutil.disk_usage("/")._replace(free=0)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: full)
    with pytest.raises(UnavailableError, match="is full"):
        bench.judge(doing("raise OSError(28, 'No space left on device')"))


def test_a_runner_stays_until_a_fresh_one_is_asked_for(bench, doing, runner):
    before = runner()
    bench.judge(doing("1 / 0"))
    assert runner() == before
    bench.judge(doing("pass"), fresh=True)
    assert runner() != before


@pytest.mark.parametrize(
    ("generation", "number"),
    [(0, signal.SIGKILL), (0, signal.SIGSEGV), (1, signal.SIGKILL), (2, signal.SIGKILL)],
    ids=["runner", "runner-segv", "host", "keeper"],
)
def test_a_kill_while_idle_is_no_verdict(bench, doing, runner, await_end, generation, number):
    process = psutil.Process(runner())
    family = [relative.pid for relative in [process, *process.parents()[:2]]]
    os.kill(family[generation], number)
    await_end(family[generation])
    assert bench.judge(doing("pass")).outcome is Outcome.PASS
    await_end(*family[: generation + 1])


def test_a_host_that_was_killed_behind_its_runner_has_died(await_end):
    with closing(Sandbox(lambda: False)) as sandbox:
        limits = Limits(60, 4 << 30)
        os.kill(host := sandbox.call(os.getppid, limits), signal.SIGKILL)
        await_end(host)
        with pytest.raises(Died, match="SIGKILL"):
            sandbox.call_host(os.getpid, limits)


@pytest.mark.parametrize("victim", ["os.getpid()", "os.getppid()"], ids=["runner", "host"])
def test_one_kill_during_a_run_is_no_verdict(bench, doing, tmp_path, victim):
    once = (
        f"if not (mark := pathlib.Path({str(tmp_path)!r}, 'killed')).exists():\n"
        f"    mark.touch(); os.kill({victim}, signal.SIGKILL); time.sleep(1000)"
    )
    assert bench.judge(doing(once)).outcome is Outcome.PASS
    assert (tmp_path / "killed").exists()
