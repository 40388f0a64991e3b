"""Writes messages, and returns only once the broker has confirmed them."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator
from typing import Any, Protocol

from aiokafka import AIOKafkaProducer, errors
from aiokafka.partitioner import DefaultPartitioner
from aiokafka.protocol.produce import ProduceRequest

from redraft import host
from redraft.correction.waits import jittered
from redraft.kafka import connection
from redraft.kafka.messages import Message
from redraft.settings import Settings

log = logging.getLogger(__name__)

# The topic's own limit decides. This only keeps the client from refusing first.
_MAX_REQUEST_BYTES = 64 * 2**20
_SIZE_ERRORS = (errors.MessageSizeTooLargeError, errors.RecordListTooLargeError)
_STALLED_SECONDS = 1.5


class MessageTooLarge(Exception):
    """The broker will never take this message."""


class Fence(Protocol):
    """Says when no other worker can be writing the same output."""

    def may_write(self) -> bool: ...
    async def until_may_write(self) -> None: ...


class _Fenced(errors.KafkaError):  # type: ignore[misc]
    """A batch was not sent, since some output that waited for the broker had lost its right."""


class Writer:
    def __init__(self, settings: Settings) -> None:
        self._options = connection.options(settings)
        self._rejections: dict[int, str] = {}
        # When each unconfirmed write began, the oldest first.
        self._pending: dict[int, float] = {}
        # For each message that the producer holds.
        self._fences: dict[asyncio.Future[Any], Fence] = {}

    @contextlib.asynccontextmanager
    async def open(self) -> AsyncIterator["Writer"]:
        # Not idempotent: aiokafka then never gives a batch up, so no rejection could be reported.
        self._producer = AIOKafkaProducer(
            **self._options,
            acks="all",
            linger_ms=10,
            max_batch_size=256 * 1024,
            max_request_size=_MAX_REQUEST_BYTES,
            request_timeout_ms=15_000,
        )
        client = self._producer.client
        send = client.send

        async def send_unless_fenced(node: int, request: Any, **options: Any) -> Any:
            # The producer gathers and retries messages, and the process may be paused meanwhile.
            # So the last look is here, with no wait between it and the socket.
            if isinstance(request, ProduceRequest):
                if not await client.ready(node):
                    raise errors.NodeNotReadyError
                if not all(fence.may_write() for fence in self._fences.values()):
                    raise _Fenced
            return await send(node, request, **options)

        client.send = send_unless_fenced
        async with connection.started(self._producer):
            yield self

    @property
    def rejection(self) -> str | None:
        """Why some message cannot be written now."""
        return next(iter(self._rejections.values()), None)

    @property
    def is_stalled(self) -> bool:
        since = next(iter(self._pending.values()), None)
        is_late = since is not None and host.monotonic() - since > _STALLED_SECONDS
        return is_late or bool(self._rejections)

    async def write_once(self, message: Message, fence: Fence | None = None) -> None:
        """Raises `MessageTooLarge`, or the `KafkaError` of a broker that is down or refuses."""
        try:
            confirmed = await self._producer.send(
                message.topic, message.value, message.key, headers=list(message.headers)
            )
            await self._confirmation(confirmed, fence)
        except _SIZE_ERRORS:
            # The broker judges a whole batch, so the fault may be a neighbour's.
            try:
                await self._write_alone(message, fence)
            except _SIZE_ERRORS:
                raise MessageTooLarge from None

    async def write(self, message: Message, fence: Fence) -> None:
        """Keep trying, since it may hold a paid answer. Raises only `MessageTooLarge`."""
        tries = 0
        try:
            while True:
                await fence.until_may_write()
                self._pending.setdefault(id(message), host.monotonic())
                try:
                    return await self.write_once(message, fence)
                except _Fenced:
                    self._pending.pop(id(message))
                except errors.KafkaError as error:
                    tries += 1
                    rejection = f"the broker does not take {message.topic}: {type(error).__name__}"
                    if message.key is None and isinstance(error, errors.UnknownError):
                        rejection += " (a compacted topic needs a key on every document)"
                    if not self._rejections:
                        log.error("%s; holding the output and trying again", rejection)
                    self._rejections[id(message)] = rejection
                    await asyncio.sleep(jittered(tries, 0.1, 5))
        finally:
            self._rejections.pop(id(message), None)
            self._pending.pop(id(message), None)

    async def _confirmation(self, confirmed: asyncio.Future[Any], fence: Fence | None) -> None:
        if fence:
            self._fences[confirmed] = fence
            confirmed.add_done_callback(self._fences.pop)
        # Cancelling the batch's future would upset the producer.
        await asyncio.shield(confirmed)

    async def _write_alone(self, message: Message, fence: Fence | None) -> None:
        batch = self._producer.create_batch()
        batch.append(
            timestamp=None, key=message.key, value=message.value, headers=list(message.headers)
        )
        batch.close()
        partitions = sorted(await self._producer.partitions_for(message.topic))
        partition = DefaultPartitioner()(message.key, partitions, partitions)
        confirmed = await self._producer.send_batch(batch, message.topic, partition=partition)
        await self._confirmation(confirmed, fence)
