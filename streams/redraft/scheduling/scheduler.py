"""What to fetch, which fetched messages to run now, and what follows when a hop ends."""

import functools
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from redraft import host
from redraft.broker.values import Batch, Commit, Message, TopicPartition
from redraft.budget.tenants import Tenants
from redraft.correction.intake import MAX_HELD_BYTES
from redraft.formats import queued
from redraft.formats.offsets import covers
from redraft.formats.output_offsets import OutputOffsets
from redraft.ownership.membership import Membership
from redraft.ownership.partition import Order, Partition, Running
from redraft.scheduling.by_key import BackfillByKey, ByKey
from redraft.scheduling.by_reader import ByReader
from redraft.scheduling.by_tenant import ByTenant
from redraft.scheduling.copies import LOOK_BACK
from redraft.scheduling.room import Room
from redraft.scheduling.waiting import Queue, Waiting

# How many of a topic's files may be in memory, being read or next in line.
_MOST_READING = 12


@dataclass(frozen=True, slots=True)
class Lane:
    """How one topic is read."""

    agent: str
    # How many of its messages may be held at once.
    capacity: Callable[[], int]
    order: Order = "as they come"
    # If set, it says which messages are second copies. So it must see finished ones too.
    is_copy: Callable[[Message], bool] | None = None
    # If set, it says where a partition with no commit starts, given its index and its topic's id.
    start: Callable[[int, str], Commit | None] | None = None
    # If set, it says which messages need one of the reading processes.
    is_file: Callable[[Message], bool] | None = None


@dataclass(slots=True)
class Turn:
    """A message that is to run now. Give it back to `Scheduler.ended`."""

    partition: Partition
    message: Message
    # Where it waited, if it did.
    waiting: Waiting | None = None
    # Which limits it still counts towards: its topic's messages, bytes, and files being read.
    has_place: bool = True
    size: int = 0
    is_reading: bool = False


@dataclass(frozen=True, slots=True)
class Finished:
    """The broker has confirmed the message's output, or it needs none."""


@dataclass(frozen=True, slots=True)
class Unfinished:
    """The message stays as it is, and is run again later, by this worker or another."""

    # The tenant's queue, if that is what it waits for.
    blocked_by: Queue | None = None


TurnResult = Finished | Unfinished


class Scheduler:
    def __init__(
        self,
        membership: Membership,
        tenants: Tenants,
        on_expired: Callable[[TopicPartition, int], None],
        spare_tenants: Tenants | None = None,
    ) -> None:
        """`on_expired` is told of unfinished messages that retention has deleted."""
        self.lanes: dict[str, Lane] = {}
        # For each assigned partition whose messages may have to wait for their turn.
        self.waiting: dict[Partition, Waiting] = {}
        # Offsets that a fetch passed over. Retention may have deleted their messages.
        self.passed_over: dict[Partition, list[tuple[int, int]]] = {}
        self._membership = membership
        self._tenants, self._spare_tenants = tenants, spare_tenants or tenants
        self._on_expired = on_expired
        self._room = Room()
        self._reading: Counter[str] = Counter()

    def add(self, topic: str, lane: Lane) -> None:
        """Read this topic too. Do it before the worker joins its group."""
        self.lanes[topic], self._room.capacities[topic] = lane, lane.capacity
        self._room.backfills.update([topic] if lane.order == "backfill" else [])

    def topics_of(self, agent: str) -> list[str]:
        return [topic for topic, lane in self.lanes.items() if lane.agent == agent]

    def has_room(self, topic: str) -> bool:
        return not self._membership.is_stopping and self._room.has_room(topic)

    # Partitions come and go.

    def new_partition(self, key: TopicPartition, commit: Commit | None, topic_id: str) -> Partition:
        lane = self.lanes[key.topic]
        partition = Partition(key, lane.agent, lane.order, commit, topic_id)
        if lane.order == "by key":
            self.waiting[partition] = ByKey(partition, self._tenants, self._bytes_per_partition)
        elif lane.order == "backfill":
            places = functools.partial(self._room.free_places, key.topic)
            self.waiting[partition] = BackfillByKey(partition, self._spare_tenants, places)
        elif lane.order == "by tenant":
            self.waiting[partition] = ByTenant(partition, self._tenants)
        elif lane.is_file:
            self.waiting[partition] = ByReader(partition, lambda: self._free_readers(key.topic))
        return partition

    def recovered(self, partition: Partition, first: int, end: int) -> None:
        """Start to fetch a partition whose messages now run from `first` to `end`."""
        lane = self.lanes[partition.key.topic]
        if partition.has_history:
            self._on_expired(partition.key, partition.finished.lag(first))
        partition.recover(first, end, lane.capacity(), LOOK_BACK if lane.is_copy else 0)

    def drop(self, partition: Partition) -> None:
        self.waiting.pop(partition, None)
        self.passed_over.pop(partition, None)

    # Messages come and go.

    def wanted(self) -> dict[TopicPartition, int]:
        """The partitions to fetch, each with the offset to fetch from."""
        topics = {topic for topic in self.lanes if self.has_room(topic)}
        full = {each for each, waiting in self.waiting.items() if waiting.is_full()}
        return {
            key: each.position
            for key, each in self._membership.partitions.items()
            if key.topic in topics and each.state != "recovering" and each not in full
        }

    def fetched(
        self, partition: Partition, batch: Batch, outputs: OutputOffsets | None
    ) -> list[Turn]:
        """`outputs` is where the agent's output topics ended a moment ago."""
        is_copy, waiting = self.lanes[partition.key.topic].is_copy, self.waiting.get(partition)
        # In an ordered source, a promised message keeps its place at the head of its key.
        awaited = () if partition.is_keyed else partition.awaited.offsets
        turns = []
        if batch.messages:
            partition.fetched_at = round(host.now(), 3)
            partition.note_fetch(batch.messages[0].offset, outputs)
        for message in batch.messages:
            self._pass_over(partition, offset := message.offset)
            partition.position, partition.unfetched_since = offset + 1, message.timestamp
            if offset in partition.finished or covers(awaited, offset):
                if is_copy:
                    is_copy(message)
                if offset not in partition.finished:
                    partition.note_waiting(offset, message.timestamp)
            elif offset in partition.running:
                continue
            elif waiting and is_copy and is_copy(message):
                # It may wait for longer than its first copy is remembered.
                partition.finish(offset)
            elif waiting and self._must_wait(partition, message):
                partition.note_waiting(offset, message.timestamp)
                waiting.take(message)
            else:
                turns.append(self._start(partition, message))
        if batch.end > batch.start:
            self._pass_over(partition, batch.end)
            partition.needs_commit()
            turns += self._next_of_each_key(partition)
        if batch.is_at_end:
            # The broker holds no more, so whatever comes next is no older than this moment.
            partition.unfetched_since = host.now()
        return turns

    def due(self, waiting: Waiting) -> tuple[list[Turn], dict[int, Queue]]:
        """The waiting messages whose turn it is: those at hand, and those to fetch and `wake`."""
        due, turns = waiting.due() if self._may_wake(waiting.partition) else {}, []
        for offset in list(due):
            if message := waiting.in_memory(offset):
                turns += self.wake(waiting, due.pop(offset), message)
        return turns, due

    def wake(self, waiting: Waiting, queue: Queue, message: Message) -> list[Turn]:
        if not (self._may_wake(waiting.partition) and waiting.has(queue, message.offset)):
            return []
        if isinstance(waiting, ByReader) and self._free_readers(message.topic) <= 0:
            return []
        waiting.wake(queue, message.offset)
        return [self._start(waiting.partition, message, waiting)]

    def file_is_read(self, turn: Turn) -> None:
        self._reading[turn.message.topic] -= turn.is_reading
        turn.is_reading = False

    def free_room(self, turn: Turn, *, with_bytes: bool = True) -> None:
        """From now on, the message does not count towards its topic's room."""
        size = turn.size if with_bytes else 0
        self._room.free(turn.message.topic, turn.has_place, size)
        turn.has_place, turn.size = False, turn.size - size

    def ended(self, turn: Turn, result: TurnResult) -> list[Turn]:
        partition, offset = turn.partition, turn.message.offset
        running = partition.running[offset]
        blocked_by: Queue | None = None
        match result:
            case Finished():
                partition.finish(offset)
            case Unfinished(blocked_by):
                partition.needs_commit()
                if running.has_begun:
                    partition.poison.may_have_begun(below=offset + 1)
                if not turn.waiting:
                    partition.rewind(offset)
        del partition.running[offset]
        if turn.waiting:
            turn.waiting.ended(offset, blocked_by)
        self.free_room(turn)
        self.file_is_read(turn)
        return self._next_of_each_key(partition) if isinstance(result, Finished) else []

    # Retention and compaction delete messages.

    def forget(self, waiting: Waiting, gone: Mapping[int, Queue], *, first: int) -> None:
        """These messages are not on the topic. Those below its `first` offset have expired."""
        gone = {at: queue for at, queue in gone.items() if waiting.has(queue, at)}
        for offset, queue in gone.items():
            waiting.remove(queue, offset)
            waiting.partition.finish(offset)
        self._on_expired(waiting.partition.key, sum(offset < first for offset in gone))

    def count_expired(self, partition: Partition, first: int) -> None:
        """Count as expired the offsets below `first` that a fetch passed over."""
        gaps = self.passed_over.pop(partition, ())
        self._on_expired(partition.key, sum(min(b, first) - min(a, first) for a, b in gaps))

    def _pass_over(self, partition: Partition, offset: int) -> None:
        """The offsets from the position up to this one hold no message."""
        if partition.position < offset:
            held = sorted(at for at in partition.running if partition.position <= at < offset)
            starts = [partition.position, *(at + 1 for at in held)]
            for start, stop in zip(starts, [*held, offset], strict=True):
                if gaps := partition.finished.gaps(start, stop):
                    self.passed_over.setdefault(partition, []).extend(gaps)
                    partition.finished.add(start, stop)
        partition.position = offset

    def _start(
        self, partition: Partition, message: Message, waiting: Waiting | None = None
    ) -> Turn:
        size = queued.size_of(message) if partition.is_backfill else len(message.value or b"")
        self._room.take(message.topic, size)
        self._reading[message.topic] += (is_reading := self._is_file(message))
        partition.running[message.offset] = Running(message.timestamp)
        return Turn(partition, message, waiting, size=size, is_reading=is_reading)

    def _must_wait(self, partition: Partition, message: Message) -> bool:
        if partition.order != "as they come":
            return True
        is_busy = partition.waiting or self._free_readers(message.topic) <= 0
        return bool(is_busy) and self._is_file(message)

    def _is_file(self, message: Message) -> bool:
        is_file = self.lanes[message.topic].is_file
        return is_file is not None and is_file(message)

    def _free_readers(self, topic: str) -> int:
        return _MOST_READING - self._reading[topic]

    def _next_of_each_key(self, partition: Partition) -> list[Turn]:
        waiting = self.waiting.get(partition)
        return self.due(waiting)[0] if waiting and partition.is_keyed else []

    def _may_wake(self, partition: Partition) -> bool:
        # An ordered source's room limits its fetching only.
        has_room = partition.order == "by key" or self.has_room(partition.key.topic)
        is_working = self._membership.is_settled and not self._membership.is_stopping
        return is_working and partition.is_active and has_room

    def _bytes_per_partition(self) -> int:
        return MAX_HELD_BYTES // max(len(self._membership.partitions), 1)
