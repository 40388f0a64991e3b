"""The archive among workers: outages, crashes, people, and topics that expire."""

import json

import pytest

from cluster import calls, good, wrong_at_first
from redraft import Agent, Review, Source, Split, Step, Violation
from redraft.correction.job import Decision
from redraft.testing import Reply
from redraft.topics import creating, dead_letters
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
    world.run(erase(world, ids=["b"]))
    world.worker(world.agent(reuse=True))
    world.send("apples", "pears")
    world.ends(5)
    assert calls(world.model) == {"apples": 2, "pears": 2}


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
    worker = world.worker(app := world.agent())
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
    for id, file in (("a", "shared"), ("b", "shared"), ("c", "own")):
        send(world, id, world.store.uri(file), **{"content-type": "text/uri-list"})
    world.store.is_up = False
    receipt = world.run(erase(world, ids=["a", "c"], **settings))
    assert (receipt.store_files, receipt.failures[0][:10]) == (0, "Delete own")
    world.store.is_up = True
    receipt = world.run(erase(world, ids=["a", "c"], **settings))
    assert (receipt.store_files, list(world.store.files)) == (1, ["shared"])
    assert "shared in the document store" in json.dumps(receipt.not_reached)
    world.worker(**settings)
    assert [end.id for end in world.ends(3) if end.kind == "validated"] == ["b"]
