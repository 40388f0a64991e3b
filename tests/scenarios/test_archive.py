"""The archive among workers: outages, crashes, people, and topics that expire."""

import asyncio
import itertools
import json

import pytest

from cluster import calls, good, wrong_at_first
from redraft import Agent, Escalate, Review, Source, Split, Step, Violation
from redraft.broker.errors import BrokerError
from redraft.cli import resolve
from redraft.correction.job import Decision
from redraft.testing import Reply
from redraft.topics import creating, dead_letters
from redraft.worker.hop import Hop
from redraft.worker.writer import Writer
from simulation.operators import archive_of, correct, desk_for, erase, explained
from simulation.world import Item


@pytest.fixture(autouse=True)
def _archived(world):
    world.use_archive()


def slowly(answer, seconds=2):
    return lambda request: Reply(answer(request), delay_seconds=seconds)


def send(world, id, text=None, **headers):
    world.send(text or id, key=f"key-{id}", headers={"redraft-id": id, **headers})


def decide(world, app, by="ana", **decision):
    async def each():
        async with desk_for(world, app()) as desk:
            for case in list(desk.log.waiting):
                await desk.send(*await desk.fetch(case), Decision(by=by, **decision))

    world.run(each())


def messages_of(world, id):
    return [a["messages"] for x in world.run(explained(world, id)) for a in x["attempts"]]


def test_an_outage_with_a_kill_in_it_repeats_no_call(world):
    world.model.answers(slowly(wrong_at_first))
    first = world.worker()
    for n in range(20):
        send(world, f"d{n}")
    world.sleep(3)
    world.archive.is_up = False
    world.sleep(20)
    asked = len(world.model.asked)
    assert (first.verdict().cause, world.ends(0)) == ("archive", [])
    first.kill()
    second = world.start()
    send(world, "late")
    world.sleep(60)
    assert len(world.model.asked) == asked and "REDRAFT_ARCHIVE" in second.unready
    world.archive.is_up = True
    assert {end.kind for end in world.ends(21)} == {"validated"}
    assert set(calls(world.model).values()) == {2}
    assert messages_of(world, "d3") == [
        x["messages"] for x in world.model.requests if "d3" in str(x["messages"][1])
    ]


@pytest.mark.parametrize("has_load", [False, True])
def test_an_ending_that_was_archived_before_a_crash_is_published_with_no_call(
    world, monkeypatch, has_load
):
    write, loaded = Writer.write, []

    async def dying(self, message, fence):
        if message.topic.endswith("validated") and len(world.workers) == 1:
            await world.crash()
        await write(self, message, fence)

    monkeypatch.setattr(Writer, "write", dying)
    world.model.answers(good, {"text": "another", "count": 9})
    send(world, "apples")
    load = (lambda data: loaded.append(data) or data.decode()) if has_load else None
    assert world.supervise(world.agent(load=load), lambda: world.ends(0)) == 1
    [end] = world.ends(1)
    assert (end.json["text"], len(world.model.asked), len(loaded)) == ("apples", 1, has_load)
    assert int(end.headers["redraft-tokens"]) == world.model.tokens


def test_a_record_too_large_for_its_topic_is_a_dead_letter_in_the_archive_too(world):
    world.create("validated", config={"max.message.bytes": "900"})
    world.model.answers({"text": "x" * 2000, "count": 1})
    world.worker()
    send(world, "a")
    assert world.ends(1)[0].kind == "dead-letter"
    assert [(x["status"], x["reason"]) for x in world.run(explained(world, "a"))] == [
        ("dead-letter", "too_large")
    ]


@pytest.mark.parametrize("kind", ["correction", "look-alike", "split", "workflow"])
def test_explain_has_the_exact_messages_after_the_topics_have_expired(world, kind):
    def flow():
        agents = (Agent(name, Item, instructions=name) for name in ("first", "second"))
        return world.workflow(next(agents), Step("book", lambda context: 7), next(agents))()

    app = {
        "correction": world.agent(),
        "look-alike": world.agent(review=Review(0), nearest_examples=1),
        "split": world.agent(split=Split(300)),
        "workflow": flow,
    }[kind]
    world.model.answers(wrong_at_first if kind != "split" else {"text": "long", "count": 1})
    worker, before = world.worker(app), 0
    if kind == "look-alike":
        send(world, "earlier", "Fernhill Timber 1")
        world.until(lambda: world.read("review"))
        decide(world, app, record={"text": "Fernhill", "count": 1})
        before = world.ends(1) and len(world.model.asked)
    send(
        world,
        "a",
        "\n".join(f"Fernhill Timber line {n}" for n in range(40 if kind == "split" else 1)),
    )
    world.sleep(10)
    decide(world, app, record={"text": "mended", "count": 1})
    world.ends(1 + bool(before))
    worker.stop()
    world.expire_all("input", "retry", "backoff", "validated", "review", "reviewed")
    received = [each["messages"] for each in world.model.requests[before:]]
    assert messages_of(world, "a") == received and len(received) > 1
    assert ("Fernhill Timber 1" in str(received)) == (kind == "look-alike")


def test_a_dead_letter_is_listed_and_replayed_from_the_archive(world):
    world.model.answers({"text": "x", "count": 0})
    world.worker(world.agent(max_retries=1, load=lambda data: data.hex()))
    world.send(b"\xff\xfe", key="k", headers={"team": "emea"})
    [end] = world.ends(1)
    world.expire_all("input", "retry", "dead-letter")
    world.model.answers(good)

    async def replay():
        counts = await creating.ensure(broker := world.broker(), [])
        found = dead_letters.letters(broker, world.name, counts, None, archive_of(world))
        [(message, letter)] = [each async for each in found]
        assert letter.model_dump(mode="json").items() >= end.json.items()
        value = await dead_letters.document(broker, counts, message, letter)
        async with broker.producer() as producer:
            await dead_letters.replay(producer, world.name, message, letter, value)

    world.run(replay())
    again = world.ends(2)[-1]
    assert (again.json["text"], again.key, again.headers["team"]) == ("fffe", b"k", b"emea")


# Reuse.


def test_copies_cost_one_call_at_one_worker_and_none_later_at_another(world):
    world.model.answers(slowly(good, 30))
    first = world.worker(app := world.agent(reuse=True))
    world.send(*["apples"] * 100)
    world.sleep(25)
    assert first.verdict().cause not in ("stuck", "workers")
    ends = world.ends(100)
    first.stop()
    world.worker(app)
    world.send("apples")
    [paid] = [each for each in ends if "redraft-reused" not in each.headers]
    assert {x.headers.get("redraft-reused") for x in world.ends(101)} == {
        None,
        paid.headers["redraft-origin"],
    }
    assert len(world.model.asked) == 1


def test_copies_on_two_workers_follow_a_correction_wherever_it_goes(world):
    world.model.answers(slowly(wrong_at_first))
    app = world.agent(reuse=True)
    world.worker(app), world.worker(app)
    world.sleep(10)
    for n in range(8):
        world.send(*[f"text {n}"] * 10, partition=0)
    world.ends(80, seconds=15)
    assert set(calls(world.model).values()) == {2}


def test_a_persons_record_stands_under_any_prompt_and_for_their_tenant_alone(world):
    def short(item, document):
        return Violation("text", "is too long") if len(item.text) > 9 else None

    def odd(item, document):
        return None if item.count % 2 else Violation("count", "is even")

    def deploy(**options):
        for each in world.workers:
            each.stop()
        world.worker(world.agent(reuse=True, **options), tenant_header="team")

    def copy(team="emea"):
        count = len(world.ends(0))
        send(world, "a", "apples", team=team)
        return world.ends(count + 1)[-1]

    deploy(checks=[short], review=Review(0))
    send(world, "a", "apples", team="emea")
    world.until(lambda: world.read("review"))
    mended = {"text": "mended by a person", "count": 2}
    decide(world, world.agent(checks=[short]), record=mended, overrule=True)
    world.ends(1)
    deploy(checks=[short], review=Review(0), instructions="A new prompt.", model="other")
    end = copy()
    assert (end.json, len(world.model.asked), len(world.read("review"))) == (mended, 1, 1)
    assert (end.headers["redraft-reviewed-by"], end.headers["redraft-overruled"]) == (b"ana", b"1")
    deploy(checks=[short])
    assert copy("apac").json["text"] == "apples"
    # Nobody has overruled this one.
    deploy(checks=[short, odd])
    assert copy().json["text"] == "apples"


def test_a_record_whose_copy_was_rejected_or_that_was_erased_is_not_reused(world):
    first = world.worker(world.agent(reuse=True))
    send(world, "a", "apples"), send(world, "b", "pears")
    world.ends(2)
    first.stop()
    second = world.worker(app := world.agent(reuse=True, review=Review(0)))
    send(world, "copy", "apples")
    world.until(lambda: world.read("review"))
    decide(world, app, reject="it is no order")
    world.ends(3)
    second.stop()
    world.run(erase(world, ids=["b", "copy"]))
    world.worker(world.agent(reuse=True))
    world.send("apples", "pears")
    world.ends(5)
    assert calls(world.model) == {"apples": 2, "pears": 2}


def test_more_copies_than_a_topic_has_room_for_leave_room_for_their_correction(world):
    world.model.answers(slowly(wrong_at_first))
    steps = lambda: (Step("first", lambda context: 1), Agent("extract", Item, reuse=True))  # noqa: E731
    world.worker(lambda: world.workflow(*steps())(), max_in_flight=4)
    world.send(*["apples"] * 400)
    world.ends(400, seconds=30)
    assert len(world.model.asked) == 2


@pytest.mark.parametrize("option", ["prompt", "load", "checks"])
def test_a_person_who_resolves_a_dead_letter_has_decided_its_copies(world, option):
    readings = itertools.count()

    def escalates(item, document):
        raise Escalate("ask a person")

    given = {
        "prompt": lambda context: f"Read: {context.document}",
        "load": lambda data: f"{data.decode()} {next(readings)}",
        "checks": [escalates],
    }
    world.model.answers({"text": "x", "count": int(option == "checks")})
    world.worker(app := world.agent(reuse=True, max_retries=0, **{option: given[option]}))
    send(world, "a")
    world.ends(1)
    decision = Decision(by="ana", record={"text": "mended", "count": 1}, overrule=True)

    async def mend():
        async with desk_for(world, app()) as desk:
            await resolve._send(desk, (await resolve._targets(desk, ["a"]))["a"][0], decision)

    world.run(mend())
    world.ends(2)
    send(world, "a")
    assert (world.ends(3)[-1].json, len(world.model.asked)) == (decision.record, 1)


# Corrections.


def test_a_correction_goes_out_anew_and_is_learnt_from_in_place_of_the_last_review(world):
    app = world.agent(review=Review(max_error=0.05), nearest_examples=2, reuse=True)
    worker = world.worker(app)
    send(world, "a", "Fernhill Timber 1", team="emea")
    world.until(lambda: world.read("review"))
    decide(world, app, record={"text": "Fernhil", "count": 1})
    world.ends(1)
    mended = {"text": "Fernhill", "count": 1}
    assert world.run(correct(world, app(), "a", mended | {"count": "1"}, by="bo")) == "saved"
    old, new = world.ends(2)
    assert (new.json, new.key, new.id, new.headers["team"]) == (mended, old.key, "a", b"emea")
    assert (
        new.headers["redraft-corrects"]
        == old.headers["redraft-origin"]
        != new.headers["redraft-origin"]
    )
    lines = world.run(explained(world, "a"))
    assert [(x["reviewed_by"], x["seen_by"]) for x in lines] == [("ana", ["bo"]), ("bo", [])]
    lesson = world.read("reviewed")[-1].json
    assert (lesson["reason"], lesson["weight"], lesson["wrong"]) == ("correction", None, ["text"])
    assert worker.metric("redraft_records_total") == 2

    send(world, "copy", "Fernhill Timber 1")
    assert (world.ends(3)[-1].json, len(world.model.asked)) == (mended, 1)
    send(world, "b", "Fernhill Timber 2")
    world.sleep(5)
    shown = [each["content"] for each in world.model.requests[-1]["messages"][1:-1]]
    assert shown == ["Fernhill Timber 1", '{"record":{"text":"Fernhill","count":1}}']


def test_of_two_corrections_at_once_one_holds(world):
    worker = world.worker(app := world.agent(reuse=True, nearest_examples=2))
    send(world, "a")
    world.ends(1)
    worker.stop()
    process = world.loop.process("reviewers")
    both = [
        process.spawn(correct(world, app(), "a", {"text": by, "count": "1"}, by=by)) for by in "xy"
    ]
    world.sleep(5)
    world.worker(app)
    world.until(lambda: all(each.done() for each in both))
    world.drained()
    fates = dict(zip((each.result() for each in both), "xy", strict=True))
    assert set(fates) == {"saved", "beaten"}
    assert [each.json["text"] for each in world.ends(2)] == ["a", fates["saved"]]
    send(world, "copy", "a"), send(world, "other", "a b")
    assert {end.id: end.json["text"] for end in world.ends(4)}["copy"] == fates["saved"]
    shown = [json.loads(each["content"]) for each in world.model.requests[-1]["messages"][2:-1:2]]
    assert [each["record"]["text"] for each in shown] == [fates["saved"]]


def test_a_correction_that_is_refused_and_then_rejected_leaves_the_record_standing(world):
    def not_bad(item, document):
        return Violation("text", "is bad") if item.text == "bad" else None

    world.worker(app := world.agent(reuse=True, checks=[not_bad]))
    send(world, "a")
    world.ends(1)
    bad = {"text": "bad", "count": "1"}
    # The screen runs an older app, which lacks the check.
    assert world.run(correct(world, world.agent()(), "a", bad, overrule=False)) == "returned"
    decide(world, app, reject="it was right")
    world.sleep(5)
    send(world, "a")
    assert [end.json["text"] for end in world.ends(2)] == ["a", "a"] and len(world.model.asked) == 1


def test_a_workflows_record_is_corrected_and_no_step_runs_again(world):
    booked = []

    def app():
        book = Step(
            "book", lambda context: booked.append(1) or "booked", lambda context: booked.pop()
        )
        return world.workflow(Agent("extract", Item), book)()

    world.worker(app)
    send(world, "a")
    world.ends(1)
    assert world.run(correct(world, app(), "a", {"text": "b", "count": "2"})) == "saved"
    assert world.ends(2)[-1].json == {"extract": {"text": "b", "count": 2}, "book": "booked"}
    assert booked == [1]


def test_an_ordered_sources_record_is_not_corrected(world):
    world.send("apples", kind="source.raw", key="k", headers={"redraft-id": "a"})
    world.worker(app := world.agent(source=Source("source.raw", ordered=True)))
    world.ends(1)
    assert "its source is ordered" in world.run(correct(world, app(), "a", {}))


# Erasure. tests/archive/test_erasure.py has every state, on real parts.


def test_a_document_that_queues_for_its_call_is_not_sent_once_erased(world):
    world.model.answers(slowly(good, 20))
    world.worker(max_in_flight=1)
    send(world, "first")
    world.sleep(1)
    send(world, "secret")
    world.sleep(1)
    world.run(erase(world, ids=["secret"]))
    ends = {each.id: each for each in world.ends(2)}
    assert (ends["secret"].json["reason"], calls(world.model)) == ("erased", {"first": 1})
    assert world.held("backoff") == world.held("retry") == 0


def test_an_erased_workflow_names_the_steps_that_stand_and_runs_no_code(world):
    ran = []
    world.model.answers(slowly(good, 20))
    step = Step("book", lambda context: ran.append("book"), lambda context: ran.append("undo"))
    world.worker(lambda: world.workflow(step, Agent("extract", Item), Step("tell", ran.append))())
    send(world, "a", "secret", team="emea")
    world.sleep(5)
    world.run(erase(world, key=b"key-a"))
    [end] = world.ends(1)
    assert (end.json["undo"], ran) == ({"book": "the document was erased"}, ["book"])
    assert "secret" not in str(end) and "team" not in end.headers


@pytest.mark.parametrize("seconds", [-3600, 3600])
def test_what_is_erased_goes_by_its_place_and_not_by_its_producers_clock(world, seconds):
    def send_at(id):
        world.loop.skip(seconds)
        send(world, id, team="emea")
        world.loop.skip(-seconds)

    send_at("before")
    world.run(erase(world, headers={"team": b"emea"}))
    send_at("after")
    world.worker()
    assert {end.id: end.kind for end in world.ends(2)} == {
        "before": "dead-letter",
        "after": "validated",
    }


def test_a_deletion_passes_an_erasure_of_its_key(world):
    world.create("source.raw")
    world.worker(app := world.agent(source=Source("source.raw", ordered=True))).stop()
    world.send("secret", None, kind="source.raw", key="k")
    receipt = world.run(erase(world, key=b"k"))
    world.worker(app)
    assert [(end.kind, end.value is None) for end in world.ends(2)] == [
        ("dead-letter", False),
        ("validated", True),
    ]
    assert [(each.topic, each.copies) for each in receipt.topics] == [("source.raw", 1)]


@pytest.mark.parametrize("kind", ["review", "reviewed"])
def test_a_write_that_is_held_up_past_an_erasure_is_blanked_by_its_worker(world, monkeypatch, kind):
    write, erased = Writer.write, []

    async def late(self, message, fence):
        if message.topic.endswith(kind) and not erased:
            erased.append(None)
            erased.append(await erase(world, ids=["a"]))
        await write(self, message, fence)

    monkeypatch.setattr(Writer, "write", late)
    world.worker(app := world.agent(review=Review(0)))
    send(world, "a", "secret")
    world.sleep(10)
    decide(world, app, record={"text": "secret", "count": 1})
    world.sleep(20)
    [end] = world.ends(1)
    latest = {(each.kind, each.key): each.value for each in world.read("review", "reviewed")}
    assert end.json["reason"] == "erased" and "secret" not in str(latest) + world.archive.dump


def test_a_file_that_another_document_has_stays_and_a_store_that_fails_is_on_the_receipt(world):
    settings = {"document_store": "s3://simulated/store"}
    world.store.files |= {"shared": b"both", "own": b"secret"}
    world.store.files["theirs"], reference = b"two agents'", {"content-type": "text/uri-list"}
    worker = world.worker(**settings)
    send(world, "c", world.store.uri("own"), **reference)
    world.ends(1)
    worker.stop()
    world.expire_all("input", "validated")
    for id, file in (("a", "shared"), ("a", "theirs"), ("b", "shared")):
        send(world, id, world.store.uri(file), **reference)
    world.send(world.store.uri("theirs"), kind="other.input", headers=reference)
    assert "set REDRAFT_DOCUMENT_STORE" in world.run(erase(world, ids=["a", "c"])).failures[0]
    world.store.is_up = False
    receipt = world.run(erase(world, ids=["a", "c"], **settings))
    assert (receipt.store_files, receipt.failures[0][:10]) == (0, "Delete own")
    world.store.is_up = True
    receipt = world.run(erase(world, ids=["a", "c"], **settings))
    assert (receipt.store_files, list(world.store.files)) == (1, ["shared", "theirs"])
    assert "shared in the document store" in json.dumps(receipt.not_reached)
    world.worker(**settings)
    assert [end.id for end in world.ends(4) if end.kind == "validated"] == ["c", "b"]


def test_the_saved_parts_of_a_worker_that_died_are_erased_with_no_worker_running(world):
    settings = {"document_store": "s3://simulated/store"}
    part = {"text": "secret", "count": 1}
    world.model.answers(part, Reply(part, delay_seconds=30))
    worker = world.worker(world.agent(split=Split(300)), **settings)
    send(world, "a", "secret line\n" * 80)
    world.until(lambda: world.store.files)
    worker.kill()
    assert (world.run(erase(world, ids=["a"], **settings)).store_files, world.store.files) == (
        1,
        {},
    )


def test_a_lesson_is_erased_by_its_key_when_all_else_of_its_document_has_expired(world):
    worker = world.worker(app := world.agent(nearest_examples=1))
    send(world, "a", "Fernhill secret")
    world.ends(1)
    world.run(correct(world, app(), "a", {"text": "mended", "count": "1"}))
    worker.stop()
    world.loop.skip(8 * 86_400)
    world.expire_all("input", "retry", "validated")
    world.worker(app, archive_days=1)
    world.sleep(10)
    receipt = world.run(erase(world, key=b"key-a"))
    assert (receipt.archived, receipt.decided_reviews) == (0, 1)
    send(world, "b", "Fernhill other")
    world.ends(3)
    assert "secret" not in str(world.model.requests[-1])


def test_the_receipt_names_a_copy_that_stays(world):
    world.worker(world.agent(reuse=True))
    for count, id in enumerate(("a", "copy"), 1):
        send(world, id, "apples")
        world.ends(count)
    assert "same text and record: copy." in world.run(erase(world, ids=["a"])).not_reached[0]


def test_a_replay_does_not_meet_the_letters_that_it_causes(world):
    world.worker()
    world.send(b"\xff")
    world.ends(1)

    async def listed():
        counts, found = await creating.ensure(broker := world.broker(), []), []
        async for each in dead_letters.letters(broker, world.name, counts, None, archive_of(world)):
            found.append(each)
            world.send(*[b"\xff"] * (len(found) < 3))
            await asyncio.sleep(3)
        return found

    assert len(world.run(listed())) == 1


@pytest.mark.parametrize("answer", [good, wrong_at_first])
def test_a_document_of_an_input_that_was_made_anew_is_erased_and_a_later_one_is_not(world, answer):
    world.model.answers(slowly(answer, 20))
    world.worker()
    send(world, "a", "secret", team="emea")
    world.sleep(1)
    world.delete("input"), world.create("input")
    world.run(erase(world, headers={"team": b"emea"}))
    send(world, "later", team="emea")
    assert {end.id: end.kind for end in world.ends(2)} == {"a": "dead-letter", "later": "validated"}
    assert "secret" not in world.archive.dump


def test_an_erased_workflow_names_a_step_of_a_worker_that_died_at_once_a_week_before(world):
    app = lambda run: world.workflow(Step("book", run, lambda context: None), Agent("a", Item))  # noqa: E731

    async def crash(context):
        await world.crash()

    send(world, "a", "secret")
    first = world.start(app(crash))
    world.until(lambda: not first.is_alive)
    world.run(erase(world, ids=["a"]))
    world.pass_a_week()
    world.worker(app(crash))
    assert list(world.ends(1)[0].json["undo"]) == ["book"]


def test_a_stopping_worker_keeps_an_answer_that_comes_while_it_may_not_write(world, monkeypatch):
    world.model.answers(slowly(good))
    first = world.worker()
    send(world, "a")
    world.until(lambda: world.model.asked)
    first.terminate()
    # The fence is closed for a moment, as at the start of a rebalance.
    opens_at, may_write = world.now() + 2.5, Hop.may_write
    monkeypatch.setattr(Hop, "may_write", lambda hop: world.now() > opens_at and may_write(hop))
    world.sleep(3)
    world.start()
    assert (len(world.ends(1)), len(world.model.asked)) == (1, 1)


@pytest.mark.parametrize(("was_applied", "named"), [(True, ["book"]), (False, [])])
def test_an_erased_workflow_names_a_step_that_followed_a_decision(world, was_applied, named):
    async def crash(*_):
        await world.crash()

    def app(checks=()):
        agent = Agent("a", Item, checks=list(checks), review=Review(0))
        return world.workflow(agent, Step("book", crash))

    send(world, "a", "secret")
    worker = world.worker(app())
    world.until(lambda: world.read("review"))
    worker.stop()
    decide(world, app(), record=good(world.model.requests[0]))
    second = world.start(app([] if was_applied else [crash]))
    world.until(lambda: not second.is_alive)
    world.run(erase(world, ids=["a"]))
    world.worker(app())
    assert list(world.ends(1)[0].json.get("undo", ())) == named


@pytest.mark.parametrize("is_deleted", [True, False])
def test_an_erasure_fails_for_a_topic_that_it_cannot_read_but_not_for_a_deleted_one(
    world, monkeypatch, is_deleted
):
    """It reads other agents' inputs too, which may refer to the same file."""

    def log(key, log=world.cluster.log):
        if key.topic == "other.input":
            world.cluster.topics.pop(key.topic) if is_deleted else None
            raise BrokerError("KafkaTimeoutError")
        return log(key)

    world.store.files["file"] = b"secret"
    headers = {"content-type": "text/uri-list", "redraft-id": "a"}
    world.send(world.store.uri("file"), headers=headers)
    world.send("b", kind="other.input")
    monkeypatch.setattr(world.cluster, "log", log)
    receipt = world.run(erase(world, ids=["a"], document_store="s3://simulated/store"))
    assert (receipt.documents, receipt.failures == []) == (1, is_deleted)
