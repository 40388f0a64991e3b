"""Tells a server that queues calls from one that is only slow, as a reasoning model is."""

import math
import statistics

# Changes smaller than these are taken for chance.
_LOAD_CHANGE = 0.1
_SLOWER = 1.3


class Rounds:
    """Compares each round of calls with the last. If a server queues, more calls take longer."""

    def __init__(self) -> None:
        self.server_queues = False
        # The most calls in flight in this round.
        self.peak = 0
        self._began = -math.inf
        self._seconds: list[float] = []
        self._last: tuple[float, float] | None = None

    def add(self, started: float, seconds: float, limit: float, now: float) -> float | None:
        """Note a call. If that ends the round, its calls' mean time."""
        if started < self._began:
            return None
        self._seconds.append(max(seconds, 1e-6))
        load = max(min(self.peak, int(limit)), 1)
        if len(self._seconds) < load / 2:
            return None
        mean = statistics.fmean(self._seconds)
        if self._last is None:
            # The first calls to reach a queue do not wait in it.
            self.server_queues = min(self._seconds) < mean / 2
        elif abs(change := math.log(load / self._last[0])) > _LOAD_CHANGE:
            self.server_queues = math.log(mean / self._last[1]) / change > 0.5
        elif mean > _SLOWER * self._last[1]:
            self.server_queues = True
        elif load == 1:
            self.server_queues = False  # One call waits for no other, so it may try a second.
        self._last, self._began, self._seconds, self.peak = (load, mean), now, [], 0
        return mean
