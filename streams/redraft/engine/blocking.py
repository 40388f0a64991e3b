"""Runs a coroutine for code that has no event loop."""

import asyncio
import concurrent.futures
import contextlib
import os
import threading
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from redraft_validators.once import made_once

T = TypeVar("T")


@made_once
def _shared_loop(pid: int) -> asyncio.AbstractEventLoop:
    """One loop for all of a process's threads, so that they share one budget and one lifespan."""
    loop = asyncio.new_event_loop()

    def serve() -> None:
        while True:
            # `sys.exit` in a task stops its loop. The task's own caller gets that exception.
            with contextlib.suppress(SystemExit, KeyboardInterrupt):
                loop.run_forever()

    threading.Thread(target=serve, name="redraft-loop", daemon=True).start()
    return loop


def wait_for(
    work: Callable[[], Coroutine[Any, Any, T]], loop: asyncio.AbstractEventLoop | None
) -> T:
    """The result of `work()`, run on `loop` or else on the shared one."""
    loop = loop or _shared_loop(os.getpid())
    started: concurrent.futures.Future[asyncio.Task[T]] = concurrent.futures.Future()
    ended = threading.Event()

    def start() -> None:
        task = asyncio.create_task(work())
        task.add_done_callback(lambda _: ended.set())
        started.set_result(task)

    loop.call_soon_threadsafe(start)
    try:
        ended.wait()
    except BaseException:
        # On Ctrl-C, a workflow still undoes its finished steps and the lifespan still closes.
        loop.call_soon_threadsafe(started.result().cancel)
        ended.wait()
        raise
    return started.result().result()
