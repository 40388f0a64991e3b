"""Runs each turn that the scheduler gives as a task, and takes hops back when partitions go."""

import asyncio
import functools
from collections.abc import Callable, Collection, Coroutine, Iterable
from typing import Any

from redraft import host
from redraft.engine.changes import Changes
from redraft.ownership.partition import Partition
from redraft.scheduling.scheduler import Scheduler, Turn, TurnResult, Unfinished
from redraft.worker.background import Background
from redraft.worker.committer import SAVING_SECONDS
from redraft.worker.hop import Hop


class Dispatcher:
    def __init__(
        self,
        scheduler: Scheduler,
        changes: Changes,
        background: Background,
        begin: Callable[[Turn], tuple[Hop, Coroutine[Any, Any, TurnResult]]],
    ) -> None:
        # It includes the hops of partitions that are lost or orphaned.
        self.hops: dict[Hop, asyncio.Task[TurnResult]] = {}
        self._scheduler = scheduler
        self._changes = changes
        self._background = background
        self._begin = begin

    def start(self, turns: Iterable[Turn]) -> None:
        for turn in turns:
            hop, work = self._begin(turn)
            self.hops[hop] = task = asyncio.create_task(work)
            task.add_done_callback(functools.partial(self._ended, hop))

    def revoke(self, seconds: float, partitions: Collection[Partition] | None = None) -> None:
        """Revoke these partitions' hops, or all. A hop stops if it waits, and not if it works."""
        for hop in self.hops:
            if partitions is None or hop.partition in partitions:
                hop.revoke_within(seconds)

    async def drain(self, seconds: float) -> None:
        """Wait for the revoked hops to end."""
        if tasks := [task for hop, task in self.hops.items() if hop.is_revoked]:
            await asyncio.wait(tasks, timeout=max(seconds, 0))

    def interrupt(self) -> None:
        """Every hop stops its work, and saves what it has."""
        for hop in self.hops:
            hop.interrupt()

    def cancel(self) -> None:
        for task in self.hops.values():
            task.cancel()

    def let_go(self, lost: Collection[Partition]) -> None:
        """Cancel these partitions' hops. Promised ones go on until the promise runs out."""
        loop = asyncio.get_running_loop()
        for hop, task in self.hops.items():
            if hop.partition not in lost:
                continue
            if hop.is_promised:
                seconds = hop.partition.promised.until - host.monotonic()
                hop.revoke_within(seconds - SAVING_SECONDS)
                loop.call_later(seconds - SAVING_SECONDS, hop.interrupt)
                loop.call_later(seconds, task.cancel)
            else:
                task.cancel()

    def _ended(self, hop: Hop, task: asyncio.Task[TurnResult]) -> None:
        result: TurnResult = Unfinished()
        if task.cancelled():
            pass
        elif error := task.exception():
            self._background.failure = error
        else:
            result = task.result()
        del self.hops[hop]
        hop.end()
        self.start(self._scheduler.ended(hop.turn, result))
        self._changes.announce()
