"""Tenants at their limits, and other waits for the budget, in real workers."""

import json
import time

from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, ConfigResource

from cluster import calls, good, texts
from redraft.testing import ScriptedModel
from replies import message
from services import until


def settings(redis, limits):
    prices = json.dumps({"scripted": {"input": 1, "output": 1}})
    tenants = {"tenant_header": "team", "tenant_limits": json.dumps(limits)}
    return {"redis_url": redis.url, "prices": prices, **tenants}


def billed(request):
    usage = {"prompt_tokens": 900, "completion_tokens": 100}
    return message(usage, content=json.dumps(good(request)))


def send(kafka, documents):
    """Each document's tenant is its first word. All go to one partition."""
    kafka.create("input")
    producer = Producer(kafka.config)
    for text in documents:
        producer.produce(kafka.topic("input"), text, partition=0, headers={"team": text.split()[0]})
    assert producer.flush(60) == 0


def test_a_tenant_at_its_cap_is_parked_once_and_holds_up_nobody(kafka, redis):
    limits = {"emea": {"dollars_per_day": 0.0045}, "*": {"tokens_per_day": 10**6}}
    send(kafka, [*(f"emea {n}" for n in range(600)), "apac 1", "=cmd\x00\xff 1"])
    with ScriptedModel(billed) as model:
        worker = kafka.worker(**settings(redis, limits))
        until(lambda: worker.metric("redraft_parked") == 597 and len(kafka.read("validated")) == 5)
        written = len(kafka.read("parked"))
        time.sleep(2)
        assert 597 <= written == len(kafka.read("parked")) <= 600
        assert len(model.requests) == 5
        assert {end.headers["redraft-dollars"] for end in kafka.ends(5)} == {b"0.001000"}
        assert worker.metric("redraft_tenant_dollars_total", tenant="emea") == 0.003
        assert worker.metric("redraft_tenant_tokens_total", tenant="*") == 2000
        assert "apac" not in worker.get("/metrics")[1]
        assert "Some tenants are at their limits" in kafka.run("status", kafka.name).stdout
        assert worker.stop() == 0

        # With the limits gone, what was parked still ends.
        kafka.worker()
        ends = kafka.ends(602)
    assert len(ends) == len(set(texts(ends))) == calls(model).total() == 602
    assert {end.headers["team"] for end in ends if end.json["text"][:4] == "emea"} == {b"emea"}
    admin, topic = AdminClient(kafka.config), ConfigResource("topic", kafka.topic("parked"))
    assert admin.describe_configs([topic])[topic].result()["retention.ms"].value == "-1"
