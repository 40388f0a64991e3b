"""Slows an agent down when most of its documents give up, as the fault is then rarely theirs."""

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
        self._admitted_at = 0.0
        self.is_tripped = False

    def note(self, ending: Ending) -> None:
        if ending.reason in BLAMELESS_REASONS or ending.is_tombstone or ending.reviewed_by:
            return
        self._gave_up.append(ending.reason is not None and ending.reason not in DOUBTS)
        is_full = len(self._gave_up) == WINDOW
        self.is_tripped = is_full and sum(self._gave_up) > self._max_share * WINDOW

    def admits(self) -> bool:
        """Whether a new document may start now. If so, it is counted as started."""
        if self.is_tripped:
            if host.monotonic() - self._admitted_at < _SECONDS_BETWEEN:
                return False
            self._admitted_at = host.monotonic()
        return True
