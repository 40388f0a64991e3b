"""Enters an app's `lifespan` once for all who use the app at the same time."""

import asyncio
import contextlib
import contextvars
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from typing import Any

from redraft_validators import SetupError

Opener = Callable[[], contextlib.AbstractAsyncContextManager[Any]]

# The lifespan whose own code is running. If that code runs an agent, it must not wait for itself.
_inside: contextvars.ContextVar["_Entry | None"] = contextvars.ContextVar("inside", default=None)


@dataclass
class _Entry:
    """One open lifespan. It has a task of its own, since its first user need not be its last."""

    task: asyncio.Task[None]
    entered: asyncio.Future[None]
    unused: asyncio.Event
    users: int = 0


class Lifespan:
    def __init__(self, opener: Opener) -> None:
        self._opener = opener
        # What a lifespan opens belongs to one event loop.
        self._entries: dict[asyncio.AbstractEventLoop, _Entry] = {}

    @contextlib.asynccontextmanager
    async def held(self) -> AsyncIterator[asyncio.Task[None]]:
        """The first user enters the lifespan and the last leaves it. They get its exceptions.

        It yields the lifespan's task, which ends early only if the lifespan crashes.
        """
        loop = asyncio.get_running_loop()
        if (entry := self._entries.get(loop)) and entry is _inside.get():
            yield entry.task
            return
        # The old one must finish closing first, or it would close what the new one opens.
        while (entry := self._entries.get(loop)) and not entry.users and not entry.task.done():
            await asyncio.wait([entry.task])
        if entry is None or not entry.users:
            task = loop.create_task(self._hold(loop))
            entry = self._entries[loop] = _Entry(task, loop.create_future(), asyncio.Event())
        entry.users += 1
        try:
            await asyncio.wait([entry.entered, entry.task], return_when="FIRST_COMPLETED")
            if entry.task.done():
                entry.task.result()
            yield entry.task
        finally:
            entry.users -= 1
            if not entry.users:
                entry.unused.set()
                entry.task.add_done_callback(lambda _: self._forget(loop, entry))
                if entry.entered.done():
                    await asyncio.shield(entry.task)
                else:
                    entry.task.cancel()
                    await asyncio.wait([entry.task])

    def _forget(self, loop: asyncio.AbstractEventLoop, entry: _Entry) -> None:
        if self._entries.get(loop) is entry:
            del self._entries[loop]

    async def _hold(self, loop: asyncio.AbstractEventLoop) -> None:
        entry = self._entries[loop]
        _inside.set(entry)
        manager = self._opener()
        if not isinstance(manager, contextlib.AbstractAsyncContextManager):
            raise SetupError(
                f"lifespan returned {type(manager).__name__}, not an async context manager: "
                "write an async generator under @contextlib.asynccontextmanager"
            )
        async with manager:
            entry.entered.set_result(None)
            await entry.unused.wait()
