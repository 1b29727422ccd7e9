"""Watches a long campaign, which may be stopped and resumed, and plots it against time.

    python benchmarks/soak.py run FOLDER --time 1h -b inductor    # options go to `dissent fuzz`
    python benchmarks/soak.py plot FOLDER night.svg

The folder holds the database, the log and the samples. `plot` needs matplotlib, and labels in
`FOLDER/causes.json`: by failure id, the name of its cause, or null for a false positive.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

import psutil
from sqlalchemy import Engine, func, select
from sqlalchemy.orm import Session

from service.store.database import connect
from service.store.models import Campaign, Failure, Queued

SAMPLE_SECONDS = 15


@dataclass(frozen=True)
class Sample:
    hours: float  # of all the workers together
    latest_failure: int  # its id
    queued: int
    calls: int
    daemon: int  # Memory and file sizes are in bytes.
    worker: int  # the largest, with its sandbox
    scratch: int


def samples_in(folder: Path) -> list[Sample]:
    path = folder / "samples.jsonl"
    lines = path.read_text().splitlines() if path.exists() else []
    return [Sample(**json.loads(line)) for line in lines]


def run(folder: Path, workers: int, options: list[str]) -> int:
    (folder / "scratch").mkdir(parents=True, exist_ok=True)
    engine = connect(db := str(folder / "dissent.db"))
    command = [Path(sys.executable).with_name("dissent"), "fuzz", "--db", db, *options]
    before = max((each.hours for each in samples_in(folder)), default=0)
    with (folder / "log").open("a") as log, (folder / "samples.jsonl").open("a") as out:
        daemon = psutil.Popen(
            [*command, "--workers", str(workers)],
            env=os.environ | {"TMPDIR": str(folder.resolve() / "scratch")},
            stdout=log,
            stderr=subprocess.STDOUT,
        )
        started = time.monotonic()
        while daemon.poll() is None:
            hours = before + workers * (time.monotonic() - started) / 3600
            print(json.dumps(asdict(sample(hours, daemon, folder, engine))), file=out, flush=True)
            time.sleep(SAMPLE_SECONDS)
    return int(daemon.returncode)


def sample(hours: float, daemon: psutil.Process, folder: Path, engine: Engine) -> Sample:
    own, workers, scratch = 0, [0], 0
    with suppress(psutil.Error):
        own = memory(daemon)
        workers += (sum(map(memory, tree(each))) for each in daemon.children())
    for top, _, names in os.walk(folder / "scratch"):
        with suppress(OSError):
            scratch += sum(Path(top, name).lstat().st_size for name in names)
    with Session(engine) as session:
        latest = session.scalar(select(func.max(Failure.id))) or 0
        queued = session.scalar(select(func.count(Queued.id))) or 0
        calls = session.scalar(select(func.sum(Campaign.operators))) or 0
    return Sample(hours, latest, queued, calls, own, max(workers), scratch)


def tree(process: psutil.Process) -> Iterator[psutil.Process]:
    yield process
    with suppress(psutil.Error):
        yield from process.children(recursive=True)


def memory(process: psutil.Process) -> int:
    """Return the proportional set size, which counts a shared page only once across processes."""
    try:
        return int(process.memory_full_info().pss)
    except psutil.Error:
        return 0


def plot(folder: Path, out: Path) -> None:
    from matplotlib import pyplot

    samples = samples_in(folder)
    labels = json.loads((folder / "causes.json").read_text())
    real = [
        [cause for id, cause in labels.items() if cause and int(id) <= each.latest_failure]
        for each in samples
    ]
    panels = {
        "Failures": {
            "distinct real causes": [len(set(each)) for each in real],
            "duplicates": [len(each) - len(set(each)) for each in real],
        },
        "Suspects": {"queued": [each.queued for each in samples]},
        "GB": {
            "a worker and its sandbox": [each.worker / 1e9 for each in samples],
            "scratch space": [each.scratch / 1e9 for each in samples],
            "the daemon": [each.daemon / 1e9 for each in samples],
        },
    }
    figure, axes = pyplot.subplots(len(panels), sharex=True, figsize=(8, 7), layout="constrained")
    for axis, (unit, lines) in zip(axes, panels.items(), strict=True):
        for name, values in lines.items():
            axis.plot([each.hours for each in samples], values, label=name)
        axis.set(ylabel=unit, ylim=(0, None))
        axis.legend(frameon=False)
    axes[-1].set(xlabel="Core-hours")
    figure.savefig(out)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True, dest="command")
    running, plotting = commands.add_parser("run"), commands.add_parser("plot")
    running.add_argument("folder", type=Path)
    running.add_argument("--workers", type=int, default=1)
    plotting.add_argument("folder", type=Path)
    plotting.add_argument("out", type=Path)
    arguments, rest = parser.parse_known_args()
    if arguments.command == "run":
        sys.exit(run(arguments.folder, arguments.workers, rest))
    plot(arguments.folder, arguments.out)
