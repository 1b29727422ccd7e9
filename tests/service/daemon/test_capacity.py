import os
from types import SimpleNamespace

import psutil
import pytest

from service.daemon.capacity import default_workers

V2 = "0::/slice/service"
V1 = "4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc"


@pytest.mark.parametrize(
    ("groups", "limits", "workers"),
    [
        ("", {}, 16),
        (V2, {"slice/service/cpu.max": "max 100000", "slice/service/memory.max": "max"}, 16),
        (V2, {"slice/service/cpu.max": "250000 100000"}, 3),
        (V2, {"slice/memory.max": 9 << 30, "slice/service/memory.max": "max"}, 4),
        (V2, {"memory.max": 1 << 30}, 1),
        (V1, {"cpu,cpuacct/cpu.cfs_quota_us": -1, "cpu,cpuacct/cpu.cfs_period_us": 1000}, 16),
        (V1, {"cpu,cpuacct/cpu.cfs_quota_us": 5000, "cpu,cpuacct/cpu.cfs_period_us": 1000}, 5),
        (V1, {"memory/docker/abc/memory.limit_in_bytes": 12 << 30}, 6),
    ],
)
def test_workers_follow_the_tightest_limit(tmp_path, monkeypatch, groups, limits, workers):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(16)))
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=64 << 30))
    files = {f"sys/fs/cgroup/{name}": value for name, value in limits.items()}
    for name, value in (files | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{value}\n" if value else "")
    assert default_workers(tmp_path) == workers
