"""Databases of both kinds, and findings to put in them."""

import os
import shutil
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path
from uuid import uuid4

import pytest

from fuzzer.jobs import Finding
from fuzzer.verdict import Difference, Element, Kind, Outcome, Place, Verdict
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
        name = f"test_{uuid4().hex}"
        self._run("createdb", "-h", str(self.folder), "-U", "dissent", name)
        return f"postgresql://dissent@/{name}?host={self.folder}"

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
