"""Writes a worker's outputs, for as long as it takes, and tells how that is going."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator
from typing import Protocol

from redraft import host
from redraft.broker.errors import (
    BrokerError,
    Fenced,
    MessageTooLarge,
)
from redraft.broker.interface import Broker, Fence
from redraft.broker.values import Message
from redraft.correction.waits import jittered

log = logging.getLogger(__name__)

_STALLED_SECONDS = 1.5


class PatientFence(Fence, Protocol):
    async def until_may_write(self) -> None: ...


class Writer:
    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._rejections: dict[int, str] = {}
        # When each unconfirmed write began, the oldest first.
        self._pending: dict[int, float] = {}

    @contextlib.asynccontextmanager
    async def open(self) -> AsyncIterator[None]:
        async with self._broker.producer() as self._producer:
            yield

    @property
    def rejection(self) -> str | None:
        """Why some message cannot be written now."""
        return next(iter(self._rejections.values()), None)

    @property
    def is_stalled(self) -> bool:
        since = next(iter(self._pending.values()), None)
        is_late = since is not None and host.monotonic() - since > _STALLED_SECONDS
        return is_late or bool(self._rejections)

    async def try_once(self, message: Message) -> None:
        """Send with no retry and no fence. It is for a message that no document waits for."""
        await self._producer.send(message)

    async def write(self, message: Message, fence: PatientFence) -> None:
        """Keep trying, since it may hold a paid answer. Raises only `MessageTooLarge`."""
        tries = 0
        try:
            while True:
                await fence.until_may_write()
                self._pending.setdefault(id(message), host.monotonic())
                try:
                    return await self._producer.send(message, fence)
                except MessageTooLarge:
                    raise
                except Fenced:
                    self._pending.pop(id(message))
                except BrokerError as error:
                    tries += 1
                    rejection = f"the broker does not take {message.topic}: {error.kind}"
                    if message.key is None and error.kind == "UnknownError":
                        rejection += " (a compacted topic needs a key on every document)"
                    if not self._rejections:
                        log.error("%s; holding the output and trying again", rejection)
                    self._rejections[id(message)] = rejection
                    await asyncio.sleep(jittered(tries, 0.1, 5))
        finally:
            self._rejections.pop(id(message), None)
            self._pending.pop(id(message), None)
