"""One budget of errors for three workers, whatever happens to them and to their reviewers."""

import random
from dataclasses import asdict

import pytest

from redraft import Agent, App, Review
from redraft.correction.job import Decision
from redraft.ops.status import Survey
from simulation.operators import desk_for
from simulation.world import Item

REVIEW = Review(max_error=0.2, audit=0.1, allowance=50)


class Office:
    """Reviewers correct the records of `hard` documents, and no score can tell those."""

    def __init__(self, world, review=REVIEW, **settings):
        self.world, self.settings, self.sent = world, settings, 0
        self.app = world.agent(review=review)
        self.hard = set()
        self.workers = [world.worker(self.app, **settings) for _ in range(3)]

    def send(self, count, wrong=0, team="a"):
        texts = [f"note {n}" for n in range(self.sent, self.sent + count)]
        self.hard.update(random.Random(self.sent).sample(texts, round(wrong * count)))
        self.sent += count
        self.world.send(*texts, headers={"team": team})

    def review(self, is_skipped=lambda text: False, order=list):
        async def decide():
            async with desk_for(self.world, self.app(), **self.settings) as desk:
                for case in order(list(desk.log.waiting)):
                    arrival, key = await desk.fetch(case)
                    text = str(arrival.job.document)
                    if not is_skipped(text):
                        record = {"text": text, "count": 1 + (text in self.hard)}
                        await desk.send(arrival, key, Decision(by="ana", record=record))

        self.world.run(decide())

    def share(self, count, **options):
        """Of so many more documents, the share that goes out unreviewed."""
        before = len(self.unreviewed())
        self.send(count, **options)
        self.world.drained()
        return (len(self.unreviewed()) - before) / count

    def earn(self, rounds=4, **options):
        for _ in range(rounds):
            self.share(40, **options)
            self.review()
            self.world.drained()

    def unreviewed(self):
        return [end for end in self.world.ends(0) if "redraft-reviewed-by" not in end.headers]

    def most_over(self):
        over = most = 0
        for end in self.unreviewed():
            most = max(most, over := over + (end.json["text"] in self.hard) - REVIEW.max_error)
        return most

    def figures(self):
        """As `redraft status` has them."""

        async def read():
            async with self.world.broker().client() as client:
                queue = await Survey(client).queue("app", "app", await client.partition_counts())
                return list(map(asdict, queue.bounds))

        self.world.sleep(5)
        return self.world.run(read())

    def replace(self, at, stop="kill"):
        getattr(self.workers[at], stop)()
        self.workers[at] = self.world.start(self.app, **self.settings)


def test_automation_stops_by_itself_when_nobody_reviews_and_resumes_when_they_do(world):
    office = Office(world)
    office.earn(rounds=6)
    [before] = office.figures()
    assert (before["slowed"], before["unreviewed"]) == (None, len(office.unreviewed()))
    assert 0 < office.share(300) < 0.4
    assert office.share(30) == 0
    assert office.figures()[0]["slowed"] == "audits_hold_credit"
    for worker in office.workers:
        assert worker.metric("redraft_review_slowed", reason="audits_hold_credit") == 1
        assert worker.metric("redraft_review_unreviewed") == len(office.unreviewed())
        assert worker.metric("redraft_review_credit") < 3
    office.review()
    world.drained()
    assert office.figures()[0]["credit"] > before["credit"]
    assert office.share(20) > 0.3


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.long
def test_three_workers_keep_one_budget_through_every_fault(world, seed):
    office, chance = Office(world), random.Random(seed)
    office.earn()
    earned, fail_over = len(office.unreviewed()), world.vault.copy()
    faults = [
        lambda: office.replace(chance.randrange(3)),
        lambda: office.replace(chance.randrange(3), "stop"),
        world.vault.flush,
        fail_over,
        lambda: setattr(world.vault, "is_up", False),
        lambda: [
            world.cluster.append(each)
            for each in world.cluster.topics["app.input"].logs[0].messages[-20:]
        ],
    ]
    for fault in chance.sample(faults * 2, 12):
        office.send(40, wrong=chance.choice([0, 0, 1]))
        world.sleep(chance.uniform(0, 0.2))
        fault()
        world.sleep(8)
        world.vault.is_up = True
        if chance.random() < 0.6:
            office.review(lambda text: chance.random() < (0.8 if text in office.hard else 0.02))
    world.drained()
    assert office.most_over() <= REVIEW.allowance
    [figures] = office.figures()
    assert earned < figures["unreviewed"] <= len(office.unreviewed()) + 3
    assert (
        sum(end.json["text"] in office.hard for end in office.unreviewed())
        <= figures["wrong_at_most"]
    )


@pytest.mark.long
def test_a_lost_account_is_rebuilt_with_its_debts_and_gives_no_new_allowance(world):
    office = Office(world)
    office.earn()
    office.share(300)
    for _ in range(3):
        world.vault.flush()
        assert office.share(20) == 0
        world.sleep(10)
        assert office.share(20) == 0
    office.review()
    world.drained()
    assert office.figures()[0]["slowed"] is None
    assert office.share(20) > 0.3


def test_a_restart_and_a_new_prompt_keep_what_was_earned(world):
    office = Office(world)
    office.share(1)
    office.send(100)
    world.drained()
    skipped = iter([True])
    office.review(lambda text: next(skipped, False))
    world.drained()
    assert office.share(10) > 0.3
    before = office.figures()
    for at in range(3):
        office.replace(at, "stop")
    world.sleep(10)
    assert office.figures() == before

    office.app = lambda: App(Agent("app", Item, instructions="Look twice.", review=REVIEW))
    for at in range(3):
        office.replace(at, "stop")
    assert office.share(10) == 0
    [after] = office.figures()
    assert (after["slowed"], after["credit"]) == ("unproved", before[0]["credit"])


def test_a_file_of_reviews_in_any_order_proves_a_threshold_past_one_that_is_left(world):
    office = Office(world, Review(max_error=0.05))
    office.share(1)
    office.share(300)
    office.review("note 0".__eq__, lambda cases: random.Random(0).sample(cases, len(cases)))
    world.drained()
    assert office.figures()[0]["threshold"] < 1


def test_a_restart_does_not_undo_a_withdrawal(world):
    office = Office(world, Review(max_error=0.2, audit=0.3))
    office.earn(2)
    office.share(60, wrong=1)
    office.review()
    world.drained()
    for at in range(3):
        office.replace(at, "stop")
    assert office.share(20) == 0
    assert office.figures()[0]["slowed"] == "withdrawn"


def test_each_tenant_has_a_budget_of_its_own(world):
    office = Office(world, Review(0.2, 0.1, 50, per_tenant=True), tenant_header="team")
    office.earn(team="small", wrong=0.5)
    office.earn(team="large")
    assert (office.share(20, team="large") > 0.3, office.share(20, team="small")) == (True, 0)
    figures = {each["tenant"]: each for each in office.figures()}
    assert (figures["large"]["unreviewed"], figures["small"]["unreviewed"]) == (
        len(office.unreviewed()),
        0,
    )
    assert office.workers[0].metric("redraft_review_slowed", tenant="small", reason="unproved") == 1
