"""A bad day at the provider, Redis, the broker or a check's service costs no document."""

import asyncio
from collections import Counter

import pytest

from cluster import calls, document_of, good, texts
from redraft import Unavailable
from redraft.testing import Reply


@pytest.mark.parametrize("status", [503, 429, 401])
def test_an_outage_uses_no_attempt_sends_a_trickle_and_heals_by_itself(world, status):
    world.model.answers(Reply("key scripted-key", status=status))
    world.send(*map(str, range(300)))
    worker = world.start()
    world.sleep(8)
    assert worker.metric("redraft_breaker_open")
    assert "OPENAI_API_KEY" in worker.unready if status == 401 else worker.unready is None
    assert len(world.model.requests) < 30
    assert document_of(world.model.requests[-1]) is None
    assert worker.metric("redraft_consumer_lag") == 300
    world.model.answers(good)
    ends = world.ends(300)
    worker.ready()
    assert {(end.kind, end.headers["redraft-attempts"]) for end in ends} == {("validated", b"1")}
    assert "scripted-key" not in worker.log + str(world.read("backoff"))


def test_nothing_is_spent_while_redis_is_down(world):
    worker = world.worker(redis=True, tokens_per_minute=10**6)
    world.bucket.is_up = False
    world.send(*"abc")
    world.sleep(30)
    assert ("Redis" in worker.unready, world.model.asked) == (True, [])
    world.bucket.is_up = True
    assert len(world.ends(3)) == len(world.model.asked) == 3


def test_an_output_that_the_broker_refuses_is_never_counted_as_finished(world):
    # A compacted topic refuses a message without a key.
    world.create("validated", config={"cleanup.policy": "compact"})
    worker = world.worker()
    world.send("a")
    world.until(lambda: "needs a key" in (worker.unready or ""))
    world.send("b")
    world.sleep(30)
    assert [offset for offset, _ in world.commits("input")] == [0, 0]
    assert calls(world.model) == Counter("a")
    world.cluster.topics[world.topic("validated")].configs.clear()
    world.drained()
    assert (texts(world.ends(2)), calls(world.model)) == (["a", "b"], Counter("ab"))


def test_new_calls_pause_while_a_check_s_service_is_down(world):
    def check(item, document):
        if is_down or document == "always":
            raise Unavailable("the database is down")

    is_down = True
    world.send("always", *map(str, range(400)))
    worker = world.worker(world.agent(checks=[check]), max_in_flight=8)
    world.until(lambda: worker.metric("redraft_condition", condition="check"))
    world.sleep(10)
    assert len(world.model.asked) < 5 * 8
    is_down = False
    assert {end.kind for end in world.ends(400)} == {"validated"}
    assert len(world.model.asked) == 401


@pytest.mark.parametrize("down_seconds", [0, 1, 2, 3])
def test_a_stop_with_the_broker_down_leaves_time_to_close_the_clients(world, down_seconds):
    world.model.answers(lambda request: Reply(good(request), delay_seconds=0.2))
    worker = world.worker(drain_seconds=1, max_in_flight=2, session_timeout_seconds=30)
    world.send(*map(str, range(100)))
    world.until(lambda: len(world.model.asked) > 10)
    world.cluster.go_down()
    world.sleep(down_seconds)
    assert worker.stop() is None
    # Of the 15 s that may follow the drain, Kafka's clients and the process's exit can take 4.
    assert world.now() - worker.stopped_at < 1 + 11


def test_a_page_shows_its_own_workers_trouble_before_the_next_survey(world):
    world.model.answers(Reply("no such key", status=401))
    worker = world.worker()
    world.until(lambda: worker.verdict().cause == "idle")
    world.send("a")
    world.until(lambda: worker.unready)
    assert (
        worker.watch.statuses["app"].verdict.cause in ("idle", "flowing"),
        worker.verdict().cause,
    ) == (True, "held")


def test_a_worker_that_is_back_from_a_long_pause_does_not_say_that_held_documents_flow(world):
    async def slow(record, document):
        await asyncio.sleep(10)

    world.model.answers(lambda request: Reply(good(request), delay_seconds=1))
    worker = world.worker(world.agent(checks=[slow]))
    world.send("a")
    world.until(lambda: world.model.asked)
    worker.pause()
    world.sleep(60)
    worker.resume()
    world.sleep(7)
    assert (world.ends(0), worker.verdict().cause) == ([], "handover")
    world.ends(1)
    world.sleep(5)
    assert worker.verdict().cause in ("flowing", "idle")


@pytest.mark.parametrize("then", ["a join", "a deploy"])
def test_no_call_is_repeated_when_a_broker_comes_back_without_its_group_and_with_a_newcomer(
    world, monkeypatch, then
):
    world.model.answers(lambda request: Reply(good(request), delay_seconds=40))
    settings = {"model_timeout_seconds": 60, "drain_seconds": 60}
    old = world.worker(**settings)
    world.send(*(sent := [f"d{n}" for n in range(8)]))
    world.until(lambda: len(world.model.asked) == 8)
    world.cluster.go_down()
    world.sleep(10)
    group = world.cluster.group("app")
    group.seats.clear()
    before = group.generation
    # Kafka waits a moment for more members before it forms an empty group anew.
    monkeypatch.setattr(group, "_assign", lambda go=group._assign: len(group.seats) > 1 and go())
    world.cluster.come_up()
    new = world.start(**settings)
    if then == "a deploy":
        old.terminate()
    world.until(lambda: group.generation > before)
    monkeypatch.undo()
    world.ends(8)
    assert calls(world.model) == dict.fromkeys(sent, 1)
    assert new.partitions
