"""Whose turn it is in one partition of an ordered source: the first unfinished message of each key.

A message waits by its offset, so a key with a long line of versions holds up no other. A key with
unfinished messages is in one of three states:

    free      Its first message may be woken.
    busy      Its first message has a running hop.
    blocked   That hop found its tenant at a limit, and had started nothing.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Callable
from itertools import islice

from redraft.broker.values import Message
from redraft.budget.tenants import Tenants
from redraft.formats.offsets import covers
from redraft.ownership.partition import Partition
from redraft.scheduling.waiting import Queue, Waiting

# How far the worker reads ahead of the messages that wait.
_MOST_WAITING = 200_000
# The next few of each key stay in memory, to save a fetch.
_KEPT_FOR_A_KEY = 16
# What a message takes in memory besides its value.
_MESSAGE_BYTES = 500
_WOKEN_FOR_A_TENANT = 10


class ByKey(Waiting):
    def __init__(
        self, partition: Partition, tenants: Tenants, kept_bytes: Callable[[], int]
    ) -> None:
        """It may keep `kept_bytes()` of messages in memory."""
        super().__init__(partition)
        self._tenants = tenants
        self._kept_bytes = kept_bytes
        self._kept: dict[int, Message] = {}
        self._size = 0
        self._busy: set[Queue] = set()
        self._free: dict[Queue, None] = {}
        # By tenant's queue: the keys that wait for it.
        self._blocked: defaultdict[Queue, deque[Queue]] = defaultdict(deque)
        # The tenant of each key that was blocked, until its next hop ends.
        self._woken_for: dict[Queue, Queue] = {}
        # By key, the last offset that an earlier owner's outputs show to be finished.
        self._last_ended: dict[bytes, int] = {}

    def is_full(self) -> bool:
        return self.partition.waiting >= _MOST_WAITING

    def note_receipt(self, offset: int, key: bytes | None) -> None:
        if key is not None:
            self._last_ended[key] = max(offset, self._last_ended.get(key, 0))

    def take(self, message: Message) -> None:
        offset, queue = message.offset, _queue_of(message)
        if message.key is not None and offset < self._last_ended.get(message.key, 0):
            # A later version has ended, so this one has too, though compaction took its output.
            # To run it again would overwrite the later one.
            self.partition.finish(offset)
            return
        is_new = queue not in self.offsets and queue not in self._busy
        self.add(queue, offset)
        if is_new:
            self._free[queue] = None
        self._keep(message, must=is_new)

    def offer(self, message: Message) -> None:
        self._keep(message, must=False)

    def in_memory(self, offset: int) -> Message | None:
        return self._kept.get(offset)

    def due(self) -> dict[int, Queue]:
        partition = self.partition
        # Each tenant's keys wake a few at a time, as those before them get through.
        unstarted = Counter(self._woken_for[each] for each in self._free if each in self._woken_for)
        for offset, queue in self.awake.items() if self._blocked else ():
            if queue in self._woken_for and not partition.running[offset].has_started:
                unstarted[self._woken_for[queue]] += 1
        for tenant, queues in list(self._blocked.items()):
            if not self._tenants.is_waiting(self.partition.agent, tenant[0], correction=tenant[1]):
                for _ in range(min(len(queues), _WOKEN_FOR_A_TENANT - unstarted[tenant])):
                    self._free[queue := queues.popleft()] = None
                    self._woken_for[queue] = tenant
            if not queues:
                del self._blocked[tenant]
        due = {}
        for queue in self._candidates():
            # An earlier owner may have promised the first, and finished it since.
            while queue in self.offsets and self.offsets[queue][0] in partition.finished:
                self.remove(queue, self.offsets[queue][0])
            if queue not in self.offsets or queue in self._busy:
                del self._free[queue]
                self._woken_for.pop(queue, None)
            elif not covers(partition.awaited.offsets, first := self.offsets[queue][0]):
                due[first] = queue
        return due

    def tenants_waiting(self) -> dict[bytes, int]:
        counts: Counter[bytes] = Counter()
        for (name, _), queues in self._blocked.items():
            counts[name] += len(queues)
        return +counts

    def wake(self, queue: Queue, offset: int) -> None:
        super().wake(queue, offset)
        self._busy.add(queue)
        self._free.pop(queue, None)

    def ended(self, offset: int, blocked_by: Queue | None) -> None:
        queue = self.awake[offset]
        super().ended(offset, blocked_by)
        self._busy.remove(queue)
        self._woken_for.pop(queue, None)
        if blocked_by:
            self._blocked[blocked_by].append(queue)
        elif queue in self.offsets:
            self._free[queue] = None

    def remove(self, queue: Queue, offset: int) -> None:
        super().remove(queue, offset)
        if message := self._kept.pop(offset, None):
            self._size -= _size_of(message)

    def _candidates(self) -> list[Queue]:
        return list(self._free)

    def _keep(self, message: Message, *, must: bool) -> None:
        is_soon = message.offset in self.offsets.get(_queue_of(message), ())[:_KEPT_FOR_A_KEY]
        if (
            is_soon
            and message.offset not in self._kept
            and (must or self._size < self._kept_bytes())
        ):
            self._kept[message.offset] = message
            self._size += _size_of(message)


class BackfillByKey(ByKey):
    """For `.backfill`. Far more keys are free than may run, so only the next few are looked at."""

    def __init__(self, partition: Partition, tenants: Tenants, places: Callable[[], int]) -> None:
        super().__init__(partition, tenants, lambda: 0)
        self._places = places

    def is_full(self) -> bool:
        return super().is_full() or len(self._free) > self.partition.awaited_count

    def _candidates(self) -> list[Queue]:
        return list(islice(self._free, max(self._places(), 0) + self.partition.awaited_count))


def _queue_of(message: Message) -> Queue:
    """A message with no key gets a queue of its own."""
    return (b"%d" % message.offset, True) if message.key is None else (message.key, False)


def _size_of(message: Message) -> int:
    return _MESSAGE_BYTES + len(message.value or b"")
