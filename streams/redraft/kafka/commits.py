"""Commits the partitions of a worker, and knows from that whether it is still in its group."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable, Collection, Mapping

from redraft import host
from redraft.broker.errors import BrokerError, MetadataTooLarge
from redraft.broker.values import Commit, TopicPartition
from redraft.kafka import ledger
from redraft.kafka.handover import Handover
from redraft.kafka.marks import Marks
from redraft.kafka.partition import Partition

log = logging.getLogger(__name__)

COMMIT_SECONDS = 0.5
_TIMEOUT_SECONDS = 3
# Even with nothing new, a commit shows that the worker is alive, and moves the marks on.
_IDLE_SECONDS = 2
# After a promised hop is interrupted: time to save its work, and then for that write to arrive.
SAVING_SECONDS = 3
_ARRIVING_SECONDS = 3


class Commits:
    def __init__(
        self,
        session_seconds: float,
        send: Callable[[Mapping[TopicPartition, Commit]], Awaitable[None]],
        note_of: Callable[[Partition], ledger.Note],
        marks_of: Callable[[str], Marks | None],
    ) -> None:
        # When the latest confirmed commit was sent. The group cannot drop the worker any sooner.
        self.contact_at = host.monotonic()
        # When the broker last answered anything.
        self.heard_at = self.contact_at
        self._idle_seconds = min(_IDLE_SECONDS, session_seconds / 4)
        self._send = send
        self._note_of = note_of
        self._marks_of = marks_of
        self._all_sent_at = 0.0
        self._max_bytes = ledger.METADATA_BYTES
        self._turn = asyncio.Lock()
        self._is_urgent = asyncio.Event()

    def hurry(self) -> None:
        self._is_urgent.set()

    async def due(self) -> None:
        """Wait until the next regular commit, or an urgent one."""
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._is_urgent.wait(), COMMIT_SECONDS)
        self._is_urgent.clear()

    async def progress(self, partitions: Collection[Partition]) -> None:
        """Commit what has changed. A commit that fails is made good by the next."""
        async with self._turn:
            now = host.monotonic()
            ours = [each for each in partitions if each.state in ("joining", "open")]
            due = [each for each in ours if each.version > each.committed_version]
            if now - self._all_sent_at > self._idle_seconds:
                due, self._all_sent_at = ours, now
            # While work waits, a dead broker must be noticed soon.
            due = due or [each for each in ours if each.running][:1]
            if not ours:
                self.contact_at = self.heard_at = now
            elif due and await self._commit(due, 0) is not None:
                for partition in due:
                    if partition.state == "joining":
                        partition.state = "open"

    async def leave(self, partitions: Collection[Partition], work_seconds: float | None) -> None:
        """Hand the partitions over. Hops that have begun may go on for `work_seconds`, if given."""
        async with self._turn:
            ours = [each for each in partitions if each.state != "taking"]
            for partition in ours:
                partition.state = "left"
            writing = 0 if work_seconds is None else work_seconds + SAVING_SECONDS
            # No later commit will make this one good, so it gets a second try.
            for _ in range(2 if ours else 0):
                now = host.monotonic()
                sent = await self._commit(ours, writing and writing + _ARRIVING_SECONDS)
                if sent is not None:
                    for partition in ours:
                        said = ledger.handover_in(*sent[partition.key])
                        is_promise = said is not None and bool(writing and said.marks)
                        partition.promised = said.promised if said and is_promise else ()
                        partition.promised_until = now + writing
                    return

    async def _commit(
        self, partitions: list[Partition], promise_seconds: float
    ) -> dict[TopicPartition, Commit] | None:
        now, versions = host.monotonic(), [each.version for each in partitions]
        commits = {each.key: self._commit_of(each, promise_seconds) for each in partitions}
        try:
            await asyncio.wait_for(self._send(commits), _TIMEOUT_SECONDS)
        except (BrokerError, TimeoutError) as error:
            if isinstance(error, MetadataTooLarge):
                self._max_bytes //= 2
            log.warning(
                "a commit failed", extra={"error_type": getattr(error, "kind", "TimeoutError")}
            )
            return None
        self.contact_at, self.heard_at = max(self.contact_at, now), host.monotonic()
        for partition, version in zip(partitions, versions, strict=True):
            partition.committed_version = version
        return commits

    def _commit_of(self, partition: Partition, promise_seconds: float) -> Commit:
        def handover(is_whole: bool) -> Handover:
            marks = self._marks_of(partition.agent)
            return partition.handover(marks, promise_seconds, is_whole=is_whole)

        note = self._note_of(partition)
        text = ledger.metadata(partition.ledger, note, self._max_bytes, handover)
        return Commit(partition.ledger.first_unfinished, text)
