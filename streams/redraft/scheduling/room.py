"""How much of each topic a worker may hold in memory. A *place* is room for one message."""

from collections import Counter
from collections.abc import Callable

from redraft.correction.intake import MAX_HELD_BYTES

# Shared out evenly, beyond the common room, so that one stalled topic never stops another.
_RESERVED_BYTES = MAX_HELD_BYTES // 4
# Shared out among the backfills, which take none of the common room.
_BACKFILL_BYTES = MAX_HELD_BYTES // 2


class Room:
    def __init__(self) -> None:
        # How many of each topic's messages may be held at once.
        self.capacities: dict[str, Callable[[], int]] = {}
        self.backfills: set[str] = set()
        self._counts: Counter[str] = Counter()
        self._bytes: Counter[str] = Counter()
        self._all_bytes = 0

    def has_room(self, topic: str) -> bool:
        if self.free_places(topic) <= 0:
            return False
        if topic in self.backfills:
            return self._bytes[topic] < _BACKFILL_BYTES / len(self.backfills)
        own = _RESERVED_BYTES / len(self.capacities)
        return self._all_bytes < MAX_HELD_BYTES or self._bytes[topic] < own

    def free_places(self, topic: str) -> int:
        return self.capacities[topic]() - self._counts[topic]

    def take(self, topic: str, size: int) -> None:
        self._counts[topic] += 1
        self._bytes[topic] += size
        self._all_bytes += size * (topic not in self.backfills)

    def free(self, topic: str, count: int, size: int) -> None:
        self._counts[topic] -= count
        self._bytes[topic] -= size
        self._all_bytes -= size * (topic not in self.backfills)
