"""Takes partitions over: reads what their last owners finished, and awaits what they promised."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Sequence

from redraft import host
from redraft.broker.errors import BrokerError
from redraft.kafka.messages import read_receipt
from redraft.kafka.partition import Partition
from redraft.kafka.tails import Tails

log = logging.getLogger(__name__)

_PAUSE_SECONDS = 0.25


class Takeover:
    """Of one agent's partitions. `ready` is called for each, with its first and end offsets."""

    def __init__(
        self,
        tails: Tails,
        partitions: Sequence[Partition],
        is_owned: Callable[[Partition], bool],
        ready: Callable[[Partition, int, int], None],
    ) -> None:
        self._tails = tails
        self._agent = partitions[0].agent
        self._left = {partition.key: partition for partition in partitions}
        self._is_owned = is_owned
        self._ready = ready

    async def run(self) -> None:
        while self._left:
            try:
                await self._read()
            except BrokerError as error:
                log.warning("a takeover is delayed", extra={"error_type": error.kind})
                await asyncio.sleep(1)
                self._left = {key: p for key, p in self._left.items() if self._is_owned(p)}

    async def _read(self) -> None:
        await self._start([each for each in self._left.values() if not each.unread])
        starts = [each.unread for each in self._left.values() if each.unread]
        began = host.monotonic()
        if starts:
            following = self._tails.follow(self._agent, starts[0].earliest(starts), self._count)
            async with contextlib.aclosing(following):
                async for marks in following:
                    for partition in self._left.values():
                        partition.unread = marks
                    await self._settle(began)
                    if not self._left:
                        return
                    await asyncio.sleep(_PAUSE_SECONDS)
                    began = host.monotonic()
        # With no outputs to read, a promise can only be waited out.
        while self._left:
            await self._settle(host.monotonic())
            await asyncio.sleep(_PAUSE_SECONDS if self._left else 0)

    def _count(self, receipt: bytes, output_key: bytes | None) -> None:
        if found := read_receipt(receipt):
            key, offset, read_epoch = found
            partition = self._left.get(key)
            if partition and partition.ledger.read_epoch == read_epoch:
                partition.ledger.finish(offset, offset + 1)
                partition.sleepers.note_receipt(offset, output_key)
                partition.version += 1

    async def _start(self, partitions: list[Partition]) -> None:
        taking = {p.key: p for p in partitions if p.state == "taking" and self._is_owned(p)}
        firsts, ends = await self._tails.beginnings(taking), await self._tails.ends(taking)
        for key, partition in taking.items():
            if self._is_owned(partition):
                self._ready(partition, firsts[key], ends[key])

    async def _settle(self, read_at: float) -> None:
        """Every output that was written before `read_at` has been counted."""
        await self._start(list(self._left.values()))
        for key, partition in list(self._left.items()):
            if not self._is_owned(partition):
                del self._left[key]
            elif read_at > partition.awaited_until or not partition.awaited_count:
                partition.stop_awaiting()
                del self._left[key]
