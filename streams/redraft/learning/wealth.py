"""The bets that prove thresholds. docs/internals/proofs.md explains why they do.

For each threshold, a gambler bets that fewer than `max_error` of the records at or above it are
wrong. If that is false the bets are fair at best, so by Ville's inequality the chance that the
wealth ever reaches 1 / d times the stake is at most d. That d is the threshold's share of the risk.
"""

import bisect
import copy
import math
from typing import NamedTuple

from redraft.correction.job import Favourite

# These share the risk at first. A record that is more likely wrong than right never goes out.
_COARSE = (0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.93, 0.95, 0.97, 0.98, 0.99, 0.995, 0.998, 0.9995)
# Those between them have no share until the one above is proved, and hands its own down.
THRESHOLDS = sorted({*_COARSE, *(round(1 / (1 + math.exp(-n / 10)), 4) for n in range(1, 76))})
_IS_COARSE = [each in _COARSE for each in THRESHOLDS]
# The share of a purse that one wrong record loses. Each threshold has a purse for each. A small
# bet is slow, but can prove an error that is only just under `max_error`.
_COARSE_BETS = (0.15, 0.4, 0.85)
_FINE_BETS = (0.07, 0.2, 0.55)
# Half the stake is paid in at first and the rest gradually, so that a bad start is not final.
_PAYING_IN = 200
_RISK_ON_A_FAVOURITE = 0.7


class Bet(NamedTuple):
    confidence: float
    is_wrong: bool
    weight: float
    # The weight that copies of the same document have had already.
    before: float


class Wealth:
    def __init__(self, max_error: float, risk: float, favourite: Favourite | None = None) -> None:
        """The favourite must have been chosen before any of these records was seen."""
        # The lowest that is proved.
        self.threshold: float | None = None
        self.count = 0
        self._odds = max_error / (1 - max_error)
        # The favourite has one purse, with its whole stake, until it is proved.
        self._favourite, self._favourite_purse, self._favourite_risk = favourite, 1.0, 0.0
        if favourite:
            self._favourite_risk = risk * _RISK_ON_A_FAVOURITE
        self._risks = [(risk - self._favourite_risk) / len(_COARSE) * each for each in _IS_COARSE]
        # For each threshold that is not yet proved, from the lowest: its purses, what was unpaid
        # at their last bet, and the most that they have held together. All are in stakes.
        self._purses = dict.fromkeys(range(len(THRESHOLDS)), (0.0, 0.0, 0.0, 1.0, 0.0))

    def copy(self) -> "Wealth":
        other = copy.copy(self)
        other._purses, other._risks = dict(self._purses), list(self._risks)
        return other

    def bet(self, bet: Bet) -> None:
        unpaid = 0.5 / math.sqrt(1 + self.count / _PAYING_IN)
        self.count += 1
        coarse = [self._factor(bet, share) for share in _COARSE_BETS]
        fine = [self._factor(bet, share) for share in _FINE_BETS]
        purses, reach, won = self._purses, bisect.bisect(THRESHOLDS, bet.confidence), []
        for at, (a, b, c, owed, most) in purses.items():
            if at >= reach:
                break
            x, y, z = coarse if _IS_COARSE[at] else fine
            paid = owed - unpaid
            a, b, c = (a + paid) * x, (b + paid) * y, (c + paid) * z
            # The wealth is the mean of the three purses, and must reach 1 / risk.
            if a + b + c > most and (most := a + b + c) * self._risks[at] >= 3:
                won.append(at)
            purses[at] = a, b, c, unpaid, most
        for at in won:
            self._prove(at)
        if (favourite := self._favourite) and bet.confidence >= favourite.threshold:
            self._favourite_purse *= self._factor(bet, favourite.bet)
            if self._favourite_purse * self._favourite_risk >= 1:
                self._favourite = None
                self._prove(
                    bisect.bisect_left(THRESHOLDS, favourite.threshold), self._favourite_risk
                )

    def _factor(self, bet: Bet, share: float) -> float:
        """Copies together multiply a purse as one record of their whole weight would."""
        gain = -share if bet.is_wrong else share * self._odds
        return (1 + gain * (bet.before + bet.weight)) / (1 + gain * bet.before)

    def _prove(self, at: int, more_risk: float = 0) -> None:
        """Its share of the risk passes to the next threshold below, and may prove that too."""
        self.threshold = min(THRESHOLDS[at], self.threshold or 1)
        risk = more_risk + (self._risks[at] if self._purses.pop(at, None) else 0)
        if (below := max((each for each in self._purses if each < at), default=None)) is not None:
            self._risks[below] += risk
            if self._purses[below][-1] * self._risks[below] >= 3:
                self._prove(below)
