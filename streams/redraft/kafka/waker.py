"""Fetches the sleepers whose turn has come, by their offsets."""

import asyncio
import logging
from collections.abc import Iterable

from redraft.broker.errors import BrokerError
from redraft.broker.interface import Broker, Client
from redraft.kafka.feed import Feed
from redraft.kafka.partition import Partition

log = logging.getLogger(__name__)

_BUSY_SECONDS = 0.02
_IDLE_SECONDS = 0.1


async def keep_waking(broker: Broker, feed: Feed) -> None:
    """Runs until it is cancelled."""
    while True:
        try:
            async with broker.client(is_sparse=True) as client:
                while True:
                    is_busy = await _wake_some(client, feed)
                    await asyncio.sleep(_BUSY_SECONDS if is_busy else _IDLE_SECONDS)
        except BrokerError as error:
            log.warning("waiting messages cannot be read", extra={"error_type": error.kind})
            await asyncio.sleep(1)


async def _wake_some(client: Client, feed: Feed) -> bool:
    """Whether any is awake."""
    asleep = [each for each in feed.partitions.values() if each.sleepers.count]
    wanted = {each: due for each in asleep if (due := feed.wake_from_memory(each))}
    while wanted:
        batches = await client.fetch({each.key: min(due) for each, due in wanted.items()}, 1)
        if not any(batch.messages for batch in batches.values()):
            await _forget_deleted(client, feed, wanted)
            break
        for partition, due in list(wanted.items()):
            sought = min(due)
            records = batch.messages if (batch := batches.get(partition.key)) else ()
            for record in records:
                if queue := due.pop(record.offset, None):
                    feed.wake(partition, queue, record)
                else:
                    partition.sleepers.offer(record)
            # Retention or compaction has taken what the fetch passed over.
            if records and (
                gone := {at: due.pop(at) for at in list(due) if sought <= at < records[-1].offset}
            ):
                feed.forget(
                    partition, gone, first=(await client.beginnings([partition.key]))[partition.key]
                )
            if not due:
                del wanted[partition]
    return any(each.sleepers.awake for each in asleep)


async def _forget_deleted(client: Client, feed: Feed, partitions: Iterable[Partition]) -> None:
    for partition in partitions:
        first = (await client.beginnings([partition.key]))[partition.key]
        feed.forget(partition, partition.sleepers.within([(0, first)], first), first=first)
