"""Topics that grow, shrink or are made anew under a worker."""

import asyncio

import pytest

from cluster import calls, document_of, good, texts, wrong_at_first
from redraft.testing import Reply


@pytest.mark.parametrize("count", [3, 20, 100])
def test_an_input_that_is_made_anew_is_read_from_its_beginning(world, count):
    old, new = [f"old {n}" for n in range(20)], [f"new {n}" for n in range(count)]
    world.worker()
    world.send(*old, partition=0)
    world.drained()
    world.delete("input")
    world.send(*new, partition=0)
    world.ends(20 + count)
    world.drained()
    assert texts(world.ends(0)) == sorted(old + new) == sorted(calls(world.model).elements())


def test_calls_in_flight_for_a_deleted_topic_end_too(world):
    old, new = [f"old {n}" for n in range(5)], [f"new {n}" for n in range(5)]
    world.model.answers(lambda r: Reply(good(r), delay_seconds=8 * (document_of(r) in old)))
    world.worker(max_in_flight=20)
    world.send(*old, partition=0)
    world.until(lambda: len(world.model.asked) == 5)
    world.delete("input")
    world.send(*new, partition=0)
    assert texts(world.ends(10)) == sorted(old + new)


def test_retention_that_overtakes_a_running_worker_is_counted(world):
    async def wait(item, document):
        await asyncio.sleep(5)

    worker = world.worker(world.agent(checks=[wait]), max_in_flight=4)
    world.send(*(f"{n} {'x' * 1000}" for n in range(3000)), partition=0)
    world.until(lambda: len(world.model.asked) > 200)
    world.expire(2990)
    world.drained()
    world.sleep(3)
    assert worker.metric("redraft_expired_total") == 3000 - len(world.ends(1)) > 1000


def test_added_partitions_do_not_raise_the_workers_shares_of_the_budget(world):
    limits = {"tokens_per_minute": 6000, "burst_seconds": 1}
    first = world.worker(**limits)
    for kind in ("input", "retry", "backoff"):
        world.add_partitions(kind, 4)
    second = world.worker(**limits)
    world.sleep(10)
    assert [each.metric("redraft_budget_tokens_available") for each in (first, second)] == [50, 50]


def test_a_deleted_topic_does_not_void_the_promises_made_for_the_others(world):
    world.model.answers(lambda request: Reply(wrong_at_first(request), delay_seconds=5))
    first = world.worker()
    world.send(*"abcd")
    world.until(lambda: len(world.model.asked) == 8)
    world.worker()
    world.delete("input")
    first.terminate()
    world.sleep(1)
    world.create("input")
    assert (len(world.ends(4)), len(world.model.asked)) == (4, 8)
