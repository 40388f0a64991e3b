"""Offsets and outputs that expire, and topics that must not grow."""

import asyncio
import random
import re
from collections import Counter

import pytest

from cluster import calls, good, texts, wrong_at_first
from redraft import Source
from redraft.broker.values import Commit
from redraft.testing import Reply
from redraft.worker import committer
from redraft.worker.backups import Backups
from simulation.broker import _Client

CAPPED = {"redis": True, "tenant_header": "team"}
CAPPED["tenant_limits"] = {"capped": {"requests_per_minute": 1}}


async def no_ids(client, topics):
    return {}


@pytest.mark.parametrize("kind", ["input", "raw"])
def test_after_a_week_with_no_workers_nothing_finished_runs_again(world, kind):
    app = world.agent(source=Source("app.raw") if kind == "raw" else None)
    world.send(*"abcd", kind=kind)
    world.send(*"wxyz", kind=kind, headers={"team": "capped"})
    workers = [world.worker(app, **CAPPED) for _ in "ab"]
    world.sleep(5)
    for each in workers:
        each.terminate()
    world.until(lambda: not any(each.is_alive for each in workers))
    world.pass_a_week()
    world.send("new", kind=kind)
    world.worker(app)
    world.drained()
    assert (
        texts(world.ends(9))
        == sorted([*"abcdwxyz", "new"])
        == sorted(calls(world.model).elements())
    )


def test_offsets_that_expire_after_a_crash_are_found_from_the_outputs(world):
    worker = world.worker()
    world.sleep(1)
    world.send(*"abcd")
    world.drained()
    worker.kill()
    world.cluster.group(world.name).commits.clear()
    world.worker()
    world.drained()
    assert calls(world.model) == Counter("abcd")


@pytest.mark.parametrize("lost", ["the outputs after a crash", "the copies", "both"])
def test_where_that_cannot_be_known_the_worker_stops_and_says_how_to_go_on(world, lost):
    worker = world.worker()
    world.sleep(1)
    world.send(*"abcd")
    world.drained()
    worker.kill()
    commits = dict(world.cluster.group(world.name).commits)
    world.cluster.group(world.name).commits.clear()
    if lost != "the copies":
        world.expire_all("validated")
    if lost != "the outputs after a crash":
        world.cluster.topics.pop(world.topic("checkpoints"), None)
    refused = world.start()
    world.until(lambda: not refused.is_alive)
    assert "--group app --topic app.input --reset-offsets" in refused.failure
    world.cluster.group(world.name).commits |= commits
    world.worker()
    world.send("e")
    world.drained()
    assert calls(world.model) == Counter("abcde")


@pytest.mark.parametrize("copies", ["deleted", "unreadable", "without topic ids"])
def test_the_command_that_a_refusal_gives_repeats_nothing(world, monkeypatch, copies):
    if copies == "without topic ids":
        monkeypatch.setattr(_Client, "topic_ids", no_ids)
    world.model.answers(wrong_at_first)
    worker = world.worker()
    world.send(*"abcd")
    world.drained()
    worker.stop()
    world.cluster.group(world.name).commits.clear()
    if copies == "deleted":
        world.delete("checkpoints")
    elif copies == "unreadable":
        world.cluster.unreadable.add(world.topic("checkpoints"))
    refused = world.start()
    world.until(lambda: not refused.is_alive)
    for topic in re.findall(r"--topic (\S+)", refused.failure):
        for at, log in enumerate(world.cluster.topics[topic].logs):
            world.cluster.group(world.name).commits[world.key(topic, at)] = Commit(log.end)
    world.worker()
    world.sleep(10)
    assert (len(world.ends(4)), len(world.model.asked)) == (4, 8)


def test_finished_parked_jobs_are_noticed_when_their_inputs_have_expired(world):
    settings = CAPPED | {"tenant_limits": {"slow": {"requests_per_minute": 600}}}
    worker = world.worker(**settings, burst_seconds=0.1)
    world.send(*map(str, range(10)), headers={"team": "slow"})
    world.ends(10)
    worker.stop()
    world.cluster.group(world.name).commits.clear()
    world.delete("checkpoints")
    world.expire_all("input")
    refused = world.start(**settings)
    world.until(lambda: not refused.is_alive)
    assert "--topic app.parked" in refused.failure


def test_a_copy_is_not_taken_for_a_new_topics_where_the_broker_has_no_ids(world, monkeypatch):
    monkeypatch.setattr(_Client, "topic_ids", no_ids)
    worker = world.worker()
    world.send(*"abc", partition=0)
    world.drained()
    worker.stop()
    world.delete("input")
    world.send(*"vwxyz", partition=0)
    world.worker()
    assert texts(world.ends(8)) == list("abcvwxyz")


@pytest.mark.parametrize("outputs", ["kept", "expired"])
def test_a_copy_from_before_a_rollback_repeats_nothing(world, monkeypatch, outputs):
    for documents in ("ab", "cdef"):
        worker = world.worker()
        world.send(*documents)
        world.drained()
        worker.stop()
        # Release 0.2 writes no copies.
        monkeypatch.setattr(Backups, "_write", lambda *_: asyncio.sleep(0))
    world.cluster.group(world.name).commits.clear()
    if outputs == "expired":
        world.expire_all("validated")
    node = world.start()
    world.sleep(20)
    assert (node.is_alive, calls(world.model)) == (outputs == "kept", Counter("abcdef"))


def test_a_worker_goes_on_when_its_copies_are_deleted(world):
    world.worker()
    world.sleep(2)
    world.delete("checkpoints")
    world.add_partitions("input", 3)
    world.sleep(10)
    world.send("a", partition=2)
    world.ends(1)


def test_a_new_group_still_starts_afresh(world):
    world.send("a")
    worker = world.worker()
    world.drained()
    worker.stop()
    world.pass_a_week()
    world.worker(group="another")
    assert texts(world.ends(2)) == ["a", "a"]


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_an_ordered_source_needs_no_outputs_to_know_what_it_finished(world, monkeypatch, end):
    # Fewer documents then outgrow a commit.
    monkeypatch.setattr(committer, "METADATA_BYTES", 700)
    chance, count = random.Random(1), 0
    for number in range(1000):
        for team in ["capped"] * chance.randint(1, 9) + ["free"]:
            count += 1
            key = f"{team} {number % 50 if team == 'capped' else number}"
            world.send(f"{team} {count}", kind="raw", key=key, headers={"team": team}, partition=0)
    worker = world.worker(app := world.agent(source=Source("app.raw", ordered=True)), **CAPPED)
    world.ends(1001)
    world.sleep(5)
    getattr(worker, end)()
    world.expire_all("validated")
    world.worker(app, **CAPPED)
    world.sleep(10)
    assert set(calls(world.model).values()) == {1}


def test_finished_jobs_leave_the_parked_topic_even_behind_one_that_waits(world):
    limits = CAPPED["tenant_limits"] | {"slow": {"requests_per_minute": 600}}
    world.create("parked", partitions=1, config={"retention.ms": "-1"})
    world.worker(**CAPPED | {"tenant_limits": limits}, burst_seconds=0.1)
    world.send(*"abcd", headers={"team": "capped"})
    world.sleep(1)
    world.send(*map(str, range(50)), headers={"team": "slow"})
    world.ends(51)
    assert world.held("parked") > 40
    world.sleep(45)
    assert (world.held("parked"), len(world.ends(0))) == (3, 51)


def test_a_finished_parked_job_stays_while_it_is_the_only_sign_that_its_input_is_finished(world):
    settings = CAPPED | {"tenant_limits": {"slow": {"requests_per_minute": 600}}}
    world.settings["session_timeout_seconds"] = 120
    workers = [world.worker(**settings, burst_seconds=0.1) for _ in "ab"]
    world.sleep(3)
    world.freeze_commits()
    for team in ("slow", "slow"):
        world.send(
            *(f"{team} {len(world.read('input')) + n}" for n in range(10)), headers={"team": team}
        )
    world.until(lambda: len(world.read("parked")) > 15)
    [parked] = (
        key for key in (world.key("parked", at) for at in (0, 1)) if world.cluster.log(key).end
    )
    next(each for each in workers if parked not in each.worker.membership.partitions).kill()
    world.freeze_commits(False)
    world.drained(300)
    world.sleep(60)
    assert len(world.ends(20)) == 20


def test_a_job_that_is_parked_twice_for_want_of_an_acknowledgement_runs_once(world):
    worker = world.worker(**CAPPED)
    world.send("first", headers={"team": "capped"})
    world.ends(1)
    world.sleep(1)
    world.cluster.acknowledgements_to_lose = 1
    world.send("twice", headers={"team": "capped"})
    world.until(lambda: len(world.read("parked")) == 2)
    world.ends(2)
    world.sleep(40)
    worker.kill()
    world.worker()
    world.sleep(30)
    assert texts(world.ends(2)) == ["first", "twice"]


def test_a_paused_worker_drops_its_work_for_a_topic_that_was_deleted_meanwhile(world):
    world.model.answers(Reply({"text": "a", "count": 1}, delay_seconds=2), good)
    paused = world.worker()
    world.send("a")
    world.until(lambda: world.model.asked)
    paused.pause()
    world.worker()
    world.ends(1)
    world.delete("input")
    world.create("input")
    paused.resume()
    world.sleep(30)
    assert len(world.ends(1)) == 1
