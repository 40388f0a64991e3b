"""Reads a range of messages, or one."""

from collections.abc import AsyncGenerator, Mapping, Sequence

from redraft import host
from redraft.broker.errors import BrokerError
from redraft.broker.interface import Broker, Client
from redraft.broker.values import Message, TopicPartition

_WAIT_SECONDS = 0.2
_PATIENCE_SECONDS = 10


async def read_range(
    client: Client, positions: dict[TopicPartition, int], ends: Mapping[TopicPartition, int]
) -> AsyncGenerator[list[Message]]:
    """Batches of the messages from `positions` up to `ends`. Some are empty.

    A position moves on once its batch has been dealt with.
    """
    while left := {key: positions[key] for key, end in ends.items() if positions[key] < end}:
        batches = await client.fetch(left, _WAIT_SECONDS)
        yield [
            message
            for key, batch in batches.items()
            for message in batch.messages
            if message.offset < ends[key]
        ]
        positions |= {key: min(batch.end, ends[key]) for key, batch in batches.items()}
        if all(positions[key] == start for key, start in left.items()):
            # A fetch waits in silence for a broker that has gone, or a topic that has shrunk.
            ends = {key: min(end, ends[key]) for key, end in (await client.ends(left)).items()}


async def read(
    broker: Broker,
    keys: Sequence[TopicPartition],
    *,
    follow: bool = False,
    only_new: bool = False,
    since: float | None = None,
    up_to: Mapping[TopicPartition, int] | None = None,
) -> AsyncGenerator[list[Message]]:
    """Batches of messages up to the present ends or, with `follow`, for ever. Some are empty."""
    if not keys:
        return
    async with broker.client() as client:
        ends = up_to or await client.ends(keys)
        if since is not None:
            positions = await client.offsets_at(keys, since)
        else:
            positions = dict(ends) if only_new else await client.beginnings(keys)
        async for messages in read_range(client, positions, ends):
            yield [each for each in messages if since is None or each.timestamp >= since]
        while follow:
            batches = await client.fetch(positions, _WAIT_SECONDS)
            positions |= {key: batch.end for key, batch in batches.items()}
            yield [message for batch in batches.values() for message in batch.messages]


async def read_one(client: Client, key: TopicPartition, offset: int) -> Message | None:
    """The message at an offset, or None if the partition no longer has it."""
    deadline = host.monotonic() + _PATIENCE_SECONDS
    while host.monotonic() < deadline:
        batch = (await client.fetch({key: offset}, _WAIT_SECONDS)).get(key)
        if batch and (batch.messages or batch.end != offset):
            return next((each for each in batch.messages[:1] if each.offset == offset), None)
        if offset >= (await client.ends([key]))[key]:
            return None
    raise BrokerError("TimeoutError")
