"""Lets a driver take a hop back. `revoke` ends its waits, and `interrupt` ends its work too."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, Literal, Protocol, TypeVar

from redraft import host
from redraft.budget.bucket import Purse
from redraft.correction.events import Try
from redraft.correction.hops import NextHop
from redraft.correction.job import Job
from redraft.correction.prompt import Clearance

T = TypeVar("T")
S = TypeVar("S")

Kind = Literal[
    "call", "copy", "step", "checks", "prompt", "handlers", "load", "decode", "file", "store"
]
# What a hop is at work on, and for which step.
Doing = tuple[Kind, str]


class Revoked(Exception):
    """The lease was revoked during a wait, or interrupted during work."""


class Saves(Protocol):
    """Somewhere to keep a long document's parts between two messages."""

    async def put(self, key: str, tried: Try) -> None: ...
    async def recall(self, job: Job, texts: Mapping[str, Sequence[str]]) -> None: ...


class Lease:
    """One hop's right to work. This class serves a run without Kafka, and the worker extends it."""

    __slots__ = (
        "_waits",
        "_works",
        "has_no_money",
        "has_unsaved_work",
        "is_interrupted",
        "is_rerun",
        "is_revoked",
        "original",
        "purse",
        "saves",
    )

    # Whether a job's hops follow each other here, with no message between them.
    is_in_place = True

    def __init__(self) -> None:
        # Whether the job now holds something that was paid for or done, and that no message saves.
        self.has_unsaved_work = False
        # Whether a worker that then died or stopped may have begun this very hop.
        self.is_rerun = False
        self.is_revoked = self.is_interrupted = False
        self.saves: Saves | None = None
        # Set for a backfill's job, whose calls take only the budget and slots that others leave.
        self.purse: Purse | None = None
        # Whether the purse has refused a call.
        self.has_no_money = False
        # Returns the archive's `Original` of the document. Without it, one is made from the job.
        self.original: Callable[[], Any] | None = None
        self._waits: set[_Revocable] = set()
        self._works: set[_Revocable] = set()

    @property
    def doing(self) -> list[tuple[Doing, float]]:
        """The calls and the code that run now, each with when it began."""
        return [(each.doing, each.began_at) for each in self._works if each.doing]

    async def pace(self) -> None:
        """Waits before anything is reserved."""

    async def may_start(self, *, is_call: bool) -> None:
        """Waits at the last moment before a call or a step starts."""

    async def cleared(self, clearance: Clearance | None, *, is_call: bool) -> None:
        """Wait for `may_start` and `clearance`. After either has waited, ask the other again."""
        await self.may_start(is_call=is_call)
        while clearance and not await clearance():
            await self.may_start(is_call=is_call)

    def free_room(self) -> None:
        """Free the hop's room in memory before it waits for a copy, whose next hop may need it."""

    def start(self) -> None:
        """A call or a step with an effect starts."""

    async def keeps(self, job: Job, next_hop: NextHop) -> bool:
        """Whether the job's next hop is taken here. If so, it returns once that is due."""
        await asyncio.sleep(job.not_before - host.now())
        return True

    async def wait(self, waiting: Callable[[], Awaitable[T]]) -> T:
        """Await `waiting()`, but raise `Revoked` on `revoke`."""
        async with _Revocable(self._stops_waiting, self._waits):
            return await waiting()

    async def wait_unless(
        self, waiting: Callable[[], Awaitable[T]], why_stop: Callable[[], S | None], seconds: float
    ) -> T | S:
        """As `wait`. It asks `why_stop` every `seconds`, and returns the first reason to stop."""
        loop, reason = asyncio.get_running_loop(), None
        timer: asyncio.TimerHandle

        def look() -> None:
            nonlocal reason, timer
            if reason := why_stop():
                limit.reschedule(0)
            else:
                timer = loop.call_later(seconds, look)

        timer = loop.call_later(seconds, look)
        try:
            async with asyncio.timeout(None) as limit:
                return await self.wait(waiting)
        except TimeoutError:
            if reason is None:
                raise
            return reason
        finally:
            timer.cancel()

    def spending(self, doing: Doing | None = None) -> AbstractAsyncContextManager[None]:
        """A block that raises `Revoked` on `interrupt`."""
        return _Revocable(lambda: self.is_interrupted, self._works, doing)

    def finishing(self, doing: Doing) -> AbstractAsyncContextManager[None]:
        """A block that goes on after `interrupt`, until the hop is cancelled."""
        return _Revocable(lambda: False, self._works, doing)

    def running_code(self, kind: Kind, step: str = "") -> AbstractAsyncContextManager[None]:
        """As `spending`, for a block that runs the user's code."""
        return self.spending((kind, step))

    def revoke(self) -> None:
        self.is_revoked = True
        _expire(self._waits)

    def interrupt(self) -> None:
        self.is_interrupted = True
        self.revoke()
        _expire(self._works)

    def _stops_waiting(self) -> bool:
        return self.is_revoked


class _Revocable:
    """A block that raises `Revoked` once `is_over`. A class, since a generator costs more CPU."""

    __slots__ = ("_blocks", "began_at", "doing", "is_over", "limit")

    def __init__(
        self, is_over: Callable[[], bool], blocks: set["_Revocable"], doing: Doing | None = None
    ) -> None:
        self.doing = doing
        self.began_at = host.monotonic()
        self.limit = asyncio.Timeout(None)
        self.is_over = is_over
        self._blocks = blocks

    async def __aenter__(self) -> None:
        if self.is_over():
            raise Revoked
        await self.limit.__aenter__()
        self._blocks.add(self)

    async def __aexit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        self._blocks.remove(self)
        try:
            await self.limit.__aexit__(kind, error, traceback)
        except TimeoutError:
            # Only `_expire` ends a limit, and only once the block is over.
            raise Revoked from None
        if isinstance(error, TimeoutError) and self.is_over():
            raise Revoked from None


def _expire(blocks: set[_Revocable]) -> None:
    for block in blocks:
        if block.is_over() and not block.limit.expired():
            block.limit.reschedule(0)
