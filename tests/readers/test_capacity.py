"""How many readers a worker starts."""

import os

import pytest

from redraft.readers.capacity import capacity

GB = 2**30
NEW, OLD = "0::/pod/worker", "4:memory:/worker\n3:cpu,cpuacct:/worker"


@pytest.mark.parametrize(
    ("groups", "files", "readers"),
    [
        (NEW, {"pod/worker/memory.max": "max", "pod/worker/cpu.max": "max 100000"}, 8),
        (NEW, {"pod/memory.max": 2 * GB, "pod/worker/memory.max": "max"}, 2),
        (NEW, {"memory.max": GB // 2}, 1),
        (NEW, {"pod/worker/cpu.max": "250000 100000"}, 3),
        (OLD, {"memory/memory.limit_in_bytes": 3 * GB}, 3),
        (OLD, {"cpu,cpuacct/cpu.cfs_quota_us": 50000, "cpu,cpuacct/cpu.cfs_period_us": 100000}, 1),
        (OLD, {"cpu,cpuacct/cpu.cfs_quota_us": -1, "cpu,cpuacct/cpu.cfs_period_us": 100000}, 8),
    ],
)
def test_readers_follow_the_containers_limits(monkeypatch, tmp_path, groups, files, readers):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(32))
    monkeypatch.setattr(os, "sysconf", lambda name: 2**18)
    files = {f"sys/fs/cgroup/{name}": value for name, value in files.items()}
    for name, value in (files | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{value}\n")
    assert capacity(None, tmp_path).readers == readers
    assert capacity(5, tmp_path).readers == 5
