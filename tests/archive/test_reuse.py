"""`reuse=True` without Kafka. tests/scenarios/test_archive.py has workers and people."""

import asyncio

import pytest

from archives import on_both
from cluster import calls, good, wrong_at_first
from redraft import Agent, Critic, Parallel, Review, SetupError, Split, Step, Violation, Workflow
from redraft.testing import Reply, ScriptedModel
from samples import pdf
from simulation.world import Item


def agent(name="items", **options):
    return Agent(name, Item, reuse=True, **options)


async def together(runnable, count, text="apples"):
    return await asyncio.gather(*(runnable.run(text) for _ in range(count)))


@on_both
async def test_copies_share_a_call_and_its_correction(archive):
    with ScriptedModel(wrong_at_first) as model:
        outcomes = [*await together(agent(), 100), await agent().run("apples")]
    assert {each.record.text for each in outcomes} == {"apples"}
    assert len(model.requests) == 2 and sum(each.tokens for each in outcomes) == model.tokens
    assert archive.rows("select count(reused), count(distinct reused) from redraft_records") == [
        (100, 1)
    ]


@pytest.mark.parametrize(
    "change",
    [
        {"instructions": "Count with care."},
        {"model": "other"},
        {"request_options": {"seed": 1}},
        {"prompt": lambda context: f"{context.document} today"},
        {"checks": [Critic("It is fruit.")]},
        {"name": "others"},
    ],
)
async def test_another_question_is_asked_anew(archive, change):
    with ScriptedModel(lambda r: {"problems": []} if "review a record" in str(r) else good(r)):
        await agent().run("apples")
        assert (await agent(**change).run("apples")).tokens
        assert not (await agent(**change).run("apples")).tokens


async def test_the_shown_text_must_be_the_same_too(archive):
    own = agent(prompt=lambda context: f"{context.document} for {context.id}")
    with ScriptedModel(good):
        outcomes = [await own.run("apples", id=id) for id in "aba"]
    assert [bool(each.tokens) for each in outcomes] == [True, True, False]


async def test_no_tenant_gets_anothers(archive, monkeypatch):
    monkeypatch.setenv("REDRAFT_TENANT_HEADER", "team")
    teams = [{"team": "emea"}, {"team": "apac"}, {}] * 3
    with ScriptedModel(good) as model:
        await asyncio.gather(*(agent().run("apples", headers=each) for each in teams))
        await asyncio.gather(*(agent().run("apples", headers=each) for each in teams))
    assert len(model.requests) == 3


async def test_a_file_is_the_same_by_its_bytes(archive):
    file = pdf([(72, 700, "apples")])
    with ScriptedModel(good):
        outcomes = [
            await agent().run(each) for each in (file, file, file + b"\n%x", "apples", b"apples")
        ]
    assert [bool(each.tokens) for each in outcomes] == [True, False, True, True, False]


async def test_a_record_that_todays_checks_refuse_is_asked_for_once_more(archive):
    def two(item, document):
        return None if item.count == 2 else Violation("count", "must be 2")

    with ScriptedModel(good, {"text": "apples", "count": 2}) as model:
        await agent().run("apples")
        outcomes = [
            *await together(agent(checks=[two]), 10),
            await agent(checks=[two]).run("apples"),
        ]
    assert ({each.record.count for each in outcomes}, len(model.requests)) == ({2}, 2)
    assert "must be 2" not in str(model.requests)


async def test_neither_a_draft_that_waits_nor_a_failure_is_reused(archive):
    with ScriptedModel(Reply(good({"messages": [{}, {"content": "a"}]}), delay_seconds=1)) as model:
        doubted = agent(review=Review(0))
        assert {each.status for each in await together(doubted, 5)} == {"review"}
        assert len(model.requests) == 1 and (await doubted.run("apples")).tokens
    with ScriptedModel({"text": "x", "count": 0}) as model:
        outcomes = await together(agent(max_retries=0), 5, "pears")
    assert ({each.reason for each in outcomes}, len(model.requests)) == ({"retries_exhausted"}, 5)


async def test_an_earlier_record_is_scored_anew(archive):
    with ScriptedModel(good) as model:
        await agent().run("apples")
        outcome = await agent(review=Review(0)).run("apples")
    assert (outcome.status, outcome.confidence is None, len(model.requests)) == ("review", False, 1)


async def test_a_long_document_is_reused_whole(archive):
    text = "\n".join(f"line {n}" for n in range(200))
    with ScriptedModel({"text": "long", "count": 1}) as model:
        outcomes = await together(agent(split=Split(500)), 5, text)
        assert not (await agent(split=Split(500)).run(text)).tokens
    assert {each.record.text for each in outcomes} == {"long"}
    assert set(calls(model).values()) == {1} and len(model.requests) > 2


async def test_a_workflow_reuses_its_agents_and_runs_its_steps_for_each_copy(archive):
    booked = []
    book = Step("book", lambda context: booked.append(context.idempotency_key))
    flow = Workflow("flow", Parallel(agent("one"), agent("two")), book)
    with ScriptedModel(wrong_at_first) as model:
        outcomes = [*await together(flow, 20), await flow.run("apples")]
    assert {each.status for each in outcomes} == {"validated"}
    assert (len(model.requests), len(set(booked))) == (4, 21)


async def test_it_needs_the_archive():
    with ScriptedModel(good), pytest.raises(SetupError, match=r"reuse=True.*REDRAFT_ARCHIVE"):
        await agent().run("apples")
