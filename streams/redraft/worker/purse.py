"""One worker's part of a backfill: its terms, and the money that it has taken from the cap."""

import asyncio
import contextlib
import logging
from typing import TYPE_CHECKING

from redraft import host
from redraft.archive.values import ArchiveDown, Backfill, PurseSums
from redraft.engine.changes import Changes

if TYPE_CHECKING:
    from redraft.archive.archive import Archive

log = logging.getLogger(__name__)

_SYNC_SECONDS = 1
_RETRY_SECONDS = 0.2
# A purse takes enough for this many more calls, so that few calls wait for the archive.
_CALLS_AHEAD = 64
_IDLE_SECONDS = 3


class Purse:
    """It spends nothing that the archive has not first counted as its own."""

    def __init__(self, archive: "Archive", name: str) -> None:
        # None until it has been read, and if the archive has no such backfill.
        self.backfill: Backfill | None = None
        self._archive, self._name, self._holder = archive, name, host.token(8)
        # In billionths of a dollar.
        self._taken = self._spent = self._committed = self._last_price = 0
        self._open: dict[str, int] = {}
        self._needs: dict[str, int] = {}
        self._is_unpriced = False
        # Counts of its syncs with the archive, and of the tasks that wait for one.
        self._syncs_begun = self._syncs_ended = self._waiters = 0
        self._used_at = host.monotonic()
        self._changes, self._is_urgent = Changes(), asyncio.Event()
        self._running: asyncio.Task[None] | None = None

    @property
    def is_flex(self) -> bool:
        return bool(self.backfill and self.backfill.is_flex)

    @property
    def is_over(self) -> bool:
        return not self.backfill or self.backfill.is_over

    async def until_known(self, run: int) -> None:
        """Wait until `backfill` is known as of that run, which may have raised its cap."""
        is_running = self._running and not self._running.done()
        self._use()
        if not (is_running and self.backfill and self.backfill.run >= run):
            await self.next_sync(is_urgent=True)

    async def next_sync(self, *, is_urgent: bool = False) -> None:
        """Wait for a sync with the archive that begins after this call."""
        self._use()
        wanted = self._syncs_begun + 1
        if is_urgent:
            self._is_urgent.set()
        self._waiters += 1
        try:
            await self._changes.until(lambda: self._syncs_ended >= wanted)
        finally:
            self._waiters -= 1

    async def reserve(self, id: str, nanodollars: int | None) -> bool:
        if nanodollars is None and self.backfill and self.backfill.cap is not None:
            log.error("a backfill is stopped: it has --max-dollars, and needs REDRAFT_PRICES here")
            self._is_unpriced = True
            await self.next_sync(is_urgent=True)
            return False
        self._needs[id] = self._last_price = price = nanodollars or 0
        try:
            self._use()
            while not self.is_over and self._committed + price > self._taken:
                await self.next_sync(is_urgent=True)
        finally:
            del self._needs[id]
        if self.is_over:
            return False
        self._open[id], self._committed = price, self._committed + price
        return True

    def settle(self, id: str, nanodollars: int) -> None:
        if (reserved := self._open.pop(id, None)) is not None:
            self._spent += nanodollars
            self._committed += nanodollars - reserved
            self._use()

    async def close(self) -> None:
        """Give back what is left."""
        if self._running and not self._running.done():
            self._last_price = 0
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self.next_sync(is_urgent=True), _SYNC_SECONDS)
            self._running.cancel()

    def _use(self) -> None:
        self._used_at = host.monotonic()
        if not self._running or self._running.done():
            self._running = asyncio.create_task(self._run())

    async def _run(self) -> None:
        """Only this task asks the archive, so that older sums never overwrite newer ones."""
        while True:
            self._is_urgent.clear()
            began = host.monotonic()
            is_idle = began - self._used_at > _IDLE_SECONDS and not (self._open or self._waiters)
            try:
                is_short = await self._sync(0 if is_idle else _CALLS_AHEAD * self._last_price)
            except ArchiveDown:
                is_idle, is_short = False, True
            if is_idle and self._used_at < began:
                return
            await asyncio.sleep(_RETRY_SECONDS * is_short)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_SYNC_SECONDS):
                    await self._is_urgent.wait()

    async def _sync(self, ahead: int) -> bool:
        """Report what is spent, and take more. True if it got less than the next call needs."""
        from redraft.archive import backfills

        self._syncs_begun += 1
        if self._is_unpriced:
            await self._archive.do(backfills.stop, self._name)
            self._is_unpriced = False
        # Lower it first: the archive may take the rest back, and its reply may be lost.
        self._taken = max(min(self._taken, self._committed + ahead), self._committed)
        needed = max(self._needs.values(), default=0)
        sums = PurseSums(self._spent, self._committed, self._taken, needed, ahead)
        self.backfill, self._taken = await self._archive.do(
            backfills.fill_purse, self._name, self._holder, sums, host.now()
        )
        self._syncs_ended = self._syncs_begun
        self._changes.announce()
        return self._taken < sums.committed + needed
