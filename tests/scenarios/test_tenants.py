"""Tenants at their limits, and other waits for the budget."""

from collections import Counter

import pytest

from cluster import calls, good, wrong_at_first
from redraft import Agent, Parallel
from replies import message
from simulation.world import Item


def limited(limits):
    return {"redis": True, "tenant_header": "team", "tenant_limits": limits}


def billed(request):
    usage = {"prompt_tokens": 900, "completion_tokens": 100}
    return message(usage, content=Item(**good(request)).model_dump_json())


def test_a_tenants_rate_holds_through_corrections_and_its_documents_all_end(world):
    world.model.answers(wrong_at_first)
    world.worker(**limited({"emea": {"requests_per_minute": 600}}), burst_seconds=0.5)
    began = world.now()
    world.send(*map(str, range(25)), headers={"team": "emea"})
    assert Counter(end.headers["redraft-attempts"] for end in world.ends(25)) == {b"2": 25}
    times = [each.began_at for each in world.model.asked]
    assert all(count <= 5 + 10 * (at - began) for count, at in enumerate(times, 1))
    assert len(world.read("parked")) <= len(times) == 50


@pytest.mark.long
def test_jobs_that_finish_between_sleepers_are_not_run_again_after_a_kill(world):
    """The finished runs would not all fit a commit, so some sleepers have to be moved."""
    world.create("parked", partitions=1, config={"retention.ms": "-1"})
    teams = [team for n in range(1000) for team in ["a", *["b"] * (n * n % 7 % 3 + 1)]]
    for number, team in enumerate(teams):
        world.send(str(number), partition=0, headers={"team": team})
    world.model.answers(billed)
    full = {"tokens_per_day": 2000}
    worker = world.worker(**limited({"*": full}))
    world.until(lambda: len(world.read("parked")) >= len(teams) - 2)
    worker.stop()
    worker = world.worker(**limited({"a": full}))
    world.ends(len(teams) - 999)
    world.sleep(3)
    worker.kill()
    assert len(world.read("parked")) <= len(teams) + 1000
    world.worker()
    world.ends(len(teams))
    world.sleep(5)
    assert len(world.ends(0)) == calls(world.model).total() == len(teams)


def test_an_app_without_tenants_has_no_parked_topic(world):
    world.worker()
    assert world.topic("parked") not in world.cluster.topics


def test_parallel_agents_on_an_empty_budget_write_only_what_is_paid_for(world):
    world.model.answers(billed)
    app = world.workflow(Parallel(Agent("a", Item), Agent("b", Item)))
    world.worker(app, requests_per_minute=1, burst_seconds=1)
    world.send(*"vwxyz")
    world.sleep(13)
    assert len(world.model.asked) == len(world.read("backoff", "retry")) == 1
