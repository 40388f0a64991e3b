"""Saves all that a simulated deployment has stored, and puts it back into another world.

`PYTHONPATH=tests python -m formats.deployment` writes the folder `3`. Once that format is
released, its files never change.
"""

import asyncio
import contextlib
import json
import re
import runpy
import sqlite3
import tempfile
from pathlib import Path

import redis

import services
from cluster import document_of, good, is_correction
from redraft.broker.values import Commit, Message, TopicPartition
from redraft.budget.vault import SharedVault
from redraft.engine.accounts import Accounts, Place
from redraft.host import token
from redraft.learning.ledger import account_of
from redraft.screen import decisions
from redraft.screen.asked import Decided, Sync
from redraft.screen.tabs import Tabs
from redraft.testing import Reply
from simulation import operators
from simulation.cluster import Log, Topic
from simulation.world import World

FOLDER = Path(__file__).parent / "3"
SETTINGS = {
    "document_store": "s3://simulated/store",
    "prices": {"scripted": {"input": 1, "output": 1}},
    "partitions": 1,
    "drain_seconds": 1,
}
ACCOUNT = Place("app", "app", ("*", 0.05, 100.0))


def names():
    return runpy.run_path(str(FOLDER / "app.txt"))


def right(request):
    text = document_of(request) or "OK"
    if text.startswith("=== Page"):
        kinds = enumerate(("item", "item", "item", "junk"), 1)
        return {"documents": [{"kind": kind, "pages": [page]} for page, kind in kinds]}
    return good(request) | {"text": re.search(r"[a-zOK]+", text)[0]}


def save(world):
    cluster, messages = world.cluster, []
    for topic in cluster.topics.values():
        for each in topic.logs[0].messages:
            headers = {name: _text(value) for name, value in each.headers}
            place = {"topic": each.topic, "offset": each.offset, "timestamp": each.timestamp}
            messages.append(place | {"key": _text(each.key), "headers": headers})
            messages[-1]["value"] = _text(each.value)
    (FOLDER / "messages.jsonl").write_text("".join(json.dumps(x) + "\n" for x in messages))
    topics = {
        name: {"id": x.id, "configs": x.configs, "first": x.logs[0].first, "end": x.logs[0].end}
        for name, x in cluster.topics.items()
    }
    commits = {key.topic: each for key, each in cluster.group("app").commits.items()}
    store = {name: data.decode() for name, data in world.store.files.items()}
    rest = {"now": world.now(), "topics": topics, "commits": commits, "store": store}
    (FOLDER / "state.json").write_text(json.dumps(rest, indent=1) + "\n")
    with _archive(world) as connection:
        (FOLDER / "archive.sql").write_text("\n".join(connection.iterdump()) + "\n")


def restore(world):
    world.use_archive()
    world.settings |= SETTINGS
    cluster, state = world.cluster, json.loads((FOLDER / "state.json").read_text())
    world.sleep(state["now"] - world.now())
    for name, x in state["topics"].items():
        cluster.topics[name] = Topic(x["id"], [Log([], x["first"], x["end"])], x["configs"])
    for x in map(json.loads, (FOLDER / "messages.jsonl").read_text().splitlines()):
        headers = tuple((name, _bytes(value)) for name, value in x["headers"].items())
        content = _bytes(x["key"]), _bytes(x["value"]), headers
        message = Message(x["topic"], *content, 0, x["offset"], x["timestamp"])
        cluster.topics[x["topic"]].logs[0].messages.append(message)
    for topic, commit in state["commits"].items():
        cluster.group("app").commits[TopicPartition(topic, 0)] = Commit(*commit)
    world.store.files |= {name: text.encode() for name, text in state["store"].items()}
    with _archive(world) as connection:
        connection.executescript((FOLDER / "archive.sql").read_text())


def play(world):
    """It ends with work of every kind unfinished, and every worker gone."""
    own, hanging = names(), set()
    app, old = own["app"], lambda: own["app"](own["Item"])

    def answer(request):
        text = document_of(request) or ""
        hangs = text.startswith(tuple(hanging))
        is_wrong = re.match("hard|waiting|sent|dead", text) or (
            hangs and text != "late" and not is_correction(request)
        )
        seconds = 9 if text.startswith("paid") else 0
        seconds = 600 if hangs and not is_wrong else seconds
        wrong = {"size": "big"} if text == "slow" else {"count": 0}
        return Reply(right(request) | (wrong if is_wrong else {}), delay_seconds=seconds)

    def send(id, text=None, kind="input"):
        world.send(text or id, kind=kind, key=id, headers={"redraft-id": id, "team": "t"})
        world.sleep(3)

    async def decide(id):
        async with operators.desk_for(world, old(), is_screen=True) as desk:
            said = await Tabs([desk]).sync(Sync(tab=id, sent=[], wants_more=True), "ana")
            record = {"text": id, "count": "1"}
            decided = Decided(name=said["document"]["name"], id=token(), record=record)
            assert (await decisions.send(desk, decided, "ana")).state == "sent"

    world.use_archive()
    world.settings |= SETTINGS
    world.model.answers(answer)
    world.create("keyed.raw", 1)
    worker = world.worker(old)
    for id in ("plain", "fixed", "slow", "erased", "hard"):
        send(id)
    send("copy", "plain")
    send("dead", kind="keyed.raw")
    world.run(decide("hard"))
    assert world.run(operators.correct(world, old(), "fixed", {"text": "mended", "count": "1"}))
    world.run(operators.erase(world, ids=["erased"]))
    worker.stop()

    worker = world.worker(app)
    hanging |= {"slow", "masked", "late", "ordered"}
    world.run(operators.backfill(world, app(), fields=("size",), cap=10**9))
    long = "long " * 350 + "\n\n" + "long " * 350 + "[not read: a chart]"
    send("bundle", f"{long}\fmasked secret\flate\fadvert", "mail.input")
    send("sent")
    send("waiting")
    send("paid")
    world.archive.is_up = False
    world.sleep(12)
    worker.stop()
    world.archive.is_up = True
    worker = world.worker(own["keyed_alone"], group="app")
    send("ordered", kind="keyed.raw")
    worker.stop()
    world.run(decide("sent"))
    send("new")


async def _account(url):
    vault = SharedVault(url, "app")
    for case in "abc":
        await Accounts(vault).draw(ACCOUNT, case, 0.05, True, account_of(0.05, 100).empty)
    await vault.close()


def _save_account():
    """The simulation has no Redis."""
    with tempfile.TemporaryDirectory() as folder, services.Redis(folder) as server:
        asyncio.run(_account(server.url))
        with redis.Redis.from_url(server.url) as client:
            state, draws, order = sorted(client.keys())
            keys = {
                state.decode(): client.get(state).decode(),
                draws.decode(): {k.hex(): v.decode() for k, v in client.hgetall(draws).items()},
                order.decode(): [each.hex() for each in client.lrange(order, 0, -1)],
            }
    (FOLDER / "redis.json").write_text(json.dumps(keys, indent=1) + "\n")


def _archive(world):
    return contextlib.closing(sqlite3.connect(world.archive.url.removeprefix("sqlite:///")))


def _text(value):
    return None if value is None else value.decode()


def _bytes(text):
    return None if text is None else text.encode()


if __name__ == "__main__":
    with World() as played:
        play(played)
        save(played)
    _save_account()
