"""A worker of each release and one of today's share a group, as during a deploy."""

import json
import re
from collections import Counter, defaultdict

import pytest

import launcher
from cluster import calls, document_of, environment, good, is_correction, lines, texts
from redraft.broker.values import Commit
from redraft.formats import topic_names
from redraft.formats.checkpoint import Checkpoint
from redraft.testing import Reply, ScriptedModel
from services import until

APP = """
    import redraft
    WORKER = "old" if "/released/" in redraft.__file__ else "new"

    def note(step, context):
        context.state.setdefault("workers", []).append(WORKER)
        assert step != "last" or not context.document.endswith("0")

    flow = Workflow(
        NAME + "2",
        Step("first", lambda c: note("first", c), undo=lambda c: None),
        Parallel(Agent("item", Item), Step("beside", lambda c: note("beside", c))),
        Step("last", lambda c: note("last", c)),
        result=lambda c: [c.results["item"].text, c.state["workers"]],
    )
    app = App(Agent(NAME, Item), flow)
"""


def test_old_and_new_workers_finish_each_others_jobs(kafka, released):
    counts = defaultdict(int)

    def answer(request):
        """Each document gets a wrong answer, then a fault if it is one in ten, then a right one."""
        document = document_of(request) or "probe"
        counts[document] += 1
        if counts[document] == 2 and document.endswith("5"):
            return Reply(status=503)
        return good(request) | {"count": int(counts[document] > 1)}

    app, flow = kafka.app(APP), f"{kafka.name}2"
    with ScriptedModel(answer):
        old, new = kafka.start(app, released), kafka.start(app)
        old.ready(), new.ready()
        until(lambda: json.loads(old.get("/page/data")[1])["partitions"] == 6)
        spread = {"config": {"sticky.partitioning.linger.ms": 0}, "headers": {"team": "t"}}
        kafka.send(*(f"lone {n}" for n in range(100)), **spread)
        kafka.send(*(f"flow {n}" for n in range(60)), kind=f"{flow}.input", **spread)
        ends = kafka.ends(100)
        flows = until(
            lambda: len(seen := kafka.read(*topic_names.of(flow, topic_names.ENDS))) >= 60 and seen
        )
        assert (old.stop(), new.stop()) == (0, 0)

    assert sorted(end.json["text"] for end in ends) == sorted(f"lone {n}" for n in range(100))
    assert {(end.headers["redraft-attempts"], end.headers["team"]) for end in ends} == {
        (b"2", b"t")
    }
    counts.pop("probe", None)
    assert {document: count - document.endswith("5") for document, count in counts.items()} == (
        dict.fromkeys(counts, 2)
    )

    workers = defaultdict(list)
    for name, worker in (("old", old), ("new", new)):
        for line in lines(worker.log):
            if line.get("agent") == kafka.name and "attempt" in line:
                workers[line["trace_id"]].append(
                    (line["attempt"], line["event"] != "wrong answer", name)
                )
    paths = {end.id: [name for *_, name in sorted(workers[end.id])] for end in ends}
    assert {(path[0], path[-1]) for path in paths.values()} >= {("old", "new"), ("new", "old")}
    for end in ends:
        # What a worker of format 1 dropped is left out, and never given in part.
        is_whole = released.format > 1 or "old" not in paths[end.id]
        for header in ("redraft-input-tokens", "redraft-document-sha256"):
            assert (header in end.headers) == is_whole

    dead = [end.json for end in flows if end.kind == "dead-letter"]
    assert [(each["reason"], each["undo"]) for each in dead] == [
        ("step_failed", {"first": None})
    ] * 6
    records = [end.json for end in flows if end.kind == "validated"]
    assert (len(records), {len(steps) for _, steps in records}) == (54, {3})
    assert {(steps[0], steps[-1]) for _, steps in records} >= {("old", "new"), ("new", "old")}


@pytest.mark.parametrize("order", [("old", "new"), ("new", "old")])
def test_a_deploy_or_a_rollback_in_mid_work_repeats_no_call(kafka, released, order):
    def start(release):
        return kafka.worker(release=released if release == "old" else None, max_in_flight=10)

    documents, seconds = [str(n) for n in range(300)], [3]
    kafka.send(*documents, config={"sticky.partitioning.linger.ms": 0})
    with ScriptedModel(lambda request: Reply(good(request), delay_seconds=seconds[0])) as model:
        first = start(order[0])
        until(lambda: model.requests)
        second = start(order[1])
        until(lambda: first.metric("redraft_in_flight") and second.metric("redraft_in_flight"))
        assert first.stop() == 0
        seconds[0] = 0
        kafka.drained()
    assert texts(kafka.ends(300)) == sorted(documents) == sorted(calls(model).elements())


def test_a_group_that_the_release_left_by_a_kill_carries_on(kafka, released):
    documents, hanging = [str(n) for n in range(50)], ["0"]
    kafka.send(*documents, partition=0)

    def answer(request):
        return Reply(good(request), delay_seconds=600 * (document_of(request) in hanging))

    with ScriptedModel(answer) as model:
        old = kafka.worker(release=released)
        until(lambda: Checkpoint.read(Commit(0, kafka.metadata("input", 0))).finished.lag(50) == 1)
        old.kill()
        hanging.clear()
        kafka.worker()
        kafka.drained()
    assert texts(kafka.ends(50)) == sorted(documents)
    assert sorted(calls(model).elements()) == sorted(["0", *documents])


@pytest.mark.parametrize("released", [1], indirect=True)
def test_the_upgrade_in_the_docs_loses_nothing(kafka, redis, released):
    plain = (
        "app = App(Agent(NAME, Item, fallback=lambda c: {} if 'fall' in c.document else None%s))"
    )
    kafka.settings |= {"redis_url": redis.url, "tokens_per_day": 10**7, "drain_seconds": 1}
    documents, is_stuck = ["done", "dead", "fall", "retry", "backoff"], True

    def answer(request):
        document = document_of(request)
        if is_stuck and document == "backoff":
            return Reply(status=429, headers={"retry-after": "5"})
        is_wrong = document in ("dead", "fall", "retry") and is_stuck
        hangs = is_wrong and document == "retry" and is_correction(request)
        return Reply(good(request) | {"count": int(not is_wrong)}, delay_seconds=600 * hangs)

    with ScriptedModel(answer) as model:
        old = kafka.worker(kafka.app(plain % ""), release=released)
        kafka.send(*documents)
        kafka.ends(3)
        until(lambda: kafka.read("backoff") and calls(model)["retry"] == 2)
        spent = old.metric("redraft_tokens_total")
        old.stop()
        kafka.send("input")

        # Step 2: the new release, with the same app and settings.
        is_stuck = False
        new = kafka.worker(kafka.app(plain % ""))
        kafka.ends(6)
        assert new.metric("redraft_budget_day_spent_tokens") > spent
        new.stop()
        # Step 3: the new features.
        app = kafka.app(plain % ", review=Review(0)")
        kafka.worker(app, tenant_header="team", tenant_limits='{"*": {"tokens_per_day": 99999}}')
        kafka.run("dead-letters", "replay", kafka.name)
        (case,) = kafka.waiting(1)
        kafka.resolve(app, {"id": case.id, "record": case.json["record"]})
        ends = kafka.ends(7)
    assert sorted(end.kind for end in ends) == ["dead-letter", "fallback", *["validated"] * 5]
    records = [end for end in ends if end.kind == "validated"]
    assert texts(records) == ["backoff", "dead", "done", "input", "retry"]


@pytest.mark.parametrize("released", [2], indirect=True)
def test_the_upgrade_in_the_docs_loses_no_review_or_parked_job(kafka, redis, archive, released):
    source = """
        def holds(item, document):
            if document == "backoff" and os.path.exists("stuck"):
                raise Unavailable("down")

        source = Source(NAME + ".raw", start="latest")
        app = App(Agent(NAME, Item, checks=[holds], source=source, review=Review(), max_retries=1,
                        fallback=lambda c: {} if c.document == "fall" else None, %s))
    """
    kafka.create("raw")
    kafka.send("history", kind="raw")
    kafka.settings |= {"redis_url": redis.url, "tenant_header": "team", "drain_seconds": 1}
    limits, stuck = '{"poor": {"tokens_per_day": 2000}}', kafka.folder / "stuck"
    stuck.touch()

    def answer(request):
        document = document_of(request)
        is_wrong = document in ("fall", "waits", "decided", "sent", "retry") and stuck.exists()
        hangs = is_wrong and document == "retry" and is_correction(request)
        record = good(request) | {"count": int(not is_wrong)}
        usage = {"prompt_tokens": 1900 if document == "dear" else 9, "completion_tokens": 1}
        body = {"choices": [{"message": {"content": json.dumps(record)}}], "usage": usage}
        return Reply(body=body, delay_seconds=600 * hangs)

    def send(*ids, kind="input", **headers):
        for id in ids:
            kafka.send(id, kind=kind, headers={"redraft-id": id} | headers)

    def decide(id, variables):
        decision = json.dumps({"id": id, "record": {"text": id, "count": 1}})
        words = "review", "resolve", app, "-", "--by", "ana"
        assert launcher.run(words, variables, decision, 120).returncode == 0

    app, before = kafka.app(source % ""), {"archive": "", "tenant_limits": limits}
    with ScriptedModel(answer) as model:
        old = kafka.worker(app, release=released, **before)
        of_old = environment(kafka.settings | before) | released.variables
        send("dear", team="poor")
        kafka.ends(1)
        send("parked", team="poor")
        send("fall", "waits", "decided", "sent", "retry")
        send("sourced", kind="raw")
        kafka.send(b"\xff", headers={"redraft-id": "dead"})
        kafka.waiting(3)
        decide("decided", of_old)
        kafka.ends(5)
        send("backoff")
        until(lambda: kafka.read("backoff") and kafka.read("parked") and calls(model)["retry"] == 2)
        assert old.stop() == 0
        decide("sent", of_old)
        send("input")
        stuck.unlink()

        # Step 2: the new release, with the same app and settings.
        new = kafka.worker(app, **before)
        kafka.ends(9)
        until(lambda: new.metric("redraft_parked") == 1)
        assert new.stop() == 0
        # Step 3: the archive and a new feature. The tenant's limit is lifted too.
        app = kafka.app(source % "reuse=True")
        kafka.worker(app, tenant_limits='{"poor": {"tokens_per_day": 99999}}')
        decide("waits", environment(kafka.settings))
        ends = kafka.ends(11)
    records = ["backoff", "dear", "decided", "input", "parked", "retry", "sent", "sourced", "waits"]
    assert sorted(end.id for end in ends) == sorted([*records, "dead", "fall"])
    assert texts(end for end in ends if end.kind == "validated") == records
    assert sorted(archive.records()) == ["parked", "waits"]
    # Only the call that hung at the stop is made again.
    twice = dict.fromkeys(("fall", "waits", "decided", "sent"), 2) | {"retry": 3}
    assert calls(model) == dict.fromkeys(records, 1) | twice


# Its commits stop once the file `frozen` exists, so that a kill falls after outputs that no commit
# counts.
UNCOMMITTED = """
    from aiokafka import AIOKafkaConsumer
    commit = AIOKafkaConsumer.commit

    async def unless_frozen(self, commits):
        if not os.path.exists("frozen"):
            await commit(self, commits)

    AIOKafkaConsumer.commit = unless_frozen
    app = App(Agent(NAME, Item))
"""


@pytest.mark.parametrize("released", [2], indirect=True)
@pytest.mark.parametrize("killed", ["old", "new"])
def test_each_reads_the_receipts_of_the_other_after_a_kill(kafka, released, killed):
    first, second = (released, None) if killed == "old" else (None, released)
    documents = [str(n) for n in range(100)]
    with ScriptedModel(lambda r: good(r) | {"count": int(is_correction(r))}) as model:
        worker = kafka.worker(kafka.app(UNCOMMITTED), release=first)
        until(lambda: all(kafka.metadata(kind, at) for kind in ("input", "retry") for at in (0, 1)))
        (kafka.folder / "frozen").touch()
        kafka.send(*documents, config={"sticky.partitioning.linger.ms": 0})
        kafka.ends(100)
        worker.kill()
        assert [offset for offset, _ in kafka.commits("input", "retry")] == [0] * 4
        kafka.worker(release=second)
        kafka.drained()
    assert (texts(kafka.ends(100)), len(kafka.read("retry"))) == (sorted(documents), 100)
    assert calls(model) == Counter(documents * 2)


@pytest.mark.parametrize("released", [2], indirect=True)
def test_parts_sources_tenants_and_reviews_pass_between_old_and_new_workers(kafka, released):
    app = kafka.app("""
        class Rows(BaseModel):
            rows: list[str]

        source = Source(NAME + ".raw", text="body")
        app = App(Agent(NAME, Rows, split=Split(2000), source=source, review=Review(0)))
    """)
    kafka.create("raw")
    limits = json.dumps({"slow": {"requests_per_minute": 1200}})
    kafka.settings |= {"tenant_header": "team", "tenant_limits": limits, "burst_seconds": 0.5}
    wanted = {str(n): [f"row{n}x{row}" for row in range(12)] for n in range(16)}

    def answer(request):
        return {"rows": re.findall(r"row\d+x\d+", document_of(request))}

    with ScriptedModel(answer) as model:
        old, new = kafka.start(app, released), kafka.start(app)
        old.ready(), new.ready()
        until(lambda: json.loads(old.get("/page/data")[1])["partitions"] == 5)
        for id, rows in wanted.items():
            body = "".join(f"{row} {'word ' * 80}\n" for row in rows)
            headers = {"redraft-id": id, "team": "slow"}
            kafka.send(json.dumps({"body": body}), kind="raw", key=id, headers=headers)
        cases = kafka.waiting(len(wanted))
        kafka.resolve(app, *({"id": each.id, "record": each.json["record"]} for each in cases))
        ends = kafka.ends(len(wanted))
        assert all(each.metric("redraft_records_reviewed_total") for each in (old, new))
    assert sorted((end.id, end.json["rows"]) for end in ends) == sorted(wanted.items())
    assert set(calls(model).values()) == {1}
    assert kafka.read("parked")
