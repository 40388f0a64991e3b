"""One customer's documents, erased in every state, on Kafka and PostgreSQL."""

import json
import threading

from archives import on_both, on_postgres
from cluster import good, lines
from redraft.testing import Reply, ScriptedModel
from services import free_port, until

APP = """
def check(item, document):
    if "in-flight" in document:
        while not os.path.exists("go-on"):
            time.sleep(0.1)
        yield Violation("text", "is off")
    if "checked" in document:
        raise Unavailable("the database is down")
    assert "dead" not in document
    if item.text == "unsure":
        raise Escalate("ask a person")

learning = {"review": Review(), "nearest_examples": 1, "learn": Learn(), "reuse": True}
app = App(Agent(NAME, Item, checks=[check], **learning))
"""
KINDS = (
    "input",
    "retry",
    "backoff",
    "parked",
    "validated",
    "fallback",
    "dead-letter",
    "review",
    "reviewed",
)
SECRET = "Quillfeather"


def answer(request):
    text = next(x["content"] for x in reversed(request["messages"]) if "Timber" in x["content"][:6])
    is_unsure = "waits" in text or "decided" in text or "rejected" in text
    return {"text": "unsure" if is_unsure else text[:60], "count": 1}


@on_postgres
def test_nothing_of_an_erased_customer_is_left_but_on_the_topics_of_the_receipt(
    kafka, archive, tmp_path
):
    (store := tmp_path / "store").mkdir()
    kafka.settings |= {"document_store": store.as_uri()}
    app, name = kafka.app(APP), kafka.name

    def send(id, customer="acme", is_file=False):
        text = f"Timber {id} {SECRET if customer == 'acme' else 'Other'}"
        headers = {"redraft-id": id, "customer": customer}
        if is_file:
            (file := store / f"{id}.txt").write_text(text)
            text, headers["content-type"] = file.as_uri(), "text/uri-list"
        kafka.send(text, key=id, headers=headers)

    def holding():
        return {
            x.kind
            for x in kafka.read(*KINDS)
            if SECRET.encode() in (x.value or b"") or store.name.encode() in (x.value or b"")
        }

    with ScriptedModel(answer) as model:
        worker = kafka.worker(app)
        for id in ("decided", "rejected", "waits"):
            send(id)
        send("also-waits", "other")
        kafka.waiting(4)
        decided = {"id": "decided", "record": {"text": f"Timber decided {SECRET}", "count": 1}}
        assert kafka.resolve(app, decided, {"id": "rejected", "reject": SECRET}).returncode == 0
        kafka.ends(2)
        send("neighbour", "other")
        send("validated"), send("dead"), send("file", is_file=True)
        kafka.ends(6)
        assert SECRET in kafka.run("explain", name, "neighbour").stdout
        send("checked"), send("in-flight")
        until(lambda: kafka.read("backoff") and "in-flight" in str(model.requests))
        assert SECRET in archive.dump

        first = json.loads(kafka.run("erase", name, "--header", "customer=acme", "--json").stdout)
        asked = len(model.requests)
        (tmp_path / "go-on").touch()
        kafka.ends(9)
        assert worker.stop() == 0
        send("unread"), send("unread-file", is_file=True)
        done = kafka.run("erase", name, "--header", "customer=acme")
        assert done.returncode == 0 and f"{name}.dead-letter: 2 messages, for ever" in done.stdout
        kafka.worker(app)
        send("later", "other")
        ends = kafka.ends(12)

        counts = {"documents": 8, "archived": 7, "lookalikes": 1, "store_files": 1}
        counts |= {"waiting_reviews": 1, "decided_reviews": 2, "dead_letters": 2, "failures": []}
        assert first.items() >= counts.items()
        assert {each["topic"].rpartition(".")[2] for each in first["topics"]} == holding()
        erased = sorted(x.id for x in ends if x.headers.get("redraft-reason") == b"erased")
        assert erased == ["checked", "in-flight", "unread", "unread-file", "waits"]

        commands = [
            ["tail", name, "--no-follow"],
            ["patterns", name, "--json"],
            ["status", name, "--json"],
            ["review", "list", name, "--json"],
            ["review", "export", name],
            ["dead-letters", "list", name, "--json"],
            ["dead-letters", "show", name],
            ["dead-letters", "replay", name, "--again"],
            ["explain", name, "neighbour", "--json"],
            ["explain", name, "validated"],
            ["export", name, "--out", tmp_path / "out.jsonl"],
        ]
        said = {" ".join(map(str, each[:2])): kafka.run(*each) for each in commands}
        assert [x.stderr for x in said.values() if "Traceback" in x.stderr] == []
        assert "Replayed 0" in said["dead-letters replay"].stderr
        assert [each["id"] for each in lines(said["review list"].stdout)] == ["also-waits"]
        assert kafka.resolve(app, {"id": "dead", "record": decided["record"]}).returncode == 1
    neighbour = kafka.run("explain", name, "neighbour", "--json").stdout
    assert [x["content"] for x in json.loads(neighbour)["attempts"][0]["messages"][1:3]] == [
        "[erased]"
    ] * 2
    reviews = {(each.kind, each.key): each.value for each in kafka.read("review", "reviewed")}
    places = [
        archive.dump,
        model.requests[asked:],
        reviews,
        (tmp_path / "out.jsonl").read_text(),
        neighbour,
    ]
    places += [each.stdout + each.stderr for each in said.values()] + [
        each.log for each in kafka.workers
    ]
    assert [each for each in places if SECRET in str(each)] == []
    assert [each for each in store.rglob("*") if each.is_file()] == []
    assert sorted(archive.records()) == ["later", "neighbour"]


@on_postgres
def test_a_worker_waits_out_a_database_that_takes_nobody_and_keeps_its_answers(kafka, archive):
    asked = threading.Event()

    def cutting(request):
        if not asked.is_set():
            asked.set()
            archive.administer(f"alter database {archive.name} allow_connections false")
            own = f"from pg_stat_activity where datname = '{archive.name}'"
            archive.administer(f"select pg_terminate_backend(pid) {own}")
        return Reply(good(request), delay_seconds=0.2)

    url = archive.url.replace("postgres@", "postgres:hunter2-secret@")
    with ScriptedModel(cutting) as model:
        first = kafka.worker(archive=url)
        kafka.send(*(f"text {n}" for n in range(10)))
        until(lambda: "REDRAFT_ARCHIVE" in first.get("/readyz")[1])
        assert first.stop() == 0 and kafka.read("validated") == []
        second = kafka.start(archive=url)
        until(lambda: "documents wait" in second.log)
        archive.administer(f"alter database {archive.name} allow_connections true")
        ends = kafka.ends(10)
    assert archive.records() == {end.id: end.json for end in ends} and len(model.requests) == 10
    assert "hunter2" not in first.log + second.log


@on_both
def test_a_broker_that_is_gone_is_on_the_receipt(broker, archive):
    with ScriptedModel(good):
        worker = broker.worker()
        broker.send(SECRET, headers={"redraft-id": "a"})
        broker.ends(1)
        worker.stop()
    done = broker.run("erase", broker.name, "a", broker=f"127.0.0.1:{free_port()}")
    assert done.returncode == 1 and "NOT DONE:\n  The topics were not searched" in done.stdout
    assert SECRET not in archive.dump
