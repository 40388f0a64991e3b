"""Fetches the waiting messages whose turn has come, by their offsets."""

import asyncio
import logging

from redraft.broker.errors import BrokerError
from redraft.broker.interface import Broker, Client
from redraft.scheduling.scheduler import Scheduler
from redraft.scheduling.waiting import Queue, Waiting
from redraft.worker.dispatcher import Dispatcher

log = logging.getLogger(__name__)

_BUSY_SECONDS = 0.02
_IDLE_SECONDS = 0.1


class Waker:
    def __init__(self, broker: Broker, scheduler: Scheduler, dispatcher: Dispatcher) -> None:
        self._broker = broker
        self._scheduler = scheduler
        self._dispatcher = dispatcher

    async def run(self) -> None:
        """Runs until it is cancelled."""
        while True:
            # An app whose messages never wait needs no connection for them.
            while not any(each.offsets for each in self._scheduler.waiting.values()):
                await asyncio.sleep(_IDLE_SECONDS)
            try:
                async with self._broker.client(is_sparse=True) as client:
                    while True:
                        is_busy = await self._wake_some(client)
                        await asyncio.sleep(_BUSY_SECONDS if is_busy else _IDLE_SECONDS)
            except BrokerError as error:
                log.warning("waiting messages cannot be read", extra={"error_type": error.kind})
                await asyncio.sleep(1)

    async def _wake_some(self, client: Client) -> bool:
        """Wake the messages that are due. Returns whether any woken one is still running."""
        queued = [each for each in self._scheduler.waiting.values() if each.offsets]
        wanted: dict[Waiting, dict[int, Queue]] = {}
        for waiting in queued:
            turns, wanted[waiting] = self._scheduler.due(waiting)
            self._dispatcher.start(turns)
        while wanted := {waiting: due for waiting, due in wanted.items() if due}:
            if not await self._fetch(client, wanted):
                for waiting in wanted:
                    first = await _first_offset(client, waiting)
                    self._scheduler.forget(
                        waiting, waiting.within([(0, first)], first), first=first
                    )
                break
        return any(each.awake for each in queued)

    async def _fetch(self, client: Client, wanted: dict[Waiting, dict[int, Queue]]) -> bool:
        """Wake some of the wanted, and take them off the list. False if no message came."""
        sought = {each.partition.key: min(due) for each, due in wanted.items()}
        batches = await client.fetch(sought, 1)
        for waiting, due in wanted.items():
            key = waiting.partition.key
            if not (messages := batches[key].messages if key in batches else ()):
                continue
            for message in messages:
                if queue := due.pop(message.offset, None):
                    self._dispatcher.start(self._scheduler.wake(waiting, queue, message))
                else:
                    waiting.offer(message)
            # Retention or compaction has taken what the fetch passed over.
            if gone := {at: due.pop(at) for at in list(due) if at < messages[-1].offset}:
                self._scheduler.forget(waiting, gone, first=await _first_offset(client, waiting))
        return any(batch.messages for batch in batches.values())


async def _first_offset(client: Client, waiting: Waiting) -> int:
    key = waiting.partition.key
    return (await client.beginnings([key]))[key]
