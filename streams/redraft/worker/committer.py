"""Commits a worker's partitions. A confirmed commit also shows that it is still in its group."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence

from redraft import host
from redraft.broker.errors import BrokerError, MetadataTooLarge
from redraft.broker.values import Commit, TopicPartition
from redraft.engine.changes import Changes
from redraft.formats.checkpoint import METADATA_BYTES, Checkpoint, Note
from redraft.ownership.membership import Membership
from redraft.ownership.partition import Partition
from redraft.worker.outputs import Outputs

log = logging.getLogger(__name__)

COMMIT_SECONDS = 0.5
_TIMEOUT_SECONDS = 3
# Even with nothing new, a commit shows that the worker is alive, and moves the output offsets on.
_IDLE_SECONDS = 2
# After a promised hop is interrupted: time to save its work, and then for that write to arrive.
SAVING_SECONDS = 3
_ARRIVING_SECONDS = 3


class Committer:
    def __init__(
        self,
        membership: Membership,
        outputs: Outputs,
        changes: Changes,
        send: Callable[[Mapping[TopicPartition, Commit]], Awaitable[None]],
        notes_of: Callable[[Sequence[Partition]], Mapping[Partition, Note]],
    ) -> None:
        self._membership = membership
        self._outputs = outputs
        self._changes = changes
        self._send = send
        self._notes_of = notes_of
        self._idle_seconds = min(_IDLE_SECONDS, membership.session_seconds / 4)
        self._all_sent_at = 0.0
        self._max_bytes = METADATA_BYTES
        self._lock = asyncio.Lock()
        self._is_urgent = asyncio.Event()

    async def run(self) -> None:
        """Runs until it is cancelled. A commit that fails is made good by the next."""
        while True:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._is_urgent.wait(), COMMIT_SECONDS)
            self._is_urgent.clear()
            if self._membership.may_commit:
                async with self._lock:
                    await self._commit_changes()
                self._changes.announce()

    def hurry(self) -> None:
        self._is_urgent.set()

    async def committed(self, partition: Partition) -> bool:
        """Wait for a commit of the partition as it is now. False if another worker has it."""
        wanted = partition.needs_commit()
        self.hurry()
        await self._changes.until(
            lambda: partition.committed_version >= wanted or not partition.is_assigned
        )
        return partition.committed_version >= wanted or partition.state == "orphaned"

    async def hand_over(self, work_seconds: Callable[[Partition], float] | None) -> None:
        """Release every partition. With `work_seconds`, begun hops are promised for that long."""
        async with self._lock:
            assigned = self._membership.partitions.values()
            ours = [each for each in assigned if each.state != "recovering"]
            for partition in ours:
                partition.release()
            writing = {
                each.key: work_seconds(each) + SAVING_SECONDS for each in ours if work_seconds
            }
            promises = {key: seconds + _ARRIVING_SECONDS for key, seconds in writing.items()}

            async def send(partitions: list[Partition]) -> bool:
                now = host.monotonic()
                sent = await self._commit(partitions, promises)
                for each in partitions if sent and writing else ():
                    each.promise(sent[each.key], now + writing[each.key])
                return bool(sent)

            # No later commit will make this one good, so it gets a second try. That goes topic by
            # topic, since one deleted topic fails a whole commit.
            is_saved = not ours or await send(ours)
            if not is_saved:
                topics = dict.fromkeys(each.key.topic for each in ours)
                tries = (send([x for x in ours if x.key.topic == t]) for t in topics)
                is_saved = any(await asyncio.gather(*tries))
            self._membership.is_unsaved = not is_saved

    async def _commit_changes(self) -> None:
        now = host.monotonic()
        ours = [each for each in self._membership.partitions.values() if each.is_active]
        due = [each for each in ours if each.version > each.committed_version]
        if now - self._all_sent_at > self._idle_seconds:
            due, self._all_sent_at = ours, now
        # While work waits, a dead broker must be noticed soon.
        due = due or [each for each in ours if each.running][:1]
        if not ours:
            self._membership.confirmed(now)
        elif due:
            await self._commit(due, {})

    async def _commit(
        self, partitions: list[Partition], promises: Mapping[TopicPartition, float]
    ) -> dict[TopicPartition, Commit]:
        """What the broker has confirmed: all of them, or nothing."""
        max_bytes = self._max_bytes
        now, versions = host.monotonic(), [each.version for each in partitions]
        commits = {
            each.key: self._commit_of(each, note, promises.get(each.key, 0))
            for each, note in self._notes_of(partitions).items()
        }
        try:
            await asyncio.wait_for(self._send(commits), _TIMEOUT_SECONDS)
        except (BrokerError, TimeoutError) as error:
            if isinstance(error, MetadataTooLarge):
                self._max_bytes = max_bytes // 2
            log.warning(
                "a commit failed", extra={"error_type": getattr(error, "kind", "TimeoutError")}
            )
            return {}
        self._membership.confirmed(now)
        for partition, version in zip(partitions, versions, strict=True):
            partition.committed(version)
        return commits

    def _commit_of(self, partition: Partition, note: Note, promise_seconds: float) -> Commit:
        outputs = self._outputs.ends_of(partition.agent)
        checkpoint = partition.checkpoint(note, outputs, promise_seconds)
        commit = checkpoint.as_commit(self._max_bytes)
        is_long = len(commit.metadata) > self._max_bytes / 2
        partition.is_cut = is_long and Checkpoint.read(commit).is_cut
        return commit
