"""Lets tasks wait for conditions on state that others change."""

import asyncio
from collections.abc import Callable

# Some conditions come true by time alone.
_LOOK_AGAIN_SECONDS = 0.1


class Changes:
    def __init__(self) -> None:
        self._changed = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None

    def announce(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._changed.set()
            self._changed, self._timer = asyncio.Event(), None

    async def until(self, holds: Callable[[], object]) -> None:
        while not holds():
            loop = asyncio.get_running_loop()
            self._timer = self._timer or loop.call_later(_LOOK_AGAIN_SECONDS, self.announce)
            await self._changed.wait()
