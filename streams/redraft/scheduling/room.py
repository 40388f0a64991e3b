"""How much of each topic a worker may hold in memory."""

from collections import Counter
from collections.abc import Callable

from redraft.correction.intake import MAX_HELD_BYTES

# Shared out evenly, beyond the common room, so that one stalled topic never stops another.
_RESERVED_BYTES = MAX_HELD_BYTES // 4


class Room:
    def __init__(self) -> None:
        # How many of each topic's messages may be held at once.
        self.capacities: dict[str, Callable[[], int]] = {}
        self._counts: Counter[str] = Counter()
        self._bytes: Counter[str] = Counter()
        self._all_bytes = 0

    def is_left(self, topic: str) -> bool:
        return self._counts[topic] < self.capacities[topic]() and (
            self._all_bytes < MAX_HELD_BYTES
            or self._bytes[topic] < _RESERVED_BYTES / len(self.capacities)
        )

    def take(self, topic: str, size: int) -> None:
        self._counts[topic] += 1
        self._bytes[topic] += size
        self._all_bytes += size

    def free(self, topic: str, count: int, size: int) -> None:
        self._counts[topic] -= count
        self._bytes[topic] -= size
        self._all_bytes -= size
