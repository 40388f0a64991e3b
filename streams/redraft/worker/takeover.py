"""Takes partitions over: reads what their last owners finished, and awaits what they promised."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Sequence

from redraft import host
from redraft.broker.errors import BrokerError
from redraft.broker.values import Message
from redraft.formats.messages import RECEIPT, STORED, read_receipt
from redraft.ownership.partition import Partition
from redraft.scheduling.scheduler import Scheduler
from redraft.worker.backups import Backups
from redraft.worker.outputs import Outputs

log = logging.getLogger(__name__)

_PAUSE_SECONDS = 0.25


class Takeover:
    """The takeover of one agent's newly assigned partitions."""

    def __init__(
        self,
        partitions: Sequence[Partition],
        outputs: Outputs,
        scheduler: Scheduler,
        backups: Backups,
        commit_soon: Callable[[], None],
        clear: Callable[[str, str], asyncio.Task[None]],
    ) -> None:
        """`clear` starts to delete a folder of the store, given its agent and its name."""
        self._clear = clear
        self._agent = partitions[0].agent
        self._left = {partition.key: partition for partition in partitions}
        self._outputs = outputs
        self._scheduler = scheduler
        self._backups = backups
        self._commit_soon = commit_soon

    async def run(self) -> None:
        while self._left:
            try:
                await self._read()
            except BrokerError as error:
                log.warning("a takeover is delayed", extra={"error_type": error.kind})
                await asyncio.sleep(1)
                self._left = {key: each for key, each in self._left.items() if each.is_assigned}

    async def _read(self) -> None:
        await self._recover([each for each in self._left.values() if not each.unread])
        starts = [each.unread for each in self._left.values() if each.unread]
        began = host.monotonic()
        if starts:
            following = self._outputs.follow(self._agent, starts[0].earliest(starts), self._count)
            async with contextlib.aclosing(following):
                async for read_to in following:
                    for partition in self._left.values():
                        partition.unread = read_to
                    await self._settle(began)
                    if not self._left:
                        return
                    await asyncio.sleep(_PAUSE_SECONDS)
                    began = host.monotonic()
        # With no outputs to read, a promise can only be waited out.
        while self._left:
            await self._settle(host.monotonic())
            await asyncio.sleep(_PAUSE_SECONDS if self._left else 0)

    def _count(self, output: Message) -> None:
        if found := read_receipt(dict(output.headers).get(RECEIPT) or b""):
            key, offset, read_epoch = found
            partition = self._left.get(key)
            if partition and partition.read_epoch == read_epoch:
                if (folder := output.header(STORED)) and partition.may_be_uncleared(offset):
                    self._clear_for(partition, folder)
                partition.finish(offset)
                if waiting := self._scheduler.waiting.get(partition):
                    waiting.note_receipt(offset, output.key)

    def _clear_for(self, partition: Partition, folder: str) -> None:
        """Until the folder is gone, commits lead the next owner to its ending too."""

        def cleared(task: asyncio.Task[None]) -> None:
            if not task.cancelled():
                partition.clearing.remove(before)

        partition.clearing.append(before := partition.unread)
        self._clear(self._agent, folder).add_done_callback(cleared)

    async def _recover(self, partitions: list[Partition]) -> None:
        due = {each.key: each for each in partitions if each.state == "recovering"}
        firsts, ends = await self._outputs.beginnings(due), await self._outputs.ends(due)
        await self._backups.write_first([each for each in due.values() if each.is_assigned])
        for key, partition in due.items():
            if partition.is_assigned:
                self._scheduler.recovered(partition, firsts[key], ends[key])
                self._commit_soon()

    async def _settle(self, read_at: float) -> None:
        """End the takeovers that await nothing. All outputs before `read_at` have been counted."""
        await self._recover(list(self._left.values()))
        for key, partition in list(self._left.items()):
            if not partition.is_assigned:
                del self._left[key]
            elif read_at > partition.awaited.until or not partition.awaited_count:
                partition.stop_awaiting()
                del self._left[key]
