"""Topics that already exist: where to start, what the text is, order, and tombstones."""

import base64
import json
import time

import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, ConfigResource

from cluster import calls, document_of, good, is_correction, lines, texts
from redraft import SetupError, Source
from redraft.testing import Reply, ScriptedModel
from services import until


@pytest.fixture
def source(kafka):
    kafka.create(topic := f"{kafka.name}.raw")
    return topic


def reading(kafka, arguments, more=""):
    return kafka.app(
        f'app = App(Agent(NAME, Item, source=Source(NAME + ".raw", {arguments}){more}))'
    )


def send_keyed(kafka, pairs, kind="raw", **fields):
    producer = Producer(kafka.config | {"enable.idempotence": True})
    for key, value in pairs:
        producer.produce(kafka.topic(kind), value, key, **fields)
    assert producer.flush(60) == 0


@pytest.mark.parametrize(
    "arguments", [{"start": "yesterday"}, {"start": True}, {"text": 3}, {"decode": "json"}]
)
def test_a_source_that_cannot_work_is_refused(arguments):
    with pytest.raises(SetupError, match=next(iter(arguments))):
        Source("t", **arguments)


def test_a_start_at_a_time_skips_only_what_is_older(kafka, source):
    now = time.time()
    for text, age in (("old", 7200), ("new", 60)):
        kafka.send(text, kind="raw", partition=0, timestamp=int((now - age) * 1000))
    kafka.send("old", kind="raw", partition=1, timestamp=int((now - 7200) * 1000))
    with ScriptedModel(good) as model:
        kafka.worker(reading(kafka, f"start={now - 3600}"))
        kafka.ends(1)
        until(lambda: all(at == end for at, end in kafka.commits("raw")))
    assert calls(model) == {"new": 1}


def test_the_text_is_a_field_and_checks_see_the_whole_value_on_every_hop(kafka, source):
    app = kafka.app("""
        def counts(item, document):
            if item.count != document.value["n"]:
                yield Violation("count", "is wrong")

        source = Source(NAME + ".raw", text="mail.body")
        app = App(Agent(NAME, Item, checks=[counts], source=source))
    """)
    values = [{"mail": {"body": "hello"}, "n": 2}, {"mail": {}}, {"mail": {"body": None}}]
    kafka.send(*map(json.dumps, values), "{", kind="raw", partition=0)
    with ScriptedModel(lambda r: good(r) | {"count": 1 + is_correction(r)}) as model:
        kafka.worker(app)
        kafka.ends(4)
    assert calls(model) == {"hello": 2}
    assert [hop.headers["redraft-format"] for hop in kafka.read("retry")] == [b"2"]
    assert sorted(letter.json["error"] for letter in kafka.read("dead-letter")) == [
        "the document is empty",
        "the value has no field 'mail.body'",
        "the value is not JSON: give the Source a decode=",
    ]


def test_a_decoder_that_fails_loses_no_byte_and_a_replay_is_decoded_again(kafka, source):
    kafka.send(data := "größe=3".encode("utf-16"), kind="raw")
    with ScriptedModel(good):
        worker = kafka.worker(reading(kafka, "decode=lambda data: data.decode('ascii')"))
        [letter] = kafka.ends(1)
        assert (letter.json["reason"], worker.stop()) == ("unreadable", 0)
        assert "UnicodeDecodeError" in letter.json["error"]
        assert base64.b64decode(letter.json["document_base64"]) == data
        kafka.worker(reading(kafka, "decode=lambda d: d.decode('utf-16').split('='), text=max"))
        kafka.run("dead-letters", "replay", kafka.name)
        kafka.ends(2)
    assert texts(kafka.read("validated")) == ["größe"]


def test_a_keyed_tombstone_is_passed_on_with_no_call(kafka, source):
    send_keyed(kafka, [("gone", None), (None, None)], headers={"why": "deleted"})
    with ScriptedModel(good) as model:
        kafka.worker(reading(kafka, 'text="body"'))
        kafka.ends(2)
    [end], [letter] = kafka.read("validated"), kafka.read("dead-letter")
    assert (end.key, end.value, end.headers["why"], letter.key) == (b"gone", None, b"deleted", None)
    assert model.requests == []
    shown = lines(kafka.run("tail", kafka.name, "--no-follow").stdout)
    assert [line["record"] for line in shown if line.get("tombstone")] == [None]


def test_an_ordered_source_keeps_a_compacted_topic_current(kafka):
    kafka.create("raw", config={"cleanup.policy": "compact"})
    app = kafka.app("""
        class Triage(BaseModel):
            team: str
            urgent: bool

        source = Source(NAME + ".raw", start="latest", ordered=True, text="body")
        app = App(Agent(NAME, Triage, source=source))
    """)

    def answer(request):
        is_urgent = "now" in document_of(request)
        return Reply({"team": "billing", "urgent": is_urgent}, delay_seconds=0 if is_urgent else 1)

    def ticket(id, body):
        return id, body and json.dumps({"body": body})

    send_keyed(kafka, [ticket("0", "history")])
    with ScriptedModel(answer):
        kafka.worker(app)
        updates = [("1", "soon"), ("2", "soon"), ("1", "now"), ("2", None)]
        send_keyed(kafka, [ticket(*each) for each in updates])
        table = {end.key: end.value and end.json["urgent"] for end in kafka.ends(4)}
    assert table == {b"1": True, b"2": None}
    admin, topic = AdminClient(kafka.config), ConfigResource("topic", kafka.topic("validated"))
    assert admin.describe_configs([topic])[topic].result()["cleanup.policy"].value == "compact"


def test_an_ordered_document_goes_on_from_the_store_after_a_deploy(kafka, tmp_path):
    (store := tmp_path / "store").mkdir()
    kafka.settings |= {"document_store": store.as_uri(), "drain_seconds": 6}
    kafka.create("raw")
    app = kafka.app("""
        def check(item, document):
            if document == "a 1" and not os.path.exists("is-up"):
                raise Unavailable("the database is down")
            return []

        app = App(Agent(NAME, Item, checks=[check], source=Source(NAME + ".raw", ordered=True)))
    """)
    send_keyed(kafka, [("a", "a 1"), ("a", "a 2")])
    with ScriptedModel(good) as model:
        first = kafka.worker(app)
        until(lambda: "postponed" in first.log)
        assert first.stop() == 0
        assert len(list(store.rglob("job-*"))) == 1
        (tmp_path / "is-up").touch()
        kafka.worker(app)
        assert [each.json["text"] for each in kafka.ends(2)] == ["a 1", "a 2"]
    assert calls(model) == {"a 1": 1, "a 2": 1}
    until(lambda: not list(store.glob("*/*")))
