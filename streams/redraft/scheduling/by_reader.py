"""Files wait here for a reader, by offset alone, so that the texts behind them can go on."""

from collections.abc import Callable

from redraft.broker.values import Message
from redraft.ownership.partition import Partition
from redraft.scheduling.waiting import Queue, Waiting

# How far the worker reads ahead. Each of these is fetched twice.
_MOST_WAITING = 10_000
_QUEUE: Queue = b"", False


class ByReader(Waiting):
    def __init__(self, partition: Partition, free_places: Callable[[], int]) -> None:
        super().__init__(partition)
        self._free_places = free_places

    def take(self, message: Message) -> None:
        self.add(_QUEUE, message.offset)

    def due(self) -> dict[int, Queue]:
        return dict.fromkeys(self.offsets.get(_QUEUE, ())[: max(self._free_places(), 0)], _QUEUE)

    def tenants_waiting(self) -> dict[bytes, int]:
        return {}

    def is_full(self) -> bool:
        return self.partition.waiting >= _MOST_WAITING

    def may_wait_in_place(self, offset: int) -> bool:
        return False
