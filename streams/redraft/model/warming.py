"""Lets one call fill the provider's cache before others follow.

Calls that start together would each pay to write the same prefix to it.
"""

import asyncio
import contextlib
import math

from redraft import host

# The shortest time for which a provider keeps a prompt.
_KEPT_SECONDS = 300
# A prompt is in the cache once its answer begins, which is long before a slow one ends.
_READING_SECONDS = 10


class Warming:
    def __init__(self) -> None:
        self._used_at = self._cold_at = -math.inf
        self._is_warm = asyncio.Event()

    async def wait(self) -> None:
        seconds = self._cold_at + _READING_SECONDS - host.monotonic()
        if seconds > 0 and not self._is_warm.is_set():
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self._is_warm.wait()

    def call_starts(self) -> None:
        now = host.monotonic()
        if now - self._used_at > _KEPT_SECONDS:
            self._cold_at = now
            self._is_warm.clear()
        self._used_at = now

    def call_ended(self) -> None:
        self._is_warm.set()
