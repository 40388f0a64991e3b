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
from cluster import calls, document_of, good, is_correction, texts
from redraft.testing import Reply, ScriptedModel
from services import until

# Its commits stop once the file `frozen` exists, so that a kill always falls after outputs that no
# commit counts.
UNCOMMITTED = """
    from redraft.broker.kafka.faust_member import FaustMember
    commit = FaustMember.commit

    async def unless_frozen(self, commits):
        if not os.path.exists("frozen"):
            await commit(self, commits)

    FaustMember.commit = unless_frozen
"""
WAITS = """
    async def wait(item, document):
        while document.startswith("slow") and not os.path.exists("go"):
            await asyncio.sleep(0.05)
    app = App(Agent(NAME, Item, checks=[wait]))
"""
SPREAD = {"config": {"sticky.partitioning.linger.ms": 0}}


def freeze(kafka):
    until(lambda: all(kafka.metadata(kind, at) for kind in ("input", "retry") for at in (0, 1)))
    (kafka.folder / "frozen").touch()


def partitions(worker):
    return json.loads(worker.get("/page/data")[1])["partitions"]


def test_what_ended_after_the_last_commit_is_not_run_again(kafka):
    documents = [str(n) for n in range(100)]
    with ScriptedModel(lambda r: good(r) | {"count": int(is_correction(r))}) as model:
        first = kafka.worker(kafka.app(UNCOMMITTED + "    app = App(Agent(NAME, Item))"))
        freeze(kafka)
        kafka.send(*documents, **SPREAD)
        kafka.ends(100)
        first.kill()
        assert [offset for offset, _ in kafka.commits("input", "retry")] == [0] * 4
        kafka.worker()
        kafka.drained()
    assert (texts(kafka.ends(100)), len(kafka.read("retry"))) == (sorted(documents), 100)
    assert calls(model) == Counter(documents * 2)


FLOW = """
    def charge(context):
        if os.path.exists("charged"):
            raise RuntimeError("charged twice")
        open("charged", "w").close()
        time.sleep(600 * (context.document == "hang"))

    book = Step("book", lambda c: 1, undo=lambda c: open("undone", "w").close())
    app = App(Workflow(NAME, book, Step("charge", charge, undo=lambda c: None)))
"""


def test_a_workflow_that_has_ended_is_not_undone_by_a_repeat_of_its_last_step(kafka):
    with ScriptedModel(good):
        first = kafka.worker(kafka.app(UNCOMMITTED + FLOW))
        freeze(kafka)
        kafka.send("a")
        kafka.ends(1)
        first.kill()
        kafka.worker(kafka.app(FLOW))
        kafka.drained()
    assert [end.kind for end in kafka.ends(1)] == ["validated"]
    assert not (kafka.folder / "undone").exists()


def test_a_step_that_fails_after_a_crash_is_said_to_have_maybe_run(kafka):
    app = kafka.app(FLOW)
    with ScriptedModel(good):
        first = kafka.worker(app)
        kafka.send("hang")
        until((kafka.folder / "charged").exists)
        first.kill()
        kafka.worker(app)
        [letter] = [end.json for end in kafka.ends(1)]
        assert letter["error"].startswith("may have run before a crash, and not undone: charge")
        assert (letter["undo"]["book"], "may have run" in letter["undo"]["charge"]) == (None, True)
        kafka.send("later")
        [later] = [end.json for end in kafka.ends(2) if end.json["document"] == "later"]
    assert (later["undo"], "may have run" in later["error"]) == ({"book": None}, False)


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


def test_a_promise_that_is_not_kept_runs_out(kafka):
    app = kafka.app(WAITS)
    with ScriptedModel(good) as model:
        first, second = (kafka.worker(app, drain_seconds=5, model_timeout_seconds=5) for _ in "ab")
        until(lambda: partitions(first) == partitions(second) == 3)
        kafka.send("slow 0", partition=0)
        kafka.send("slow 1", partition=1)
        until(lambda: len(model.requests) == 2)
        first.process.terminate()
        until(lambda: partitions(second) == 6)
        first.kill()
        (kafka.folder / "go").touch()
        kafka.drained()
    assert texts(kafka.ends(2)) == ["slow 0", "slow 1"]
    assert sorted(calls(model).values()) == [1, 2]


def test_an_answer_whose_check_outlasts_the_drain_is_saved(kafka):
    app = kafka.app(WAITS)
    with ScriptedModel(good) as model:
        first = kafka.worker(app, drain_seconds=0.5)
        kafka.send("slow")
        until(lambda: model.requests and not first.metric("redraft_in_flight"))
        assert first.stop() == 0
        (kafka.folder / "go").touch()
        kafka.worker(app)
        [end] = kafka.ends(1)
    assert (end.kind, end.headers["redraft-attempts"], len(model.requests)) == (
        "validated",
        b"1",
        1,
    )


def test_a_paused_worker_writes_nothing_for_partitions_that_it_lost(kafka):
    seconds = [2]
    with ScriptedModel(lambda request: Reply(good(request), delay_seconds=seconds[0])) as model:
        paused = kafka.worker()
        kafka.send(*"abcd")
        until(lambda: len(model.requests) == 4)
        paused.process.send_signal(signal.SIGSTOP)
        seconds[0] = 0
        other = kafka.worker()
        kafka.drained()
        other.stop()
        paused.process.send_signal(signal.SIGCONT)
        until(lambda: paused.log.count("partitions assigned") == 2)
        kafka.drained()
        assert paused.stop() == 0
    assert texts(kafka.ends(4)) == list("abcd")


def test_an_output_that_waits_in_the_producer_through_a_pause_is_not_sent(kafka):
    pausing = kafka.app("""
        import signal
        from aiokafka import AIOKafkaProducer
        send = AIOKafkaProducer.send

        async def send_and_pause(*arguments, **options):
            confirmed = await send(*arguments, **options)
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


def test_reruns_that_need_a_second_call_do_not_wait_for_each_other(kafka):
    app = kafka.app("app = App(Agent(NAME, Item, checks=[SecondOpinion('count')]))")
    jobs = [{"id": str(n), "document": str(n), "attempts": 1, "feedback": "no"} for n in range(6)]
    kafka.send(*map(json.dumps, jobs), kind="retry")
    with ScriptedModel(Reply(delay_seconds=60)) as model:
        worker = kafka.worker(app, max_in_flight=1)
        until(lambda: model.requests)
        worker.kill()
    with ScriptedModel(good):
        kafka.worker(app, max_in_flight=1)
        assert texts(kafka.ends(6)) == list("012345")
