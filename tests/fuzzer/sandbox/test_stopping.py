import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from fuzzer.jobs import Target
from fuzzer.run.runner import Runner
from fuzzer.sandbox.errors import Stopped
from fuzzer.verdict import Outcome

WORKER = """
import sys
from fuzzer.run.runner import Runner
from fuzzer.jobs import Target

try:
    with Runner(Target(sys.argv[1])):
        pass
except KeyboardInterrupt:
    pass
"""

# The worst case: it has left a daemon, and hangs with the interpreter's lock held.
STUCK = """
import ctypes, os, subprocess, tempfile

def run(model, inputs):
    tempfile.mkdtemp()
    subprocess.run(["sh", "-c", "sleep 1000 &"], start_new_session=True)
    open(__file__ + ".stuck", "w").close()
    ctypes.PyDLL(None).sleep(1000)
"""


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT], ids=["kill-9", "ctrl-c"])
def test_a_worker_that_ends_leaves_nothing(tmp_path, eventually, await_end, number):
    backend, temporary = tmp_path / "stuck.py", tmp_path / "tmp"
    backend.write_text(STUCK)
    temporary.mkdir()
    with subprocess.Popen(
        [sys.executable, "-c", WORKER, f"{backend}:run"],
        env=os.environ | {"TMPDIR": str(temporary)},
        stderr=subprocess.PIPE,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as worker:
        eventually(Path(f"{backend}.stuck").exists)
        family = psutil.Process(worker.pid).children(recursive=True)
        eventually(lambda: "sleep" in [process.name() for process in family])
        assert any(temporary.iterdir())
        os.killpg(worker.pid, number)  # as a terminal does
        assert worker.stderr.read() == b""
    await_end(*(process.pid for process in family))
    assert not any(temporary.iterdir())


def test_stop_ends_a_run_and_the_runner_can_go_on(obedient, doing, tmp_path):
    mark = tmp_path / "running"
    with Runner(Target(obedient), stop=mark.exists) as runner:
        with pytest.raises(Stopped):
            runner.judge(doing(f"pathlib.Path({str(mark)!r}).touch(); time.sleep(1000)"))
        mark.unlink()
        assert runner.judge(doing("pass")).outcome is Outcome.PASS
