"""The bound of one prompt and model: which threshold is proved, and whether the audit trusts it."""

import itertools
from collections import OrderedDict
from typing import Literal, NamedTuple

import pydantic

from redraft.correction.job import Favourite
from redraft.learning.alarm import Alarm
from redraft.learning.curve import Curve
from redraft.learning.wealth import Bet, Wealth

# Shares of the 5% risk. The nth start after a withdrawal gets `_LATER_RISK` / n².
_FIRST_RISK, _LATER_RISK = 0.038, 0.0072
# The chance of an audit while the alarm suspects a change.
_SUSPECT_AUDIT = 0.3
# The chance of an audit until a new prompt proves its favourite threshold. It lasts for at most
# `_CATCHING_UP_REVIEWS` / `max_error` reviews.
_CATCHING_UP_AUDIT, _CATCHING_UP_REVIEWS = 0.6, 80
# This many audits may always wait. With slow reviewers it is twice the usual wait, counted in
# audits, but at most half of the decided audits, since the wait may be growing.
_WAITING_AUDITS = 50
_WAIT_DECAY = 0.998
# A waiting case counts as wrong for good once this many later ones have been decided.
_PASSED_OVER = 2000
# `look_ahead` stops after this many waiting cases, plus `max_error` of all. More prove nothing.
_MOST_SKIPPED = 50
_REMEMBERED_DOCUMENTS = 100_000

Slowed = Literal[
    "unproved", "withdrawn", "audits_overdue", "wrong_copies", "suspect", "new_version"
]


class Sample(NamedTuple):
    """A record that was sent to a person. Until it is decided, it counts as wrong."""

    # The least chance that any record had of being sent, over this one's chance.
    weight: float
    # When it was sent, in seconds since 1970.
    at: float
    # Whether it was only sent by chance.
    is_audit: bool = False
    # A hash that copies of a document share, if it is known.
    document: str = ""
    # It must not depend on `is_wrong`.
    confidence: float = 1
    is_wrong: bool | None = None
    # `Bound` sets these: the weight that earlier copies have had, and the audits up to this one.
    before: float = 0
    audits: int = 0


class Proof(pydantic.BaseModel):
    """What a bound had proved at some moment. A lesson carries it to later workers."""

    max_error: float
    threshold: float | None
    withdrawals: int
    # Records that were sent up to then no longer count.
    since: float
    usual_wait: float = 0
    # For a new prompt, whose worker has yet to read the history.
    favourite: Favourite | None = None


class Bound:
    """Give it samples in the documents' order, and their labels in any order."""

    def __init__(self, max_error: float) -> None:
        self.withdrawals = 0
        self._max_error = max_error
        # How long an audit waits for its decision, counted in later audits.
        self._usual_wait = 0.0
        # The samples, from the oldest that still waits.
        self._window: OrderedDict[str, Sample] = OrderedDict()
        self._start(since=-1)

    def _start(self, since: float) -> None:
        self.threshold: float | None = None
        self.waiting_audits = 0
        # The favourite that came with the first sample.
        self.favourite: Favourite | None = None
        self._since, self._audits = since, 0
        self._alarm, self._curve = Alarm(self._max_error), Curve(self._max_error)
        self._has_copies = False
        self._adopted_favourite: Favourite | None = None
        self._wealth: Wealth | None = None
        # In the window: the decided samples, and those of them that no bet has looked at.
        self._decided = self._unused = 0
        self._weight_of: dict[str, float] = {}
        later, self._window = self._window, OrderedDict()
        for id, sample in later.items():
            self.ask(id, sample, None)

    @property
    def is_new(self) -> bool:
        return not (self._wealth or self.withdrawals or self.threshold)

    @property
    def slowed(self) -> Slowed | None:
        """Why more of the sure records go to a person than the audit asks for."""
        if self.threshold is None:
            return "withdrawn" if self.withdrawals else "unproved"
        if self.waiting_audits >= self._most_waiting:
            return "audits_overdue"
        if self.threshold_for() is None:
            return "wrong_copies"
        if self._alarm.is_suspect:
            return "suspect"
        is_behind = self.favourite and self.threshold > self.favourite.threshold
        is_early = self._wealth and self._wealth.count < _CATCHING_UP_REVIEWS / self._max_error
        return "new_version" if is_behind and is_early else None

    @property
    def _most_waiting(self) -> float:
        decided = self._audits - self.waiting_audits
        return max(_WAITING_AUDITS, min(2 * self._usual_wait, decided / 2))

    def audit_chance(self, least: float) -> float:
        """The chance that a sure record goes to a person."""
        chances = {None: least, "suspect": _SUSPECT_AUDIT, "new_version": _CATCHING_UP_AUDIT}
        return max(chances.get(self.slowed, 1), least)

    def proof(self) -> Proof:
        return Proof(
            max_error=self._max_error,
            threshold=self.threshold,
            withdrawals=self.withdrawals,
            since=self._since,
            usual_wait=self._usual_wait,
            favourite=self.next_favourite(),
        )

    def adopt(self, proof: Proof) -> None:
        """Take over a stored proof, since a new worker reads the reviews in another order."""
        if proof.max_error != self._max_error:
            return
        if proof.withdrawals > self.withdrawals:
            self.withdrawals = proof.withdrawals
            self._start(proof.since)
        if proof.withdrawals == self.withdrawals:
            self._earn(proof.threshold)
            self._adopted_favourite, self._usual_wait = proof.favourite, proof.usual_wait

    def ask(self, id: str, sample: Sample, favourite: Favourite | None) -> None:
        if sample.at <= self._since or id in self._window:
            return
        if not self._wealth:
            self.favourite = None if self.withdrawals else favourite
            risk = _LATER_RISK / self.withdrawals**2 if self.withdrawals else _FIRST_RISK
            self._wealth = Wealth(self._max_error, risk, self.favourite)
        if before := self._weight_of.pop(sample.document, 0):
            self._has_copies = True
        if sample.document:
            self._weight_of[sample.document] = min(before + sample.weight, 1)
        if len(self._weight_of) > _REMEMBERED_DOCUMENTS:
            self._weight_of = dict(itertools.islice(self._weight_of.items(), _PASSED_OVER, None))
        self._audits += sample.is_audit
        self._window[id] = sample._replace(before=before, audits=self._audits)
        self._decided += sample.is_wrong is not None
        self.waiting_audits += sample.is_audit and sample.is_wrong is None

    def label(
        self, id: str, confidence: float, is_wrong: bool, *, is_history: bool = False
    ) -> None:
        if (sample := self._window.get(id)) and sample.is_wrong is None:
            if sample.is_audit and not is_history:
                wait = min(self._audits - sample.audits, self._most_waiting)
                self._usual_wait = max(wait, self._usual_wait * _WAIT_DECAY)
            # Decided, it must not count at a threshold where it did not count while it waited.
            confidence = min(confidence, sample.confidence)
            self._decide(id, sample._replace(confidence=confidence, is_wrong=is_wrong))
            self._advance(is_history)

    def watch(self, at: float, is_wrong: bool, withdrawals: int | None) -> None:
        """Give the alarm a sure record that has just been decided.

        `withdrawals` is the count when the record was sent. Release 0.2 did not store it.
        """
        if at <= self._since or (withdrawals is not None and withdrawals < self.withdrawals):
            return
        if self._alarm.fires_after(is_wrong, is_from_0_2=withdrawals is None):
            self.withdrawals += 1
            self._start(at)

    def threshold_for(self, spare: float = 1) -> float | None:
        """The threshold to use, which may be above the proved one. See `Account.spare`."""
        # The proof counts a document once, but each of its copies is a record.
        lowest = self.threshold
        lowest = self._curve.within_bound(lowest) if lowest and self._has_copies else lowest
        return self._curve.safer(lowest, spare) if lowest and spare < 1 else lowest

    def next_favourite(self) -> Favourite | None:
        own = self._curve.favourite(self.threshold) if self.threshold else None
        return own or self._adopted_favourite

    def look_ahead(self) -> None:
        """Bet past the waiting cases on a copy of the wealth. Counting them as wrong is safe."""
        if not (self._unused and self._wealth):
            return
        wealth, self._unused, skipped = self._wealth.copy(), 0, 0
        for count, sample in enumerate(self._window.values()):
            skipped += sample.is_wrong is None
            if skipped > _MOST_SKIPPED + count * self._max_error:
                break
            self._bet(wealth, sample)

    def _decide(self, id: str, sample: Sample) -> None:
        self._window[id] = sample
        self._decided, self._unused = self._decided + 1, self._unused + 1
        self.waiting_audits -= sample.is_audit

    def _advance(self, is_history: bool) -> None:
        while self._window and self._wealth:
            id, first = next(iter(self._window.items()))
            if first.is_wrong is None:
                if self._decided < _PASSED_OVER:
                    if self._unused > max(self._decided // 4, 10):
                        self.look_ahead()
                    return
                self._decide(id, first._replace(is_wrong=True))
                # From a history these would all come at once, and fire the alarm falsely.
                if first.is_audit and not is_history:
                    self.watch(first.at, True, self.withdrawals)
                continue
            del self._window[id]
            self._decided -= 1
            self._bet(self._wealth, first)
            self._curve.add(first.confidence, first.is_wrong, first.weight)
        self._unused = 0

    def _bet(self, wealth: Wealth, sample: Sample) -> None:
        # All copies of a document together weigh no more than one audit.
        if (weight := min(sample.weight, 1 - sample.before)) > 0:
            wealth.bet(Bet(sample.confidence, sample.is_wrong is not False, weight, sample.before))
            self._earn(wealth.threshold)

    def _earn(self, threshold: float | None) -> None:
        if threshold is not None:
            self.threshold = min(threshold, self.threshold or 1)
