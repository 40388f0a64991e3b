"""The rules of the bucket, which `account.py` and `bucket.lua` both follow.

The group has an account, and so has each tenant. A call needs room in both.

Rates
- Tokens and requests each refill at their rate, up to `burst_seconds` of it. A new bucket is empty.
- A first try must leave a tenth of the bucket for corrections.
- A call too large for the bucket goes when it is full, and leaves a debt.
- While calls wait, a refund is kept whole, even above the burst. Large or slow calls would
  otherwise lose most of the rate. Once none waits, what is above the burst is dropped.

Fairness
- Each agent whose calls wait has an equal part of the refill, and its own refunds, set aside for
  it. What it cannot use goes to the others.
- Within an agent, a refused call that insists claims the next turn, so that small calls cannot
  starve a large one. A correction passes, or takes over, a first try's claim.

Spare calls, which are a backfill's
- One goes only while the bucket is nearly full and no other call lacks room. So it takes what
  would soon have overflowed. It has no part set aside, and no claim.
- Refunds are kept whole while one waits, as for any call.
- One goes only while less of each cap is spent than `spare_share` of it.

Caps
- Days and months are UTC's, and never go back. A reservation counts where it was made.
- Only an open reservation can be settled, so nothing is refunded twice.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import NamedTuple, Protocol

from redraft.correction.money import NANO, in_words

MARGIN = 0.1
CLAIM_SECONDS = 1.0
# An agent counts as waiting this long after a worker says so, unless that is renewed or withdrawn.
WAITING_SECONDS = 2.5
# After this long, a reservation's worker is taken for dead and the reservation stands.
OPEN_SECONDS = 21_600
DAY_SECONDS = 86_400
# A bucket is nearly full while it lacks no more than one call and this many seconds of refill. A
# spare call that was refused also counts as waiting this long.
SPARE_SECONDS = 0.5


class Cost(NamedTuple):
    tokens: int = 0
    # Money is counted in whole billionths of a dollar, so that sums are exact.
    nanodollars: int = 0

    def minus(self, other: "Cost") -> "Cost":
        return Cost(self.tokens - other.tokens, self.nanodollars - other.nanodollars)


class Cap(NamedTuple):
    # The field of `Cost` that it counts.
    unit: str
    period: str

    def resets_at(self, now: float) -> int:
        day = datetime.fromtimestamp(now - now % DAY_SECONDS, UTC)
        if self.period == "day":
            return int(day.timestamp()) + DAY_SECONDS
        return int((day.replace(day=28) + timedelta(days=4)).replace(day=1).timestamp())

    def spare_share(self, now: float) -> float:
        """The share of the cap up to which spare calls go. It grows from 0.1 to 0.9 each period.

        So steady traffic that needs no more than nine tenths of the cap is never short.
        """
        end = self.resets_at(now)
        days = 1 if self.period == "day" else datetime.fromtimestamp(end - 1, UTC).day
        return 0.9 - 0.8 * (end - now) / (days * DAY_SECONDS)

    def in_words(self, amount: float) -> str:
        return f"{int(amount):,}" if self.unit == "tokens" else in_words(amount / NANO)


RATES = ("tokens_per_minute", "requests_per_minute")
CAPS = {
    "tokens_per_day": Cap("tokens", "day"),
    "dollars_per_day": Cap("nanodollars", "day"),
    "dollars_per_month": Cap("nanodollars", "month"),
}


@dataclass(frozen=True, slots=True)
class Limits:
    """Zero is no limit. Each cap is in its unit, so dollars are in billionths."""

    tokens_per_minute: int = 0
    requests_per_minute: int = 0
    tokens_per_day: int = 0
    burst_seconds: float = 10
    dollars_per_day: int = 0
    dollars_per_month: int = 0

    def __bool__(self) -> bool:
        return bool(self.tokens_per_minute or self.requests_per_minute or self.caps)

    @property
    def caps(self) -> dict[str, int]:
        return {name: cap for name in CAPS if (cap := getattr(self, name))}

    def in_words(self, name: str) -> str:
        amount = getattr(self, name)
        return f"`{name}` of {CAPS[name].in_words(amount) if name in CAPS else f'{amount:,}'}"


@dataclass(frozen=True, slots=True)
class Tenant:
    # The value of its header.
    name: bytes
    limits: Limits


class Purse(Protocol):
    """A backfill's own money, which its calls need besides the budget."""

    @property
    def is_flex(self) -> bool:
        """Whether the backfill's calls ask for the flex tier."""

    async def reserve(self, id: str, nanodollars: int | None) -> bool:
        """Wait until it may be spent. False if it never may. None is a price that is not known."""

    def settle(self, id: str, nanodollars: int) -> None: ...


@dataclass(frozen=True, slots=True)
class Reservation:
    id: str
    cost: Cost
    correction: bool = False
    agent: str = ""
    tenant: Tenant | None = None
    # Set for a backfill's call, which makes it a spare call.
    purse: Purse | None = None


@dataclass(frozen=True, slots=True)
class Refusal:
    seconds: float
    # The cap that has no room, and how much of it is spent or reserved. None for a rate.
    cap: str | None = None
    spent: int = 0
    is_tenants: bool = False


@dataclass(frozen=True, slots=True)
class Levels:
    tokens: float = 0
    # By cap, whether or not it is set. Open reservations count.
    spent: Mapping[str, int] = field(default_factory=lambda: dict.fromkeys(CAPS, 0))


class BucketDown(Exception):
    """The shared bucket cannot be reached."""


class Bucket(Protocol):
    """`waiting` names the agents for which this process has further calls waiting."""

    async def take(
        self, reservation: Reservation, *, insist: bool, waiting: Collection[str] = ()
    ) -> Refusal | None:
        """Take it whole, or take nothing and say why."""

    async def settle(
        self, bills: Sequence[tuple[Reservation, Cost]], waiting: Collection[str] = ()
    ) -> Levels:
        """Close these reservations at what was billed."""

    async def ask_tenants(self, reservations: Sequence[Reservation]) -> list[Refusal | None]:
        """Whether each one's tenant has room for it. Nothing is taken."""

    async def close(self) -> None: ...
