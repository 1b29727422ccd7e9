"""Databases of both kinds, findings to put in them, and a stage for daemons."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from uuid import uuid4

import psutil
import pytest

from fuzzer.findings import Finding
from fuzzer.verdict import Difference, Element, Kind, Outcome, Place, Verdict
from service.daemon import worker
from service.store.database import connect


class Postgres:
    """A private server that listens on a socket in its own folder."""

    def __init__(self, programs: Path, folder: Path):
        self.programs, self.folder = programs, folder
        self.user = "nobody" if os.geteuid() == 0 else None  # the server refuses to run as root
        if self.user:
            shutil.chown(folder, self.user)
        self._run("initdb", "-D", "data", "-U", "dissent", "-A", "trust", "-E", "UTF8", "--no-sync")

    def start(self):
        settings = f"-c listen_addresses='' -c fsync=off -k {self.folder}"
        self._run("pg_ctl", "start", "-w", "-D", "data", "-l", "log", "-o", settings)

    def stop(self):
        self._run("pg_ctl", "stop", "-w", "-D", "data", "-m", "fast")

    def new_database(self):
        """An empty schema, which is far quicker to make and to remove than a database."""
        url, name = f"postgresql://dissent@/postgres?host={self.folder}", f"test_{uuid4().hex}"
        self._run("psql", url, "-c", f"CREATE SCHEMA {name}")
        return f"{url}&options=-csearch_path%3D{name}"

    def encoded_database(self, encoding):
        settings = ["--encoding", encoding, "--locale", "C", "--template", "template0"]
        self._run("createdb", "-h", self.folder, "-U", "dissent", *settings, encoding)
        return f"postgresql://dissent@/{encoding}?host={self.folder}"

    def _run(self, program, *arguments):
        command = [self.programs / program, *arguments]
        subprocess.run(command, cwd=self.folder, user=self.user, check=True, stdout=subprocess.PIPE)


@pytest.fixture(scope="session")
def postgres():
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    initdb = debian[-1] if debian else shutil.which("initdb")
    if initdb is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("PostgreSQL is not installed")
    # Not under pytest's folder, which other users cannot enter and is too long for a socket.
    with tempfile.TemporaryDirectory(prefix="postgres-", dir="/tmp") as folder:
        server = Postgres(Path(initdb).resolve().parent, Path(folder))
        server.start()
        yield server
        server.stop()


@pytest.fixture(params=["sqlite", "postgresql"])
def db(request, tmp_path):
    """What --db takes, naming a database that is still empty."""
    if request.param == "sqlite":
        return str(tmp_path / "dissent.db")
    return request.getfixturevalue("postgres").new_database()


@pytest.fixture
def engine(db):
    engine = connect(db)
    yield engine
    engine.dispose()


@pytest.fixture(scope="session")
def finding():
    """Makes findings: `finding("relu", backend="onnx")`. Each operator is a bug of its own."""

    def make(op="abs", **changes):
        wrong = Element(index=(0,), expected="1.0", actual="-1.0", allowed="1e-06", wrong=True)
        summary = "output 0: 1 of 1 elements differ"
        difference = Difference(
            Place("output", 0), Kind.VALUE, summary, "float32[1]", "float32[1]", (wrong,)
        )
        plain = Finding(
            backend="tvm-fx",
            version="1.0",
            title=f"{op}: wrong values",
            trigger=f'{{"op": "{op}"}}',
            identity=op,
            needs=(op,),
            verdict=Verdict(Outcome.FAIL, Kind.VALUE, summary, (difference,)),
            case=f'{{"format": 1, "op": "{op}"}}',
            source=f"class Model(nn.Module):\n    def forward(self, x):\n        return x.{op}()\n",
            script=f"print('{op}')\n",
            digest=op,
            ops=(op,),
            dtypes=("float32",),
            nodes=1,
            size=10,
            minimized=True,
            rate=1.0,
            environment={"torch": "2.13.0"},
        )
        return replace(plain, **changes)

    return make


class Stage:
    """A folder in which real daemons and workers run the jobs of daemon/scripted.py."""

    def __init__(self, folder):
        self.folder = folder
        self.started = []
        (folder / "backend.py").touch()

    def backend(self, name="a", **settings):
        pairs = [f"{key}={value}" for key, value in sorted(settings.items())]
        return ",".join([f"{self.folder}/backend.py:{name}", *pairs])

    def cue(self, name, text=""):
        (self.folder / name).write_text(text)

    def uncue(self, name):
        (self.folder / name).unlink()

    def journal(self, job=None):
        path = self.folder / "journal"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [entry for entry in map(json.loads, lines) if job in (None, entry["job"])]

    def python(self, code, *arguments, **options):
        streams = dict(stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        command = [sys.executable, "-P", "-c", code, *map(str, arguments)]
        self.started.append(subprocess.Popen(command, cwd=self.folder, **streams | options))
        return self.started[-1]

    def start(self, *arguments, **options):
        """Start `dissent`."""
        script = "import service.daemon.worker as worker; worker.JOBS = 'scripted'"
        return self.python(
            f"{script}; from service.cli.app import main; main()", *arguments, **options
        )

    def run(self, *arguments):
        process = self.start(*arguments)
        stdout, stderr = process.communicate(timeout=120)
        return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)

    @staticmethod
    def wait_for(condition, seconds=60):
        deadline = time.monotonic() + seconds
        while not (answer := condition()):
            assert time.monotonic() < deadline, "waited in vain"
            time.sleep(0.02)
        return answer

    def wait_for_workers_to_end(self):
        def is_running(pid):
            with suppress(psutil.NoSuchProcess):
                return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE

        pids = {entry["pid"] for entry in self.journal()}
        self.wait_for(lambda: not any(map(is_running, pids)), seconds=15)


@pytest.fixture
def stage(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).with_name("daemon")), prepend=os.pathsep)
    monkeypatch.delenv("DISSENT_DB", raising=False)
    monkeypatch.setattr(worker, "JOBS", "scripted")
    stage = Stage(tmp_path)
    yield stage
    for process in stage.started:
        with process:
            process.kill()
