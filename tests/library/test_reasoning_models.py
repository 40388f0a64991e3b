"""Long calls, long answers, and prompts that a server cuts."""

import asyncio
import json

import pytest

from cluster import calls, document_of
from redraft import Agent, App, Critic, SecondOpinion
from redraft.testing import Reply, ScriptedModel
from replies import GOOD, Item, error, message, run
from wires import ADDED_TOKENS

pytestmark = pytest.mark.usefixtures("wire")

ANSWER = json.dumps(GOOD)
THINKING = [
    message(content="", finish_reason="length"),
    message(content="<think>Let me see", finish_reason="length"),
    error(
        400, "Could not finish the message because max_tokens or model output limit was reached."
    ),
    error(
        400,
        code="json_validate_failed",
        failed_generation="max completion tokens reached before generating a valid document",
    ),
]
HALF_WRITTEN = Reply('{"count":', finish_reason="length")


def needing(tokens, cut_off):
    def answer(request):
        whole = {"problems": []} if "criteria" in request["messages"][0]["content"] else GOOD
        return whole if request["max_tokens"] >= tokens else cut_off

    return answer


def limits(model):
    return [request["max_tokens"] for request in model.requests]


@pytest.mark.parametrize("cut_off", THINKING)
async def test_a_model_that_thinks_long_works_untuned(cut_off):
    outcome, model = await run(needing(20_000, cut_off))
    assert (outcome.status, limits(model)) == ("validated", [1024, 4096, 16384, 32768])


async def test_a_limit_that_the_user_chose_doubles_twice_at_most():
    outcome, model = await run(THINKING[0], max_output_tokens=500)
    assert (outcome.reason, limits(model)) == ("retries_exhausted", [500, 1000, 2000, 2000])


async def test_a_limit_beyond_the_models_own_is_lowered():
    def answer(request):
        if request["max_tokens"] > 8192:
            return error(400, "max_tokens is too large: 16384. This model supports at most 8192")
        return needing(6000, THINKING[0])(request)

    outcome, model = await run(answer)
    assert (outcome.attempts, limits(model)) == (3, [1024, 4096, 16384, 8192])


async def test_what_answers_need_is_learnt_even_for_the_documents_that_already_wait(
    monkeypatch, caplog
):
    monkeypatch.setenv("REDRAFT_MAX_IN_FLIGHT", "2")
    agent = Agent("items", Item)
    with ScriptedModel(needing(1500, HALF_WRITTEN)) as model:
        outcomes = await asyncio.gather(*(agent.run(str(n)) for n in range(50)))
    assert {each.status for each in outcomes} == {"validated"}
    assert limits(model).count(1024) <= 8
    assert caplog.text.count("the limit is now 2048") == 1


async def test_a_learnt_limit_costs_no_document_that_fits_without_it(wire):
    def answer(request):
        if document_of(request) == "near the context" and request["max_tokens"] > 1024:
            return error(400, "This model's maximum context length is 4096 tokens")
        return needing(1500, HALF_WRITTEN)(request) if document_of(request) == "long" else GOOD

    agent = Agent("items", Item, max_tokens_per_record=5000 + ADDED_TOKENS[wire])
    with ScriptedModel(answer) as model:
        outcomes = [await agent.run(text) for text in ("long", "near the context", "x" * 2800)]
    assert [each.status for each in outcomes] == ["validated"] * 3
    assert limits(model) == [1024, 2048, 2048, 1024, 1024]


@pytest.mark.parametrize("reviewer", [Critic("criteria"), SecondOpinion("count")])
async def test_a_reviewer_takes_the_agents_options_and_room(reviewer):
    options = {"request_options": {"service_tier": "auto"}, "max_output_tokens": 3000}
    outcome, model = await run(needing(3000, HALF_WRITTEN), checks=[reviewer], **options)
    assert (outcome.status, limits(model)) == ("validated", [3000, 3000])
    assert model.requests[1]["service_tier"] == "auto"


async def test_a_critic_that_needs_more_room_than_its_agent_learns_it():
    def answer(request):
        is_review = "criteria" in request["messages"][0]["content"]
        return needing(3000, THINKING[0])(request) if is_review else GOOD

    agent = Agent(
        "items", Item, checks=[Critic("x", model="big")], request_options={"metadata": {}}
    )
    with ScriptedModel(answer) as model:
        outcomes = [await agent.run("a"), await agent.run("b")]
    assert [(each.status, each.attempts) for each in outcomes] == [("validated", 1)] * 2
    assert limits(model) == [1024, 1024, 4096, 1024, 4096]
    assert "metadata" not in model.requests[1]


async def test_calls_longer_than_the_time_out_are_paid_twice_only_once(monkeypatch, caplog):
    monkeypatch.setenv("REDRAFT_MODEL_TIMEOUT_SECONDS", "1")
    agent = Agent("items", Item)
    with ScriptedModel(lambda r: Reply(GOOD, delay_seconds=1.2 * bool(document_of(r)))) as model:
        async with App(agent).session():
            for text in "abc":
                assert (await agent.run(text)).status == "validated"
    assert calls(model) == {"a": 2, "b": 1, "c": 1}
    assert "the limit is now 2 s" in caplog.text


def reading(tokens, content=ANSWER, **usage):
    return message({"prompt_tokens": tokens, "completion_tokens": 5, **usage}, content=content)


async def test_a_correction_that_lost_the_document_is_not_used():
    wrong, made_up = reading(300, '{"count": "x"}'), reading(120, '{"count": 9}')
    outcome, model = await run(wrong, made_up, reading(320))
    assert (outcome.record.count, outcome.attempts) == (2, 2)
    assert [len(request["messages"]) for request in model.requests] == [2, 4, 2]
    assert (await run(wrong, made_up))[0].reason == "provider_rejected"


async def test_a_count_that_leaves_out_the_cache_is_not_taken_for_a_cut():
    cached = reading(120, prompt_tokens_details={"cached_tokens": 250})
    assert (await run(reading(300, "?"), cached))[0].status == "validated"
    cached = reading(1080, prompt_tokens_details={"cached_tokens": 4096})
    assert (await run(cached, document="some words " * 2500))[0].status == "validated"
    assert (await run(reading(5400, "?"), reading(5250)))[0].status == "validated"


@pytest.mark.parametrize(
    ("characters", "tokens", "status"),
    [
        (6000, 2050, "dead-letter"),
        (30_000, 3000, "dead-letter"),
        (3400, 2050, "validated"),
        (6000, 3300, "validated"),
    ],
)
async def test_chinese_text_that_was_cut_is_not_used(characters, tokens, status):
    document = ("本合同由甲乙双方在平等自愿的基础上签订。" * 2000)[:characters]
    assert (await run(reading(tokens), document=document))[0].status == status
