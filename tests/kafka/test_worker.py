"""One worker. These run on the embedded broker too."""

import base64

import pytest

from cluster import Worker, document_of, good, lines, redraft, wrong_at_first
from redraft.testing import ScriptedModel


def test_a_wrong_answer_goes_round_the_retry_topic(broker):
    headers = {
        "redraft-id": "one",
        "trace": "t",
        "content-type": "text/html",
        "redraft-attempts": "9",
        "redraft-of-a-later-release": "stale",
    }
    with ScriptedModel(wrong_at_first) as model:
        worker = broker.worker()
        broker.send("secret words", key="k", headers=headers)
        [end] = broker.ends(1)
        broker.drained()
    [hop] = broker.read("retry")
    assert hop.json.items() >= {"id": "one", "document": "secret words", "attempts": 1}.items()
    assert "count = 0" in hop.json["feedback"]
    assert (end.kind, end.key, end.json) == (
        "validated",
        b"k",
        {"text": "secret words", "count": 1},
    )
    assert not {"content-type", "redraft-of-a-later-release"} & end.headers.keys()
    assert end.headers.items() >= {
        ("trace", b"t"),
        ("redraft-id", b"one"),
        ("redraft-format", b"1"),
        ("redraft-attempts", b"2"),
        ("redraft-tokens", b"%d" % model.tokens),
    }

    assert worker.get("/healthz")[0] == 200
    assert worker.metric("redraft_records_total", agent=broker.name, status="validated") == 1
    assert worker.metric("redraft_retries_total") == 1
    assert worker.metric("redraft_violations_total", field="count", rule="greater_than_equal") == 1
    assert 0 < worker.metric("redraft_tokens_total", phase="first") < model.tokens
    assert worker.metric("redraft_tokens_total") == model.tokens
    assert worker.stop() == 0
    tries = [line for line in lines(worker.log) if line.get("trace_id") == "one"]
    assert [(each["attempt"], each["error_type"], each["model"]) for each in tries] == [
        (1, "invalid_record", "scripted"),
        (2, None, "scripted"),
    ]
    assert "secret words" not in worker.log
    assert "scripted-key" not in worker.log


def test_bad_messages_become_dead_letters_and_the_worker_goes_on(broker):
    app = broker.app("""
        def check(item, document):
            assert document != "crash", "boom"
        app = App(Agent(NAME, Item, checks=[check]))
    """)
    bad = {"binary": b"\xff\xfe\x00", "empty": b"", "tombstone": None, "large": b"x" * 2000}
    with ScriptedModel(good) as model:
        broker.worker(app, max_document_bytes=1000)
        for id, value in (bad | {"crash": b"crash", "fine": b"{not json"}).items():
            broker.send(value, key=id, headers={"redraft-id": id}, partition=0)
        ends = {end.id: end.json for end in broker.ends(6)}
        broker.drained()
    assert {id: end.get("reason") for id, end in ends.items()} == {
        **dict.fromkeys(("binary", "empty", "tombstone"), "unreadable"),
        "large": "too_large",
        "crash": "check_crashed",
        "fine": None,
    }
    assert base64.b64decode(ends["binary"]["document_base64"]) == bad["binary"]
    assert ends["large"]["document"] == "x" * 2000
    assert "AssertionError: boom" in ends["crash"]["error"]
    assert len(model.requests) == 2


@pytest.mark.long
def test_every_document_of_a_backlog_ends_once(broker):
    documents = [f"document {n}" for n in range(1000)]
    broker.send(*documents)
    with ScriptedModel(
        lambda r: wrong_at_first(r) if document_of(r).endswith("7") else good(r)
    ) as model:
        broker.worker()
        broker.drained(120)
    assert sorted(end.json["text"] for end in broker.ends(1000)) == sorted(documents)
    assert len(model.requests) == 1100


def test_the_embedded_broker_serves_the_other_commands(tmp_path, broker):
    with ScriptedModel(good):
        worker = Worker(broker.app(), tmp_path, {}, ["--embedded"])
        broker.workers.append(worker)
        address = lines(worker.ready().log)[0]["broker"]
        assert (
            redraft("publish", broker.name, "-", input='{"text":"x"}', broker=address).returncode
            == 0
        )
        [line] = lines(redraft("tail", broker.name, "-n", 1, broker=address).stdout)
        assert redraft("publish", "new", "-", input='{"text":"x"}', broker=address).returncode == 0
        assert "no topic typo.input" in redraft("tail", "typo", broker=address).stderr
        assert (line["id"], line["record"]) == ("stdin:1", {"text": "x", "count": 1})
        assert worker.stop() == 0
