import asyncio
import itertools
import json
import time

import pytest
from pydantic import BaseModel

from redraft import Agent, App, Critic, ProviderError, Retry
from redraft.engine import local
from redraft.model import gate
from redraft.testing import Reply, ScriptedModel
from replies import message
from wires import ADDED_TOKENS

pytestmark = pytest.mark.usefixtures("wire")


class Item(BaseModel):
    count: int


async def test_runs_share_one_budget_and_never_pass_the_line(monkeypatch):
    monkeypatch.setenv("REDRAFT_TOKENS_PER_MINUTE", "180000")
    monkeypatch.setenv("REDRAFT_BURST_SECONDS", "1")
    times = []

    def answer(request):
        times.append(time.monotonic())
        return Reply(
            body={
                "choices": [{"message": {"content": '{"count":1}'}}],
                "usage": {"total_tokens": 500},
            }
        )

    agents = [Agent(name, Item, max_output_tokens=100) for name in "ab"]
    with ScriptedModel(answer):
        start = time.monotonic()
        await asyncio.gather(*(agent.run("x") for agent in agents * 6))
    assert len(times) == 12
    assert all(500 * count <= 3000 * (at - start) for count, at in enumerate(times, 1))


@pytest.mark.parametrize(
    "options", [{"on_error": lambda context: Retry()}, {"checks": [Critic("x")]}]
)
async def test_a_records_cap_stops_its_loop_before_the_call_that_would_pass_it(options):
    def answer(request):
        content = '{"problems":[{"message":"no"}]}' if "criteria" in str(request) else '{"count":1}'
        content = content if "checks" in options else "nonsense"
        return Reply(
            body={"choices": [{"message": {"content": content}}], "usage": {"total_tokens": 900}}
        )

    with ScriptedModel(answer) as model:
        outcome = await Agent("a", Item, max_retries=50, max_tokens_per_record=5000, **options).run(
            "x"
        )
    assert outcome.reason == "record_budget"
    assert 1800 <= outcome.tokens == 900 * len(model.requests) <= 5000


async def test_an_empty_budget_takes_the_fallback_after_the_set_wait(monkeypatch):
    monkeypatch.setenv("REDRAFT_TOKENS_PER_MINUTE", "1")
    monkeypatch.setenv("REDRAFT_MAX_BUDGET_WAIT_SECONDS", "0.2")
    with ScriptedModel({"count": 1}) as model:
        outcome = await Agent("a", Item, fallback=lambda context: "later").run("x")
    assert (outcome.status, outcome.reason, model.requests) == ("fallback", "shared_budget", [])


async def test_an_agent_without_a_fallback_waits_on(monkeypatch):
    monkeypatch.setenv("REDRAFT_REQUESTS_PER_MINUTE", "30")
    monkeypatch.setenv("REDRAFT_MAX_BUDGET_WAIT_SECONDS", "0.1")
    with ScriptedModel({"count": 1}):
        outcome = await Agent("a", Item, max_retries=0).run("x")
    assert (outcome.status, outcome.attempts) == ("validated", 1)


async def test_a_run_spends_nothing_while_redis_is_down_and_says_so(redis, monkeypatch):
    monkeypatch.setenv("REDRAFT_TOKENS_PER_DAY", "100000")
    monkeypatch.setenv("REDRAFT_REDIS_URL", redis.url)
    monkeypatch.setattr(gate, "_REDIS_SECONDS", 0.5)
    redis.stop()
    with ScriptedModel({"count": 1}) as model, pytest.raises(ProviderError, match="Redis"):
        await Agent("a", Item).run("x")
    assert model.requests == []


async def test_a_critics_wait_for_the_budget_keeps_the_paid_answer(monkeypatch):
    monkeypatch.setenv("REDRAFT_REQUESTS_PER_MINUTE", "40")
    monkeypatch.setenv("REDRAFT_MAX_BUDGET_WAIT_SECONDS", "0.3")
    with ScriptedModel({"count": 1}, {"problems": []}) as model:
        outcome = await Agent("a", Item, checks=[Critic("x")]).run("x")
    assert (outcome.status, outcome.attempts, len(model.requests)) == ("validated", 1, 2)


async def test_a_token_counter_lets_a_large_document_under_a_cap(monkeypatch):
    monkeypatch.setenv("REDRAFT_TOKENS_PER_DAY", "100000")
    document = "some words here " * 10_500
    with ScriptedModel({"count": 1}) as model:
        refused = await Agent("a", Item).run(document)
        counted = await Agent("a", Item, count_tokens=lambda text: len(text) // 4).run(document)
    assert (refused.reason, "count_tokens=" in refused.error) == ("record_budget", True)
    assert (counted.status, counted.tokens) == ("validated", model.tokens)
    assert 42_000 < model.tokens < 43_000


async def test_a_token_counter_that_fails_names_itself_and_costs_nothing():
    with ScriptedModel({"count": 1}) as model:
        outcome = await Agent("a", Item, count_tokens=str.split).run("x")
    assert (outcome.status, model.requests) == ("dead-letter", [])
    assert "count_tokens must return a whole number, not list" in outcome.error


async def test_a_full_cap_is_told_in_its_true_figures(monkeypatch, wire):
    monkeypatch.setenv("REDRAFT_TOKENS_PER_DAY", "6000")
    agent = Agent("a", Item, max_output_tokens=3500)
    with ScriptedModel(message({"total_tokens": 2325}, content='{"count":1}')) as model:
        async with local.shared_runtime("a") as runtime:
            await agent.run("x")
            waiting = asyncio.create_task(agent.run("x"))
            while not (said := runtime.budget.cap_reached("a")):
                await asyncio.sleep(0.01)
            assert runtime.budget.cap_reached("another") is None
            waiting.cancel()
    most = len(json.dumps(model.raw_requests[0], separators=(",", ":"))) + 3500 + ADDED_TOKENS[wire]
    assert said.startswith("2,325 of today's 6,000 tokens are spent or reserved")
    assert f"the next call could take {most:,}" in said


async def test_a_tenant_at_its_limit_waits_and_holds_up_nobody(monkeypatch, wire):
    monkeypatch.setenv("REDRAFT_TENANT_HEADER", "team")
    limits = {"*": {"tokens_per_day": 3000 + ADDED_TOKENS[wire]}, "free": {}}
    monkeypatch.setenv("REDRAFT_TENANT_LIMITS", json.dumps(limits))
    agent = Agent("a", Item)
    with ScriptedModel(message({"total_tokens": 500}, content='{"count":1}')) as model:
        async with App(agent).session():
            runs = {
                team: [asyncio.create_task(agent.run("x", headers=headers)) for _ in range(6)]
                for team, headers in [("a", {"team": "a"}), ("", {}), ("free", {"team": "free"})]
            }
            while len(model.requests) < 12:
                await asyncio.sleep(0.05)
            await asyncio.sleep(1)
            ended = {team: sum(run.done() for run in each) for team, each in runs.items()}
            for run in itertools.chain(*runs.values()):
                run.cancel()
    assert ended == {"a": 3, "": 3, "free": 6}
