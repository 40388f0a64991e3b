"""How many reading processes fit the memory and the cores that this process may use."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from redraft_validators.once import made_once

_MB = 2**20
# What is left to the worker itself, and what a reader needs for a scan.
_WORKER_BYTES = 500 * _MB
_READER_BYTES = 750 * _MB
# A reader's limit counts what it has reserved, which is more than it uses.
_READER_LIMITS = (900 * _MB, 3072 * _MB)
_MOST_READERS = 8


class Capacity(NamedTuple):
    readers: int
    # A reader that takes more fails its own file, before the system kills the worker for it.
    bytes_each: int


@made_once
def capacity(readers: int | None = None, root: Path = Path("/")) -> Capacity:
    """`readers` is the user's own number. `root` is where `proc` and `sys` are."""
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    for folder in _control_groups(root):
        for [limit] in (
            *_numbers(folder, "memory.max"),
            *_numbers(folder, "memory.limit_in_bytes"),
        ):
            memory = min(memory, limit)
        for quota, period in (
            *_numbers(folder, "cpu.max"),
            *_numbers(folder, "cpu.cfs_quota_us", "cpu.cfs_period_us"),
        ):
            cores = min(cores, math.ceil(quota / period)) if quota > 0 else cores
    room = memory - _WORKER_BYTES
    readers = readers or max(min(cores, room // _READER_BYTES, _MOST_READERS), 1)
    return Capacity(readers, min(max(room // readers, _READER_LIMITS[0]), _READER_LIMITS[1]))


def _control_groups(root: Path) -> Iterator[Path]:
    """This process's cgroup folders and their parents, in cgroup v1 or v2."""
    with contextlib.suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            own = Path(path.lstrip("/"))
            yield from (root / "sys/fs/cgroup" / controllers / each for each in (own, *own.parents))


def _numbers(folder: Path, *names: str) -> list[list[int]]:
    """One list of the numbers in those files, or no list if one is missing or says `max`."""
    try:
        return [[int(word) for name in names for word in (folder / name).read_text().split()]]
    except (OSError, ValueError):
        return []
