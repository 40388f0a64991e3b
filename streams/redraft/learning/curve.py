"""An estimate of how many records reach each threshold, and how many of those are wrong.

It proves nothing. It only chooses among thresholds that are at least as strict as a proved one.
"""

import bisect
from collections.abc import Iterator

from redraft.correction.job import Favourite
from redraft.learning.wealth import THRESHOLDS

# With full credit, records go out whose error is up to this many times `max_error` above it.
_MOST_EXTRA_ERROR = 10
_FAVOURITE_COVERAGE = 0.92


class Curve:
    def __init__(self, max_error: float) -> None:
        self._max_error = max_error
        # By the highest threshold that they reach: the weights of all, and of the wrong ones.
        self._weights = [[0.0, 0.0] for _ in THRESHOLDS]

    def add(self, confidence: float, is_wrong: bool, weight: float) -> None:
        if reach := bisect.bisect(THRESHOLDS, confidence):
            self._weights[reach - 1][0] += weight
            self._weights[reach - 1][1] += weight * is_wrong

    def within_bound(self, proved: float) -> float | None:
        """The lowest threshold at which the error so far is not over `max_error`."""
        known = [each for each in self._above(proved) if each[1]]
        if not known or known[-1][2] <= self._max_error * known[-1][1]:
            return proved
        fit = (each for each, weight, wrong in known if wrong <= self._max_error * weight)
        return min(fit, default=None)

    def safer(self, proved: float, spare: float) -> float:
        """A stricter threshold, for an account that has only the share `spare` of its reserve.

        Near the proved threshold, records are wrong more often than `max_error`, and cost credit.
        """
        most = self._max_error * (1 + _MOST_EXTRA_ERROR * spare**2)
        gains = ((most * weight - wrong, -each) for each, weight, wrong in self._above(proved))
        gain, threshold = max(gains)
        return -threshold if gain > 0 else proved

    def favourite(self, proved: float) -> Favourite | None:
        """The safest threshold that lets nearly as much out, for a new prompt to bet on."""
        if not (least := _FAVOURITE_COVERAGE * (above := list(self._above(proved)))[-1][1]):
            return None
        errors = (
            ((wrong + 0.5) / weight, each) for each, weight, wrong in above if weight >= least
        )
        error, threshold = min(errors)
        # Kelly's bet, were the new prompt just as good.
        return Favourite(threshold, round(min(max(1 - error / self._max_error, 0.1), 0.9), 2))

    def _above(self, proved: float) -> Iterator[tuple[float, float, float]]:
        """Each threshold down to `proved`, with the total and the wrong weight that reach it."""
        weight = wrong = 0.0
        both = zip(reversed(THRESHOLDS), reversed(self._weights), strict=True)
        for threshold, (more, more_wrong) in both:
            if threshold >= proved:
                yield threshold, (weight := weight + more), (wrong := wrong + more_wrong)
