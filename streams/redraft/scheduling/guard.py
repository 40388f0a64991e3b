"""Slows an agent down when most of its documents are given up, as they are then rarely at fault."""

from collections import Counter, deque

from redraft import host
from redraft.correction.decide import BLAMELESS_REASONS
from redraft.correction.events import Ending
from redraft.correction.review import DOUBTS

WINDOW = 100
SECONDS_BETWEEN = 1.0
_ENOUGH_OTHERS = 10


class Guard:
    def __init__(self, max_share: float) -> None:
        self._max_share = max_share
        # The latest endings: each one's tenant, and whether it gave up.
        self._endings: deque[tuple[bytes | None, bool]] = deque(maxlen=WINDOW)
        self._admitted_at = 0.0
        self.is_tripped = False
        # While it is tripped by one tenant alone, only that one is to be slowed.
        self.tenant: bytes | None = None

    def note(self, ending: Ending, tenant: bytes | None) -> None:
        """`tenant` is None if the app cannot slow one tenant alone."""
        if ending.reason in BLAMELESS_REASONS or ending.is_tombstone or ending.reviewed_by:
            return
        self._endings.append((tenant, ending.reason is not None and ending.reason not in DOUBTS))
        failures = Counter(name for name, gave_up in self._endings if gave_up)
        is_full = len(self._endings) == WINDOW
        self.is_tripped, self.tenant = is_full and failures.total() > self._max_share * WINDOW, None
        if self.is_tripped:
            [(worst, _)] = failures.most_common(1)
            others = [gave_up for name, gave_up in self._endings if name != worst]
            if len(others) < _ENOUGH_OTHERS or sum(others) <= self._max_share * len(others):
                self.tenant = worst

    def admits(self) -> bool:
        """Whether a new document may start now. If so, it is counted as started."""
        if self.is_tripped and self.tenant is None:
            if host.monotonic() - self._admitted_at < SECONDS_BETWEEN:
                return False
            self._admitted_at = host.monotonic()
        return True
