"""Messages of one partition that have been fetched, and wait for their turn by offset alone."""

import bisect
from array import array
from collections.abc import Iterable
from typing import TYPE_CHECKING

from redraft.broker.values import Message

if TYPE_CHECKING:
    from redraft.kafka.partition import Partition

# A name, and whether it stands in a second line of its own under that name.
Queue = tuple[bytes, bool]


class Sleepers:
    """Each stands in a queue, and takes eight bytes. `Parked` and `Keyed` say whose turn it is.

    This one is for a partition whose messages all run as they come.
    """

    # Whether a commit must always say where to read the outputs from, to find its finished runs.
    needs_marks = False
    is_full = False

    def __init__(self) -> None:
        self.offsets: dict[Queue, array[int]] = {}
        self.count = 0
        # Those that have been woken, and whose hops have not ended.
        self.awake: dict[int, Queue] = {}

    def take(self, message: Message, partition: "Partition") -> None:
        """Note a message that has just been fetched."""

    def due(self, partition: "Partition") -> dict[int, Queue]:
        """The sleepers to wake now, by offset."""
        return {}

    def in_memory(self, offset: int) -> Message | None:
        """The message, if it need not be fetched again."""
        return None

    def offer(self, message: Message) -> None:
        """A message that was fetched on the way to another."""

    def note_receipt(self, offset: int, key: bytes | None) -> None:
        """An earlier owner wrote this message's output, with this key."""

    def tenants_waiting(self) -> dict[bytes, int]:
        """How many documents wait for each tenant."""
        return {}

    def wait_for_tenant(self, offset: int, tenant: Queue) -> bool:
        """Whether this message, whose tenant has no room, goes back to sleep with no write."""
        return False

    def wake(self, queue: Queue, offset: int) -> None:
        self.remove(queue, offset)
        self.awake[offset] = queue

    def ended(self, offset: int, *, is_finished: bool) -> None:
        queue = self.awake.pop(offset)
        if not is_finished:
            self.add(queue, offset)

    def add(self, queue: Queue, offset: int) -> None:
        offsets = self.offsets.setdefault(queue, array("q"))
        at = bisect.bisect_left(offsets, offset)
        if offset not in offsets[at : at + 1]:
            offsets.insert(at, offset)
            self.count += 1

    def has(self, queue: Queue, offset: int) -> bool:
        offsets = self.offsets.get(queue, array("q"))
        at = bisect.bisect_left(offsets, offset)
        return offset in offsets[at : at + 1]

    def remove(self, queue: Queue, offset: int) -> None:
        offsets = self.offsets[queue]
        del offsets[bisect.bisect_left(offsets, offset)]
        self.count -= 1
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
