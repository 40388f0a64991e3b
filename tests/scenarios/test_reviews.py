"""The review queue, over many documents and through kills."""

import asyncio
import json
import re
from collections import Counter
from dataclasses import replace

import pytest

from cluster import good
from redraft import Agent, App, Review
from redraft.correction.job import Decision
from redraft.review import log
from simulation.broker import _Client
from simulation.operators import desk_for
from simulation.world import Item


async def decide_all(world, app, by="ana", count=1):
    """Each document that waits gets its own text, and this count."""
    async with desk_for(world, app()) as desk:
        for case in list(desk.log.waiting):
            arrival, key = await desk.fetch(case)
            record = {"text": str(arrival.job.document), "count": count}
            await desk.send(arrival, key, Decision(by=by, record=record))


def test_two_reviewers_and_kills_end_each_document_once(world):
    first = world.worker(app := world.agent(review=Review(0)))
    world.send(*map(str, range(300)))
    world.drained()
    first.stop()
    world.run(decide_all(world, app, "ana", 2))
    world.run(decide_all(world, app, "bo", 3))
    for _ in range(2):
        before, worker = len(world.read("reviewed")), world.start(app)
        while len(world.read("reviewed")) <= min(before, 299):
            world.sleep(0.005)
        worker.kill()
    assert len(world.ends(0)) < 300
    world.worker(app)
    world.drained()
    cases, ends, lessons = world.read("review"), world.ends(300), world.read("reviewed")
    for each in (ends, lessons):
        assert Counter(one.id for one in each) == Counter(case.id for case in cases)
    assert {end.id: end.json for end in ends} == {each.id: each.json["record"] for each in lessons}
    assert len(world.model.asked) == 300
    assert world.cluster.topics[world.topic("review")].configs["retention.ms"] == "-1"


def test_a_stream_turns_automatic_and_back_when_the_model_turns_bad(world):
    def automatic_share(count):
        sent, asked = len(world.read("input")), len(world.read("review"))
        world.send(*(f"note {n}" for n in range(sent, sent + count)))
        world.drained()
        world.run(decide_all(world, app))
        world.ends(sent + count)
        return 1 - (len(world.read("review")) - asked) / count

    worker = world.worker(app := world.agent(review=Review(max_error=0.2, audit=0.2)))
    assert automatic_share(80) == 0
    assert 0.6 < automatic_share(100) < 1
    worker.stop()
    worker = world.worker(app)
    world.model.answers(lambda request: good(request) | {"count": 2})
    assert automatic_share(150) > 0.6
    assert worker.metric("redraft_review_withdrawals") >= 1
    assert automatic_share(30) == 0
    unreviewed = [end for end in world.ends(0) if "redraft-reviewed-by" not in end.headers]
    assert all(float(end.headers["redraft-confidence"]) >= 0.5 for end in unreviewed)
    assert worker.metric("redraft_review_waiting") == 0


def test_no_decision_is_lost_when_partitions_are_added(world):
    world.worker(app := world.agent(review=Review(0)))
    world.send(*map(str, range(20)))
    world.drained()
    for name, topic in world.cluster.topics.items():
        world.add_partitions(name, len(topic.logs) + 2)
    world.run(decide_all(world, app))
    assert len(world.ends(20)) == 20


def test_after_a_tie_compaction_keeps_the_lesson_of_the_winner(world):
    async def check(item, document):
        await asyncio.sleep(item.count)

    app = world.agent(review=Review(0), checks=[check])
    workers = [world.worker(app) for _ in "ab"]
    world.send("a")
    world.until(lambda: world.read("review"))
    for each in workers:
        each.stop()
    for by, count in (("ana", 2), ("bo", 4)):
        world.run(decide_all(world, app, by, count))
    # As after added partitions, the two decisions reach two workers.
    first, second = [
        each for log in world.cluster.topics["app.retry"].logs for each in log.messages
    ]
    world.expire_all("retry")
    for _ in "ab":
        world.worker(app)
    world.sleep(3)
    for partition, each in enumerate((first, second)):
        world.cluster.append(each, partition=partition)
    world.drained()
    world.cluster.compact()
    [kept] = world.cluster.topics["app.reviewed"].logs[0].messages
    assert json.loads(kept.value)["record"] == world.ends(1)[0].json == {"text": "a", "count": 2}
    assert len(world.read("reviewed")) == 3


@pytest.mark.parametrize("lessons", ["name their threshold", "are of the last release"])
def test_a_long_history_delays_neither_the_first_call_nor_what_it_has_earned(
    world, monkeypatch, lessons
):
    async def slowly(client, positions, seconds, fetch=_Client.fetch):
        await asyncio.sleep(
            30 * any(".review" in k.topic and at == 0 for k, at in positions.items())
        )
        return await fetch(client, positions, seconds)

    monkeypatch.setattr(log, "_LATEST_LESSONS", 40, raising=False)
    app = world.agent(review=Review(max_error=0.2, audit=0.01), nearest_examples=1)
    world.model.answers(lambda request: {"text": request["messages"][-1]["content"], "count": 1})
    worker = world.worker(app)
    world.send(*(f"note {n}" for n in range(100)))
    world.drained()
    world.run(decide_all(world, app))
    world.ends(100)
    worker.stop()
    if "release" in lessons:
        own = world.cluster.topics["app.reviewed"].logs[0].messages
        own[:] = [replace(e, value=re.sub(rb',"proof":.*', b"}", e.value)) for e in own]

    monkeypatch.setattr(_Client, "fetch", slowly)
    world.send("note new")
    began, worker = world.now(), world.start(app)
    world.until(lambda: not worker.unready)
    world.sleep(1)
    assert (len(world.model.asked), world.now() - began < 5) == (101, True)
    assert len(world.model.requests[-1]["messages"]) == 4
    assert (
        "redraft-reviewed-by" not in world.ends(101, 90 if "release" in lessons else 1)[-1].headers
    )


def test_lookalikes_that_a_new_field_hides_are_spoken_of(world):
    class Wider(Item):
        note: str

    worker = world.worker(app := world.agent(review=Review(0)))
    world.send("a", "b")
    world.drained()
    world.run(decide_all(world, app))
    world.ends(2)
    worker.stop()
    worker = world.worker(lambda: App(Agent("app", Wider, nearest_examples=1)))
    assert worker.log.count("no longer fit the schema") == 1


def test_a_reviewed_documents_private_values_are_masked_in_later_requests(world):
    """The person types the address in another spelling, and one that the document lacks."""
    app = world.agent(review=Review(0), nearest_examples=1, redact=[r"\S+@\S+", r"(?<=I am )\w+"])
    world.model.answers(good)
    world.worker(app)
    world.send("I am Zebedee at zeb@example.org today")
    world.until(lambda: world.read("review"))

    async def decide():
        async with desk_for(world, app()) as desk:
            [case] = desk.log.waiting
            record = {"text": "ZEBEDEE, ZEB@EXAMPLE.ORG or quux@other.net", "count": 1}
            await desk.send(*await desk.fetch(case), Decision(by="ana", record=record))

    world.run(decide())
    world.ends(1)
    world.send("I am Yolanda at yo@example.org today")
    world.until(lambda: len(world.read("review")) == 2)
    said = json.dumps(world.model.asked[-1].request).lower()
    assert "[private_e1], [private_e" in said
    assert not any(each in said for each in ("zeb", "quux", "yolanda", "example.org"))
