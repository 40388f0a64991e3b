"""What format 1 stored must open, whole, in every later release. Never change the files in 1/."""

import hashlib
import json
from pathlib import Path

import pytest
import redis as redis_client

from cluster import document_of, good, lines
from redraft.broker.values import Commit
from redraft.budget.bucket import Cost, Limits, Reservation
from redraft.budget.shared import SharedBucket
from redraft.formats import topic_names
from redraft.formats.checkpoint import Checkpoint
from redraft.testing import ScriptedModel
from services import until

FOLDER = Path(__file__).parent / "1"
MESSAGES = lines((FOLDER / "messages.jsonl").read_text())


def put(broker, *kinds):
    for each in MESSAGES:
        if each["topic"] in kinds:
            agent = each["agent"].replace("orders", broker.name)
            value = each["value"].replace('"orders"', json.dumps(broker.name))
            topic = f"{agent}.{each['topic']}"
            broker.send(value, kind=topic, key=each["key"], headers=each["headers"])


def test_jobs_go_on_from_where_they_were(broker):
    put(broker, "input", "retry", "backoff")
    (broker.folder / "mended").touch()
    with ScriptedModel(
        lambda request: good(request) | {"count": int(document_of(request) != "dead")}
    ) as model:
        broker.worker(broker.app((FOLDER / "app.txt").read_text()))
        ends = {end.id: end for end in broker.ends(6)}
        flows = topic_names.of(f"{broker.name}2", topic_names.ENDS)
        until(lambda: len(broker.read(*flows)) == 2)
        flow = {end.id: end.json for end in broker.read(*flows)}

    assert ends.pop("new").json == {"text": "new", "count": 1}
    attempts = {id: int(end.headers["redraft-attempts"]) for id, end in ends.items()}
    assert attempts == {"corrected": 2, "fallback": 2, "dead": 2, "postponed": 1, "unchecked": 1}
    assert {(end.key, end.headers["trace"]) for end in ends.values()} == {(b"key", b"t")}
    assert ends["unchecked"].json == {"text": "unchecked", "count": 3}
    assert [entry["violations"][0]["value"] for entry in ends["dead"].json["history"]] == [0, 0]
    asked = {document_of(request): request["messages"] for request in model.requests}
    assert asked.keys() == {"new", "corrected", "fallback", "dead", "postponed"}
    assert json.loads(asked["corrected"][2]["content"])["count"] == 0
    assert "count = 0" in asked["corrected"][3]["content"]

    assert flow["forward"] == {"a": 7, "m": {"text": "forward", "count": 3}, "z": [2, 3]}
    assert (flow["undoing"]["step"], flow["undoing"]["undo"]) == ("z", {"a": None})
    # A key that changed between releases would let a step's effect happen twice.
    stored = f"{broker.name}2\norders2.input:0:1:1798210917351\na"
    key = hashlib.blake2b(stored.encode(), digest_size=16).hexdigest()
    assert [path.name for path in broker.folder.glob("undone-*")] == [f"undone-7-{key}"]


def test_final_messages_are_read_ranked_and_replayed(broker):
    broker.create("input")
    put(broker, "retry", "validated", "fallback", "dead-letter", "replayed")
    tailed = lines(broker.run("tail", broker.name, "--no-follow").stdout)
    assert sorted(
        (each["id"], each["status"], each["attempts"], each["reason"]) for each in tailed
    ) == [
        ("binary", "dead-letter", 0, "unreadable"),
        ("corrected", "validated", 2, None),
        ("dead", "dead-letter", 2, "retries_exhausted"),
        ("fallback", "fallback", 2, "retries_exhausted"),
        ("postponed", "validated", 1, None),
    ]
    top = json.loads(broker.run("patterns", broker.name, "--json").stdout)[0]
    assert (top["field"], top["documents"]) == ("count", 3)
    assert broker.run("dead-letters", "replay", broker.name).stdout == "dead\n"
    broker.run("dead-letters", "replay", broker.name, "binary", "--again")
    assert sorted(each.value for each in broker.read("input")) == [b"dead", b"\xff\xfe"]


def test_commit_metadata_still_says_what_is_finished():
    read = Checkpoint.read(Commit(0, (FOLDER / "commit.json").read_text()))
    assert [offset for offset in range(9) if offset in read.finished] == [1, 2, 3, 4, 5, 6]
    assert read.read_epoch == 1798210916451921
    assert (read.note.agent, read.note.condition) == ("orders", "check")


async def test_the_redis_state_keeps_its_level_its_day_and_its_reservations(redis):
    state = json.loads((FOLDER / "redis.json").read_text())
    saved, reservations = state.values()
    with redis_client.Redis.from_url(redis.url) as client:
        client.hset("redraft:{orders}:bucket", mapping=saved)
        client.zadd("redraft:{orders}:open", reservations)
    limits = Limits(600_000, 6000, 10**6)
    bucket = SharedBucket(limits, redis.url, "orders", lambda: float(saved["at"]))
    levels = await bucket.settle([(Reservation(id, Cost(1000)), Cost(100)) for id in reservations])
    await bucket.close()
    assert (levels.tokens, levels.spent["tokens_per_day"]) == (
        pytest.approx(37_618.74 + 900),
        2641 - 900,
    )
