"""Kills, stops and rebalances, on Apache Kafka."""

import subprocess
from collections import Counter

from confluent_kafka import Producer
from confluent_kafka.admin import (
    AdminClient,
    ConfigResource,
)

from cluster import ROOT, calls, document_of, good
from redraft.testing import Reply, ScriptedModel
from services import until


def slow_first(hanging):
    return lambda r: Reply(good(r), delay_seconds=600 * (document_of(r) == "0" and bool(hanging)))


def test_a_reset_by_kafkas_own_tool_replays_everything(kafka):
    hanging = [True]
    kafka.create("input", partitions=1)
    kafka.send(*"0123")
    with ScriptedModel(slow_first(hanging)) as model:
        worker = kafka.worker(drain_seconds=0.5)
        kafka.ends(3)
        assert worker.stop() == 0
        hanging.clear()
        tool = "org.apache.kafka.tools.consumer.group.ConsumerGroupCommand"
        reset = f"--group {kafka.name} --topic {kafka.name}.input --reset-offsets --to-earliest"
        command = [ROOT / "scripts/kafka.sh", "tool", tool, "--bootstrap-server", kafka.address]
        subprocess.run([*command, *reset.split(), "--execute"], check=True)
        kafka.worker()
        kafka.drained()
    assert calls(model) == Counter("01230123")


def test_transactions_gaps_tombstones_and_every_codec(kafka):
    kafka.create("input", partitions=1)
    codecs = ["gzip", "lz4", "snappy", "zstd"]
    for codec in codecs:
        kafka.send(codec + " " * 2000, config={"compression.type": codec})
    producer = Producer(kafka.config | {"transactional.id": kafka.name})
    producer.init_transactions(30)
    for values, commit in [(["aborted"], False), (["kept", None], True), (["aborted"], False)]:
        producer.begin_transaction()
        for value in values:
            producer.produce(kafka.topic("input"), value, key="k")
        producer.flush(30)
        (producer.commit_transaction if commit else producer.abort_transaction)(30)
    with ScriptedModel(good) as model:
        worker = kafka.worker()
        kafka.drained()
        assert worker.metric("redraft_consumer_lag") == 0
    assert sorted(document.strip() for document in calls(model)) == sorted([*codecs, "kept"])
    assert [end.json["reason"] for end in kafka.read("dead-letter")] == ["unreadable"]


def test_an_oversized_record_spoils_none_of_its_batch(kafka):
    kafka.create("validated", partitions=1, config={"max.message.bytes": "3000"})
    kafka.send(*map(str, range(40)))
    with ScriptedModel(lambda r: good(r) | ({"text": "x" * 4000} if document_of(r) == "7" else {})):
        kafka.worker(max_in_flight=40)
        ends = kafka.ends(40)
    [letter] = [end.json for end in ends if end.kind != "validated"]
    assert (letter["reason"], letter["document"], letter["attempts"]) == ("too_large", "7", 1)


def test_a_dead_letter_too_large_for_its_topic_shrinks_to_a_pointer(kafka):
    document = "\x01" * 250_000 + "x"
    kafka.send("a", document, partition=1)
    with ScriptedModel(lambda request: good(request) if document_of(request) == "a" else "no"):
        worker = kafka.worker()
        [letter] = [end.json for end in kafka.ends(2) if end.kind == "dead-letter"]
        assert (letter["reason"], letter["document"]) == ("too_large", None)
        assert letter["source"] == {"topic": kafka.topic("input"), "partition": 1, "offset": 1}
        worker.stop()
    assert kafka.run("dead-letters", "replay", kafka.name).returncode == 0
    assert [each.value for each in kafka.read("input")].count(document.encode()) == 2


def test_missing_topics_are_made_and_dead_letters_never_expire(kafka):
    with ScriptedModel(good):
        kafka.worker(partitions=3)
    admin = AdminClient(kafka.config)
    for kind, key, value in [
        ("dead-letter", "retention.ms", "-1"),
        ("replayed", "cleanup.policy", "compact"),
    ]:
        topic = ConfigResource("topic", kafka.topic(kind))
        assert admin.describe_configs([topic])[topic].result()[key].value == value
    assert len(kafka.commits("input", "retry", "backoff")) == 9


def test_a_group_whose_offsets_are_gone_goes_on_from_their_copies(kafka):
    kafka.send(*"abcd")
    with ScriptedModel(good) as model:
        worker = kafka.worker()
        kafka.drained()
        assert worker.stop() == 0
        admin = AdminClient(kafka.config)
        until(lambda: not admin.delete_consumer_groups([kafka.name])[kafka.name].exception())
        kafka.send("e")
        kafka.worker()
        kafka.drained()
    assert calls(model) == Counter("abcde")
