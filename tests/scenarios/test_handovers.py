"""Each document ends once and is paid for once, through kills, pauses, stops and joins."""

import asyncio
import json
from collections import Counter

import pytest

from cluster import calls, document_of, good, texts, wrong_at_first
from redraft import Agent, SecondOpinion, Split, Unavailable
from redraft.testing import Reply
from simulation.world import Item


def taking(seconds):
    return lambda request: Reply(good(request), delay_seconds=seconds)


@pytest.fixture
def waiting(world):
    """An app whose check of a slow document waits for as long as `app.waits` is true."""

    async def wait(item, document):
        while document.startswith("slow") and app.waits:
            await asyncio.sleep(0.05)

    app = world.agent(checks=[wait])
    app.waits = True
    return app


def send_to_each(world, *documents):
    for at, document in enumerate(documents):
        world.send(document, partition=at % 2)


def test_a_kill_loses_no_early_message_and_repeats_no_later_one(world):
    documents = [str(n) for n in range(200)]
    world.model.answers(lambda r: Reply(good(r), delay_seconds=600 * (document_of(r) == "0")))
    world.send(*documents, partition=0)
    worker = world.worker()
    world.ends(199)
    world.sleep(3)
    assert world.commits("input")[0] == (0, 200)
    worker.kill()
    # So that only the commit can show what is finished.
    world.expire_all("validated")
    world.model.answers(good)
    world.worker()
    world.drained()
    assert texts(world.ends(200)) == sorted(documents)
    assert calls(world.model) == Counter([*documents, "0"])


def test_what_ended_after_the_last_commit_is_not_run_again(world):
    documents = [str(n) for n in range(100)]
    world.model.answers(wrong_at_first)
    first = world.worker()
    world.sleep(1)
    world.freeze_commits()
    world.send(*documents)
    world.ends(100)
    first.kill()
    assert [offset for offset, _ in world.commits("input", "retry")] == [0] * 4
    world.freeze_commits(False)
    world.worker()
    world.drained()
    assert (texts(world.ends(100)), len(world.read("retry"))) == (sorted(documents), 100)
    assert calls(world.model) == Counter(documents * 2)


def test_a_new_owner_drops_a_second_copy_but_not_what_a_reset_replays(world):
    world.model.answers(wrong_at_first)
    worker = world.worker()
    world.send("a")
    world.drained()
    worker.stop()
    [hop] = world.read("retry")
    world.send(hop.value, kind="retry", key=hop.key)
    worker = world.worker()
    world.drained()
    assert len(world.model.requests) == 2
    worker.stop()

    commits = world.cluster.group(world.name).commits
    commits |= {key: type(commits[key])(0) for key in commits if key.topic.endswith(".input")}
    world.worker()
    assert texts(world.ends(2)) == ["a", "a"]


def test_joins_and_clean_stops_repeat_no_call(world):
    documents = [str(n) for n in range(400)]
    world.create("input", partitions=6)
    world.send(*documents)
    world.model.answers(taking(1.5))
    first = world.worker(max_in_flight=10)
    world.until(lambda: world.model.asked)
    second = world.worker(max_in_flight=10)
    world.until(lambda: second.metric("redraft_in_flight") and first.metric("redraft_in_flight"))
    assert first.stop() is None
    world.drained()
    assert texts(world.ends(400)) == sorted(documents)
    assert calls(world.model) == Counter(documents)


def test_a_join_while_the_budget_is_empty_lets_the_waiters_go(world):
    world.send(*map(str, range(50)))
    empty = {"tokens_per_minute": 1, "burst_seconds": 3600, "drain_seconds": 600}
    first = world.worker(**empty)
    world.until(lambda: first.metric("redraft_condition", condition="budget"))
    second = world.worker(**empty)
    world.sleep(5)
    assert sum(each.metric("redraft_consumer_lag") for each in (first, second)) == 50
    began = world.now()
    assert (first.ready().stop(), second.stop(), world.model.asked) == (None, None, [])
    assert world.now() - began < 5
    assert world.read("retry", "backoff", "dead-letter") == []
    world.worker()
    assert len(world.ends(50)) == 50


def test_a_promise_that_is_not_kept_runs_out(world, waiting):
    first, second = (world.worker(waiting, drain_seconds=5, model_timeout_seconds=5) for _ in "ab")
    world.until(lambda: first.partitions == second.partitions == 3)
    send_to_each(world, "slow 0", "slow 1")
    world.until(lambda: len(world.model.asked) == 2)
    first.terminate()
    world.until(lambda: second.partitions == 6)
    first.kill()
    waiting.waits = False
    world.drained()
    assert texts(world.ends(2)) == ["slow 0", "slow 1"]
    assert sorted(calls(world.model).values()) == [1, 2]


def test_an_answer_whose_check_outlasts_the_drain_is_saved(world, waiting):
    first = world.worker(waiting, drain_seconds=0.5)
    world.send("slow")
    world.sleep(1)
    assert first.stop() is None
    waiting.waits = False
    world.worker(waiting)
    [end] = world.ends(1)
    assert (end.kind, end.headers["redraft-attempts"]) == ("validated", b"1")
    assert len(world.model.asked) == 1


def test_an_answer_that_waits_through_a_deploy_keeps_the_prompt_that_made_it(world):
    def check(item, document):
        if document == "early":
            raise Unavailable("down")

    old = world.worker(world.agent(checks=[check], instructions="old"))
    world.send("early", "before")
    world.ends(1)
    old.stop()
    world.worker(world.agent(instructions="new"))
    world.send("after")
    prompts = {end.json["text"]: end.headers["redraft-prompt"] for end in world.ends(3)}
    assert prompts["early"] == prompts["before"] != prompts["after"]


@pytest.mark.parametrize("successor_stays", [True, False])
def test_a_paused_worker_neither_calls_nor_writes_for_what_it_lost(world, successor_stays):
    documents = [str(n) for n in range(50)]
    world.model.answers(taking(2))
    paused = world.worker(max_in_flight=4)
    world.send(*documents)
    world.until(lambda: len(world.model.asked) == 4)
    paused.pause()
    successor = world.worker()
    world.drained()
    if not successor_stays:
        successor.stop()
    paused.resume()
    world.sleep(30)
    assert (paused.log.count("partitions assigned"), paused.stop()) == (2, None)
    assert texts(world.ends(50)) == sorted(documents)
    assert len(world.model.asked) == 54


def test_reruns_that_need_a_second_call_do_not_wait_for_each_other(world):
    app = world.agent(checks=[SecondOpinion("count")])
    jobs = [{"id": str(n), "document": str(n), "attempts": 1, "feedback": "no"} for n in range(6)]
    world.send(*map(json.dumps, jobs), kind="retry")
    world.model.answers(taking(60))
    worker = world.worker(app, max_in_flight=1)
    world.until(lambda: world.model.asked)
    worker.kill()
    world.model.answers(good)
    world.worker(app, max_in_flight=1)
    assert texts(world.ends(6)) == list("012345")


def test_a_promised_output_is_found_on_a_partition_that_was_added_meanwhile(world):
    world.model.answers(taking(8))
    world.worker()
    documents = [str(n) for n in range(12)]
    send_to_each(world, *documents)
    world.sleep(1)
    world.worker()
    world.add_partitions("validated", 8)
    # The producer learns of them in its own time.
    world.ends(12)
    world.sleep(120)
    assert calls(world.model) == Counter(documents)


def test_a_result_that_outlasts_the_drain_is_left_to_the_next_worker(world):
    seconds = [600]

    async def result(context):
        await asyncio.sleep(seconds.pop() if seconds else 0)
        return context.results["item"]

    app = world.workflow(Agent("item", Item), result=result)
    worker = world.worker(app, drain_seconds=1)
    world.send("a")
    world.until(lambda: not seconds)
    assert worker.stop() is None
    world.worker(app)
    assert ([end.json["text"] for end in world.ends(1)], len(world.model.asked)) == (["a"], 1)


@pytest.mark.parametrize("seconds", [1, 60])
def test_a_stop_that_cuts_off_the_clearing_of_the_store_leaves_no_file(world, monkeypatch, seconds):
    async def slowly(folder, delete=world.store.delete_under):
        await asyncio.sleep(seconds)
        await delete(folder)

    monkeypatch.setattr(world.store, "delete_under", slowly)
    app, settings = world.agent(split=Split(300)), {"document_store": "s3://simulated/store"}
    world.model.answers({"text": "line", "count": 1})
    worker = world.worker(app, drain_seconds=0.1, **settings)
    world.send("line\n" * 200)
    world.ends(1)
    assert world.store.files
    worker.stop()
    world.worker(app, **settings)
    world.sleep(70)
    assert (world.store.files, len(world.ends(1))) == ({}, 1)
