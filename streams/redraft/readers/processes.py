"""Hands files to reading processes, a few at a time. Each process serves many files."""

import asyncio
import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from typing import Any

from redraft.readers.capacity import capacity
from redraft.readers.kinds import TooLarge, Unreadable
from redraft.readers.request import Request

# A file's reader gets no key or password.
_INHERITED = ("PATH", "HOME", "LANG", "TMPDIR", "PYTHONPATH", "LD_LIBRARY_PATH")
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
# So that the C library gives a page's pixels back to the system.
_MALLOC_SETTINGS = {"MALLOC_MMAP_THRESHOLD_": str(16 * 2**20)}

_OUTSIDE_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGKILL)

Child = subprocess.Popen[bytes]
# By the number of readers that the user has set, if any.
_pools: dict[int | None, "_Pool"] = {}
os.register_at_fork(after_in_child=_pools.clear)


class _Pool:
    def __init__(self, readers: int | None) -> None:
        self.capacity = capacity(readers)
        self.threads = ThreadPoolExecutor(self.capacity.readers, "redraft-reading")
        self.idle: list[Child] = []


async def read(request: Request, data: bytes, readers: int | None) -> dict[str, Any]:
    """The process's answer. If this is cancelled, the process is ended."""
    pool = _pools.get(readers) or _pools.setdefault(readers, _Pool(readers))
    at_work: list[Child] = []
    is_cancelled = threading.Event()

    def on_thread(tries_left: int = 2) -> dict[str, Any]:
        at_work.append(child := _child(pool))
        line = b""
        if not is_cancelled.is_set():
            assert child.stdin and child.stdout
            with contextlib.suppress(OSError):
                child.stdin.write(json.dumps(asdict(request)).encode() + b"\n")
                child.stdin.write(data)
                child.stdin.flush()
                line = child.stdout.readline()
        at_work.clear()
        if line.endswith(b"\n") and not is_cancelled.is_set():
            pool.idle.append(child)
            return dict(json.loads(line))
        child.kill()
        with contextlib.suppress(OSError), child:
            pass
        if child.wait() == -signal.SIGALRM:
            raise TooLarge(
                f"reading it takes over REDRAFT_READ_TIMEOUT_SECONDS ({request.seconds:g})"
            )
        # A signal from outside, such as the OOM killer's, may not be this file's fault.
        if -child.wait() in _OUTSIDE_SIGNALS and tries_left and not is_cancelled.is_set():
            return on_thread(tries_left - 1)
        raise Unreadable("the file crashed its reader, or took all of its memory")

    try:
        return await asyncio.get_running_loop().run_in_executor(pool.threads, on_thread)
    except asyncio.CancelledError:
        is_cancelled.set()
        for child in at_work:
            child.kill()
        raise


def _child(pool: _Pool) -> Child:
    with contextlib.suppress(IndexError):
        while (child := pool.idle.pop()).poll() is not None:
            pass
        return child
    return subprocess.Popen(
        # -P keeps the working directory's files from standing in for libraries.
        [sys.executable, "-P", "-m", "redraft.readers.child", str(pool.capacity.bytes_each)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env={name: os.environ[name] for name in _INHERITED if name in os.environ}
        | _ONE_THREAD
        | _MALLOC_SETTINGS,
        # Ctrl-C is for the parent. This process ends when its pipe closes.
        start_new_session=True,
    )
