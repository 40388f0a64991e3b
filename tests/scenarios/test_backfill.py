"""A backfill among workers: what it asks, what stands, what it costs, and whom it holds up."""

import asyncio
import json
import statistics
from collections import Counter

import pytest
from pydantic import BaseModel, field_validator

from cluster import document_of, good
from redraft import Agent, App, Review, Source, Split, Step, Unavailable, Violation, Workflow
from redraft.backfilling import queueing
from redraft.correction.job import Decision
from redraft.ops.status import Survey
from redraft.testing import Reply
from redraft.worker.writer import Writer
from simulation import operators
from simulation.operators import correct, desk_for, erase, explained
from simulation.world import Item

PRICES = {"scripted": {"input": 10, "output": 10}}


class Sized(Item):
    size: int


@pytest.fixture(autouse=True)
def _archived(world):
    world.use_archive()
    world.model.answers(answer())


def is_new(request):
    return "- size" in request["messages"][0]["content"]


def asked_for(request):
    schema = request["response_format"]["json_schema"]["schema"]
    return list(schema["properties"]["record"]["anyOf"][0]["properties"])


def answer(seconds=0.3, **values):
    """The new prompt gets another count too, so that a value which is kept can be told."""

    def reply(request):
        record = good(request) | ({"count": 2, "size": 7} | values if is_new(request) else {})
        return Reply({"record": record}, delay_seconds=seconds if is_new(request) else 0.1)

    return reply


def new(**options):
    return lambda: App(Agent("app", Sized, **options))


def send(world, id, text=None, **options):
    headers = {"redraft-id": id} | options.pop("headers", {})
    world.send(text or id, **{"key": f"key-{id}"} | options, headers=headers)


def archive(world, count, app=None, **settings):
    """So many records of the old app. Its worker is then stopped."""
    worker = world.worker(app, **settings)
    for n in range(count):
        send(world, f"d{n}", headers={"tenant": "ab"[n % 2]})
    world.ends(count)
    worker.stop()


def backfill(world, app, **terms):
    return world.run(operators.backfill(world, app(), **terms))


def drained(world, seconds=120):
    world.until(lambda: all(offset == end for offset, end in world.commits("backfill")), seconds)


def backfilled(world, kind="validated"):
    return [each for each in world.read(kind) if "redraft-backfill" in each.headers]


def new_calls(world):
    return [
        each for each in world.model.asked if is_new(each.request) and document_of(each.request)
    ]


def records(world):
    rows = world.archive.rows("select id, record from redraft_records")
    return {id: record and json.loads(record) for id, record in rows}


def status(world):
    async def read():
        async with world.broker().client() as client:
            survey, counts = Survey(client), await client.partition_counts()
            return await survey.status("app", *await survey.find_group("app", None), counts)

    return world.run(read())


def decide(world, app, **decision):
    async def each():
        async with desk_for(world, app()) as desk:
            for case in list(desk.log.waiting):
                await desk.send(*await desk.fetch(case), Decision(by="ana", **decision))

    world.run(each())


def test_each_record_is_made_again_once_with_its_key_and_headers(world):
    archive(world, 6)
    worker = world.worker(new())
    assert backfill(world, new()) == (6, {})
    drained(world)
    old, again = world.read("validated")[:6], backfilled(world)
    assert sorted((x.id, x.key, x.headers["tenant"]) for x in again) == sorted(
        (x.id, x.key, x.headers["tenant"]) for x in old
    )
    assert {x.headers["redraft-replaces"] for x in again} == {
        x.headers["redraft-origin"] for x in old
    }
    assert len({x.headers["redraft-origin"] for x in (*old, *again)}) == 12
    assert records(world)["d3"] == {"text": "d3", "count": 2, "size": 7}
    assert backfill(world, new()) == (0, {"up to date": 6})
    assert worker.metric("redraft_backfilled_total") == 6
    assert worker.metric("redraft_records_total") == 0
    world.sleep(20)
    assert (world.held("backfill"), world.archive.rows("select * from redraft_turns")) == (0, [])


def test_with_fields_only_those_are_asked_and_taken_and_the_rest_later(world):
    archive(world, 2)
    world.worker(new(examples=[("x", {"text": "x", "count": 1, "size": 1})]))
    app = new(examples=[("x", {"text": "x", "count": 1, "size": 1})])
    world.model.answers({"text": "other", "count": 2, "size": 7})
    assert backfill(world, app, fields=("count",)) == (
        0,
        {"lacking size, which is required and not in --fields": 2},
    )
    backfill(world, app, fields=("size",))
    drained(world)
    last = world.model.requests[-1]
    assert (asked_for(last), last["messages"][2]["content"]) == (["size"], '{"record":{"size":1}}')
    assert records(world)["d0"] == {"text": "d0", "count": 1, "size": 7}
    assert backfill(world, app, fields=("size",)) == (0, {"up to date": 2})
    assert backfill(world, app)[0] == 2
    drained(world)
    assert records(world)["d0"] == {"text": "other", "count": 2, "size": 7}


def test_a_kept_value_goes_through_its_validator_once(world):
    class Old(BaseModel):
        text: str
        count: int

        @field_validator("count")
        @classmethod
        def in_cents(cls, count):
            return 100 * count

    class New(Old):
        size: int

    archive(world, 1, lambda: App(Agent("app", Old)))
    world.worker(app := lambda: App(Agent("app", New)))
    backfill(world, app, fields=("size",))
    drained(world)
    assert records(world) == {"d0": {"text": "d0", "count": 100, "size": 7}}


def test_a_long_document_is_asked_for_the_field_part_by_part(world):
    world.model.answers(lambda r: {"size": 7} if is_new(r) else {"text": "long", "count": 1})
    worker = world.worker(world.agent(split=Split(400)))
    send(world, "d0", "\n".join(f"row {n}" for n in range(200)))
    world.ends(1)
    worker.stop()
    world.worker(app := new(split=Split(400)))
    backfill(world, app, fields=("size",))
    drained(world)
    assert records(world) == {"d0": {"text": "long", "count": 1, "size": 7}}
    assert [asked_for(each.request) for each in new_calls(world)] == [["size"]] * 6


def test_what_a_person_decided_stands_through_two_backfills(world):
    def is_small(record, document):
        return Violation("count", "is too large") if record.count > 5 else None

    class Tagged(Sized):
        tag: str | None = None

    worker = world.worker(old := world.agent(review=Review(max_error=0), checks=[is_small]))
    send(world, "d0")
    world.until(lambda: world.read("review"))
    decide(world, old, record={"text": "mended", "count": 9}, overrule=True)
    world.ends(1)
    assert backfill(world, world.agent(instructions="Another.")) == (0, {"up to date": 1})
    worker.stop()
    worker = world.worker(app := new(checks=[is_small]))
    backfill(world, app)
    drained(world)
    worker.stop()
    world.model.answers(answer(size=8, tag="t"))
    world.worker(app := lambda: App(Agent("app", Tagged, checks=[is_small])))
    backfill(world, app)
    drained(world)
    assert [asked_for(each.request) for each in new_calls(world)] == [["size"], ["size", "tag"]]
    assert records(world)["d0"] == {"text": "mended", "count": 9, "size": 8, "tag": "t"}
    assert {each.headers["redraft-reviewed-by"] for each in backfilled(world)} == {b"ana"}


def test_a_record_that_fails_stands_and_its_letter_is_replayed_to_the_backfill(world):
    is_broken = [True]

    def adds_up(record, document):
        return Violation("size", "does not add up") if is_broken and record.count == 1 else None

    archive(world, 1)
    world.worker(app := new(checks=[adds_up], fallback=lambda context: {"ask": "someone"}))
    backfill(world, app, fields=("size",))
    drained(world)
    [letter] = backfilled(world, "dead-letter")
    assert (letter.json["reason"], world.read("fallback")) == ("repeated_answer", [])
    assert records(world) == {"d0": {"text": "d0", "count": 1}}
    assert backfill(world, app, fields=("size",)) == (0, {"dead letters of this backfill": 1})
    world.sleep(5)
    assert status(world).backfill.dead_letters == 1
    is_broken.clear()
    operators.replayed(world)
    world.ends(3)
    assert records(world) == {"d0": {"text": "d0", "count": 1, "size": 7}}


def test_a_draft_waits_for_a_person_once_and_the_old_record_stands_meanwhile(world):
    archive(world, 1)
    world.worker(app := new(review=Review(max_error=0)))
    backfill(world, app)
    backfill(world, app, since=-1)
    drained(world)
    assert backfill(world, app) == (0, {"waiting for a person": 1})
    [case] = world.read("review")
    assert (case.headers["redraft-format"], records(world)["d0"]["count"]) == (b"3", 1)
    decide(world, app, record={"text": "mended", "count": 3, "size": 4})
    world.until(lambda: backfilled(world))
    assert (records(world)["d0"]["size"], len(new_calls(world))) == (4, 1)


def test_a_correction_during_its_call_wins(world):
    archive(world, 1)
    world.model.answers(answer(20))
    world.worker(app := new())
    backfill(world, app)
    world.until(lambda: new_calls(world))
    mended = {"text": "mended", "count": "3", "size": "4"}
    assert world.run(correct(world, app(), "d0", mended)) == "saved"
    drained(world)
    assert (records(world)["d0"]["text"], backfilled(world), world.read("dead-letter")) == (
        "mended",
        [],
        [],
    )


@pytest.mark.parametrize("change", ["update", "delete", "erase", "erase the update"])
@pytest.mark.parametrize("when", ["before", "queued", "in its call"])
def test_it_revives_nothing_of_an_ordered_source(world, change, when):
    def happen():
        if change == "erase":
            world.run(erase(world, key=b"k"))
            return
        world.send(
            None if change == "delete" else "two", kind="raw", key="k", headers={"redraft-id": "v2"}
        )
        if when != "queued":
            world.ends(2)
        if change == "erase the update":
            world.ends(2)
            world.run(erase(world, ids=["v2"]))

    source = Source("app.raw", ordered=True)
    send(world, "v1", "one", kind="raw", key="k")
    old = world.worker(world.agent(source=source))
    world.ends(1)
    world.model.answers(lambda r: answer(30 if document_of(r) == "one" else 0.1)(r))
    if when == "queued":
        backfill(world, new(source=source))
        happen()
    old.stop()
    world.worker(app := new(source=source))
    if when == "before":
        happen()
    if when != "queued":
        backfill(world, app)
    if when == "in its call":
        world.until(lambda: new_calls(world))
        happen()
    drained(world)
    assert [each.id for each in backfilled(world) if each.id == "v1"] == []
    assert world.read("dead-letter") == []


def test_a_newer_version_waits_while_an_older_one_is_being_sent(world, monkeypatch):
    write, sending = Writer.write, []

    async def slow(self, message, fence):
        if message.header("redraft-backfill"):
            await fence.until_may_write()
            sending.append(message)
            await asyncio.sleep(40)  # As a request that is on its way to a broker that is down.
            return await self._producer.send(message)
        return await write(self, message, fence)

    monkeypatch.setattr(Writer, "write", slow)
    source = Source("app.raw", ordered=True)
    send(world, "v1", "one", kind="raw", key="k")
    old = world.worker(world.agent(source=source))
    world.ends(1)
    old.stop()
    world.worker(app := new(source=source))
    backfill(world, app)
    world.until(lambda: sending)
    send(world, "v2", "two", kind="raw", key="k")
    send(world, "w1", "other", kind="raw", key="other")
    assert [each.id for each in world.ends(4)] == ["v1", "w1", "v1", "v2"]


@pytest.mark.parametrize("fate", ["sent", "unsent"])
def test_a_crash_after_its_ending_is_archived_sends_it_once_with_no_call(world, monkeypatch, fate):
    write = Writer.write

    async def dying(self, message, fence):
        if message.header("redraft-backfill") and len(world.workers) == 2:
            if fate == "sent":
                await write(self, message, fence)
            await world.crash()
        await write(self, message, fence)

    monkeypatch.setattr(Writer, "write", dying)
    archive(world, 1)
    backfill(world, new())
    backfill(world, new(), since=-1)
    world.supervise(new(), lambda: all(a == b for a, b in world.commits("backfill")))
    assert (len(backfilled(world)), len(new_calls(world))) == (1, 1)


def test_a_kill_between_two_attempts_repeats_only_the_call_in_flight(world):
    archive(world, 4)
    world.model.answers(lambda r: answer(5, count=len(r["messages"]) - 2)(r))
    worker = world.worker(new())
    backfill(world, new())
    world.until(lambda: len(new_calls(world)) == 8)
    world.sleep(1)
    worker.kill()
    world.start(new())
    drained(world)
    assert Counter(len(x.request["messages"]) for x in new_calls(world)) == {2: 4, 4: 8}
    assert [len(x["attempts"]) for x in world.run(explained(world, "d0"))] == [1, 2]


def test_it_waits_for_the_deploy_and_a_later_prompt_takes_its_place(world):
    archive(world, 3)
    old = world.worker()
    backfill(world, new())
    world.sleep(30)
    assert "another prompt" in status(world).backfill.holdup and len(world.model.asked) == 3
    assert old.verdict().cause == "idle"
    old.stop()
    world.worker(app := new(instructions="Another."))
    backfill(world, app)
    drained(world)
    assert (len(backfilled(world)), len(new_calls(world))) == (3, 3)


def test_files_are_run_once_and_never_over_what_the_archive_has(world):
    archive(world, 3)
    world.run(erase(world, ids=["d2", "gone"]))
    world.worker(new())
    files = {
        "d0": "d0",
        "d1": "another text",
        "d2": "d2",
        "gone": "gone",
        "fresh": "fresh",
        "empty": " ",
    }
    left = {"in the archive with another version": 1, "erased": 2}
    assert backfill(world, new(), files=files) == (3, left)
    backfill(world, new(), files=files)
    drained(world)
    assert sorted((x.id, x.key) for x in backfilled(world)) == [
        ("d0", b"key-d0"),
        ("fresh", b"fresh"),
    ]
    assert [x.json["reason"] for x in backfilled(world, "dead-letter")] == ["unreadable"]
    assert len(new_calls(world)) == 2


def flow(output, effects):
    def make():
        book = Step("book", lambda c: effects.append(c.id), lambda c: effects.remove(c.id))
        return App(Workflow("app", book, Agent("plain", Item), Agent("extract", output)))

    return make


def test_a_workflow_asks_only_the_agent_that_changed_and_undoes_what_is_outdated(world):
    archive(world, 2, flow(Item, effects := []))
    world.model.answers(answer(20))
    world.worker(app := flow(Sized, effects))
    backfill(world, app)
    world.until(lambda: len(new_calls(world)) == 2)
    world.model.answers(answer())
    send(world, "d1", "newer")
    drained(world)
    assert [each.id for each in backfilled(world)] == ["d0"]
    assert Counter(effects) == {"d0": 2, "d1": 2}
    assert records(world)["d0"]["extract"]["size"] == 7
    assert Counter(document_of(x) for x in world.model.requests)["d0"] == 3


def test_a_step_that_a_crash_cut_off_is_settled_though_the_backfill_is_stopped(world):
    def app(output):
        async def book(context):
            if len(world.workers) == 2:
                await world.crash()

        steps = Agent("extract", output), Step("book", book)
        return lambda: App(Workflow("app", *steps))

    archive(world, 1, app(Item), prices=PRICES)
    worker = world.worker(app(Sized), prices=PRICES)
    backfill(world, app(Sized), cap=10**9)
    world.until(lambda: not worker.is_alive)
    backfill(world, app(Sized), cap=0, most=0)
    world.worker(app(Sized), prices=PRICES)
    drained(world)
    assert ([each.id for each in backfilled(world)], len(new_calls(world))) == (["d0"], 1)


def test_the_cap_holds_across_workers_kills_and_runs_and_can_be_raised(world):
    def spent():
        return sum(each.tokens for each in new_calls(world)) * 10_000

    archive(world, 120)
    world.model.answers(answer(2))
    app, cap = new(max_output_tokens=50), 70_000_000
    workers = [world.worker(app, prices=PRICES) for _ in range(3)]
    backfill(world, app, cap=cap)
    world.until(lambda: len(new_calls(world)) > 12)
    workers[0].kill()
    backfill(world, app, cap=cap)
    drained(world, 300)
    backfill(world, app, cap=cap)
    drained(world)
    world.sleep(5)
    # What the killed worker had reserved counts as spent.
    assert cap / 4 < spent() <= cap and not world.read("dead-letter")
    assert "--max-dollars" in status(world).backfill.holdup
    backfill(world, app, cap=10 * cap)
    drained(world)
    assert Counter(each.id for each in backfilled(world)) == {f"d{n}": 1 for n in range(120)}


def test_a_worker_that_knows_no_price_spends_nothing_of_a_cap(world):
    archive(world, 3)
    world.worker(new())
    backfill(world, new(), cap=10**9)
    drained(world)
    assert new_calls(world) == []


def test_it_leaves_most_of_a_tenants_cap_and_holds_up_no_other_tenant(world):
    archive(world, 100)
    world.sleep(86_400 - world.now() % 86_400)
    limits = {"tenant_header": "tenant", "tenant_limits": {"a": {"tokens_per_day": 10_000}}}
    worker = world.worker(app := new(max_output_tokens=50), redis=True, **limits)
    backfill(world, app)
    world.sleep(120)
    done = Counter(each.headers["tenant"] for each in backfilled(world))
    assert done[b"b"] == 50 and 0 < done[b"a"] < 20
    assert (worker.verdict().tone, status(world).backfill.holdup) == (
        "plain",
        "some tenants have no room for it",
    )
    send(world, "live", headers={"tenant": "a"})
    world.until(lambda: "live" in records(world), 2)
    worker.stop()
    world.sleep(80_000)
    world.worker(app, redis=True, **limits)
    drained(world)
    assert len(backfilled(world)) == len(new_calls(world)) - 1 == 100


def waits(world, prefix, count):
    """Of live documents that come at random, for a third of the rate."""
    sent = {}
    for n in range(count):
        sent[f"{prefix}{n}"] = world.now()
        send(world, f"{prefix}{n}")
        world.sleep(world.loop.random.expovariate(3))
    world.sleep(3)
    return sorted(
        x.began_at - sent[id] for x in new_calls(world) if (id := document_of(x.request)) in sent
    )


@pytest.mark.long
def test_live_documents_do_not_wait_for_it_and_the_rate_is_used(world):
    archive(world, 900)
    world.model.answers(answer(0.5))
    rate, app = 800, new(max_output_tokens=100)
    workers = [world.worker(app, redis=True, tokens_per_minute=60 * rate) for _ in range(2)]
    world.sleep(15)
    before = waits(world, "a", 60)
    backfill(world, app)
    world.sleep(25)
    began, during = world.now(), waits(world, "b", 120)
    used = sum(x.tokens for x in new_calls(world) if x.began_at >= began) / (world.now() - began)
    assert 0.95 * rate < used < 1.1 * rate
    assert (
        statistics.median(during) < statistics.median(before) + 0.1
        and during[-1] < before[-1] + 0.5
    )
    now = status(world)
    assert now.lag == 0 < now.backfill.waiting < now.backfill.queued == 900
    assert {each.verdict().cause for each in workers} == {"flowing"}
    assert sum(each.metric("redraft_consumer_lag") for each in workers) == 0


def test_flex_calls_take_no_slot_of_a_live_document_and_outlast_a_deploy(world):
    archive(world, 6)
    world.model.answers(lambda r: answer(250 if "service_tier" in r else 0.3)(r))
    first = world.worker(new(), max_in_flight=5)
    backfill(world, new(), is_flex=True)
    world.sleep(60)
    second = world.worker(new(), max_in_flight=5)
    for n in range(3):
        first.terminate() if n == 1 else None
        world.sleep(30)
        send(world, f"live{n}")
        world.until(lambda n=n: f"live{n}" in records(world), 1)
        assert second.verdict().tone in ("good", "plain")
    drained(world, 3000)
    tiers = Counter(
        (document_of(x.request)[0], x.request.get("service_tier")) for x in new_calls(world)
    )
    assert tiers == {("d", "flex"): 6, ("l", None): 3}


def test_a_command_that_is_still_queueing_does_not_undo_a_later_stop(world, monkeypatch):
    archive(world, 4, prices=PRICES)
    send_page = queueing._send

    async def stopped_meanwhile(*arguments):
        monkeypatch.setattr(queueing, "_send", send_page)
        await operators.backfill(world, new()(), cap=0, most=0)
        return await send_page(*arguments)

    monkeypatch.setattr(queueing, "_send", stopped_meanwhile)
    assert backfill(world, new(), cap=10**9)[0] == 4
    world.worker(new(), prices=PRICES)
    drained(world)
    assert new_calls(world) == []


def test_an_answer_that_waited_through_a_deploy_is_not_reused_for_the_new_prompt(world):
    class Optional(Item):
        size: int | None = None

    def is_down(item, document):
        raise Unavailable("down")

    def newer():
        return App(Agent("app", Optional, reuse=True))

    old = world.worker(world.agent(checks=[is_down], reuse=True))
    send(world, "d")
    world.until(lambda: world.read("backoff"))
    old.stop()
    world.worker(newer)
    assert world.ends(1)[0].json["size"] is None
    assert backfill(world, newer)[0] == 1
    drained(world)
    assert (records(world)["d"]["size"], backfill(world, newer)[0]) == (7, 0)
