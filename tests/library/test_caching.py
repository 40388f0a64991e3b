"""What is marked for a provider's cache, and what a call is charged."""

import asyncio
import json

import pytest

import bills
from cluster import lines, redraft, write_app
from redraft import Agent, App
from redraft.correction.job import Usage
from redraft.model import prices
from redraft.settings import Settings
from redraft.testing import ScriptedModel
from replies import GOOD, Item, error, message, run
from wires import faults_in

EXAMPLES = [("one", Item(count=1))]


@pytest.mark.parametrize("model", bills.PRICES)
@pytest.mark.long
def test_a_thousand_documents_cost_nearly_the_least_and_what_the_bill_says(
    model, tmp_path, monkeypatch
):
    api = "anthropic" if model.startswith("claude") else "openai"
    with bills.Billing() as server, monkeypatch.context() as patch:
        for name, value in server.variables(model, api).items():
            patch.setenv(name, value)
        app = write_app(tmp_path, "notes", bills.APP)
        ends = lines(redraft("run", app, bills.documents(1000), max_in_flight=100).stdout)
    assert [each["status"] for each in ends] == ["validated"] * 1000
    assert sum(each["dollars"] for each in ends) == pytest.approx(float(server.dollars), rel=1e-6)
    assert server.dollars < 1.05 * server.least()
    assert faults_in(api, server.requests[0]) == []


@pytest.mark.parametrize(
    ("usual", "options", "factor"),
    [("priority", {}, 2), ("default", {"service_tier": "flex"}, 0.5), ("default", {}, 1)],
)
async def test_a_call_is_charged_at_the_tier_that_its_reply_names(usual, options, factor):
    agent = Agent("a", Item, model="gpt-6.1-sol", request_options=options, max_retries=0)
    with bills.Billing(usual) as server:
        outcome = await agent.run("x")
    plain = (outcome.input_tokens * 2 + outcome.output_tokens * 10) / 10**6
    assert outcome.dollars == pytest.approx(factor * plain) == float(server.dollars)


@pytest.mark.parametrize(
    ("url", "model", "asked", "served", "factor"),
    [
        ("https://api.openai.com/v1", "gpt-6.1-sol", {}, {"service_tier": "priority"}, 2),
        ("https://api.openai.com/v1", "gpt-6.1-sol", {"service_tier": "flex"}, {}, 1),
        ("https://eu.api.openai.com/v1", "gpt-6.1-sol", {}, {}, 1.1),
        ("https://api.anthropic.com", "claude-sonnet-5-5", {}, {"inference_geo": "us"}, 1.1),
    ],
)
def test_a_surcharge_is_charged_and_was_reserved(url, model, asked, served, factor):
    price = prices.price_of(Settings(), url, model)
    charged = price.of(Usage(1000, 100, cache_write_tokens=1000), prices.terms_in(served))
    assert charged == pytest.approx(factor * (1000 * 2500 + 100 * 10_000))
    assert charged <= price.at_most(1000, 100, prices.terms_in(asked))


def marks(request):
    """The text before each mark."""
    parts = (p for m in request["messages"] if isinstance(m["content"], list) for p in m["content"])
    return [p["text"] for p in parts if {"cache_control", "prompt_cache_breakpoint"} & set(p)]


@pytest.mark.chat_only
@pytest.mark.parametrize(
    ("model", "options", "marked"),
    [
        ("gpt-6-luna", {}, "Turn the document"),
        ("gpt-6-luna", {"examples": EXAMPLES}, "\n"),
        ("gpt-6-luna", {"examples": EXAMPLES, "nearest_examples": 1}, "Turn the document"),
        ("anthropic/claude-haiku-5-5", {"examples": EXAMPLES}, '{"record":{"count":1}}'),
        ("llama", {"examples": EXAMPLES}, None),
    ],
)
async def test_the_mark_ends_the_shared_start(wire, model, options, marked):
    _, server = await run({"count": "x"}, GOOD, model=model, **options)
    for request in server.requests:
        assert [each[: len(marked or "")] for each in marks(request)] == [marked] * bool(marked)
        assert ("prompt_cache_options" in request) == model.startswith("gpt")


@pytest.mark.parametrize("said", ["Unknown parameter: cache_control, prompt_cache_key", "Alas"])
async def test_a_server_that_refuses_the_mark_is_adapted_to(wire, said):
    def answer(request):
        return error(400, said) if "ephemeral" in json.dumps(server.raw_requests[-1]) else GOOD

    agent = Agent("a", Item, model="claude-haiku-5-5")
    with ScriptedModel(answer) as server:
        assert (await agent.run("x")).attempts == 1
        before = len(server.requests)
        assert (await agent.run("y")).status == "validated"
    assert len(server.requests) == before + 1
    assert server.requests[-1]["response_format"]["type"] == "json_schema"


async def test_a_model_that_no_table_knows_is_marked_once_it_bills_a_write():
    usage = {"prompt_tokens": 2000, "completion_tokens": 5}
    usage["prompt_tokens_details"] = {"cache_write_tokens": 2000}
    agent = Agent("a", Item, model="our-deployment")
    with ScriptedModel(message(usage, content=json.dumps(GOOD))) as server:
        async with App(agent).session():
            for text in "xy":
                await agent.run(text)
    assert [len(marks(each)) for each in server.requests] == [0, 1]


async def test_a_first_call_that_fails_holds_no_other_up(wire):
    agent = Agent("a", Item, model="claude-haiku-5-5", instructions="A rule. " * 500)
    with ScriptedModel(error(503), GOOD):
        async with asyncio.timeout(8):
            outcomes = await asyncio.gather(*(agent.run(str(n)) for n in range(20)))
    assert {each.status for each in outcomes} == {"validated"}
