"""Runs a command's coroutine."""

import asyncio
import signal
from collections.abc import Coroutine
from typing import Any, TypeVar

import uvloop

from redraft.broker.errors import BrokerError
from redraft_validators import SetupError

T = TypeVar("T")


def run(work: Coroutine[Any, Any, T]) -> T:
    # Not asyncio.run, which waits without limit for tasks that a dead broker keeps alive.
    loop = uvloop.new_event_loop()
    asyncio.set_event_loop(loop)
    try:
        return loop.run_until_complete(work)
    except BrokerError as error:
        raise SetupError(f"the broker failed: {error}") from None


def stop_signal() -> asyncio.Event:
    """An event that Ctrl-C or SIGTERM sets. A second signal ends the process at once."""
    stop = asyncio.Event()
    loop = asyncio.get_running_loop()

    def on_signal(number: int) -> None:
        stop.set()
        loop.remove_signal_handler(number)
        signal.signal(number, signal.SIG_DFL)

    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, on_signal, number)
    return stop
