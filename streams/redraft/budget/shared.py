"""The bucket of a whole group, in Redis or Valkey."""

import hashlib
import logging
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import asdict
from importlib.resources import files
from typing import Any

import orjson

from redraft import host
from redraft.budget.bucket import (
    CAPS,
    CLAIM_SECONDS,
    DAY_SECONDS,
    MARGIN,
    OPEN_SECONDS,
    SPARE_SECONDS,
    WAITING_SECONDS,
    Cost,
    Levels,
    Limits,
    Refusal,
    Reservation,
    Tenant,
)
from redraft.budget.script import Script

log = logging.getLogger(__name__)

_SCRIPT = files("redraft.budget").joinpath("bucket.lua").read_text()
_RULES = {
    "margin": MARGIN,
    "claim_seconds": CLAIM_SECONDS,
    "waiting_seconds": WAITING_SECONDS,
    "open_seconds": OPEN_SECONDS,
    "spare_seconds": SPARE_SECONDS,
    # After a loss, nothing is spent for this long. Every worker reports once a second.
    "restoring_seconds": 3,
    # A tenant's account is deleted once its month is surely over.
    "tenant_seconds": 32 * DAY_SECONDS,
}
_REMEMBERED_TENANTS = 20_000
_BATCH = 200


class SharedBucket:
    def __init__(
        self, limits: Limits, url: str, group: str, clock: Callable[[], float] | None = None
    ) -> None:
        """Time is Redis's own, so that workers' clocks need not agree. Tests pass a `clock`."""
        self._limits = limits
        self._prefix = f"redraft:{{{group}}}"
        self._clock = clock
        self._worker = host.token(6)
        self._script = Script(url, _SCRIPT)
        # Each account as it was last seen, to restore if Redis loses it.
        self._group_seen: Any = None
        self._tenants_seen: dict[Tenant, Any] = {}
        self._unrestored: list[Tenant] = []

    async def take(
        self, reservation: Reservation, *, insist: bool, waiting: Collection[str] = ()
    ) -> Refusal | None:
        tenants = _numbered([reservation])
        take = self._asking(reservation, tenants)
        reply = await self._run({"take": take, "insist": insist, "waiting": [*waiting]}, tenants)
        return _refusals(reply)[0]

    async def settle(
        self, bills: Sequence[tuple[Reservation, Cost]], waiting: Collection[str] = ()
    ) -> Levels:
        tenants = _numbered(each for each, _ in bills)
        refunds = [_written(each, each.cost.minus(billed), tenants) for each, billed in bills]
        reply = await self._run({"settle": refunds, "waiting": [*waiting]}, tenants)
        caps = reply["seen"][0]["caps"]
        return Levels(reply["tokens"], {name: int(spent) for name, (_, spent) in caps.items()})

    async def ask_tenants(self, reservations: Sequence[Reservation]) -> list[Refusal | None]:
        tenants = _numbered(reservations)
        asked = [self._asking(each, tenants) for each in reservations]
        return _refusals(await self._run({"ask": asked}, tenants))

    async def close(self) -> None:
        await self._script.close()

    def _asking(self, reservation: Reservation, tenants: dict[Tenant, int]) -> dict[str, Any]:
        asked = _written(reservation, reservation.cost, tenants)
        if reservation.purse:
            now = (self._clock or host.now)()
            asked["spare"] = {name: cap.spare_share(now) for name, cap in CAPS.items()}
        return asked

    async def _run(self, call: dict[str, Any], tenants: Collection[Tenant]) -> Any:
        reply = await self._step(call, tenants)
        while batch := self._unrestored[:_BATCH]:
            await self._step({"is_restoring": True}, batch)
            if self._unrestored[:_BATCH] == batch:
                del self._unrestored[:_BATCH]
        return reply

    async def _step(self, call: dict[str, Any], tenants: Collection[Tenant]) -> Any:
        keys = [f"{self._prefix}:{name}" for name in ("open", "tenants", "bucket")]
        keys += map(self._key, tenants)
        before = self._group_seen
        accounts = [
            (self._limits, before),
            *((t.limits, self._tenants_seen.get(t)) for t in tenants),
        ]
        call["accounts"] = [
            {"limits": asdict(limits)} | ({"seen": seen} if seen else {})
            for limits, seen in accounts
        ]
        call |= {"now": self._clock()} if self._clock else {}
        argument = orjson.dumps(_RULES | call | {"worker": self._worker})
        reply = orjson.loads(await self._script.run(keys, argument))

        if reply["was_lost"] and (not before or before["born"] == self._group_seen["born"]):
            log.warning(
                "Redis has lost some of the budget, and what this worker last saw is put back: "
                "set appendonly yes and maxmemory-policy noeviction"
            )
            self._unrestored = list(self._tenants_seen)
        self._group_seen = _later(self._group_seen, reply["seen"][0])
        for tenant, seen in zip(tenants, reply["seen"][1:], strict=True):
            if tenant.limits.caps:
                self._tenants_seen[tenant] = _later(self._tenants_seen.pop(tenant, None), seen)
        while len(self._tenants_seen) > _REMEMBERED_TENANTS:
            del self._tenants_seen[next(iter(self._tenants_seen))]
        return reply

    def _key(self, tenant: Tenant) -> str:
        # A header can hold anything, at any length.
        return f"{self._prefix}:tenant:{hashlib.sha256(tenant.name).hexdigest()[:32]}"


def _numbered(reservations: Iterable[Reservation]) -> dict[Tenant, int]:
    """Each tenant's place among the script's accounts. The group's is 1."""
    tenants = dict.fromkeys(each.tenant for each in reservations if each.tenant)
    return {tenant: place for place, tenant in enumerate(tenants, 2)}


def _written(reservation: Reservation, cost: Cost, tenants: dict[Tenant, int]) -> dict[str, Any]:
    return {
        "id": reservation.id,
        "cost": cost._asdict(),
        "rank": int(reservation.correction),
        "agent": reservation.agent,
        "tenant": tenants[reservation.tenant] if reservation.tenant else 0,
    }


def _refusals(reply: Any) -> list[Refusal | None]:
    return [Refusal(**each) if each else None for each in reply["refusals"]]


def _later(known: Any, seen: Any) -> Any:
    """Replies on different connections can overtake each other."""
    is_older = known and known["born"] == seen["born"] and known["steps"] > seen["steps"]
    return known if is_older else seen
