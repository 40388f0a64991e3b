import asyncio
import json
import random
from pathlib import Path

import genai_prices
import pytest
from genai_prices.data import providers

from cluster import is_correction, lines, redraft, write_app
from redraft import Agent, App, SetupError
from redraft.correction.job import Usage
from redraft.model import prices
from redraft.settings import Settings
from redraft.testing import Reply, ScriptedModel
from replies import GOOD, Item, message, run

pytestmark = pytest.mark.usefixtures("wire")

PRICES = json.dumps({"scripted": {"input": 2, "output": 10}})


def billing(prompt, completion, content=GOOD, **details):
    usage = {"prompt_tokens": prompt, "completion_tokens": completion}
    return message(usage | {"prompt_tokens_details": details}, content=json.dumps(content))


async def test_a_record_says_what_it_cost_and_how_much_of_that_was_corrections(monkeypatch):
    monkeypatch.setenv("REDRAFT_PRICES", PRICES)
    outcome, _ = await run(billing(100, 10, "?"), billing(150, 20, cached_tokens=100))
    assert (outcome.dollars, outcome.correction_dollars) == (0.0008, 0.0005)


async def test_the_table_prices_a_known_name_and_the_user_overrides_it(monkeypatch):
    reply = billing(1000, 100, cached_tokens=400)
    assert (await run(reply, model="gpt-4o-mini"))[0].dollars == 0.00018
    assert (await run(reply))[0].dollars is None
    assert (await run(reply, model="openai/gpt-4o-mini"))[0].dollars == 0.00018
    assert (await run(billing(9, 9, "?"), reply, model=["gpt-4o-mini", "m"], max_retries=1))[
        0
    ].dollars is None
    monkeypatch.setenv("REDRAFT_PRICES", '{"gpt-4o-mini": {"input": 0, "output": 0}}')
    assert (await run(reply, model="gpt-4o-mini"))[0].dollars == 0


def test_every_listed_model_is_priced_as_the_table_would_and_never_above_its_reservation():
    chance = random.Random(1)
    for provider in providers:
        for listed in provider.models:
            price = prices.Price(lambda *given, listed=listed: prices._rates_in(listed, *given))
            prompt, output = chance.choice([900, 300_000]), 500
            cached, written = chance.choice([(0, 0), (400, 100), (0, prompt)])
            theirs = genai_prices.Usage(
                input_tokens=prompt,
                output_tokens=output,
                cache_read_tokens=cached,
                cache_write_tokens=written,
                output_reasoning_tokens=200,
            )
            ours = price.of(Usage(prompt, output, cached, 200, written))
            expected = listed.calc_price(theirs, provider).total_price * 10**9
            assert 0 <= ours - expected < 1, listed.id
            assert ours <= price.at_most(prompt, output), listed.id


@pytest.mark.parametrize(
    ("variables", "said"),
    [
        ({"DOLLARS_PER_MONTH": "5"}, "the price of scripted is not known: set REDRAFT_PRICES"),
        (
            {"TENANT_HEADER": "t", "TENANT_LIMITS": '{"a": {"dollars_per_day": 1}}'},
            "the price of scripted is not known",
        ),
        ({"DOLLARS_PER_WEEK": "5"}, "REDRAFT_DOLLARS_PER_WEEK is not a setting"),
        ({"DOLLARS_PER_DAY": "$5"}, "REDRAFT_DOLLARS_PER_DAY: Input should be a valid decimal"),
        ({"PRICES": "{scripted"}, "REDRAFT_PRICES must be JSON such as"),
        ({"PRICES": '{"m": {"input": 1}}'}, "REDRAFT_PRICES.m.output: Field required"),
        ({"TENANT_LIMITS": '{"a": {}}'}, "needs REDRAFT_TENANT_HEADER"),
        ({"TENANT_LIMITS": '{"a": {"dollars": 1}}'}, "REDRAFT_TENANT_LIMITS.a.dollars"),
    ],
)
async def test_a_limit_that_could_not_hold_is_refused_at_start(monkeypatch, variables, said):
    for name, value in variables.items():
        monkeypatch.setenv(f"REDRAFT_{name}", value)
    with pytest.raises(SetupError, match=said):
        await run(GOOD)


@pytest.mark.parametrize("cap", ["DAY", "MONTH"])
async def test_a_dollar_cap_is_used_to_within_one_reservation_and_never_passed(monkeypatch, cap):
    monkeypatch.setenv("REDRAFT_PRICES", PRICES)
    monkeypatch.setenv(f"REDRAFT_DOLLARS_PER_{cap}", "0.1")
    agent = Agent("a", Item)
    with ScriptedModel(billing(500, 900)) as model:
        async with App(agent).session():
            runs = [asyncio.create_task(agent.run("x")) for _ in range(30)]
            while len(model.requests) < 9:
                await asyncio.sleep(0.05)
            await asyncio.sleep(0.5)
            for each in runs:
                each.cancel()
    # Each costs a cent, and could have cost 1.2.
    assert len(model.requests) == 9


def documents(count):
    rows = [
        {"id": str(n), "text": f"{n} " + "some words " * 200, "expected": {"count": 1}}
        for n in range(count)
    ]
    Path("rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return "rows.jsonl"


@pytest.mark.long
def test_run_and_eval_show_the_money(tmp_path):
    def answer(request):
        return billing(100, 10, {"text": "t", "count": int(is_correction(request))})

    app = write_app(tmp_path, "a")
    with ScriptedModel(answer):
        ran = redraft("run", app, documents(2), prices=PRICES)
        reports = [redraft("eval", app, "rows.jsonl", "--json", prices=PRICES) for _ in range(2)]
    assert [line["dollars"] for line in lines(ran.stdout)] == [0.0006] * 2
    assert "$0.0012 ($0.0006 on corrections)" in ran.stderr
    wanted = {"dollars": 0.0012, "correction_dollars": 0.0006, "dollars_per_correct": 0.0006}
    assert all(json.loads(each.stdout).items() >= wanted.items() for each in reports)


@pytest.mark.parametrize(
    "source",
    [
        "Agent(NAME, Item)",
        "Agent(NAME, Item, max_output_tokens=200, checks=[Critic('criteria')])",
        "Agent(NAME, Item, max_tokens_per_record=9000)",
        "Workflow(NAME, Loop(Agent('b', Item, max_retries=1), max_iterations=2))",
    ],
)
@pytest.mark.long
def test_an_estimate_makes_no_call_and_holds_the_best_and_the_worst_run(tmp_path, source):
    def best(request):
        is_review = "criteria" in request["messages"][0]["content"]
        return {"problems": []} if is_review else {"text": "", "count": 1}

    def worst(request):
        usage = {
            "prompt_tokens": len(json.dumps(request["messages"])),
            "completion_tokens": request["max_tokens"],
        }
        return message(usage, "length", content="")

    app, rows = write_app(tmp_path, "a", f"app = App({source})"), documents(3)
    shown = redraft("run", app, rows, "--estimate", model="scripted", prices=PRICES)
    estimate = json.loads(shown.stdout)
    assert (shown.returncode, estimate["documents"]) == (0, 3)
    assert "At least: " in shown.stderr
    for answer in (best, worst):
        with ScriptedModel(answer):
            ran = lines(redraft("run", app, rows, prices=PRICES).stdout)
        for unit in ("tokens", "dollars"):
            total = sum(line[unit] for line in ran)
            assert estimate["at_least"][unit] <= total <= estimate["at_most"][unit]
            assert answer is worst or 0.7 < estimate["typical"][unit] / total < 1.4


def test_an_estimate_without_a_price_gives_tokens_and_names_the_setting(tmp_path):
    with ScriptedModel(Reply(status=500)) as model:
        shown = redraft("run", write_app(tmp_path, "a"), documents(1), "--estimate")
    assert json.loads(shown.stdout)["at_most"]["dollars"] is None
    assert ("REDRAFT_PRICES" in shown.stderr, model.requests) == (True, [])


def test_a_reserved_header_cannot_name_tenants(tmp_path):
    result = redraft("worker", write_app(tmp_path, "a"), tenant_header="Redraft-Tenant")
    assert "REDRAFT_TENANT_HEADER must not start with redraft-" in result.stderr


def test_an_own_price_reserves_for_a_cache_write_that_nobody_expected():
    price = prices.price_of(Settings(prices=json.loads(PRICES)), "http://localhost", "scripted")
    assert price.of(Usage(1000, 10, cache_write_tokens=1000)) <= price.at_most(1000, 10)


async def test_a_call_that_is_over_a_cap_is_told_which_tier_was_assumed(monkeypatch):
    monkeypatch.setenv("REDRAFT_DOLLARS_PER_DAY", "0.1")
    outcome, _ = await run(GOOD, document="word " * 4000, model="gpt-6.1-sol")
    assert "service_tier" in outcome.error
