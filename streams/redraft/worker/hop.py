"""One message's lease in a worker: when its hop may begin, run user code, and write."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from redraft import host
from redraft.budget.budget import Budget
from redraft.correction.hops import NextHop, Park
from redraft.correction.job import Job
from redraft.engine.changes import Changes
from redraft.model.lease import Doing, Kind, Lease, Revoked
from redraft.ownership.membership import Membership
from redraft.scheduling.scheduler import Scheduler, Turn, Unfinished
from redraft.worker.committer import Committer
from redraft.worker.outputs import Outputs

T = TypeVar("T")

# Added to a sleep until `not_before`, so that the job is due when the sleep ends.
OVERSLEEP_SECONDS = 0.002
# A hop is *stalled* while it waits in memory for its tenant, and *aside* while it waits for a copy.
# Either counts as at least this many bytes.
_STALLED_BYTES = 40_000
# Past this, no other ordered document of the tenant starts.
_TENANT_STALLED_BYTES = 100 * _STALLED_BYTES
# Up to this, stalled hops do not count towards their topics' room. The same goes for those aside.
_ALL_STALLED_BYTES = 256 * 2**20
# A revoked ordered hop goes on for at least this share of its time. A job that is put down waits
# out the rest, and most need only a moment to end.
_SHARE_TO_GO_ON = 1 / 6


@dataclass(slots=True)
class RunningHops:
    """What the hops of one worker share."""

    membership: Membership
    scheduler: Scheduler
    committer: Committer
    outputs: Outputs
    changes: Changes
    budget: Budget
    # Whether new work could be saved and checked now.
    is_healthy: Callable[[], bool]
    call_limit: Callable[[], int]
    # How long a call may take. A suspect waits as long for others' work to end.
    call_seconds: float

    # Hops that have started work or are in user code, except suspects.
    busy: set[Lease] = field(default_factory=set)
    # Hops that have been let through to a call, and have not waited since.
    paying: set[Lease] = field(default_factory=set)
    suspects_waiting: int = 0
    suspect_lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    # By tenant, the bytes of ordered hops that have started and then had to wait for it.
    stalled: Counter[bytes] = field(default_factory=Counter)
    # The bytes of hops that wait for a copy, outside their topic's room.
    aside_bytes: int = 0


class Hop(Lease):
    """The lease for one hop. A message then carries the job to its next hop."""

    is_ordered = is_in_place = False
    # Its tenant, while it waits for that in memory.
    waits_for: bytes | None = None
    _is_aside = False
    # Whether only its output is left to do.
    has_result = False

    def __init__(
        self, all_hops: RunningHops, turn: Turn, gates: Sequence[Callable[[], bool]]
    ) -> None:
        """Before its first call or step, it waits for each of the `gates` to let it through."""
        super().__init__()
        self.turn = turn
        self.partition = turn.partition
        self.standing = self.partition.poison.standing(turn.message.offset)
        self.is_rerun = self.standing != "new"
        self._all = all_hops
        self._gates = gates
        self._running = self.partition.running[turn.message.offset]
        # How many of its branches are in user code.
        self._depth = 0
        self.job: Job | None = None
        # When it was last known to be at work, by `host.monotonic`.
        self.moved_at = host.monotonic()

    @property
    def is_promised(self) -> bool:
        offset = self.turn.message.offset
        return self._running.has_begun and self.partition.may_write(offset, is_in_contact=False)

    @property
    def has_started(self) -> bool:
        return self._running.has_started

    def is_ours(self) -> bool:
        """Less strict than the fence: it holds through a rebalance."""
        return self.may_write() or (
            self.partition.is_assigned and self._all.membership.is_in_contact
        )

    def blocked(self, job: Job) -> Unfinished | None:
        """Why the hop should not even begin."""
        return None

    def left_in_place(self, job: Job, next_hop: NextHop) -> Unfinished | None:
        """The result if no message is to be written, so that the one at hand is run again."""
        if self.has_unsaved_work and not self.is_ordered:
            return None
        waiting, offset = self.turn.waiting, self.turn.message.offset
        if isinstance(next_hop, Park) and waiting and waiting.may_wait_in_place(offset):
            return Unfinished((self._tenant(job), next_hop.is_paid_in_part))
        return Unfinished() if self._is_given_back else None

    def revoke_within(self, seconds: float) -> None:
        """Revoke it. It has this long until it is interrupted."""
        self.revoke()

    def file_is_read(self) -> None:
        self._all.scheduler.file_is_read(self.turn)

    def end(self) -> None:
        self._all.busy.discard(self)
        self._all.paying.discard(self)
        self._all.aside_bytes -= self._size * self._is_aside

    # What the engine asks of a lease.

    def free_room(self) -> None:
        if not self._is_aside and self._all.aside_bytes + self._size <= _ALL_STALLED_BYTES:
            self._is_aside = True
            self._all.aside_bytes += self._size
            self._all.scheduler.free_room(self.turn)

    def start(self) -> None:
        self._running.has_started, self.moved_at = True, host.monotonic()

    async def keeps(self, job: Job, next_hop: NextHop) -> bool:
        return False

    async def wait(self, waiting: Callable[[], Awaitable[T]]) -> T:
        # Leave `paying` first, or hops that queue for a call could deadlock.
        self._all.paying.discard(self)
        # It may queue behind a hop that waits for a suspect, so no suspect may wait for it.
        if not (self.has_unsaved_work or self._works):
            self._all.busy.discard(self)
        return await super().wait(waiting)

    async def pace(self) -> None:
        for admits in () if self._running.has_started else self._gates:
            await self._all.changes.until(admits)

    async def may_start(self, *, is_call: bool) -> None:
        # A backfill's slow calls must not keep other hops from starting.
        hops, is_paying = self._all, is_call and not self.purse

        def may() -> bool:
            # Reruns are limited, so that another crash loses no more calls than may be in flight.
            is_counted = is_paying and self.is_rerun and self not in hops.paying
            if is_counted and len(hops.paying) >= hops.call_limit():
                return False
            # Work whose output could not be written or committed would be paid for twice.
            is_ours = self.partition.may_start() or (
                self.is_ordered and self._running.has_started and self.may_write()
            )
            return is_ours and hops.is_healthy() and self._suspects_allow()

        if not self.partition.is_within_reach(self.turn.message.offset):
            await hops.committer.committed(self.partition)
        await hops.changes.until(may)
        if not self._is_suspect:
            hops.busy.add(self)
        # Not while another branch waits: that may queue behind a hop that needs room in `paying`.
        if is_paying and len(self._waits) <= 1:
            hops.paying.add(self)

    def running_code(
        self, kind: Kind, step: str = ""
    ) -> contextlib.AbstractAsyncContextManager[None]:
        is_plain = not self.is_rerun and self._running.has_started
        return self.spending((kind, step)) if is_plain else self._tracked((kind, step))

    # What the writer asks of a fence.

    def may_write(self) -> bool:
        is_in_contact = self._all.membership.is_in_contact
        return self.partition.may_write(self.turn.message.offset, is_in_contact=is_in_contact)

    async def until_may_write(self) -> None:
        await self._all.changes.until(self.may_write)
        running = self._running
        running.is_writing = True
        running.output_offsets = running.output_offsets or self._all.outputs.ends_of(
            self.partition.agent
        )

    @property
    def _is_given_back(self) -> bool:
        """The next owner awaits a hop that has started, so only an interrupt stops such a hop."""
        return self.is_interrupted or (self.is_revoked and not self._running.has_started)

    @property
    def _size(self) -> int:
        return max(len(self.turn.message.value or b""), _STALLED_BYTES)

    @property
    def _is_suspect(self) -> bool:
        return self.standing in ("suspect", "guilty")

    def _tenant(self, job: Job) -> bytes:
        return self._all.budget.tenants.name_in(job.document.headers)

    def _suspects_allow(self) -> bool:
        """While a suspect waits to run alone, only suspects and busy hops may go on."""
        return not self._all.suspects_waiting or self._is_suspect or self in self._all.busy

    @contextlib.asynccontextmanager
    async def _tracked(self, doing: Doing) -> AsyncIterator[None]:
        """Keeps the rules of `ownership/poison.py`."""
        tracking = self._alone() if self._is_suspect else self._among_others()
        async with self.spending(), tracking, self.spending(doing):
            yield

    @contextlib.asynccontextmanager
    async def _among_others(self) -> AsyncIterator[None]:
        hops, poison, offset = self._all, self.partition.poison, self.turn.message.offset
        await hops.changes.until(self._suspects_allow)
        hops.busy.add(self)
        self._depth += 1
        try:
            if self.is_rerun:
                poison.in_code.add(offset)
                await hops.committer.committed(self.partition)
            yield
        finally:
            self._depth -= 1
            if not self._depth:
                poison.in_code.discard(offset)
                if not self._running.has_started:
                    hops.busy.discard(self)

    @contextlib.asynccontextmanager
    async def _alone(self) -> AsyncIterator[None]:
        hops, partition = self._all, self.partition
        hops.suspects_waiting += 1
        try:
            async with hops.suspect_lock:
                deadline = host.monotonic() + hops.call_seconds
                await hops.changes.until(lambda: not hops.busy or host.monotonic() > deadline)
                partition.poison.alone = self.turn.message.offset
                try:
                    # No commit can name it once its partition is lost. A promised hop goes on all
                    # the same: to stop would repeat its calls, and a crash now cuts off no other.
                    if not (await hops.committer.committed(partition) or self.may_write()):
                        self.interrupt()
                        raise Revoked
                    yield
                finally:
                    partition.poison.alone = None
                    partition.needs_commit()
                    hops.committer.hurry()
        finally:
            hops.suspects_waiting -= 1


class OrderedHop(Hop):
    """Takes every hop of its document. On `.retry`, a later version could overtake it.

    Until it has started, it has run only what is safe to run again. Once revoked, it goes on while
    it has time for a call. Then, if there is a store, its job is put down there for the next owner.
    """

    is_ordered = is_in_place = True
    # Its tenant, once it has had to wait for that after it started.
    _stalled_for: bytes | None = None
    _is_short_of_time = False
    # Stores its job, and says whether it did. It is set if there is a store.
    put_down: Callable[[Job], Awaitable[bool]] | None = None

    def blocked(self, job: Job) -> Unfinished | None:
        tenant = self._tenant(job)
        return Unfinished((tenant, False)) if self._tenant_is_blocked(tenant) else None

    def left_in_place(self, job: Job, next_hop: NextHop) -> Unfinished | None:
        return super().left_in_place(job, next_hop) or Unfinished()

    def revoke_within(self, seconds: float) -> None:
        def wind_down() -> None:
            self._is_short_of_time = True
            self.revoke()

        self.revoke()
        if self.has_started and self.put_down:
            spare = max(seconds - self._all.call_seconds, seconds * _SHARE_TO_GO_ON)
            asyncio.get_running_loop().call_later(spare, wind_down)

    def end(self) -> None:
        super().end()
        if self._stalled_for is not None:
            self._all.stalled -= Counter({self._stalled_for: self._size})

    async def keeps(self, job: Job, next_hop: NextHop) -> bool:
        if isinstance(next_hop, Park):
            # One that has not started waits by its offset. A file is too costly to read again.
            if not (self._running.has_started or job.is_file):
                return False
            if self._stalled_for is None:
                # It may wait for a month, and other tenants' documents need the room.
                self._stalled_for = self._tenant(job)
                self._all.stalled[self._stalled_for] += self._size
                is_within_limit = self._all.stalled.total() < _ALL_STALLED_BYTES
                self._all.scheduler.free_room(self.turn, with_bytes=is_within_limit)
        self.has_unsaved_work = False
        while True:
            with contextlib.suppress(Revoked):
                await self.wait(lambda: self._until_due(job, next_hop))
                return True
            is_put_down = self.has_started and self.put_down and await self.put_down(job)
            if is_put_down or self._is_given_back:
                return False
            self._is_short_of_time = False

    async def _until_due(self, job: Job, next_hop: NextHop) -> None:
        if isinstance(next_hop, Park):
            agent, tenant = self.partition.agent, self._tenant(job)
            self.waits_for = tenant
            await self._all.budget.tenants.until_room(
                agent, tenant, correction=next_hop.is_paid_in_part
            )
            self.waits_for = None
        await _sleep_until_due(job)

    def _tenant_is_blocked(self, tenant: bytes) -> bool:
        tenants = self._all.budget.tenants
        is_waiting = tenants.is_waiting(self.partition.agent, tenant, correction=False)
        return is_waiting or self._all.stalled[tenant] >= _TENANT_STALLED_BYTES

    def _stops_waiting(self) -> bool:
        return self._is_given_back or (self._is_short_of_time and not self.has_result)


class BackfillHop(Hop):
    """It takes every hop of its document, and the archive saves the job between them.

    On `.retry` the job would take the room of a live document's correction.
    """

    # Saves the job. It is set before the first hop.
    save: Callable[[NextHop], Awaitable[None]]

    def blocked(self, job: Job) -> Unfinished | None:
        tenant, tenants = self._tenant(job), self._all.budget.spare_tenants
        is_waiting = tenants.is_waiting(self.partition.agent, tenant, correction=False)
        return Unfinished((tenant, False)) if is_waiting and not job.hop else None

    def left_in_place(self, job: Job, next_hop: NextHop) -> Unfinished | None:
        if self.has_no_money:
            return None
        is_parked = isinstance(next_hop, Park)
        return Unfinished((self._tenant(job), job.is_paid_in_part) if is_parked else None)

    async def keeps(self, job: Job, next_hop: NextHop) -> bool:
        await self.save(next_hop)
        if self.has_no_money or isinstance(next_hop, Park):
            return False
        await self.wait(lambda: _sleep_until_due(job))
        return True


async def _sleep_until_due(job: Job) -> None:
    await asyncio.sleep(max(job.not_before - host.now() + OVERSLEEP_SECONDS, 0))
