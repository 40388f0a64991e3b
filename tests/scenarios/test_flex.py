"""Flex calls of a quarter of an hour, beside an agent that is in a hurry."""

import pytest

from cluster import calls, document_of, good
from redraft import Agent, App
from redraft.testing import Reply
from simulation.world import Item


def app():
    flex = Agent("app", Item, request_options={"service_tier": "flex"})
    return App(flex, Agent("quick", Item))


@pytest.mark.long
def test_long_calls_outlast_a_join_and_a_deploy_with_no_repeat_and_no_alarm(world):
    world.model.answers(lambda r: Reply(good(r), delay_seconds=900 * ("service_tier" in r)))
    first = world.worker(app)
    world.send(*map(str, range(40)))
    world.sleep(20)
    second, tones = world.worker(app), set()
    for minute in range(16):
        world.sleep(60)
        world.send("quick", kind="quick.input")
        tones |= {second.verdict(name).tone for name in ("app", "quick")}
        if minute == 3:
            first.terminate()
    assert [end.kind for end in world.ends(40)] == ["validated"] * 40
    assert {n for text, n in calls(world.model).items() if text != "quick"} == {1}
    assert tones <= {"good", "plain"}
    assert not first.is_alive


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.long
def test_no_capacity_costs_no_document_and_holds_up_no_other_agent(world, status):
    def answer(request):
        is_refused = "service_tier" in request and document_of(request) == "unlucky"
        is_refused |= "service_tier" in request and world.now() < began + 60
        if is_refused and world.now() < began + 300:
            return Reply("Resource unavailable", status=status)
        return good(request)

    began = world.now()
    world.model.answers(answer)
    world.worker(app)
    world.send("unlucky", *map(str, range(20)))
    world.sleep(20)
    world.send("quick", kind="quick.input")
    world.until(lambda: world.read("quick.validated"), 1)
    ends = world.ends(21, 400)
    assert {(end.kind, end.headers["redraft-attempts"]) for end in ends} == {("validated", b"1")}


def test_a_worker_killed_while_it_drains_holds_other_agents_no_longer_than_their_calls(world):
    world.model.answers(lambda r: Reply(good(r), delay_seconds=40))
    first = world.worker(app)
    world.sleep(10)
    world.send(*map(str, range(6)), kind="quick.input")
    world.sleep(2)
    world.worker(app)
    world.sleep(8)
    first.terminate()
    world.sleep(8)
    first.kill()
    world.until(lambda: len(world.read("quick.validated")) == 6, 150)
