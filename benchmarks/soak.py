"""Watch memory, scratch space and throughput over one campaign.

    python benchmarks/soak.py --minutes 30                # the default backends
    python benchmarks/soak.py --minutes 20 -b inductor    # other options go to `dissent fuzz`

Backends take turns and differ tenfold in speed, so a second table reports each separately.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from statistics import median

import psutil
from sqlalchemy import Engine, func, select
from sqlalchemy.orm import Session

from service.store.database import connect
from service.store.models import Build, Campaign, Covered
from strategies.coverage import ANY

SAMPLE = 5  # The seconds between samples.
SPANS = 6


@dataclass(frozen=True)
class Sample:
    minute: float
    daemon: int  # Memory and file sizes are in bytes.
    workers: int  # This includes their sandboxes.
    scratch: int
    database: int
    operators: int
    calls: dict[str, int]  # The calls in each backend's coverage, which is saved twice a minute.


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--minutes", type=float, default=30)
    options, rest = parser.parse_known_args()
    folder = Path(tempfile.mkdtemp(prefix="soak-"))
    (folder / "scratch").mkdir()
    engine = connect(db := str(folder / "dissent.db"))
    print(f"The database and the log are in {folder}\n")
    command = [Path(sys.executable).with_name("dissent"), "fuzz", "--json", "--db", db, *rest]
    with (folder / "log").open("w") as log:
        daemon = psutil.Popen(
            [*command, "--time", f"{options.minutes}m"],
            env=os.environ | {"TMPDIR": str(folder / "scratch")},
            stdout=subprocess.PIPE,
            stderr=log,
        )
    started, samples = time.monotonic(), []
    while daemon.poll() is None:
        samples.append(sample((time.monotonic() - started) / 60, daemon, folder, engine))
        time.sleep(SAMPLE)
    if daemon.returncode == 0:
        report(samples)
        print(f"\n{json.dumps(json.loads(daemon.stdout.read()), indent=2)}")
    else:
        print((folder / "log").read_text()[-2000:])
    return int(daemon.returncode)


def sample(minute: float, daemon: psutil.Process, folder: Path, engine: Engine) -> Sample:
    calls = Covered.passed + Covered.failed + Covered.raised + Covered.refused
    tallied = select(Build.backend, func.sum(calls)).join(Covered).where(Covered.fact == ANY)
    children = []
    with suppress(psutil.Error):
        children = daemon.children(recursive=True)
    with Session(engine) as session:
        return Sample(
            minute,
            memory(daemon),
            sum(map(memory, children)),
            size(
                [Path(top, name) for top, _, names in os.walk(folder / "scratch") for name in names]
            ),
            size(list(folder.glob("dissent.db*"))),
            session.scalar(select(Campaign.operators)) or 0,
            dict(session.execute(tallied.group_by(Build.backend)).all()),
        )


def memory(process: psutil.Process) -> int:
    """Return the proportional set size, which counts a shared page only once across processes."""
    try:
        return int(process.memory_full_info().pss)
    except psutil.Error:
        return 0


def size(paths: list[Path]) -> int:
    total = 0
    for path in paths:
        with suppress(OSError):
            total += path.lstat().st_size
    return total


def report(samples: list[Sample]) -> None:
    step = max(1, (len(samples) - 1) // SPANS)
    spans = [samples[start : start + step + 1] for start in range(0, len(samples) - step, step)]
    print("Peaks in MiB.\n")
    print("| minutes | daemon | workers and sandboxes | scratch | database | operators/s |")
    print("|---|---|---|---|---|---|")
    for span in spans:
        first, last = span[0], span[-1]
        peaks = (
            str(max(getattr(each, name) for each in span) >> 20)
            for name in ("daemon", "workers", "scratch", "database")
        )
        rate = (last.operators - first.operators) / (last.minute - first.minute) / 60
        print(f"| {first.minute:.1f} to {last.minute:.1f} | {' | '.join(peaks)} | {rate:.1f} |")

    gains: defaultdict[str, list[int]] = defaultdict(list)
    for before, after in pairwise(samples):
        for backend, calls in after.calls.items():
            if gain := calls - before.calls.get(backend, 0):
                gains[backend].append(gain)
    print("\nCalls tallied in each half minute in which the backend was fuzzed.\n")
    print("| backend | half minutes | median of the first half | of the second |")
    print("|---|---|---|---|")
    for backend, each in gains.items():
        early, late = each[: (len(each) + 1) // 2], each[len(each) // 2 :]
        print(f"| {backend} | {len(each)} | {median(early):.0f} | {median(late):.0f} |")


if __name__ == "__main__":
    sys.exit(main())
