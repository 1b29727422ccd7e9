"""Chooses the default number of workers from the available cores and memory."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import psutil

WORKER_MEMORY = 2 << 30  # Bytes to allow for one worker and its sandbox.


def default_workers(root: Path = Path("/")) -> int:
    """Return how many workers fit within the CPU affinity, free memory and cgroup limits."""
    has_affinity = hasattr(os, "sched_getaffinity")
    cores = [len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1]
    memory = [psutil.virtual_memory().available]
    for group in _control_groups(root):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            if quota := _limit(group, names):
                cores.append(math.ceil(quota[0] / quota[1]))
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
            memory += _limit(group, [name])
    return max(1, min(*cores, min(memory) // WORKER_MEMORY))


def _control_groups(root: Path) -> Iterator[Path]:
    """Yield this process's cgroups (v1 and v2) and their ancestors, whose limits also apply."""
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            group = PurePosixPath(path.lstrip("/"))
            for each in (group, *group.parents):
                yield root / "sys/fs/cgroup" / controllers / each


def _limit(group: Path, names: list[str]) -> list[int]:
    """Return the numbers in these files, or an empty list if they set no limit ("max" or -1)."""
    try:
        numbers = [int(word) for name in names for word in (group / name).read_text().split()]
    except (OSError, ValueError):
        return []
    return numbers if all(number > 0 for number in numbers) else []
