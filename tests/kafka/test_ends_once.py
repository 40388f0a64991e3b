"""Each document ends once and is paid for once, through kills, stops and joins."""

import json
import signal
import time
from collections import Counter

import psutil
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    AdminClient,
    ResourcePatternType,
    ResourceType,
)

import services
from cluster import calls, document_of, good, texts
from redraft.testing import Reply, ScriptedModel
from services import until

WAITS = """
    async def wait(item, document):
        while document.startswith("slow") and not os.path.exists("go"):
            await asyncio.sleep(0.05)
    app = App(Agent(NAME, Item, checks=[wait]))
"""
SPREAD = {"config": {"sticky.partitioning.linger.ms": 0}}


def partitions(worker):
    return json.loads(worker.get("/page/data")[1])["partitions"]


def test_a_join_and_a_stop_wait_for_no_call_and_repeat_none(kafka):
    app, slow = kafka.app(WAITS), [f"slow {n}" for n in range(12)]

    def new_documents_end(*documents):
        before = len(kafka.read("validated"))
        for at, document in enumerate(documents):
            kafka.send(document, partition=at)
        kafka.ends(before + 2)

    with ScriptedModel(good) as model:
        first = kafka.worker(app, drain_seconds=600)
        kafka.send(*slow, **SPREAD)
        until(lambda: len(model.requests) == 12)
        second = kafka.worker(app, drain_seconds=600)
        until(lambda: partitions(first) == partitions(second) == 3)
        new_documents_end("a", "b")
        first.process.terminate()
        until(lambda: partitions(second) == 6)
        new_documents_end("c", "d")
        assert first.process.poll() is None
        (kafka.folder / "go").touch()
        assert first.process.wait(60) == 0
        kafka.drained()
    assert texts(kafka.ends(16)) == sorted([*slow, *"abcd"])
    assert calls(model) == Counter([*slow, *"abcd"])


def test_an_output_that_waits_in_the_producer_through_a_pause_is_not_sent(kafka):
    pausing = kafka.app("""
        import signal
        from aiokafka import AIOKafkaProducer
        send = AIOKafkaProducer.send

        async def send_and_pause(*arguments, **options):
            confirmed = await send(*arguments, **options)
            if arguments[1].endswith(".validated"):
                os.kill(os.getpid(), signal.SIGSTOP)
            return confirmed

        AIOKafkaProducer.send = send_and_pause
        app = App(Agent(NAME, Item))
    """)
    with ScriptedModel(good) as model:
        paused = kafka.worker(pausing)
        kafka.send("a")
        until(lambda: psutil.Process(paused.process.pid).status() == "stopped")
        kafka.worker()
        kafka.drained()
        paused.process.send_signal(signal.SIGCONT)
        until(lambda: paused.log.count("partitions assigned") == 2)
        assert paused.stop() == 0
    assert (texts(kafka.ends(1)), len(model.requests)) == (["a"], 2)


def test_a_login_that_may_not_read_the_outputs_is_warned_once_and_goes_on(kafka):
    kafka.create("validated")
    write = AclBinding(
        ResourceType.TOPIC,
        kafka.topic("validated"),
        ResourcePatternType.LITERAL,
        "User:tester",
        "*",
        AclOperation.WRITE,
        AclPermissionType.ALLOW,
    )
    admin = AdminClient(kafka.config)
    admin.create_acls([write])[write].result()
    login = {
        "broker": services.address("TEST_KAFKA_SECURE_BROKER", "Apache Kafka"),
        "ssl_ca_file": services.address("TEST_KAFKA_CA", "Apache Kafka"),
        "sasl_username": "tester",
        "sasl_password": "test-password",
    }
    hanging = [True]

    def answer(request):
        return Reply(good(request), delay_seconds=600 * (document_of(request) in hanging))

    with ScriptedModel(answer) as model:
        first = kafka.worker(**login)
        hanging.append("a")
        kafka.send("a")
        until(lambda: model.requests)
        first.kill()
        hanging.clear()
        second = kafka.worker(**login)
        kafka.send("b")
        kafka.drained()
        time.sleep(1)
    assert texts(kafka.ends(2)) == ["a", "b"]
    assert second.log.count("may not read") == 1
