"""The account that keeps wrong ≤ max_error × out + allowance, on any stream.

This file is all that the proof in docs/internals/proofs.md needs. It knows nothing of scores or
thresholds: the caller of `draw` may ask for any chance of a review, which `draw` can only raise.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

RISK = 0.05
# The lowest rate suits an allowance of about this size. Long streams use it.
_LARGEST_ALLOWANCE = 1600
# The least and the most share of the credit that one audit may tie up. Some is always left.
_STAKES = (0.25, 0.6)
# An audit's cost times the rate stays under this. Beyond it, a wrong audit costs far too much.
_MOST_LOG_COST = 1.5
# The credit to keep in reserve, as a multiple of the allowance, and its limit in records.
_RESERVE, _LARGEST_RESERVE = 1.2, 300
_KEPT_CREDIT = 2
# Less than this is rounding.
_NO_CREDIT = 1e-6


@dataclass(frozen=True, slots=True)
class Totals:
    """Each total only grows, so two copies are merged by taking the larger numbers."""

    # Records that went out unreviewed.
    out: int
    # The index of the first rate that is still in use.
    level: int
    # For each rate: the costs of all audits, of those that proved right, and of the wrong ones.
    charged: tuple[float, ...]
    refunded: tuple[float, ...]
    spent: tuple[float, ...]

    def if_audits_pass(self) -> "Totals":
        """As it would stand if every audit that waits were right."""
        return replace(self, refunded=tuple(map(float.__sub__, self.charged, self.spent)))

    def merged(self, other: "Totals") -> "Totals":
        return Totals(
            max(self.out, other.out),
            max(self.level, other.level),
            tuple(map(max, self.charged, other.charged)),
            tuple(map(max, self.refunded, other.refunded)),
            tuple(map(max, self.spent, other.spent)),
        )


class Drawn(NamedTuple):
    totals: Totals
    # The chance that the record would go to a person. It does not depend on the coin.
    chance: float
    is_out: bool


class Account:
    """An account's rules. Its state is in `Totals`, which the methods take and return."""

    def __init__(self, max_error: float, allowance: float) -> None:
        self.max_error, self.allowance = max_error, allowance
        count = max(round(math.log2(_LARGEST_ALLOWANCE / allowance)), 1)
        self._fee = math.log(count / RISK)
        self._rates = [(self._fee + 2) / allowance / 2**level for level in range(count)]
        self.empty = Totals(0, 0, *[(0.0,) * count] * 3)

    def wrong_at_most(self, totals: Totals) -> float:
        """The bound on wrong records that went out. A waiting audit counts as wrong."""
        sums = zip(self._rates, totals.charged, totals.refunded, strict=True)
        uppers = [self._fee / rate + charged - refunded for rate, charged, refunded in sums]
        return float(min(uppers[totals.level :]))

    def credit(self, totals: Totals) -> float:
        return self.max_error * totals.out + self.allowance - self.wrong_at_most(totals)

    def spare(self, totals: Totals) -> float:
        """The credit as a share of the reserve that it should keep, from 0 to 1."""
        reserve = min(_RESERVE * self.allowance, _LARGEST_RESERVE)
        return min(max(self.credit(totals), 0) / reserve, 1)

    def least_chance(self, totals: Totals, credit: float | None = None) -> float:
        """The least chance of a review at which an audit costs no more than its stake."""
        if credit is None:
            # Only records that go out earn credit. So waiting audits must never stake it all.
            credit = self.credit(totals) - min(
                self.credit(totals.if_audits_pass()) / 4, _KEPT_CREDIT
            )
        if credit < _NO_CREDIT:
            return 1
        rate = self._rates[totals.level]
        # Kelly's stake: the nearer the error so far may be to `max_error`, the smaller.
        owed = totals.charged[-1] - totals.refunded[-1]
        used = (owed + 1 / rate) / (self.max_error * totals.out + 2 / rate)
        most = min(rate * credit * min(max(1 - used, _STAKES[0]), _STAKES[1]), _MOST_LOG_COST)
        return 1 / (1 - math.expm1(-most) / math.expm1(rate))

    def draw(self, totals: Totals, wish: float, coin: float) -> Drawn:
        """`coin` is uniform from 0 to 1, and nothing else may depend on it."""
        chance = max(wish, self.least_chance(totals))
        if coin >= chance:
            return Drawn(replace(totals, out=totals.out + 1), chance, True)
        if chance < 1:
            totals = self.charged(totals, chance, self._next_level(totals, wish))
        return Drawn(totals, chance, False)

    def charged(self, totals: Totals, chance: float, level: int) -> Totals:
        """Charge an audit that was drawn at that chance, and left the account at that level."""
        charged = self._plus(totals.charged, chance, level)
        return replace(totals, level=max(totals.level, level), charged=charged)

    def decided(self, totals: Totals, chance: float, level: int, *, is_wrong: bool) -> Totals:
        if is_wrong:
            return replace(totals, spent=self._plus(totals.spent, chance, level))
        return replace(totals, refunded=self._plus(totals.refunded, chance, level))

    def _plus(self, sums: Sequence[float], chance: float, level: int) -> tuple[float, ...]:
        both = enumerate(zip(sums, self._rates, strict=True))
        return tuple(own + _cost(rate, chance) if at >= level else own for at, (own, rate) in both)

    def _next_level(self, totals: Totals, wish: float) -> int:
        """A high rate needs many audits. It is given up once a lower one has credit of its own."""
        if totals.level + 1 == len(self._rates) or self.least_chance(totals, math.inf) <= wish:
            return totals.level
        credit = self.credit(replace(totals, level=totals.level + 1))
        is_enough = credit >= max(2 / self._rates[totals.level + 1], self.credit(totals) / 2)
        return totals.level + is_enough


def _cost(rate: float, chance: float) -> float:
    """Chosen so that a wrong record leaves exp(rate × (wrong − upper)) the same on average."""
    return -math.log1p(-(1 - chance) * math.expm1(rate) / chance) / rate
