"""Which tenant a document belongs to, and which tenants wait at their limits."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass

from redraft import host
from redraft.budget.bucket import CAPS, RATES, BucketDown, Limits, Refusal, Reservation, Tenant

Ask = Callable[[Sequence[Reservation]], Awaitable[list[Refusal | None]]]

# Refunds by other workers come unannounced. They come soon after a refusal, or not at all.
_FIRST_LOOK_SECONDS = 0.5
_LONGEST_LOOK_SECONDS = 10
_BATCH = 200


@dataclass(slots=True)
class _Wait:
    refused: Reservation
    since: float
    look_at: float = 0
    # The cap that has no room. None for a rate.
    cap: str | None = None


class Tenants:
    """Polls the bucket for each tenant that was refused, so that its documents need not."""

    def __init__(self, header: str | None, limits: Mapping[bytes, Limits], ask: Ask) -> None:
        self._header = header
        self._limits = limits
        self._ask = ask
        # By the tenant's name, and whether it is its corrections that wait.
        self._waits: dict[tuple[bytes, bool], _Wait] = {}
        # By the agent and the tenant's name.
        self._paused_until: dict[tuple[str, bytes], float] = {}
        self._changed = asyncio.Event()
        self._made_room = asyncio.Event()
        self._looking: asyncio.Task[None] | None = None

    @property
    def are_limited(self) -> bool:
        return any(self._limits.values())

    @property
    def listed(self) -> list[Tenant]:
        return [Tenant(name, limits) for name, limits in self._limits.items()]

    def name_in(self, headers: Mapping[str, bytes]) -> bytes:
        """Documents without the header are one tenant together, so that none escapes a limit."""
        return headers.get(self._header or "", b"")

    def of(self, headers: Mapping[str, bytes]) -> Tenant | None:
        """The document's tenant, if it has limits."""
        name = self.name_in(headers)
        limits = self._limits.get(name, self._limits.get(b"*"))
        return Tenant(name, limits) if limits else None

    def is_waiting(self, agent: str, name: bytes, *, correction: bool) -> bool:
        is_paused = not correction and self._paused_until.get((agent, name), 0) > host.monotonic()
        return is_paused or (name, correction) in self._waits

    def limit_of(self, agent: str, name: bytes) -> tuple[str, int]:
        """The limit that the tenant waits for, in words, and when it resets. 0 if it is no cap."""
        wait = self._waits.get((name, False)) or self._waits.get((name, True))
        if not (wait and wait.refused.tenant):
            is_paused = self.is_waiting(agent, name, correction=False)
            return "one a second, as most of its documents give up" if is_paused else "", 0
        limits = wait.refused.tenant.limits
        names = [wait.cap] if wait.cap else [each for each in RATES if getattr(limits, each)]
        said = " or ".join(limits.in_words(each) for each in names)
        return said, CAPS[wait.cap].resets_at(host.now()) if wait.cap else 0

    def pause(self, agent: str, name: bytes, seconds: float) -> None:
        """Make the tenant's new documents for this agent wait, as if it were at a limit."""
        now = host.monotonic()
        self._paused_until = {k: at for k, at in self._paused_until.items() if at > now}
        self._paused_until[agent, name] = now + seconds

    def note_refusal(self, refused: Reservation, refusal: Refusal) -> None:
        assert refused.tenant
        key, now = (refused.tenant.name, refused.correction), host.monotonic()
        wait = self._waits.setdefault(key, _Wait(refused, now))
        patience = min(max((now - wait.since) / 4, _FIRST_LOOK_SECONDS), _LONGEST_LOOK_SECONDS)
        wait.look_at, wait.cap = now + min(refusal.seconds, patience), refusal.cap
        self._changed.set()
        if not self._looking or self._looking.done():
            self._looking = asyncio.create_task(self._look())

    def note_refund(self, tenant: Tenant) -> None:
        for correction in (False, True):
            if wait := self._waits.get((tenant.name, correction)):
                wait.look_at = 0
                self._changed.set()

    async def until_room(self, agent: str, name: bytes, *, correction: bool) -> None:
        while self.is_waiting(agent, name, correction=correction):
            if (name, correction) in self._waits:
                await self._made_room.wait()
            else:
                await asyncio.sleep(self._paused_until[agent, name] - host.monotonic())

    def close(self) -> None:
        if self._looking:
            self._looking.cancel()

    async def _look(self) -> None:
        while self._waits:
            now = host.monotonic()
            due = [(key, each.refused) for key, each in self._waits.items() if each.look_at <= now]
            try:
                for start in range(0, len(due), _BATCH):
                    await self._look_at(dict(due[start : start + _BATCH]))
            except BucketDown:
                await asyncio.sleep(1)
            self._changed.clear()
            next_at = min((each.look_at for each in self._waits.values()), default=0)
            # The pause gathers many tenants into one question.
            await asyncio.sleep(0.02)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(next_at - host.monotonic()):
                    await self._changed.wait()

    async def _look_at(self, due: Mapping[tuple[bytes, bool], Reservation]) -> None:
        refusals = await self._ask(list(due.values()))
        for (key, refused), refusal in zip(due.items(), refusals, strict=True):
            if refusal:
                self.note_refusal(refused, refusal)
            else:
                del self._waits[key]
        if not all(refusals):
            self._made_room.set()
            self._made_room = asyncio.Event()
