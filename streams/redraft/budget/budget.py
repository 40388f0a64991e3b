"""Waits for the bucket on behalf of calls, and settles them."""

import asyncio
import contextlib
import logging
from collections import Counter
from collections.abc import Iterator

from redraft import host
from redraft.budget.bucket import (
    CAPS,
    Bucket,
    BucketDown,
    Cost,
    Levels,
    Limits,
    Refusal,
    Reservation,
    Tenant,
)
from redraft.budget.memory import MemoryBucket
from redraft.budget.tenants import Tenants
from redraft.correction.money import NANO
from redraft.settings import Allowance, Settings

log = logging.getLogger(__name__)

# Refunds by other workers come unannounced, so a waiting call asks this often.
_POLL_SECONDS = 0.1
_INSIST_AFTER_SECONDS = 1


def limits(settings: Settings, given: Allowance | None = None) -> Limits:
    """The group's limits, or those `given` to a tenant."""
    source = given or settings
    return Limits(
        source.tokens_per_minute or 0,
        source.requests_per_minute or 0,
        source.tokens_per_day or 0,
        settings.burst_seconds,
        int((source.dollars_per_day or 0) * NANO),
        int((source.dollars_per_month or 0) * NANO),
    )


def spare_name(agent: str) -> str:
    """The agent name for a backfill's calls, so that their waits do not count as the agent's."""
    return f"{agent} backfill"


class Budget:
    """Uses the bucket in Redis if there is one, else `own`. With no limit set, every call goes."""

    def __init__(
        self, settings: Settings, group: str, own: MemoryBucket, shared: Bucket | None = None
    ) -> None:
        self.limits = limits(settings)
        own_limits = {k.encode(): limits(settings, v) for k, v in settings.tenant_limits.items()}
        # A tenant with no room for a backfill may have some for its other documents.
        self.tenants, self.spare_tenants = (
            Tenants(settings.tenant_header, own_limits, lambda x: self._bucket.ask_tenants(x))
            for _ in range(2)
        )
        self.is_limited = bool(self.limits) or self.tenants.are_limited
        self._bucket: Bucket = shared or own
        if settings.redis_url and self.is_limited and not shared:
            from redraft.budget.shared import SharedBucket  # Redis is slow to import.

            self._bucket = SharedBucket(self.limits, settings.redis_url.get_secret_value(), group)
        self.levels = Levels()
        self.outage: str | None = None
        # By agent: how many calls wait, and the latest refusal with its time.
        self._waiting: Counter[str] = Counter()
        self._refused: dict[str, tuple[float, Reservation, Refusal]] = {}
        self._bills: list[tuple[Reservation, Cost]] = []
        self._settling: asyncio.Task[None] | None = None
        self._refunded = asyncio.Event()

    def tenants_for(self, *, is_spare: bool) -> Tenants:
        return self.spare_tenants if is_spare else self.tenants

    def is_empty_for(self, agent: str) -> bool:
        """Whether the agent's calls are being kept waiting."""
        at, *_ = self._refused.get(agent, (-float("inf"),))
        return host.monotonic() - at < (5 if self.outage else 1)

    def cap_reached(self, agent: str) -> str | None:
        """In words, the cap for which the agent's calls wait, if they wait for one."""
        if not self.is_empty_for(agent):
            return None
        _, asked, refusal = self._refused[agent]
        if not refusal.cap:
            return None
        unit, period = CAPS[refusal.cap]
        spent, limit, most = (
            CAPS[refusal.cap].in_words(amount)
            for amount in (refusal.spent, self.limits.caps[refusal.cap], getattr(asked.cost, unit))
        )
        whose, when = ("today's", "") if period == "day" else ("this month's", " on the 1st")
        return (
            f"{spent} of {whose} {limit}{' tokens' * (unit == 'tokens')} are spent or reserved, "
            f"and the next call could take {most}; REDRAFT_{refusal.cap.upper()} starts again "
            f"at 00:00 UTC{when}"
        )

    def never_allows(self, cost: Cost, tenant: Tenant | None) -> str | None:
        """In words, the cap that one call of this cost is over, if there is one."""
        for owner in (None, tenant) if tenant else (None,):
            for name, limit in (owner.limits if owner else self.limits).caps.items():
                if (amount := getattr(cost, unit := CAPS[name].unit)) > limit:
                    most = CAPS[name].in_words(amount) + " tokens" * (unit == "tokens")
                    cap = f"its tenant's {name}" if owner else f"REDRAFT_{name.upper()}"
                    return f"one call could take {most}, which is over {cap}"
        return None

    @contextlib.contextmanager
    def wanted_by(self, agent: str) -> Iterator[None]:
        """Around a call's whole wait, its turn in any queue too."""
        self._waiting[agent] += 1
        try:
            yield
        finally:
            self._waiting[agent] -= 1

    async def reserve(self, asked: Reservation) -> bool:
        """Wait, for as long as it takes, until it may be spent. It is safe to cancel.

        False, at once, if its tenant is at a limit. Call it inside `wanted_by`, unless it is spare.
        """
        if not self.is_limited:
            return True
        insist_at = host.monotonic() + _INSIST_AFTER_SECONDS
        try:
            while refusal := await self._take(asked, host.monotonic() > insist_at):
                if refusal.is_tenants:
                    self.tenants_for(is_spare=bool(asked.purse)).note_refusal(asked, refusal)
                    return False
                self._refused[asked.agent] = host.monotonic(), asked, refusal
                seconds = min(refusal.seconds, _POLL_SECONDS * (5 if self.outage else 1))
                await (self._until_refund(seconds) if asked.purse else asyncio.sleep(seconds))
        except asyncio.CancelledError:
            # Redis may have granted it just as the wait ended.
            self.settle(asked, Cost())
            raise
        return True

    def settle(self, reservation: Reservation, billed: Cost) -> None:
        """Return what was not billed. Bills go in the background, and wait out an outage."""
        if reservation.purse:
            reservation.purse.settle(reservation.id, billed.nanodollars)
        if self.is_limited:
            self._bills.append((reservation, billed))
            if not self._settling or self._settling.done():
                self._settling = asyncio.create_task(self._send_bills())

    async def refresh(self) -> None:
        """Bring `levels` and `outage` up to date."""
        if self.is_limited:
            await self._settle([])

    async def close(self) -> None:
        if self._settling:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._settling, 1)
        self.tenants.close()
        self.spare_tenants.close()
        await self._bucket.close()

    async def _until_refund(self, seconds: float) -> None:
        """A refund may fill the bucket, which then gains nothing until a spare call takes some."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._refunded.wait()

    async def _take(self, asked: Reservation, insist: bool) -> Refusal | None:
        others = self._waiting - Counter([asked.agent])
        try:
            refusal = await self._bucket.take(asked, insist=insist, waiting=others)
        except BucketDown as error:
            self._note(str(error))
            return Refusal(1)
        self._note(None)
        return refusal

    async def _send_bills(self) -> None:
        while bills := self._bills[:200]:
            if await self._settle(bills):
                del self._bills[: len(bills)]
            else:
                await asyncio.sleep(1)

    async def _settle(self, bills: list[tuple[Reservation, Cost]]) -> bool:
        try:
            self.levels = await self._bucket.settle(bills, +self._waiting)
        except BucketDown as error:
            self._note(str(error))
            return False
        self._note(None)
        for reservation, _ in bills:
            if reservation.tenant:
                self.tenants.note_refund(reservation.tenant)
                self.spare_tenants.note_refund(reservation.tenant)
        self._refunded.set()
        self._refunded = asyncio.Event()
        return True

    def _note(self, outage: str | None) -> None:
        if outage and not self.outage:
            log.warning("%s; nothing is spent until it is back", outage.rstrip("."))
        elif self.outage and not outage:
            log.info("Redis is back")
        self.outage = outage
