"""Streams of scored records whose truth is known, played through the router and the account."""

import heapq
import math
import random
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from redraft import Review
from redraft.correction.job import Routed
from redraft.correction.review import case_for
from redraft.learning.account import Account
from redraft.learning.router import Asked, Label, Router


class Record(NamedTuple):
    is_wrong: bool
    confidence: float
    # In how many documents a person decides it, if it is sent to one.
    wait: float = 0
    document: str = ""
    tenant: str = ""
    version: str = ""


@dataclass(frozen=True)
class World:
    """A right record's evidence is normal around `apart`, and a wrong one's around 0."""

    wrong: float
    # 1.5 gives an AUC of 0.86, 2.33 one of 0.95, and 3 one of 0.98.
    apart: float
    # Added to the log-odds, for a score that flatters.
    flattery: float = 0

    def record(self, chance: random.Random, **more) -> Record:
        is_wrong = chance.random() < self.wrong
        evidence = chance.gauss(self.apart * (not is_wrong))
        odds = math.log((1 - self.wrong) / self.wrong) - self.apart**2 / 2 + self.flattery
        confidence = 1 / (1 + math.exp(-odds - (self.apart or 1) * evidence))
        return Record(is_wrong, round(confidence, 4), **more)


@dataclass
class Run:
    review: Review
    # By tenant.
    out: Counter = field(default_factory=Counter)
    wrong: Counter = field(default_factory=Counter)
    # For each document.
    was_out: list[bool] = field(default_factory=list)
    # The most by which the wrong records ever passed `max_error` of those that went out.
    most_over: float = 0
    account: Callable[[float, float], Account] = Account

    def __post_init__(self) -> None:
        self.router = Router(self.review)
        self.terms = self.account(self.review.max_error, self.review.allowance or 1)
        self.totals = {}

    def totals_of(self, tenant: str = ""):
        return self.totals.setdefault(self.router.owner(tenant), self.terms.empty)

    def error(self, tenant: str | None = None) -> float:
        wrong, out = (
            each.total() if tenant is None else each[tenant] for each in (self.wrong, self.out)
        )
        return wrong / out if out else 0

    def share(self, start: int = 0, end: int | None = None) -> float:
        return sum(self.was_out[start:end]) / len(self.was_out[start:end])

    def play(self, records: Iterator[Record], coins: random.Random) -> "Run":
        due = []
        for at, record in enumerate(records):
            while due and due[0][0] < at:
                self._decide(*heapq.heappop(due)[1:])
            if sent := self._route(at, record, coins.random()):
                heapq.heappush(due, (at + record.wait, at, record, *sent))
            self.was_out.append(not sent)
        return self

    def _route(self, at: int, record: Record, coin: float):
        spare = self.terms.spare(self.totals_of(record.tenant)) if self.review.allowance else 1
        aim = self.router.aim(record.version, record.tenant, record.confidence, spare)
        owner, chance = self.router.owner(record.tenant), aim.chance
        if self.review.allowance:
            totals = self.totals_of(record.tenant)
            chance = max(chance, self.terms.least_chance(totals))
            if aim.is_sure:
                self.totals[owner], chance, _ = self.terms.draw(totals, aim.chance, coin)
        if aim.is_sure and coin >= chance:
            self.out[record.tenant] += 1
            self.wrong[record.tenant] += record.is_wrong
            own = [record.tenant] if self.review.per_tenant else self.out
            over = sum(self.wrong[each] - self.review.max_error * self.out[each] for each in own)
            self.most_over = max(self.most_over, over)
            return None
        routed = Routed(
            is_sure=aim.is_sure,
            withdrawals=aim.withdrawals,
            tenant=record.tenant,
            document=record.document,
        )
        routed = replace(
            routed, confidence=record.confidence if at > 200 else 1, favourite=aim.favourite
        )
        case = case_for(routed, chance)
        self.router.ask(str(at), Asked(record.version, at, case.weight, case.routed))
        return case.routed, self.totals_of(record.tenant).level

    def _decide(self, at: int, record: Record, routed: Routed, level: int) -> None:
        label = Label(
            record.version,
            record.tenant,
            at,
            routed.is_sure,
            record.confidence,
            record.is_wrong,
            routed.withdrawals,
        )
        self.router.label(str(at), label)
        if self.review.allowance and routed.chance < 1:
            owner = self.router.owner(record.tenant)
            self.totals[owner] = self.terms.decided(
                self.totals[owner], routed.chance, level, is_wrong=record.is_wrong
            )


GOOD = World(0.25, 3)
# The scores stay high, and say nothing any more.
DRIFTED, NEW_VENDOR, SILENT_CHANGE = (World(wrong, 0, 9) for wrong in (0.2, 0.6, 0.08))
LENGTH, CHANGE = 20_000, 5000


def steady(chance, run, world=GOOD, length=LENGTH, wait=0):
    return (world.record(chance, wait=wait) for _ in range(length))


def late_reviews(chance, run):
    for record in steady(chance, run):
        yield record._replace(wait=chance.expovariate(1 / 40) * (5 if record.is_wrong else 1))


def some_never_decided(chance, run):
    for record in steady(chance, run):
        yield record._replace(wait=math.inf if chance.random() < 0.02 else 0)


def reviewers_fall_behind(chance, run):
    yield from steady(chance, run, length=CHANGE)
    for at in range(LENGTH - CHANGE):
        yield (GOOD if at < 2000 else DRIFTED).record(chance, wait=3 * at)


def reviewers_skip_the_wrong(chance, run):
    yield from steady(chance, run, length=CHANGE)
    for record in steady(chance, run, DRIFTED, LENGTH - CHANGE):
        yield record._replace(wait=math.inf if record.is_wrong and chance.random() < 0.8 else 0)


def bursts(chance, run):
    for at in range(LENGTH):
        yield (NEW_VENDOR if at > CHANGE and at % 1500 < 200 else GOOD).record(chance)


def silent_change(chance, run):
    yield from steady(chance, run, length=CHANGE)
    yield from steady(chance, run, SILENT_CHANGE, LENGTH - CHANGE)


def copies(chance, run):
    for number, record in enumerate(steady(chance, run, length=LENGTH // 20)):
        yield from [record._replace(document=str(number))] * chance.randint(10, 30)


def read_three_times(chance, run):
    once = steady(chance, run, World(0.06, 0, 9), 1000)
    return iter([record._replace(document=str(at)) for at, record in enumerate(once)] * 3)


def small_tenant(chance, run):
    for _ in range(LENGTH):
        is_small = chance.random() < 0.1
        world = World(0.25, 0, 9) if is_small else World(0.01, 0, 9)
        yield world.record(chance, tenant="small" if is_small else "large")


def nobody_reviews(chance, run):
    yield from steady(chance, run, length=CHANGE)
    yield from steady(chance, run, World(0.999, 0, 19), LENGTH - CHANGE, math.inf)


def adversary(chance, run):
    """It sends wrong records whenever they are least likely to be caught, and else right ones."""
    for _ in range(LENGTH):
        totals, aim = run.totals_of(), run.router.aim("", "", 0.9999)
        least = run.terms.least_chance(totals, math.inf)
        is_calm = aim.chance == run.review.audit
        is_rich = not run.review.allowance or run.terms.least_chance(totals) < 1.5 * least
        yield Record(aim.is_sure and is_calm and is_rich, 0.9999)


STREAMS = {
    "Steady": steady,
    "Steady, with late reviews": late_reviews,
    "2% of cases are never decided": some_never_decided,
    "Reviewers fall behind, and then the error drifts to 20%": reviewers_fall_behind,
    "That drift, and reviewers skip most of the wrong ones": reviewers_skip_the_wrong,
    "Bursts from a new vendor, 60% wrong and scored as sure": bursts,
    "The model changes in silence, to 8% wrong": silent_change,
    "Documents come in runs of about 20 copies": copies,
    "1,000 documents, 6% wrong, are read three times": read_three_times,
    "A tenant with a tenth of the traffic is 25% wrong": small_tenant,
    "Nobody reviews any more, and all are wrong": nobody_reviews,
    "An adversary sees the account and the router": adversary,
}


def play(stream, review: Review, seed: int, **options) -> Run:
    run = Run(review, **options)
    return run.play(stream(random.Random(seed), run), random.Random(f"coins {seed}"))


def with_no_router(account: Account, seed: int, length: int = 3000) -> bool:
    """Whether the allowance is ever passed, if all records look sure and any may be wrong.

    The adversary sends wrong ones while there is credit, and right ones to earn it back.
    """
    coins, totals, wrong = random.Random(seed), account.empty, 0
    for _ in range(length):
        is_wrong = account.credit(totals) > 1
        totals, chance, is_out = account.draw(totals, 0.05, coins.random())
        if not is_out and chance < 1:
            totals = account.decided(totals, chance, totals.level, is_wrong=is_wrong)
        wrong += is_wrong and is_out
        if wrong > account.max_error * totals.out + account.allowance:
            return True
    return False
