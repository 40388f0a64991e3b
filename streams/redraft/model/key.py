"""A key that comes from the user's function, since it expires."""

import asyncio
from collections.abc import Awaitable, Callable

from redraft import host
from redraft.settings import header_safe

KeyFunction = Callable[[], Awaitable[object]]

# Libraries that make such keys renew them some minutes before they expire.
_KEPT_SECONDS = 60
_LEAST_SECONDS = 1


class NoKey(Exception):
    """The function gave no key. The message is safe to log."""


class RenewedKey:
    def __init__(self, function: KeyFunction, hide: Callable[[str], None]) -> None:
        self._function = function
        self._hide = hide
        self._key = self._failure = ""
        self._ask_at = 0.0
        self._turn = asyncio.Lock()
        # Whether the key was fetched after a refusal, and has served no call since.
        self._is_unproved = False

    async def get(self) -> str:
        if host.monotonic() >= self._ask_at:
            async with self._turn:
                if host.monotonic() >= self._ask_at:
                    await self._ask()
        if not self._key:
            raise NoKey(self._failure)
        return self._key

    def served(self) -> None:
        self._is_unproved = False

    async def refused(self, used: str) -> bool:
        """Whether there is now a newer key that is worth a try at once."""
        async with self._turn:
            if used != self._key:
                return bool(self._key)
            if self._is_unproved:
                self._ask_at = min(self._ask_at, host.monotonic() + _LEAST_SECONDS)
                return False
            self._is_unproved = True
            await self._ask()
            return self._key not in ("", used)

    async def _ask(self) -> None:
        try:
            key = await self._function()
            if not isinstance(key, str) or not key.strip():
                raise TypeError
            self._key, seconds = header_safe(key), _KEPT_SECONDS
            self._hide(self._key)
        except Exception as error:
            # The error's own text may hold a secret. An earlier key may still be good.
            self._failure = f"api_key gave no key as text: {type(error).__name__}"
            self._key, seconds = "" if self._is_unproved else self._key, _LEAST_SECONDS
        self._ask_at = host.monotonic() + seconds
