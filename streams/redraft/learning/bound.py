"""The bound of one prompt and model: which threshold is proved, and whether the audit trusts it."""

import bisect
import itertools
import math
from collections import OrderedDict
from collections.abc import Iterator
from typing import Literal, NamedTuple

import pydantic

from redraft.correction.job import Favourite
from redraft.learning.wealth import THRESHOLDS, Bet, Wealth

# Of the 5% of risk. Each start after a withdrawal gets the second, over the square of its number.
_FIRST_RISK, _LATER_RISK = 0.038, 0.0072
# The alarm tests `max_error` against this many times as much. At the first odds it has more
# records audited, and at the second it withdraws the threshold.
_DRIFTED = 3
_SUSPECT, _DRIFT_ALARM = math.log(30), math.log(3000)
# A second alarm tests it against this error, and so rings sooner when nearly all go wrong.
_BROKEN, _BREAK_ALARM = 0.75, math.log(20_000)
_CLOSER_AUDIT = 0.3
# While a new prompt has yet to prove its favourite, for at most so many reviews over `max_error`.
_CATCHING_UP_AUDIT, _CATCHING_UP = 0.6, 80
# So many audits may wait, or this share of those that were decided.
_WAITING_AUDITS, _WAITING_SHARE = 50, 0.1
# A case is taken for wrong once so many later ones have been decided.
_PASSED_OVER = 2000
# Looking past more waiting cases than this, plus their share of the rest, proves nothing.
_MOST_SKIPPED = 50
# With credit to spare, records go out that are wrong up to so many more times `max_error`.
_DEAREST = 10
_REMEMBERED_DOCUMENTS = 100_000

Slowed = Literal["unproved", "withdrawn", "audits_overdue", "suspect", "new_version"]


class Sample(NamedTuple):
    """A record that was sent to a person. Until it is decided, it counts as wrong."""

    # The least chance that any record had of being sent, over this one's chance.
    weight: float
    # When it was sent, in seconds since 1970.
    at: float
    # Whether it was only sent by chance.
    is_audit: bool = False
    # The same for copies of a document, if that is known.
    document: str = ""
    # It must not depend on `is_wrong`.
    confidence: float = 1
    is_wrong: bool | None = None
    # `Bound` sets it: the weight that earlier copies have had.
    before: float = 0


class Proof(pydantic.BaseModel):
    """What a bound had earned at some moment. A lesson carries it to later workers."""

    max_error: float
    threshold: float | None
    withdrawals: int
    # Records that were sent up to then no longer count.
    since: float


class Bound:
    """Give it samples in the documents' order, and their labels in any order."""

    def __init__(self, max_error: float) -> None:
        self.withdrawals = 0
        self._max_error = max_error
        # From the oldest that still waits.
        self._window: OrderedDict[str, Sample] = OrderedDict()
        self._start(since=-1)

    def _start(self, since: float) -> None:
        self.threshold: float | None = None
        self.waiting_audits = 0
        # That of its first sample.
        self.favourite: Favourite | None = None
        self._since, self._decided_audits = since, 0
        self._drift = self._break = 0.0
        self._wealth: Wealth | None = None
        # In the window: the decided samples, and those of them that no bet has looked at.
        self._decided = self._unused = 0
        self._weight_of: dict[str, float] = {}
        # By the highest threshold that they reach: the weights of all, and of the wrong ones.
        self._weights = [[0.0, 0.0] for _ in THRESHOLDS]
        later, self._window = self._window, OrderedDict()
        for id, sample in later.items():
            self.ask(id, sample._replace(weight=sample.weight * (not sample.before)), None)

    @property
    def is_new(self) -> bool:
        return not (self._wealth or self.withdrawals or self.threshold)

    @property
    def slowed(self) -> Slowed | None:
        """Why more of the sure records go to a person than the audit asks for."""
        if self.threshold is None:
            return "withdrawn" if self.withdrawals else "unproved"
        if self.waiting_audits >= max(_WAITING_AUDITS, _WAITING_SHARE * self._decided_audits):
            return "audits_overdue"
        if self._drift >= _SUSPECT:
            return "suspect"
        is_behind = self.favourite and self.threshold > self.favourite.threshold
        is_early = self._wealth and self._wealth.count < _CATCHING_UP / self._max_error
        return "new_version" if is_behind and is_early else None

    def audit_chance(self, least: float) -> float:
        """The chance that a sure record goes to a person."""
        chances = {None: least, "suspect": _CLOSER_AUDIT, "new_version": _CATCHING_UP_AUDIT}
        return max(chances.get(self.slowed, 1), least)

    def proof(self) -> Proof:
        return Proof(
            max_error=self._max_error,
            threshold=self.threshold,
            withdrawals=self.withdrawals,
            since=self._since,
        )

    def adopt(self, proof: Proof) -> None:
        """Reviews are read in another order at a start. What was earned must not depend on that."""
        if proof.max_error != self._max_error:
            return
        if proof.withdrawals > self.withdrawals:
            self.withdrawals = proof.withdrawals
            self._start(proof.since)
        if proof.withdrawals == self.withdrawals:
            self._earn(proof.threshold)

    def ask(self, id: str, sample: Sample, favourite: Favourite | None) -> None:
        if sample.at <= self._since or id in self._window:
            return
        if not self._wealth:
            self.favourite = None if self.withdrawals else favourite
            risk = _LATER_RISK / self.withdrawals**2 if self.withdrawals else _FIRST_RISK
            self._wealth = Wealth(self._max_error, risk, self.favourite)
        # All copies of a document together weigh no more than one audit.
        before = self._weight_of.pop(sample.document, 0)
        weight = min(sample.weight, 1 - before)
        if sample.document:
            self._weight_of[sample.document] = before + weight
        if len(self._weight_of) > _REMEMBERED_DOCUMENTS:
            self._weight_of = dict(itertools.islice(self._weight_of.items(), _PASSED_OVER, None))
        self._window[id] = sample._replace(weight=weight, before=before)
        self._decided += sample.is_wrong is not None
        self.waiting_audits += sample.is_audit and sample.is_wrong is None

    def label(
        self, id: str, confidence: float, is_wrong: bool, *, is_history: bool = False
    ) -> None:
        if (sample := self._window.get(id)) and sample.is_wrong is None:
            self._decide(id, sample._replace(confidence=confidence, is_wrong=is_wrong))
            self._advance(is_history)

    def watch(self, at: float, is_wrong: bool) -> None:
        """Page's CUSUM tests. Tell it of each sure record as it is decided."""
        if at <= self._since:
            return
        low = self._max_error
        highs = min(_DRIFTED * low, (1 + low) / 2), max(_BROKEN, (1 + low) / 2)
        steps = (math.log(high / low if is_wrong else (1 - high) / (1 - low)) for high in highs)
        self._drift, self._break = (
            max(each + next(steps), 0) for each in (self._drift, self._break)
        )
        if self._drift >= _DRIFT_ALARM or self._break >= _BREAK_ALARM:
            self.withdrawals += 1
            self._start(at)

    def safer_threshold(self, spare: float) -> float | None:
        """For an account that has only this share of the credit that it should have to spare.

        Near the proved threshold, records are wrong more often than `max_error`, and cost credit.
        """
        if self.threshold is None or spare >= 1:
            return self.threshold
        most = self._max_error * (1 + _DEAREST * spare**2)
        gains = ((most * weight - wrong, -each) for each, weight, wrong in self._above())
        gain, threshold = max(gains)
        return -threshold if gain > 0 else self.threshold

    def favourite_for_the_next(self) -> Favourite | None:
        """The safest threshold that lets nearly as much out, for a new prompt to bet on."""
        if self.threshold is None:
            return None
        if not (most := (above := list(self._above()))[-1][1]):
            return None
        error, threshold = min(
            ((wrong + 0.5) / weight, each) for each, weight, wrong in above if weight >= 0.92 * most
        )
        # Kelly's bet, were the new prompt just as good.
        return Favourite(threshold, round(min(max(1 - error / self._max_error, 0.1), 0.9), 2))

    def _above(self) -> Iterator[tuple[float, float, float]]:
        """Each threshold down to the proved one, and the weights of all and the wrong there."""
        weight = wrong = 0.0
        for threshold, (more, more_wrong) in zip(
            reversed(THRESHOLDS), reversed(self._weights), strict=True
        ):
            if threshold >= (self.threshold or 1):
                yield threshold, (weight := weight + more), (wrong := wrong + more_wrong)

    def _decide(self, id: str, sample: Sample) -> None:
        self._window[id] = sample
        self._decided, self._unused = self._decided + 1, self._unused + 1
        self.waiting_audits -= sample.is_audit
        self._decided_audits += sample.is_audit

    def _advance(self, is_history: bool) -> None:
        while self._window and self._wealth:
            id, first = next(iter(self._window.items()))
            if first.is_wrong is None:
                if self._decided < _PASSED_OVER:
                    self._look_ahead(self._wealth)
                    return
                self._decide(id, first._replace(is_wrong=True))
                # A history's would all come at once, with none of the right ones between them.
                if first.is_audit and not is_history:
                    self.watch(first.at, True)
                continue
            del self._window[id]
            self._decided -= 1
            self._bet(self._wealth, first)
            if reach := bisect.bisect(THRESHOLDS, first.confidence):
                self._weights[reach - 1][0] += first.weight
                self._weights[reach - 1][1] += first.weight * first.is_wrong
        self._unused = 0

    def _look_ahead(self, wealth: Wealth) -> None:
        """A waiting case must not hold the rest up. As a wrong one, it understates the wealth."""
        if self._unused > max(self._decided // 4, 10):
            self._unused = skipped = 0
            wealth = wealth.copy()
            for count, sample in enumerate(self._window.values()):
                skipped += sample.is_wrong is None
                if skipped > _MOST_SKIPPED + count * self._max_error:
                    break
                self._bet(wealth, sample)

    def _bet(self, wealth: Wealth, sample: Sample) -> None:
        if sample.weight > 0:
            is_wrong = sample.is_wrong is not False
            wealth.bet(Bet(sample.confidence, is_wrong, sample.weight, sample.before))
            self._earn(wealth.threshold)

    def _earn(self, threshold: float | None) -> None:
        if threshold is not None:
            self.threshold = min(threshold, self.threshold or 1)
