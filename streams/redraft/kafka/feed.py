"""From fetched records to running hops: what to fetch, what to skip, and what is finished."""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from redraft import host
from redraft.broker.values import Commit, Message, TopicPartition
from redraft.kafka import starts
from redraft.kafka.changes import Changes
from redraft.kafka.copies import LOOK_BACK
from redraft.kafka.handover import covers
from redraft.kafka.hop import Hop
from redraft.kafka.marks import Marks
from redraft.kafka.partition import Partition, Running
from redraft.kafka.room import Room
from redraft.kafka.sleepers import Queue, Sleepers

log = logging.getLogger(__name__)

# Starts on a message. The coroutine returns whether the message is finished.
Start = Callable[[Message, Partition], tuple[Hop, Coroutine[Any, Any, bool]]]


@dataclass(frozen=True, slots=True)
class Lane:
    """How one topic is read."""

    agent: str
    # How many of its messages may be held at once.
    capacity: Callable[[], int]
    # If set, it is shown the latest finished messages of each partition that is taken over.
    recall: Callable[[Message], object] | None = None
    # If set, messages do not run as they come. This makes what holds a partition's until they do.
    sleepers: Callable[[], Sleepers] | None = None
    is_ordered: bool = False
    # Where a group that has no commit starts, if not at the beginning.
    start: starts.Start | None = None


class Feed:
    def __init__(self, start: Start, marks_of: Callable[[str], Marks | None]) -> None:
        self.lanes: dict[str, Lane] = {}
        self.partitions: dict[TopicPartition, Partition] = {}
        self.changes = Changes()
        self.is_closed = False
        # False during a rebalance, when no sleeper is woken.
        self.is_settled = False
        self.failure: BaseException | None = None
        self.fetched_at = 0.0
        # By topic: the unfinished messages that retention took, and when that was last seen.
        self.expired: Counter[str] = Counter()
        self.expired_at: dict[str, float] = {}
        self._room = Room()
        self._start = start
        self._marks_of = marks_of

    def add(self, topic: str, lane: Lane) -> None:
        """Read this topic too. Do it before the worker joins its group."""
        self.lanes[topic], self._room.capacities[topic] = lane, lane.capacity
        self.expired[topic] = 0

    def new_partition(self, key: TopicPartition, commit: Commit | None, topic_id: str) -> Partition:
        lane = self.lanes[key.topic]
        return Partition(key, lane.agent, commit, topic_id, (lane.sleepers or Sleepers)())

    def has_room(self, topic: str) -> bool:
        return not self.is_closed and self._room.is_left(topic)

    def uncounted(self, topic: str) -> AbstractContextManager[None]:
        return self._room.uncounted(topic)

    def take_up(self, partition: Partition, first: int, end: int) -> None:
        """Start to fetch a partition whose messages now run from `first` to `end`."""
        lane = self.lanes[partition.key.topic]
        if partition.has_history:
            self._note_expired(partition, partition.ledger.lag(first))
        partition.ledger.finish(0, first)
        partition.take_up(end, lane.capacity(), LOOK_BACK if lane.recall else 0)
        partition.position = max(partition.position, first)

    def wanted(self) -> dict[TopicPartition, int]:
        """The partitions to fetch, each with the offset to fetch from."""
        topics = {topic for topic in self.lanes if self.has_room(topic)}
        return {
            key: partition.position
            for key, partition in self.partitions.items()
            if key.topic in topics
            and partition.state != "taking"
            and not partition.sleepers.is_full
        }

    def fetched(self, partition: Partition, records: Sequence[Message], position: int) -> None:
        """Note a fetch that ended at `position`, and start on the messages that need work."""
        topic = partition.key.topic
        recall, has_sleepers = self.lanes[topic].recall, self.lanes[topic].sleepers
        if records:
            partition.note_fetch(records[0].offset, self._marks_of(partition.agent))
        is_ordered = self.lanes[topic].is_ordered
        for record in records:
            offset = record.offset
            self._pass_over(partition, offset)
            partition.position = offset + 1
            partition.unfetched_since = record.timestamp
            # In an ordered source, a promised message keeps its place at the head of its key.
            is_awaited = not is_ordered and covers(partition.awaited, offset)
            if partition.ledger.is_finished(offset) or is_awaited:
                if recall:
                    recall(record)
            elif offset in partition.running:
                continue
            elif has_sleepers:
                partition.sleepers.take(record, partition)
            else:
                self._room.take(topic, size := len(record.value or b""))
                self._run(partition, record, size)
        self._pass_over(partition, position)
        partition.version += 1
        self.fetched_at = host.monotonic()
        if is_ordered:
            self.wake_from_memory(partition)

    def wake_from_memory(self, partition: Partition) -> dict[int, Queue]:
        """Wake the sleepers that are due. Returns those that must be fetched first."""
        due = partition.sleepers.due(partition) if self._may_wake(partition) else {}
        for offset in list(due):
            if message := partition.sleepers.in_memory(offset):
                self.wake(partition, due.pop(offset), message)
        return due

    def wake(self, partition: Partition, queue: Queue, message: Message) -> None:
        if self._may_wake(partition) and partition.sleepers.has(queue, message.offset):
            partition.sleepers.wake(queue, message.offset)
            self._room.take(message.topic, size := len(message.value or b""))
            self._run(partition, message, size)

    def forget(self, partition: Partition, gone: Mapping[int, Queue], *, first: int) -> None:
        """These sleepers are not on the topic. Those below its `first` offset have expired."""
        gone = {at: queue for at, queue in gone.items() if partition.sleepers.has(queue, at)}
        for offset, queue in gone.items():
            partition.sleepers.remove(queue, offset)
            partition.ledger.finish(offset, offset + 1)
        self._note_expired(partition, sum(offset < first for offset in gone))

    def _may_wake(self, partition: Partition) -> bool:
        is_ours = self.partitions.get(partition.key) is partition and self.is_settled
        has_room = self.lanes[partition.key.topic].is_ordered or self.has_room(partition.key.topic)
        return (
            is_ours and has_room and not self.is_closed and partition.state in ("joining", "open")
        )

    def _run(self, partition: Partition, message: Message, size: int) -> None:
        offset, topic = message.offset, message.topic
        hop, work = self._start(message, partition)

        def ended(task: asyncio.Task[bool]) -> None:
            if not task.cancelled() and task.exception():
                self.failure = task.exception()
            is_finished = not task.cancelled() and not task.exception() and task.result()
            if is_finished:
                partition.ledger.finish(offset, offset + 1)
            elif hop.has_begun:
                partition.rerun_below = max(partition.rerun_below, offset + 1)
            if offset in partition.sleepers.awake:
                partition.sleepers.ended(offset, is_finished=is_finished)
            elif not is_finished:
                partition.rewind(offset)
            partition.version += 1
            del partition.running[offset]
            hop.end()
            self._room.free(topic, size)
            self.changes.announce()
            if is_finished and self.lanes[topic].is_ordered:
                self.wake_from_memory(partition)

        task = asyncio.create_task(work)
        task.add_done_callback(ended)
        partition.running[offset] = Running(task, hop, message.timestamp)

    def count_expired(self, partition: Partition, first: int) -> None:
        """What a fetch passed over below the `first` offset was a message, and is deleted."""
        gaps, partition.passed_over = partition.passed_over, []
        self._note_expired(partition, sum(min(b, first) - min(a, first) for a, b in gaps))

    def _pass_over(self, partition: Partition, offset: int) -> None:
        """The offsets from the position up to this one hold no message."""
        if partition.position < offset:
            held = sorted(at for at in partition.running if partition.position <= at < offset)
            for start, stop in zip(
                [partition.position, *(at + 1 for at in held)], [*held, offset], strict=True
            ):
                partition.passed_over += partition.ledger.gaps(start, stop)
                partition.ledger.finish(start, stop)
        partition.position = offset

    def _note_expired(self, partition: Partition, count: int) -> None:
        if count:
            topic, index = partition.key
            self.expired[topic] += count
            self.expired_at[topic] = host.monotonic()
            log.error(
                "%d messages expired before they were read: raise the topic's retention",
                count,
                extra={"topic": topic, "partition": index},
            )
