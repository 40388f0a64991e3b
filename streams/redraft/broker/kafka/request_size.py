"""Some brokers close the connection on a request that is too large, and never say why.

Event Hubs does so above 1,046,528 bytes, and Kafka above its `socket.request.max.bytes`.
"""

from collections.abc import Awaitable, Callable
from typing import Any

from aiokafka import AIOKafkaProducer, errors
from aiokafka.protocol.metadata import MetadataRequest

# A larger request holds one message alone.
_SHARED_BYTES = 500_000
_ENOUGH_CLOSINGS = 3


class RequestSizes:
    def __init__(self, producer: AIOKafkaProducer) -> None:
        self._client = producer.client
        self._accumulator = producer._message_accumulator
        self._drain = self._accumulator.drain_by_nodes
        self._accumulator.drain_by_nodes = self._drain_limited
        # By broker: the size of its request in flight, and how many large ones in a row it has
        # closed the connection on.
        self._sizes: dict[int, int] = {}
        self._closings: dict[int, int] = {}
        self._largest_taken = _SHARED_BYTES

    async def watching(self, node: int, send: Callable[[], Awaitable[Any]]) -> Any:
        """Send a produce request. Repeated closings become `MessageSizeTooLargeError`."""
        size = self._sizes.get(node, 0)
        try:
            reply = await send()
        except errors.KafkaConnectionError:
            if size > self._largest_taken:
                count = self._closings.pop(node, 0) + 1
                # This raises if the broker is down, and the count then starts again.
                await self._client.send(node, MetadataRequest([]))
                if count >= _ENOUGH_CLOSINGS:
                    raise errors.MessageSizeTooLargeError from None
                self._closings[node] = count
            raise
        if size > self._largest_taken:
            self._largest_taken, self._closings = size, {}
        return reply

    def _drain_limited(self, ignore_nodes: Any, muted_partitions: Any = frozenset()) -> Any:
        """Keeps each request small. aiokafka would put a batch of every partition into one."""
        sizes: dict[int, int] = {}
        muted = set(muted_partitions)
        for key, batches in self._accumulator._batches.items():
            node = self._client.cluster.leader_for_partition(key)
            if key in muted or not batches or node in ignore_nodes:
                continue
            size = batches[0]._builder.size()
            if node in sizes and sizes[node] + size > _SHARED_BYTES:
                muted.add(key)
            else:
                sizes[node] = sizes.get(node, 0) + size
        drained, has_unknown_leaders = self._drain(ignore_nodes, muted)
        for node, batches in drained.items():
            self._sizes[node] = sum(each._builder.size() for each in batches.values())
            # So that a busy partition cannot keep the others waiting.
            for key in batches.keys() & self._accumulator._batches.keys():
                self._accumulator._batches[key] = self._accumulator._batches.pop(key)
        return drained, has_unknown_leaders
