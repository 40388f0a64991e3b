"""Refusals that no table knows, and what is conceded to those that name a part of the request."""

import asyncio
import itertools
import random
import time

import pytest

from cluster import calls, document_of
from redraft import Agent, App, ProviderError
from redraft.model import habits
from redraft.testing import Reply, ScriptedModel
from replies import GOOD, Item, error, run

pytestmark = pytest.mark.usefixtures("wire")


def mode_of(request):
    return request.get("response_format", {}).get("type", "text")


async def run_many(agent, count):
    return await asyncio.gather(*(agent.run(f"document {n}") for n in range(count)))


@pytest.mark.parametrize("said", ["The moon is in the wrong house", "schema service is resting"])
@pytest.mark.parametrize("status", [400, 418])
@pytest.mark.long
async def test_a_refusal_of_everything_for_a_while_costs_no_document_and_no_mode(status, said):
    served, times = [], []

    def answer(request):
        if len(served) == 100 and not times:
            times.append(time.monotonic())
        if times and time.monotonic() - times[0] < 3:
            return error(status, said)
        served.append(request)
        return GOOD

    with ScriptedModel(answer) as model:
        outcomes = await run_many(Agent("items", Item), 300)
    assert {(each.status, each.attempts) for each in outcomes} == {("validated", 1)}
    assert {mode_of(each) for each in served[-100:]} == {"json_schema"}
    assert len(model.requests) - len(served) < 500


@pytest.mark.parametrize("share", [0.25, 0.5])
async def test_refusals_at_random_cost_no_document_and_no_mode(share, short_waits):
    chance = random.Random(1)
    with ScriptedModel(lambda _: error(400, "Alas") if chance.random() < share else GOOD) as model:
        outcomes = await run_many(Agent("items", Item), 200)
    assert {(each.status, each.attempts) for each in outcomes} == {("validated", 1)}
    assert {mode_of(each) for each in model.requests if document_of(each)} == {"json_schema"}


async def test_one_document_that_is_refused_for_ever_ends_after_many_tries(short_waits):
    def answer(request):
        return error(400, "Alas") if document_of(request) == "document 3" else GOOD

    with ScriptedModel(answer) as model:
        outcomes = await run_many(Agent("items", Item), 20)
    assert [each.reason for each in outcomes] == [None] * 3 + ["provider_rejected"] + [None] * 16
    assert "Alas" in outcomes[3].error
    assert 12 <= calls(model)["document 3"] <= 14


async def test_one_probe_answers_for_all_the_documents_that_wait(short_waits):
    probe = Reply(GOOD, delay_seconds=0.2)
    with ScriptedModel(lambda r: error(400, "Alas") if document_of(r) else probe) as model:
        outcomes = await run_many(Agent("items", Item), 3)
    assert {each.reason for each in outcomes} == {"provider_rejected"}
    assert len(model.requests) - calls(model).total() < calls(model).total()


@pytest.mark.parametrize("status", [400, 404, 500])
@pytest.mark.long
async def test_one_agents_refused_options_hold_that_agent_alone(status, short_waits):
    odd, plain = Agent("odd", Item, request_options={"metadata": {}}), Agent("plain", Item)
    with ScriptedModel(lambda request: error(status, "Alas") if "metadata" in request else GOOD):
        async with App(odd, plain).session():
            held = asyncio.create_task(odd.run("x"))
            outcomes = []
            while not held.done():
                outcomes.append(await plain.run("y"))
                await asyncio.sleep(0.1)
            outcomes.append(await plain.run("y"))
    assert isinstance(held.exception(), ProviderError)
    assert {each.status for each in outcomes} == {"validated"}


@pytest.mark.parametrize(
    ("refuses", "mode", "keys"),
    [
        (lambda r: mode_of(r) == "json_schema", "json_object", {"max_tokens", "temperature"}),
        (lambda r: mode_of(r) != "text", "text", {"max_tokens", "temperature"}),
        (
            lambda r: "max_tokens" in r or "temperature" in r,
            "json_schema",
            {"max_completion_tokens"},
        ),
    ],
)
@pytest.mark.chat_only
async def test_a_refusal_that_names_nothing_gets_the_least_concession(refuses, mode, keys, caplog):
    caplog.set_level("INFO")
    outcome, model = await run(lambda request: error(400, "Alas") if refuses(request) else GOOD)
    last = model.requests[-1]
    assert (outcome.status, outcome.attempts, mode_of(last)) == ("validated", 1, mode)
    assert last.keys() - {"model", "messages", "response_format"} == keys
    assert caplog.text.count(f"it is now asked with mode {mode}") == 1


async def test_a_lower_mode_is_tried_upwards_again(monkeypatch, wire):
    monkeypatch.setattr(habits, "_FIRST_RETRIAL_SECONDS", 0.5)
    refusals = itertools.chain([error(400, "Invalid schema")], itertools.repeat(GOOD))
    agent = Agent("items", Item)
    with ScriptedModel(lambda r: next(refusals) if mode_of(r) == "json_schema" else GOOD) as model:
        async with App(agent).session():
            for seconds in (0, 0.6, 0, 0):
                await agent.run("x")
                await asyncio.sleep(seconds)
    lower = "json_object" if wire == "openai" else "text"
    modes = ["json_schema", lower, lower, "json_schema", "json_schema"]
    assert list(map(mode_of, model.requests)) == modes


@pytest.mark.parametrize("options", [{}, {"top_p": 0.9}])
@pytest.mark.chat_only
async def test_top_p_under_greedy_sampling_is_adapted(options):
    def answer(request):
        is_refused = request.get("temperature") == 0 and request.get("top_p") != 1
        return error(400, "top_p must be 1 when using greedy sampling.") if is_refused else GOOD

    outcome, model = await run(answer, request_options=options)
    assert (outcome.status, outcome.attempts, len(model.requests)) == ("validated", 1, 2)


@pytest.mark.chat_only
async def test_a_model_that_takes_no_system_message_still_gets_the_instructions():
    def answer(request):
        if request["messages"][0]["role"] == "system":
            return error(400, "Unsupported value: 'messages[0].role' does not support 'system'")
        return GOOD

    outcome, model = await run(answer, instructions="Count them.")
    [only] = model.requests[-1]["messages"]
    assert outcome.status == "validated"
    assert only["content"].startswith("Count them.")
    assert only["content"].endswith("\n\ntwo")


async def test_a_full_context_ends_the_long_document_soon_and_not_its_neighbours(short_waits):
    neighbours = {"document 1", "document 2"}

    def answer(request):
        is_hit = document_of(request) in {"document 0", *neighbours}
        neighbours.discard(document_of(request))
        return error(500, "Context size has been exceeded.") if is_hit else GOOD

    with ScriptedModel(answer) as model:
        outcomes = await run_many(Agent("items", Item), 3)
    assert [each.reason for each in outcomes] == ["provider_rejected", None, None]
    assert calls(model)["document 0"] == 4
