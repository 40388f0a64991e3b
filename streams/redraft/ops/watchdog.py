"""Ends a process whose event loop is blocked, since it can then neither work nor say so."""

import asyncio
import faulthandler
import logging
import os
import threading

log = logging.getLogger(__name__)

_LAST_RESORT_SECONDS = 4


async def exit_if_blocked(seconds: float) -> None:
    """Runs until it is cancelled."""
    stopped, alive = threading.Event(), threading.Event()

    def watch() -> None:
        # Counted in ticks of this thread, so that a paused process is not taken for a blocked one.
        blocked = 0
        while not stopped.wait(1):
            blocked = 0 if alive.is_set() else blocked + 1
            alive.clear()
            if blocked > seconds:
                log.critical("the event loop is blocked: an async function must not block")
                os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
    try:
        while True:
            alive.set()
            # Code that keeps the GIL, as a regular expression does, stops the watching thread.
            faulthandler.dump_traceback_later(seconds + _LAST_RESORT_SECONDS, exit=True, file=2)
            await asyncio.sleep(0.5)
    finally:
        faulthandler.cancel_dump_traceback_later()
        stopped.set()
