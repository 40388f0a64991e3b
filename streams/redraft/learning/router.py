"""Chooses the records that look safe to let out, from what one step's reviews have shown."""

from collections import Counter, OrderedDict, defaultdict, deque
from itertools import islice
from typing import NamedTuple

from redraft.correction.job import Favourite, Routed
from redraft.correction.learn import LEARNT
from redraft.correction.policy import Review
from redraft.learning.bound import Bound, Proof, Sample

# The share that goes out is estimated over about this many of the latest records.
_LATEST = 1000
# In place of a tenant, where all share one bound.
EVERYONE = "*"


class Asked(NamedTuple):
    """A scored record that went to a person."""

    version: str
    at: float
    weight: float
    routed: Routed


class Aim(NamedTuple):
    """What the router wants for a record."""

    is_sure: bool
    # The chance that a sure record goes to a person.
    chance: float
    withdrawals: int
    favourite: Favourite | None


class Label(NamedTuple):
    """What a person found."""

    version: str
    tenant: str
    # When it was sent, and whether it had reached the threshold then.
    at: float
    is_sure: bool
    # By the current scorer.
    confidence: float
    is_wrong: bool
    # The bound's count when it was sent. None for a lesson of release 0.2.
    withdrawals: int | None


class BoundState(NamedTuple):
    bound: Bound
    # It is estimated from audits, so it is None if they are turned off.
    automatic_share: float | None
    audits_waiting: int
    withdrawals: int


class _RecentCases:
    """A case that was drawn with the chance p stands for 1 / p records."""

    def __init__(self) -> None:
        self._cases: deque[float] = deque()
        self._records = 0.0

    def add(self, chance: float) -> None:
        self._cases.append(1 / chance)
        self._records += 1 / chance
        while self._records - self._cases[0] >= _LATEST:
            self._records -= self._cases.popleft()

    @property
    def automatic_share(self) -> float:
        return max(1 - len(self._cases) / self._records, 0) if self._cases else 0


class Router:
    def __init__(self, review: Review) -> None:
        assert review.max_error
        self._review, self._max_error = review, review.max_error
        # By tenant and then by version. The one that was last used is last.
        self._bounds: OrderedDict[str, OrderedDict[str, Bound]] = OrderedDict()
        self._latest: defaultdict[str, _RecentCases] = defaultdict(_RecentCases)
        self._audits: Counter[str] = Counter()
        self._changed: set[Bound] = set()
        # By case: the bound of each that waits, with its owner if it is an audit.
        self._waiting: dict[str, tuple[Bound, str | None]] = {}
        # The labels that came before their cases.
        self._early: dict[str, tuple[float, bool]] = {}

    def owner(self, tenant: str) -> str:
        """Whose bound and account a tenant's records go by."""
        return tenant if self._review.per_tenant else EVERYONE

    def aim(self, version: str, tenant: str, confidence: float, spare: float = 1) -> Aim:
        """`spare` is as `Account.spare` gives it."""
        owner = self.owner(tenant)
        bound = self._bound(owner, version)
        favourite = bound.favourite
        if bound.is_new:
            earlier = (each.next_favourite() for each in reversed(self._bounds[owner].values()))
            favourite = next(filter(None, earlier), None)
        is_sure = confidence >= (bound.threshold or 2) and confidence >= (
            bound.threshold_for(spare) or 2
        )
        return Aim(is_sure, bound.audit_chance(self._review.audit), bound.withdrawals, favourite)

    def ask(self, case: str, asked: Asked) -> None:
        """Call it for each scored record that goes to a person, in their order."""
        routed, owner = asked.routed, self.owner(asked.routed.tenant)
        bound, is_audit = self._bound(owner, asked.version), routed.chance < 1
        sample = Sample(asked.weight, asked.at, is_audit, routed.document, routed.confidence)
        bound.ask(case, sample, routed.favourite)
        self._latest[owner].add(routed.chance)
        self._changed.add(bound)
        if label := self._early.pop(case, None):
            bound.label(case, *label, is_history=True)
        else:
            self._waiting[case] = bound, owner if is_audit else None
            self._audits[owner] += is_audit

    def label(self, case: str, label: Label) -> None:
        """The alarm gets the label at once, so that all workers' alarms see the same order."""
        if label.is_sure:
            bound = self._bound(self.owner(label.tenant), label.version, is_used=False)
            bound.watch(label.at, label.is_wrong, label.withdrawals)
        if case not in self._waiting:
            self._early[case] = label.confidence, label.is_wrong
            return
        bound, audited = self._waiting.pop(case)
        bound.label(case, label.confidence, label.is_wrong)
        self._changed.add(bound)
        if audited is not None:
            self._audits[audited] -= 1

    def settle(self) -> None:
        """Call it when reviews pause. Until then, a bound seldom looks past a waiting case."""
        while self._changed:
            self._changed.pop().look_ahead()

    def proof(self, version: str, tenant: str) -> tuple[str, Proof]:
        """The owner of the bound, and its proof."""
        return self.owner(tenant), self._bound(self.owner(tenant), version, is_used=False).proof()

    def adopt(self, version: str, owner: str, proof: Proof) -> None:
        if self._review.per_tenant != (owner == EVERYONE):
            self._bound(owner, version, is_used=False).adopt(proof)

    def latest(self, count: int) -> dict[str, BoundState]:
        """The standings of the `count` most recently used owners."""
        if not self._bounds:
            return {EVERYONE: BoundState(Bound(self._max_error), 0, 0, 0)}
        return {owner: self._standing(owner) for owner in islice(reversed(self._bounds), count)}

    def _standing(self, owner: str) -> BoundState:
        """The reader and the model each have a bound. A withdrawn one is shown first."""
        own = self._bounds[owner]
        prompt = next(reversed(own)).partition(" ")[0]
        latest = {v.endswith(f" {LEARNT}"): own[v] for v in own if v.partition(" ")[0] == prompt}
        return BoundState(
            min(latest.values(), key=lambda x: (x.slowed != "withdrawn", x.threshold or 1)),
            self._latest[owner].automatic_share if self._review.audit else None,
            self._audits[owner],
            sum(each.withdrawals for each in latest.values()),
        )

    def _bound(self, owner: str, version: str, *, is_used: bool = True) -> Bound:
        own = self._bounds.get(owner) or self._bounds.setdefault(owner, OrderedDict())
        if version not in own:
            own[version] = Bound(self._max_error)
        if is_used:
            own.move_to_end(version)
            self._bounds.move_to_end(owner)
        return own[version]
