"""Messages of one partition that have been fetched, and wait for their turn by offset alone."""

import bisect
from abc import ABC, abstractmethod
from array import array
from collections.abc import Iterable

from redraft.broker.values import Message
from redraft.ownership.partition import Partition

# A key or a tenant's name, and a flag that gives each name a second queue.
Queue = tuple[bytes, bool]


class Waiting(ABC):
    """A waiting message takes eight bytes in a queue. A subclass says whose turn it is."""

    def __init__(self, partition: Partition) -> None:
        self.partition = partition
        self.offsets: dict[Queue, array[int]] = {}
        # Those that have been woken, and whose hops have not ended.
        self.awake: dict[int, Queue] = {}

    @abstractmethod
    def take(self, message: Message) -> None:
        """Queue a message that has just been fetched."""

    @abstractmethod
    def due(self) -> dict[int, Queue]:
        """The messages to wake now, by offset."""

    @abstractmethod
    def tenants_waiting(self) -> dict[bytes, int]:
        """How many documents wait for each tenant."""

    def is_full(self) -> bool:
        return False

    def may_wait_in_place(self, offset: int) -> bool:
        """Whether it goes back to its queue, with no write, if its tenant has no room."""
        return True

    def in_memory(self, offset: int) -> Message | None:
        """The message, if it need not be fetched again."""
        return None

    def offer(self, message: Message) -> None:  # noqa: B027
        """It may keep this message, which was fetched on the way to another."""

    def note_receipt(self, offset: int, key: bytes | None) -> None:  # noqa: B027
        """An earlier owner wrote this message's output, with this key."""

    def wake(self, queue: Queue, offset: int) -> None:
        self.remove(queue, offset)
        self.awake[offset] = queue

    def ended(self, offset: int, blocked_by: Queue | None) -> None:
        """Its hop is over. Unless it is finished, it waits again."""
        queue = self.awake.pop(offset)
        if offset not in self.partition.finished:
            self.add(queue, offset)

    def add(self, queue: Queue, offset: int) -> None:
        if not self.has(queue, offset):
            bisect.insort(self.offsets.setdefault(queue, array("q")), offset)
            self.partition.waiting += 1

    def has(self, queue: Queue, offset: int) -> bool:
        offsets = self.offsets.get(queue, array("q"))
        at = bisect.bisect_left(offsets, offset)
        return offset in offsets[at : at + 1]

    def remove(self, queue: Queue, offset: int) -> None:
        offsets = self.offsets[queue]
        del offsets[bisect.bisect_left(offsets, offset)]
        self.partition.waiting -= 1
        if not offsets:
            del self.offsets[queue]

    def within(self, spans: Iterable[tuple[int, int]], most: int) -> dict[int, Queue]:
        found: dict[int, Queue] = {}
        for start, stop in spans:
            for queue, offsets in self.offsets.items():
                first = bisect.bisect_left(offsets, start)
                last = min(bisect.bisect_left(offsets, stop), first + most - len(found))
                found |= dict.fromkeys(offsets[first:last], queue)
            if len(found) >= most:
                break
        return found
