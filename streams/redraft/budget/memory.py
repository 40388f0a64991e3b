"""The bucket of one process, which holds its share of the limits."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from redraft import host
from redraft.budget.account import Account
from redraft.budget.bucket import Cost, Levels, Limits, Refusal, Reservation, Tenant


class MemoryBucket:
    def __init__(
        self, limits: Limits, share: float = 1, clock: Callable[[], float] = host.now
    ) -> None:
        self.share = share
        self._clock = clock
        self._shared_at = clock()
        self._group = Account(limits, self._shared_at)
        self._tenants: dict[Tenant, Account] = {}
        # When each open reservation was made.
        self._open: dict[str, float] = {}

    def set_share(self, share: float) -> None:
        """Change the rates from now on. A larger share brings no tokens with it."""
        self._shared_at = now = self._clock()
        for account in (self._group, *self._tenants.values()):
            account.advance(now, self.share)
            account.waiters.clear()
            account.advance(now, share)
        self.share = share

    async def take(
        self, reservation: Reservation, *, insist: bool, waiting: Collection[str] = ()
    ) -> Refusal | None:
        now, refusal = self._begin(waiting), None
        if reservation.id not in self._open:
            refusal = self._tenants_refusal(reservation, now)
            refusal = refusal or self._group.refusal(reservation, reservation.agent, insist=insist)
            if not refusal:
                self._group.charge(reservation, reservation.agent)
                if reservation.tenant:
                    self._tenants[reservation.tenant].charge(reservation, "")
                self._open[reservation.id] = now
        self._end([*waiting, reservation.agent] if refusal and not refusal.is_tenants else waiting)
        return refusal

    async def settle(
        self, bills: Sequence[tuple[Reservation, Cost]], waiting: Collection[str] = ()
    ) -> Levels:
        now = self._begin(waiting)
        for reservation, billed in bills:
            if (made_at := self._open.pop(reservation.id, None)) is not None:
                refund = reservation.cost.minus(billed)
                self._group.refund(refund, reservation.agent, made_at)
                if reservation.tenant:
                    self._account(reservation.tenant, now).refund(refund, "", made_at)
        self._end(waiting)
        return Levels(self._group.levels.get("tokens", 0), dict(self._group.spent))

    async def ask_tenants(self, reservations: Sequence[Reservation]) -> list[Refusal | None]:
        return [self._tenants_refusal(each, self._clock()) for each in reservations]

    async def close(self) -> None:
        """There is nothing to close, and the next run may use the bucket again."""

    def _begin(self, waiting: Collection[str]) -> float:
        self._group.advance(now := self._clock(), self.share)
        for agent in waiting:
            self._group.note_waiting(agent)
        return now

    def _end(self, waiting: Collection[str]) -> None:
        for agent in [each for each in self._group.waiters if each not in waiting]:
            del self._group.waiters[agent]
        self._group.drop_surplus()

    def _account(self, tenant: Tenant, now: float) -> Account:
        if tenant not in self._tenants:
            # It has been idle until now, so its bucket has filled meanwhile.
            self._tenants[tenant] = Account(tenant.limits, self._shared_at)
        self._tenants[tenant].advance(now, self.share)
        return self._tenants[tenant]

    def _tenants_refusal(self, asked: Reservation, now: float) -> Refusal | None:
        if not asked.tenant:
            return None
        account = self._account(asked.tenant, now)
        refusal = account.refusal(asked, "", insist=False)
        if refusal and not refusal.cap and not asked.purse:
            # Its documents are parked, and do not ask again until then.
            account.note_waiting("", refusal.seconds)
        return refusal and replace(refusal, is_tenants=True)
