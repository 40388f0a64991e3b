"""How many calls one server may have in flight, learnt from how the calls go."""

import asyncio
import resource
from collections import deque

from redraft import host
from redraft.model.rounds import Rounds
from redraft_validators import SetupError

_START = 8
_DEFAULT_CEILING = 5000
_SPARE_FILES = 200
# A call within this share of the time-out leaves room to double.
_QUICK = 0.25
# Slow calls cost much when they time out, so a limit that was too high is avoided for this many
# rounds. The count doubles each time that such a limit fails again.
_WARY_ROUNDS = 20
_MOST_WARY_ROUNDS = 160
# The share of the limit that spare calls (a backfill's) leave free, so that others seldom wait.
_HEADROOM = 0.2


class Slots:
    """Grows with each round of good calls, and halves on a 429 or a time-out.

    A server that queues calls shows it by slowness alone. Its calls are held to half the time-out,
    since beyond that they would be paid for and lost.
    """

    def __init__(self, fixed_ceiling: int | None, ceiling: int, least: int = 1) -> None:
        self._ceiling, self._least = ceiling, min(least, ceiling)
        self.limit = float(fixed_ceiling or min(max(_START, least), ceiling))
        self.in_flight = 0
        # Whether the server, by its slowness, is what keeps the limit from growing.
        self.is_slow = False
        # First tries, corrections, and spare calls.
        self._waiting: tuple[deque[asyncio.Future[None]], ...] = (deque(), deque(), deque())
        self._shrunk_at = -float("inf")
        self._half_full_at = self._overloaded_at = -float("inf")
        self._overloaded_limit = 0.0
        self._wary_rounds = _WARY_ROUNDS
        self._rounds = Rounds()

    async def acquire(self, *, correction: bool, is_spare: bool = False) -> None:
        """Corrections, which are paid for in part, go first. Spare calls go last."""
        if self._has_room(is_spare):
            self._occupy()
            return
        turn = asyncio.get_running_loop().create_future()
        self._waiting[2 if is_spare else correction].append(turn)
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():
                self.release()
            raise

    def release(self) -> None:
        self.in_flight -= 1
        self._admit()

    def _has_room(self, is_spare: bool) -> bool:
        return self.in_flight + 1 <= max(self.limit * (1 - _HEADROOM * is_spare), 1)

    def _admit(self) -> None:
        first_tries, corrections, spare = self._waiting
        for queue in (corrections, first_tries, spare):
            while queue and self._has_room(queue is spare):
                if not (turn := queue.popleft()).done():
                    self._occupy()
                    turn.set_result(None)

    def succeeded(self, started: float, timeout_seconds: float) -> None:
        now = host.monotonic()
        seconds = now - started
        is_used = self._half_full_at >= started - seconds
        if seconds < timeout_seconds * _QUICK and is_used and not self.is_slow:
            calm = now - self._shrunk_at > max(5, 4 * seconds)
            self._grow(1 if calm else 1 / self.limit)
        if mean := self._rounds.add(started, seconds, self.limit, now):
            share = mean / timeout_seconds
            self.is_slow = self._rounds.server_queues and share > 0.5
            if self.is_slow:
                self._shrink(started, 0.8)
            elif share >= _QUICK and is_used:
                # Even if the server now begins to queue, its calls should end within the time-out.
                factor = 1.2 if self._rounds.server_queues else min(max(0.95 / share, 1.2), 2)
                is_wary = now - self._overloaded_at < self._wary_rounds * mean
                most = 0.8 * self._overloaded_limit if is_wary else self._ceiling
                self._grow(max(min(max(self.limit * factor, self.limit + 1), most) - self.limit, 0))

    def overloaded(self, started: float) -> None:
        if started >= self._shrunk_at:
            is_again = self._overloaded_limit / 2 < self.limit < self._overloaded_limit * 2
            self._wary_rounds = (
                min(2 * self._wary_rounds, _MOST_WARY_ROUNDS) if is_again else _WARY_ROUNDS
            )
            self._overloaded_at, self._overloaded_limit = host.monotonic(), self.limit
        self._shrink(started, 0.5)

    def make_room(self, calls: int) -> None:
        """Raise the limit for `calls` more, which this server is known to bear."""
        self._grow(max(self.in_flight + calls + _START - self.limit, 0))
        self._admit()

    def restart(self) -> None:
        """After an outage, start small again rather than send the whole backlog at once."""
        if not self.in_flight:
            self.limit = min(self.limit, max(_START, self._least))

    def _occupy(self) -> None:
        self.in_flight += 1
        self._rounds.peak = max(self._rounds.peak, self.in_flight)
        if self.in_flight >= self.limit / 2:
            self._half_full_at = host.monotonic()

    def _grow(self, by: float) -> None:
        self.limit = min(self.limit + by, self._ceiling)

    def _shrink(self, started: float, factor: float) -> None:
        # Calls that were in flight together count as one signal.
        if started >= self._shrunk_at:
            self.limit = max(self._least, self.limit * factor)
            self._shrunk_at = host.monotonic()


def ceiling(wanted: int | None) -> int:
    """The most calls in flight, each of which takes a file. Raises the soft limit to fit."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    needed = (wanted or _DEFAULT_CEILING) + _SPARE_FILES
    allowed = needed if hard == resource.RLIM_INFINITY else min(needed, hard)
    if wanted and allowed < needed:
        raise SetupError(
            f"REDRAFT_MAX_IN_FLIGHT={wanted} needs {needed} open files and the limit is {hard}: "
            f"raise it with `ulimit -n {needed}`, or lower the setting"
        )
    if soft != resource.RLIM_INFINITY and soft < allowed:
        resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
    return max(allowed - _SPARE_FILES, 1)
