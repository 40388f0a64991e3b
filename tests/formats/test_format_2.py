"""Files, parts, sources, tenants and reviews, as they are stored. Never change the files in 2/."""

import base64
import hashlib
import json
import re
import zlib
from pathlib import Path

import redis as redis_client

from cluster import is_correction, lines
from redraft.broker.values import Commit
from redraft.budget.bucket import Cost, Limits, Reservation, Tenant
from redraft.budget.shared import SharedBucket
from redraft.formats.checkpoint import Checkpoint
from redraft.testing import ScriptedModel

FOLDER = Path(__file__).parent / "2"
MESSAGES = lines((FOLDER / "messages.jsonl").read_text())
WORDS = {"file": "INV-20417", "long": "word", "sourced": "word", "waiting": "word"}


def put(kafka, *kinds, ids=None):
    def own(text):
        return re.sub(r"\borders\b", kafka.name, text)

    kafka.create("raw")
    kafka.settings["document_store"] = kafka.folder.as_uri()
    for each in MESSAGES:
        headers = {name: own(value) for name, value in each["headers"].items()}
        if each["topic"] in kinds and (ids is None or headers["redraft-id"] in ids):
            kafka.create(each["topic"], 1)
            kafka.send(
                value := own(each["value"]),
                kind=each["topic"],
                key=own(each["key"]),
                headers=headers,
            )
            if '"stored":{"' in value:
                job = json.loads(value)
                name = hashlib.sha256(f"{kafka.name} {job['origin']} {job['reading']}".encode())
                (folder := kafka.folder / "redraft-work" / name.hexdigest()[:32]).mkdir(
                    parents=True
                )
                for file, packed in json.loads((FOLDER / "store.json").read_text()).items():
                    (folder / file).write_bytes(zlib.decompress(base64.b64decode(packed)))
    return kafka.app((FOLDER / "app.txt").read_text())


def test_jobs_go_on_from_where_they_were(kafka):
    put(kafka, "starts")
    put(kafka, "parked")
    app = put(kafka, "retry", ids=("file", "long", "sourced"))

    def answer(request):
        assert is_correction(request)
        return {"text": "INV-20417" if "INV-" in str(request) else "word", "count": 1}

    with ScriptedModel(answer) as model:
        kafka.worker(app)
        cases = {each.id: each for each in kafka.waiting(4)}
    assert {id: each.json["reason"] for id, each in cases.items()} == dict.fromkeys(
        ("file", "long", "sourced", "parked"), "unsure"
    )
    assert cases["file"].json["marks"][kafka.name]["evidence"]["text"]["page"] == 1
    assert len(model.requests) == sum(each.json["attempts"] for each in cases.values()) // 2


def test_cases_are_decided_and_lessons_still_teach(kafka):
    app = put(kafka, "review", "reviewed")
    with ScriptedModel({"escalate": "no"}) as model:
        kafka.worker(app)
        listed = lines(kafka.run("review", "list", kafka.name, "--json").stdout)
        assert {each["id"]: each["record"]["text"] for each in listed} == WORDS
        kafka.send("word Fernhill erased")
        kafka.drained()
        kafka.resolve(app, *({"id": each["id"], "record": each["record"]} for each in listed))
        assert {end.id: end.json["text"] for end in kafka.ends(4)} == WORDS
    (request,) = model.requests
    assert request["messages"][1]["content"] == "word decided Fernhill"


def test_a_decision_on_its_way_is_taken_and_final_messages_are_read(kafka):
    put(kafka, "validated", "dead-letter", "replayed")
    (decision,) = (m for m in MESSAGES if m["topic"] == "retry" and '"overrule":true' in m["value"])
    own = json.loads(re.sub(r"\borders\b", kafka.name, json.dumps(decision)))
    kafka.send(own["value"], kind="retry", key=own["key"], headers=own["headers"])
    with ScriptedModel({}):
        kafka.worker(kafka.app((FOLDER / "app.txt").read_text()))
        kafka.ends(5)
    tailed = lines(kafka.run("tail", kafka.name, "--no-follow").stdout)
    assert sorted((each["id"], each["reason"], each.get("reviewed_by")) for each in tailed) == [
        ("decided", None, "ana"),
        ("decided", None, "ana"),
        ("erased", "rejected", "ana"),
        ("replayed", None, None),
        ("undecoded", "unreadable", None),
    ]
    assert kafka.run("dead-letters", "replay", kafka.name).stdout == "erased\n"


def test_commit_metadata_keeps_its_note():
    read = Checkpoint.read(Commit(0, (FOLDER / "commit.json").read_text()))
    assert (read.read_epoch, read.note.condition) == (1798283957825188, "tenant")


async def test_redis_keeps_the_money_of_the_group_and_of_a_tenant(redis):
    state = json.loads((FOLDER / "redis.json").read_text())
    with redis_client.Redis.from_url(redis.url) as client:
        for key, saved in state.items():
            client.zadd(key, saved) if key.endswith("tenants") else client.hset(key, mapping=saved)
    now = float(state["redraft:{orders}:bucket"]["at"])
    bucket = SharedBucket(Limits(dollars_per_month=10**11), redis.url, "orders", lambda: now)
    poor = Tenant(b"poor", Limits(dollars_per_day=10**9))
    refusal = await bucket.take(Reservation("a", Cost(1, 1), tenant=poor), insist=False)
    levels = await bucket.settle([])
    await bucket.close()
    assert (refusal.spent, levels.spent["dollars_per_month"]) == (1_000_001_000, 1_000_155_000)
