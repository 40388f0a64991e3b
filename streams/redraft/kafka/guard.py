"""Slows an agent down when most of its documents give up, as the fault is then rarely theirs."""

import asyncio
from collections import deque

from redraft import host
from redraft.correction.decide import BLAMELESS_REASONS
from redraft.correction.events import Ending
from redraft.correction.review import DOUBTS

WINDOW = 100
_SECONDS_BETWEEN = 1.0


class Guard:
    def __init__(self, max_share: float) -> None:
        self._max_share = max_share
        self._gave_up: deque[bool] = deque(maxlen=WINDOW)
        self._turn = asyncio.Lock()
        self._last_start = 0.0
        self.is_tripped = False

    def note(self, ending: Ending) -> None:
        if ending.reason in BLAMELESS_REASONS or ending.is_tombstone or ending.reviewed_by:
            return
        self._gave_up.append(ending.reason is not None and ending.reason not in DOUBTS)
        is_full = len(self._gave_up) == WINDOW
        self.is_tripped = is_full and sum(self._gave_up) > self._max_share * WINDOW

    async def pace(self) -> None:
        """Wait for a new document's turn."""
        if self.is_tripped:
            async with self._turn:
                if self.is_tripped:
                    await asyncio.sleep(self._last_start + _SECONDS_BETWEEN - host.monotonic())
                    self._last_start = host.monotonic()
