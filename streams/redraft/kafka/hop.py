"""One message's lease in a worker: when its hop may begin, run user code, and write.

After a crash these rules also find the document that caused it:

1. What the dead owner may have begun is rerun at full speed, but a commit notes each one before
   its user code runs.
2. If the worker dies again, those that were noted are suspects. Their code runs one at a time,
   with nothing else going, and a commit names the one.
3. If it dies a third time, that one is given up.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeVar

from redraft import host
from redraft.kafka.handover import covers
from redraft.kafka.marks import Marks
from redraft.kafka.partition import Partition
from redraft.model.lease import Lease, Revoked

if TYPE_CHECKING:
    from redraft.kafka.assignment import Assignment

T = TypeVar("T")


@dataclass(slots=True)
class Crowd:
    """What the hops of one worker know of each other."""

    assignment: "Assignment"
    # Whether new work could be saved and checked now.
    is_healthy: Callable[[], bool]
    call_limit: Callable[[], int]
    # How long a suspect waits for others' work to end.
    patience_seconds: float

    # Hops that have started work or are in user code, suspects aside, and those that have called.
    busy: set["Hop"] = field(default_factory=set)
    paying: set["Hop"] = field(default_factory=set)
    suspects_waiting: int = 0
    suspects_turn: asyncio.Lock = field(default_factory=asyncio.Lock)


class Hop(Lease):
    __slots__ = (
        "_crowd",
        "_depth",
        "_is_suspect",
        "_pace",
        "is_held",
        "is_writing",
        "marks",
        "offset",
        "partition",
    )

    def __init__(
        self,
        crowd: Crowd,
        partition: Partition,
        offset: int,
        pace: Callable[[], Awaitable[None]] | None,
        *,
        is_held: bool,
    ) -> None:
        super().__init__()
        self.partition = partition
        self.offset = offset
        self.is_rerun = offset < partition.rerun_below
        self.is_writing = False
        # Its message stays unfinished until its document ends, and its further hops are taken here.
        self.is_held = is_held
        # Where the outputs ended before this hop first tried to write.
        self.marks: Marks | None = None
        self._crowd = crowd
        self._pace = pace
        self._is_suspect = self.is_rerun and covers(partition.before.suspects, offset)
        # How many of its branches are in user code.
        self._depth = 0

    @property
    def has_begun(self) -> bool:
        """Whether a second run of it would repeat something."""
        return self.has_started or self.is_writing

    @property
    def is_given_back(self) -> bool:
        """Whether to leave the message as it is. The next owner awaits a hop that was promised."""
        return self.is_interrupted or (self.is_revoked and not self.has_started)

    @property
    def is_guilty(self) -> bool:
        return self.offset in self.partition.before.guilty

    def end(self) -> None:
        self._crowd.busy.discard(self)
        self._crowd.paying.discard(self)

    def outside_the_room(self) -> contextlib.AbstractContextManager[None]:
        return self._crowd.assignment.feed.uncounted(self.partition.key.topic)

    async def wait(self, waiting: Callable[[], Awaitable[T]]) -> T:
        # The head of the queue that it joins may be waiting for this very place.
        self._crowd.paying.discard(self)
        return await super().wait(waiting)

    async def pace(self) -> None:
        if self._pace and not self.has_started:
            await self._pace()

    async def may_start(self, *, is_call: bool) -> None:
        crowd = self._crowd

        def may() -> bool:
            # So that each further crash loses no more calls than may be in flight.
            is_counted = is_call and self.is_rerun and self not in crowd.paying
            if is_counted and len(crowd.paying) >= crowd.call_limit():
                return False
            # Work whose output could not be written or committed would be paid for twice.
            is_ours = self.partition.state in ("open", "orphaned")
            is_ours = is_ours or (self.is_held and self.has_started and self.may_write())
            return is_ours and crowd.is_healthy() and self._has_room()

        await crowd.assignment.changes.until(may)
        if not self._is_suspect:
            crowd.busy.add(self)
        if is_call:
            crowd.paying.add(self)

    def may_write(self) -> bool:
        is_in_contact = self._crowd.assignment.is_in_contact
        return self.partition.may_write(self.offset, is_in_contact=is_in_contact)

    async def until_may_write(self) -> None:
        assignment = self._crowd.assignment
        await assignment.changes.until(self.may_write)
        self.is_writing = True
        self.marks = self.marks or assignment.tails.marks(self.partition.agent)

    def running_code(self) -> contextlib.AbstractAsyncContextManager[None]:
        is_plain = not self.is_rerun and self.has_started
        return self.spending() if is_plain else self._watched()

    @contextlib.asynccontextmanager
    async def _watched(self) -> AsyncIterator[None]:
        async with self.spending(), self._alone() if self._is_suspect else self._among_others():
            yield

    def _stops_waiting(self) -> bool:
        # No message can save what a held one has paid for, so it goes on for as long as it may.
        return self.is_given_back if self.is_held else self.is_revoked

    def _has_room(self) -> bool:
        return not self._crowd.suspects_waiting or self._is_suspect or self in self._crowd.busy

    @contextlib.asynccontextmanager
    async def _among_others(self) -> AsyncIterator[None]:
        crowd, partition = self._crowd, self.partition
        await crowd.assignment.changes.until(self._has_room)
        crowd.busy.add(self)
        self._depth += 1
        try:
            if self.is_rerun:
                partition.in_code.add(self.offset)
                await crowd.assignment.committed(partition)
            yield
        finally:
            self._depth -= 1
            if not self._depth:
                partition.in_code.discard(self.offset)
                if not self.has_started:
                    crowd.busy.discard(self)

    @contextlib.asynccontextmanager
    async def _alone(self) -> AsyncIterator[None]:
        crowd, partition = self._crowd, self.partition
        crowd.suspects_waiting += 1
        try:
            async with crowd.suspects_turn:
                deadline = host.monotonic() + crowd.patience_seconds
                await crowd.assignment.changes.until(
                    lambda: not crowd.busy or host.monotonic() > deadline
                )
                partition.alone = self.offset
                try:
                    if not await crowd.assignment.committed(partition):
                        raise Revoked
                    yield
                finally:
                    partition.alone = None
                    crowd.assignment.commit_soon(partition)
        finally:
            crowd.suspects_waiting -= 1
