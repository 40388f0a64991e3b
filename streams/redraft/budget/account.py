"""One account in memory, by the rules in `bucket.py`. `bucket.lua` is its twin, line for line."""

from dataclasses import dataclass, field
from datetime import UTC, datetime

from redraft.budget.bucket import (
    CAPS,
    CLAIM_SECONDS,
    DAY_SECONDS,
    MARGIN,
    SPARE_SECONDS,
    WAITING_SECONDS,
    Cost,
    Limits,
    Refusal,
    Reservation,
)


@dataclass(slots=True)
class _Part:
    """One agent's part of one meter."""

    set_aside: float = 0
    # What its refused call needs, or 0 if this meter did not refuse it.
    need: float = 0


@dataclass(slots=True)
class _Waiter:
    until: float = 0
    parts: dict[str, _Part] = field(default_factory=dict)
    claim: Reservation | None = None
    claim_until: float = 0


class Account:
    def __init__(self, limits: Limits, at: float) -> None:
        self._limits = limits
        per_minute = {"tokens": limits.tokens_per_minute, "requests": limits.requests_per_minute}
        self._rates = {meter: each / 60 for meter, each in per_minute.items() if each}
        self._share = 1.0
        self._at = at
        self._spare_until = 0.0
        self._periods = dict.fromkeys(CAPS, 0)
        self.levels = dict.fromkeys(self._rates, 0.0)
        self.spent = dict.fromkeys(CAPS, 0)
        self.waiters: dict[str, _Waiter] = {}

    def advance(self, now: float, share: float) -> None:
        """Refill up to `now`. Since the last refill, this process has had `share` of the rates."""
        seconds, self._at, self._share = now - self._at, now, share
        for name, cap in CAPS.items():
            if (period := period_of(cap.period, now)) > self._periods[name]:
                self._periods[name], self.spent[name] = period, 0
        # A clock that steps back gives no tokens, and must not keep a claim alive.
        self.waiters = {a: w for a, w in self.waiters.items() if now < w.until and seconds >= 0}
        for meter, rate in self._rates.items():
            size, parts = self._size(meter), [each.parts[meter] for each in self.waiters.values()]
            ceiling = max(size, sum(max(part.set_aside, part.need) for part in parts))
            added = max(min(seconds * rate * share, ceiling - self.levels[meter]), 0)
            self.levels[meter] += added
            for part in parts:
                unused = max(size / len(parts) - part.set_aside, 0)
                part.set_aside += min(added / len(parts), added if part.need else unused)
        self.drop_surplus()

    def drop_surplus(self) -> None:
        if not self.waiters and not 0 < self._spare_until - self._at <= SPARE_SECONDS:
            for meter, level in self.levels.items():
                self.levels[meter] = min(level, self._size(meter))

    def note_waiting(self, agent: str, seconds: float = 0) -> _Waiter:
        if agent not in self.waiters:
            self.waiters[agent] = _Waiter(parts={meter: _Part() for meter in self._rates})
        waiter = self.waiters[agent]
        waiter.until = max(waiter.until, self._at + seconds + WAITING_SECONDS)
        return waiter

    def refusal(self, asked: Reservation, agent: str, *, insist: bool) -> Refusal | None:
        now, waiter = self._at, None if asked.purse else self.note_waiting(agent)
        for name, limit in self._limits.caps.items():
            is_ahead = asked.purse and self.spent[name] >= limit * CAPS[name].spare_share(now)
            if is_ahead or self.spent[name] + getattr(asked.cost, CAPS[name].unit) > limit:
                return Refusal(DAY_SECONDS - now % DAY_SECONDS, name, self.spent[name])
        if not waiter:
            return self._spare_refusal(asked)
        claim = waiter.claim if now < waiter.claim_until else None
        if claim and claim.id != asked.id and claim.correction >= asked.correction:
            return Refusal(waiter.claim_until - now)
        if self._rates and not self._share:
            return Refusal(CLAIM_SECONDS)

        wait = 0.0
        for meter, rate in self._rates.items():
            amount, size = _amount(meter, asked.cost), self._size(meter)
            wanted = amount if asked.correction else amount + MARGIN * size
            # A call that the whole group's bucket could hold is saved up for, without debt.
            need = min(wanted, max(size, min(amount, size / self._share)))
            lacking = (need - self._available(meter, agent)) / (rate * self._share)
            waiter.parts[meter].need = need if lacking > 1e-6 else 0
            wait = max(wait, lacking)
        if wait <= 1e-6:
            return None
        if insist:
            waiter.claim, waiter.claim_until = asked, now + CLAIM_SECONDS
        return Refusal(wait)

    def charge(self, asked: Reservation, agent: str) -> None:
        waiter = None if asked.purse else self.waiters[agent]
        for meter in self._rates:
            amount = _amount(meter, asked.cost)
            if waiter:
                part, debt = waiter.parts[meter], min(self._available(meter, agent) - amount, 0)
                part.set_aside = debt or max(part.set_aside - amount, 0)
            self.levels[meter] -= amount
        for name, cap in CAPS.items():
            self.spent[name] += getattr(asked.cost, cap.unit)
        if waiter and waiter.claim and waiter.claim.id == asked.id:
            waiter.claim = None

    def refund(self, amount: Cost, agent: str, made_at: float) -> None:
        if "tokens" in self.levels:
            self.levels["tokens"] += amount.tokens
            if waiter := self.waiters.get(agent):
                waiter.parts["tokens"].set_aside += amount.tokens
        for name, cap in CAPS.items():
            if period_of(cap.period, made_at) == self._periods[name]:
                self.spent[name] -= getattr(amount, cap.unit)

    def _spare_refusal(self, asked: Reservation) -> Refusal | None:
        wait = 0.0
        for meter, rate in self._rates.items():
            amount, size, own = _amount(meter, asked.cost), self._size(meter), rate * self._share
            if not own or any(each.parts[meter].need for each in self.waiters.values()):
                return Refusal(SPARE_SECONDS)
            # Even a small bucket keeps room for one other call of this size.
            need = min(max(size - SPARE_SECONDS * own - amount, 2 * amount + MARGIN * size), size)
            wait = max(wait, (need - self.levels[meter]) / own)
        if wait <= 1e-6:
            return None
        self._spare_until = self._at + SPARE_SECONDS
        return Refusal(wait)

    def _size(self, meter: str) -> float:
        return self._rates[meter] * self._limits.burst_seconds * self._share

    def _available(self, meter: str, agent: str) -> float:
        others = (each.parts[meter] for name, each in self.waiters.items() if name != agent)
        return self.levels[meter] - sum(max(part.set_aside, 0) for part in others)


def _amount(meter: str, cost: Cost) -> int:
    return cost.tokens if meter == "tokens" else 1


def period_of(kind: str, now: float) -> int:
    """Which day or month it is, counted from 1970 or from the year 0."""
    if kind == "day":
        return int(now // DAY_SECONDS)
    date = datetime.fromtimestamp(now, UTC)
    return date.year * 12 + date.month - 1
