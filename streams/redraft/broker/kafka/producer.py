"""Kafka's `Producer`."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from dataclasses import replace
from typing import Any

from aiokafka import AIOKafkaProducer, errors
from aiokafka.partitioner import DefaultPartitioner
from aiokafka.protocol.produce import ProduceRequest

from redraft.broker.errors import Fenced, MessageTooLarge
from redraft.broker.interface import Fence
from redraft.broker.kafka import connection
from redraft.broker.kafka.errors import as_ours
from redraft.broker.kafka.request_size import RequestSizes
from redraft.broker.values import Message
from redraft.settings import Settings

# The topic's own limit decides. This only keeps the client from refusing first.
_MAX_REQUEST_BYTES = 64 * 2**20
_SIZE_ERRORS = (errors.MessageSizeTooLargeError, errors.RecordListTooLargeError)


class _Fenced(errors.KafkaError):  # type: ignore[misc]
    """The producer fails a batch only for an error of its own kind."""


class KafkaProducer:
    def __init__(self, settings: Settings) -> None:
        # Not idempotent: aiokafka then never gives a batch up, so no rejection could be reported.
        self._producer = AIOKafkaProducer(
            **connection.options(settings),
            acks="all",
            linger_ms=10,
            max_batch_size=256 * 1024,
            max_request_size=_MAX_REQUEST_BYTES,
            request_timeout_ms=15_000,
        )
        # For each message that the producer holds.
        self._fences: dict[asyncio.Future[Any], Fence] = {}

    @contextlib.asynccontextmanager
    async def open(self) -> AsyncIterator["KafkaProducer"]:
        client = self._producer.client
        send, sizes = client.send, RequestSizes(self._producer)

        async def send_unless_fenced(node: int, request: Any, **options: Any) -> Any:
            # The producer gathers and retries messages, and the process may be paused meanwhile.
            # So the fences are checked here, with no wait between that and the socket.
            if not isinstance(request, ProduceRequest):
                return await send(node, request, **options)
            if not await client.ready(node):
                raise errors.NodeNotReadyError
            if not all(fence.may_write() for fence in self._fences.values()):
                raise _Fenced
            return await sizes.watching(node, lambda: send(node, request, **options))

        client.send = send_unless_fenced
        async with connection.started(self._producer):
            yield self

    async def send(self, message: Message, fence: Fence | None = None) -> None:
        try:
            if message.partition > 0:
                message = replace(message, partition=await self._existing(message))
            try:
                confirmed = await self._producer.send(
                    message.topic,
                    message.value,
                    message.key,
                    message.partition if message.partition >= 0 else None,
                    headers=list(message.headers),
                )
                await self._confirmation(confirmed, fence)
            except _SIZE_ERRORS:
                # The broker judges a whole batch, so the fault may be a neighbour's.
                await self._send_alone(message, fence)
        except _SIZE_ERRORS as error:
            raise MessageTooLarge(type(error).__name__) from None
        except _Fenced:
            raise Fenced("Fenced") from None
        except (errors.KafkaError, TimeoutError) as error:
            raise as_ours(error) from None

    async def _existing(self, message: Message) -> int:
        """The topic may have just gained the partition, or been made anew with fewer."""
        if message.partition not in await self._producer.partitions_for(message.topic):
            await self._producer.client.force_metadata_update()
        return message.partition % len(await self._producer.partitions_for(message.topic))

    async def _confirmation(self, confirmed: asyncio.Future[Any], fence: Fence | None) -> None:
        if fence:
            self._fences[confirmed] = fence
            confirmed.add_done_callback(self._fences.pop)
        # Cancelling the batch's future would upset the producer.
        await asyncio.shield(confirmed)

    async def _send_alone(self, message: Message, fence: Fence | None) -> None:
        batch = self._producer.create_batch()
        batch.append(
            timestamp=None, key=message.key, value=message.value, headers=list(message.headers)
        )
        batch.close()
        partitions = sorted(await self._producer.partitions_for(message.topic))
        partition = message.partition
        if partition < 0:
            partition = DefaultPartitioner()(message.key, partitions, partitions)
        confirmed = await self._producer.send_batch(batch, message.topic, partition=partition)
        await self._confirmation(confirmed, fence)
