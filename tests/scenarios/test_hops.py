"""What one worker makes of the messages on its work topics."""

import asyncio
import base64
import json
import re

from pydantic import BaseModel

from cluster import document_of, good, is_correction, wrong_at_first
from redraft import Agent, App, Grounded, Split
from redraft.testing import Reply
from redraft_validators.grounding.locales import conventions
from simulation.world import Item


def job(**fields):
    return json.dumps({"id": "h", "document": "d", "attempts": 0} | fields)


def test_hops_that_cannot_be_trusted_are_kept_whole_and_never_run(world):
    bad = [job(attempts=each) for each in (-1, "abc", "1")] + ["["]
    world.model.answers({"text": "", "count": 0})
    world.worker()
    world.send(*bad, kind="retry")
    later_format = {"redraft-format": "99", "redraft-origin": "in:3:41:0"}
    world.send(job(), kind="retry", headers=later_format)
    letters = [end.json for end in world.ends(5)]
    assert ({each["reason"] for each in letters}, world.model.asked) == ({"unreadable"}, [])
    assert {"topic": "in", "partition": 3, "offset": 41} in [each["source"] for each in letters]
    assert {base64.b64decode(each["message_base64"]).decode() for each in letters} == {*bad, job()}

    world.send(job(attempts=3, feedback="f"), kind="retry")
    last = world.ends(6)[-1].json
    assert (last["reason"], last["attempts"], len(world.model.asked)) == ("retries_exhausted", 4, 1)


def test_a_failed_call_waits_on_backoff_and_holds_no_slot(world):
    world.model.answers(Reply(status=429, headers={"retry-after": "3"}), good)
    world.worker(max_in_flight=1)
    sent = world.now()
    world.send("first", "second", partition=0)
    ends = world.ends(2)
    [waiting] = world.read("backoff")
    assert waiting.json["attempts"] == 0
    assert sent + 3 <= waiting.json["not_before"] <= world.now()
    assert list(map(document_of, world.model.requests)) == ["first", "second", "first"]
    assert [(end.key, end.headers["redraft-attempts"]) for end in ends] == [(None, b"1")] * 2
    assert len({end.id for end in ends}) == 2


def test_a_long_wait_is_written_back_in_slices_so_that_commits_move(world):
    world.worker()
    world.send(job(not_before=(due := world.now() + 3600)), kind="backoff")
    world.until(lambda: any(offset for offset, _ in world.commits("backoff")), 20)
    assert [hop.json["not_before"] for hop in world.read("backoff")] == [due] * 2
    assert world.model.asked == []


def test_the_second_copy_of_a_hop_is_dropped(world):
    world.worker()
    world.send(*[job(attempts=1, origin="o", hop=1)] * 2, kind="retry", key="o")
    world.drained()
    assert len(world.ends(1)) == len(world.model.asked) == 1


def test_a_copy_that_had_to_wait_is_still_known_for_one(world):
    world.model.answers(Reply(status=503), Reply(status=503), wrong_at_first)
    world.worker()
    world.send(job(origin="o"), kind="backoff", key="o")
    world.ends(1)
    world.send(job(origin="o"), kind="retry", key="o")
    world.drained()
    assert len(world.read("retry")) == 3
    assert len(world.ends(1)) == sum(map(is_correction, world.model.requests)) == 1


def test_one_agent_reads_what_another_validated(world):
    def app():
        first = Agent("app", Item, max_retries=0, fallback=lambda context: {"ask": "again"})
        return App(first, Agent("next", Item, source="app.validated"))

    world.model.answers(lambda request: "no" if document_of(request) == "bad" else good(request))
    world.worker(app)
    world.send("a", headers={"redraft-id": "a"})
    world.send("bad")
    world.sleep(5)
    [second], [fallback] = world.read("next.validated"), world.read("fallback")
    assert (second.id, json.loads(second.json["text"])) == ("a", {"text": "a", "count": 1})
    assert fallback.json == {"ask": "again"}
    assert fallback.headers["redraft-reason"] == b"retries_exhausted"


def test_a_stalled_input_neither_blocks_corrections_nor_fills_memory(world):
    async def stall(item, document):
        await asyncio.sleep(600 if document.startswith("stall") else 0)

    worker = world.worker(world.agent(checks=[stall]), max_in_flight=8)
    world.send(*(f"stall {n}" for n in range(5000)))
    world.sleep(10)
    world.send(job(attempts=1), kind="retry")
    assert world.ends(1, 2)[0].id == "h"
    world.sleep(3)
    assert 256 < len(world.model.asked) < 800
    assert worker.metric("redraft_consumer_lag") == 5000
    assert worker.metric("redraft_oldest_unfinished_seconds") > 10


def test_a_flood_of_dead_letters_slows_the_intake(world):
    world.send(*map(str, range(1000)))
    world.model.answers("nonsense")
    worker = world.start(world.agent(max_retries=0), max_in_flight=4)
    world.until(lambda: "most documents give up" in worker.log and "slowed" in worker.log)
    world.sleep(1)
    before = len(world.model.asked)
    world.sleep(10)
    assert before < 300
    assert 9 <= len(world.model.asked) - before <= 11


def test_a_kill_repeats_no_finished_part(world):
    class Rows(BaseModel):
        rows: list[str]

    def app():
        return App(Agent("app", Rows, split=Split(40_000), max_output_tokens=100))

    def answer(request):
        # The kill comes in the middle of a hop, with some of its parts answered.
        if len(answered) >= 11 and first.is_alive:
            return Reply(delay_seconds=100)
        answered.append(document := document_of(request))
        return {"rows": re.findall(r"row\d+", document)}

    wanted, answered = [f"row{n}" for n in range(300)], []
    world.settings["document_store"] = "s3://simulated/store"
    world.store.files["long"] = "".join(f"{row} {'words ' * 700}\n" for row in wanted).encode()
    world.model.answers(answer)
    first = world.worker(app)
    world.send(world.store.uri("long"), headers={"content-type": "text/uri-list"})
    world.until(lambda: sum("/part-" in name for name in world.store.files) == 11)
    first.kill()
    world.worker(app)
    [end] = world.ends(1)
    world.until(lambda: list(world.store.files) == ["long"])
    assert end.json == {"rows": wanted}
    assert len(answered) == len(set(answered)) == int(end.headers["redraft-attempts"])
    assert max(len(each.value) for each in world.read("input", "retry", "backoff")) < 100_000


def test_no_paid_answer_waits_unsaved_for_the_tables_that_a_search_needs(world):
    conventions.clear()
    world.worker(world.agent(checks=[Grounded("text")]))
    world.sleep(5)
    assert len(conventions._values) == 1
