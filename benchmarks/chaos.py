"""Kill a campaign's daemon, or one of its descendants, at random moments, and check what is left.

    python benchmarks/chaos.py                                  # SQLite
    pg_virtualenv python benchmarks/chaos.py --db postgresql:// # a throw-away server, on Debian

It exits 1 if a stored failure is lost, a process outlives its parent, or the store is damaged.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from random import Random

import psutil
from sqlalchemy import Engine, select, text
from sqlalchemy.orm import Session

from service.store.database import connect
from service.store.models import Campaign, Failure, Queued, Trigger

# This backend gets a third of all ATen operators wrong, so the daemon is always about to store a
# failure when it is killed.
BACKEND = """
import zlib
import torch
from torch.utils._python_dispatch import TorchDispatchMode

class Planted(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        is_pure = not (function.is_view or function._schema.is_mutable)
        is_float = isinstance(result, torch.Tensor) and result.is_floating_point()
        is_planted = zlib.crc32(function.overloadpacket.__name__.encode()) % 3 == 0
        return result + 1 if is_pure and is_float and is_planted else result

def run(model, inputs):
    with Planted():
        return model(*inputs)
"""
ORPHAN_SECONDS = 10


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--db", help="an empty database; by default a temporary SQLite file")
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--pause", type=float, default=8, help="mean seconds between kills")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="chaos-"))
    (folder / "scratch").mkdir()
    (folder / "planted.py").write_text(BACKEND)
    db = options.db or str(folder / "dissent.db")
    engine, random = connect(db), Random(options.seed)
    print(f"The daemon's log is {folder / 'log'}")

    problems: list[str] = []
    victims: Counter[str] = Counter()
    stored: dict[int, int] = {}
    daemon = start(folder, db)
    try:
        for number in range(1, options.kills + 1):
            time.sleep(random.expovariate(1 / options.pause))
            if daemon.poll() is not None:
                problems.append(f"the daemon ended by itself, with status {daemon.returncode}")
                daemon = start(folder, db)
            before, stored = stored, failures(engine)
            problems += lost(before, stored)
            family = daemon.children(recursive=True)
            victim = random.choice(family) if family and random.random() < 0.75 else daemon
            role = "daemon" if victim is daemon else role_of(victim)
            victims[role] += 1
            problems += kill(victim)
            if victim is daemon:
                daemon.wait()
                problems += damage(engine)
                daemon = start(folder, db)
            print(f"{number:3} killed a {role}; {len(stored)} failures; {len(problems)} problems")
        time.sleep(options.pause * 2)
        family = daemon.children(recursive=True)
        daemon.terminate()
        daemon.wait(10)
    finally:
        kill(daemon)
    problems += orphans(family) + lost(stored, failures(engine)) + damage(engine)
    problems += leftovers(engine, folder / "scratch")
    if not stored:
        problems.append("no failure was ever stored, so none could be lost")
    print(f"{engine.dialect.name}: kills {dict(victims)}; {len(failures(engine))} failures")
    print(
        "\n".join(problems) or "No failure was lost, no process was left, and the store is intact."
    )
    return int(bool(problems))


def start(folder: Path, db: str) -> psutil.Popen:
    command = [Path(sys.executable).with_name("dissent"), "fuzz", "-b", "planted.py:run"]
    environment = os.environ | {"DISSENT_DB": db, "TMPDIR": str(folder / "scratch")}
    with (folder / "log").open("a") as log:
        return psutil.Popen(
            command, cwd=folder, env=environment, stdout=log, stderr=subprocess.STDOUT
        )


def role_of(process: psutil.Process) -> str:
    with suppress(psutil.Error):
        if "service.daemon.child" in process.cmdline():
            return "worker"
    return "sandbox process"


def kill(victim: psutil.Process) -> list[str]:
    try:
        victim.suspend()  # It must not start another child after its children are listed.
        descendants = victim.children(recursive=True)
        victim.kill()
    except psutil.NoSuchProcess:
        return []
    return orphans(descendants)


def orphans(processes: list[psutil.Process]) -> list[str]:
    deadline = time.monotonic() + ORPHAN_SECONDS
    while (processes := list(filter(is_alive, processes))) and time.monotonic() < deadline:
        time.sleep(0.1)
    found = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            found.append(f"orphan: {' '.join(process.cmdline())}")
            process.kill()
    return found


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def failures(engine: Engine) -> dict[int, int]:
    with Session(engine) as session:
        return dict(session.execute(select(Failure.id, Failure.occurrences)).all())


def lost(before: dict[int, int], after: dict[int, int]) -> list[str]:
    return [f"lost occurrences of #{id}" for id in before if after.get(id, 0) < before[id]]


def damage(engine: Engine) -> list[str]:
    found = []
    with Session(engine) as session:
        if engine.dialect.name == "sqlite":
            found += [row for row in session.scalars(text("PRAGMA integrity_check")) if row != "ok"]
            found += map(str, session.execute(text("PRAGMA foreign_key_check")))
        triggered = set(session.scalars(select(Trigger.failure_id)))
        for failure in session.scalars(select(Failure)).all():
            if not (failure.evidence and failure.history and failure.id in triggered):
                found.append(f"#{failure.id} is half stored")
            elif "SIGKILL" in failure.evidence.verdict["site"]:
                found.append(f"#{failure.id} blames the backend for a kill")
    return found


def leftovers(engine: Engine, scratch: Path) -> list[str]:
    with Session(engine) as session:
        running = session.scalars(select(Campaign.id).where(Campaign.state == "running")).all()
        claimed = session.scalars(select(Queued.id).where(Queued.claimed_by.is_not(None))).all()
    return [
        *(f"campaign {id} is still marked as running" for id in running),
        *(f"suspect {id} is still claimed" for id in claimed),
        *(f"scratch folder left: {path.name}" for path in scratch.glob("dissent-*")),
    ]


if __name__ == "__main__":
    sys.exit(main())
