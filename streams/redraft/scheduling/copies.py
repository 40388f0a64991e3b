"""Drops the second copy of a job.

A hop that was written but not committed before a crash is written again, which would leave two
live copies, each paying for its own calls. Both have one origin, so they reach one partition.
Every hop raises (hop, waits), so the copy that is furthest on is never dropped for an earlier one.
An inbox's pieces are written again in the same way.
"""

from collections import OrderedDict

from redraft.broker.values import Message

# A crash also moves partitions, so a new owner first reads this many finished messages again.
LOOK_BACK = 1000
_REMEMBERED = 50_000


class Copies:
    def __init__(self) -> None:
        self._first_offsets: OrderedDict[tuple[object, ...], int] = OrderedDict()

    def first_offset(self, message: Message, *hop: object) -> int:
        """Where this hop was first seen. It is, or will be, worked on there."""
        key = (message.topic, message.partition, *hop)
        first = self._first_offsets.setdefault(key, message.offset)
        if len(self._first_offsets) > _REMEMBERED:
            self._first_offsets.popitem(last=False)
        return first
