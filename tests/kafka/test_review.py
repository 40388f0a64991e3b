"""The review queue on topics, through `redraft review`."""

import json
import subprocess
import time

from cluster import good, lines
from redraft.testing import ScriptedModel
from services import until

CHECKED = """
def short(item, document):
    if len(item.text) > 20:
        yield Violation("text", "is too long")

app = App(Agent(NAME, Item, checks=[short], max_retries=0, %s))
"""


def item(text, count=1):
    return {"text": text, "count": count}


def send(broker, *ids, **fields):
    for id in ids:
        headers = {"redraft-id": id} | fields.get("headers", {})
        broker.send(fields.get("text", id), key=f"key-{id}", headers=headers)


def test_a_decision_passes_the_schema_and_checks_and_goes_out_once_signed(broker):
    app = broker.app(CHECKED % "review=Review()")
    with ScriptedModel(item("x", 0)) as model:
        worker = broker.worker(app)
        send(broker, "a", "b", "c", headers={"team": "emea"})
        case = min(broker.waiting(3), key=lambda each: each.id)
        assert case.json.items() >= {"id": "a", "document": "a", "record": item("x", 0)}.items()
        assert (case.json["reason"], case.headers["team"]) == ("retries_exhausted", b"emea")

        result = broker.resolve(
            app,
            {"id": "a", "record": item("y", 0), "overrule": True},
            {"id": "a", "record": item("y" * 30)},
            {"id": "a", "record": item("first")},
            {"id": "a", "record": item("second")},
            {"id": "b", "record": item("y" * 30), "overrule": True},
            {"id": "nobody", "reject": "?"},
            {"id": "c", "text": "flat"},
        )
        assert result.returncode == 1
        for said in ("stdin:1: a: count", 'too long. Add "overrule"', "stdin:4: a: an earlier"):
            assert said in result.stderr
        assert "Sent 2 decisions; 5 bad rows" in result.stderr
        broker.ends(2)
        listed = lines(broker.run("review", "list", broker.name, "--json").stdout)
        assert [(each["id"], each["document"]) for each in listed] == [("c", "c")]
        assert worker.metric("redraft_review_waiting") == 1
        assert broker.resolve(app, {"id": "c", "reject": "a menu"}, by="bo").returncode == 0
        a, b, c = sorted(broker.ends(3), key=lambda each: each.id)
    assert (a.json, a.key, a.headers["team"]) == (item("first"), b"key-a", b"emea")
    assert (a.headers["redraft-reviewed-by"], "redraft-overruled" in a.headers) == (b"ana", False)
    assert (b.kind, b.headers["redraft-overruled"]) == ("validated", b"1")
    assert (c.kind, c.json["reason"], c.json["error"]) == ("dead-letter", "rejected", "a menu")
    assert (len(broker.read("reviewed")), len(model.requests)) == (3, 3)


def test_the_worker_has_the_last_word_and_the_document_waits_on(broker):
    strict = broker.app(CHECKED % "review=Review(0)")
    lax = broker.app("app = App(Agent(NAME, Item, review=Review(0)))")
    with ScriptedModel(good):
        broker.worker(strict)
        send(broker, "a")
        broker.waiting(1)
        assert broker.resolve(lax, {"id": "a", "record": item("y" * 30)}).returncode == 0
        assert b"is too long" in broker.waiting(2)[-1].value
        assert broker.read("reviewed", "validated") == []
        broker.resolve(lax, {"id": "a", "record": item("y")})
        assert [end.json for end in broker.ends(1)] == [item("y")]


def test_documents_that_share_an_id_are_told_apart_by_origin(broker):
    app = broker.app(CHECKED % "review=Review(0)")
    with ScriptedModel(good):
        broker.worker(app)
        send(broker, "a", "a")
        origin = broker.waiting(2)[1].headers["redraft-origin"].decode()
        assert origin in broker.resolve(app, {"id": "a", "record": item("y")}).stderr
        broker.resolve(app, {"id": "a", "origin": origin, "record": item("y")})
        assert [end.headers["redraft-origin"].decode() for end in broker.ends(1)] == [origin]


def test_a_dead_letter_is_resolved_and_replay_leaves_it_alone(broker):
    app = broker.app(CHECKED % "")
    with ScriptedModel(item("x", 0)) as model:
        broker.worker(app)
        send(broker, "a")
        broker.ends(1)
        assert broker.resolve(app, {"id": "a", "record": item("mended")}).returncode == 0
        (record,) = (end for end in broker.ends(2) if end.kind == "validated")
        assert "Replayed 0" in broker.run("dead-letters", "replay", broker.name).stderr
        assert broker.resolve(app, {"id": "a", "record": item("again")}).returncode == 1
    assert (record.json, record.key, len(model.requests)) == (item("mended"), b"key-a", 1)


def test_a_workflow_goes_on_after_a_decision_and_is_undone_after_a_rejection(broker, tmp_path):
    app = broker.app("""
        from pathlib import Path
        def book(context):
            return context.results["read"].count * 2
        def mark(context):
            Path(f"{context.document}.mark").touch()
        def unmark(context):
            Path(f"{context.document}.mark").unlink()
        read = Agent("read", Item, review=Review(0))
        app = App(Workflow(NAME, Step("mark", mark, undo=unmark), read, Step("book", book)))
    """)
    with ScriptedModel(good):
        broker.worker(app)
        send(broker, "a", "b")
        broker.waiting(2)
        broker.resolve(app, {"id": "a", "record": item("a", 21)}, {"id": "b", "reject": "no"})
        a, b = sorted(broker.ends(2), key=lambda each: each.id)
    assert (a.json["book"], a.headers["redraft-reviewed-by"]) == (42, b"ana")
    assert (b.json["reason"], b.json["undo"]) == ("rejected", {"mark": None})
    assert [each.name for each in tmp_path.glob("*.mark")] == ["a.mark"]


def test_decisions_are_lookalikes_for_their_tenant_after_a_restart_until_erased(broker):
    app = broker.app(CHECKED % "review=Review(0), nearest_examples=1")

    def examples_for(id, team):
        count = len(broker.read("review"))
        send(broker, id, text=f"Fernhill Timber {id}", headers={"team": team})
        broker.waiting(count + 1)
        return [each["content"] for each in model.requests[-1]["messages"][1:-1]]

    with ScriptedModel(item("draft")) as model:
        first = broker.worker(app, tenant_header="team")
        assert examples_for("a", "emea") == []
        broker.resolve(app, {"id": "a", "record": item("Fernhill")})
        broker.ends(1)
        first.stop()
        broker.worker(app, tenant_header="team")
        taught = ["Fernhill Timber a", '{"record":{"text":"Fernhill","count":1}}']
        assert (examples_for("b", "emea"), examples_for("c", "apac")) == (taught, [])

        exported = lines(broker.run("review", "export", broker.name).stdout)
        assert exported == [{"id": "a", "text": taught[0], "expected": item("Fernhill")}]
        assert "still waits" in broker.run("review", "erase", broker.name, "b").stderr
        assert broker.run("review", "erase", broker.name, "a").returncode == 0
        assert broker.run("review", "export", broker.name).stdout == ""
        assert examples_for("d", "emea") == []
    latest = {(each.kind, each.key): each for each in broker.read("review", "reviewed")}
    assert [b"Fernhill" in each.value for each in latest.values() if each.id == "a"] == [False] * 2


def test_a_draft_that_is_sent_back_unchanged_is_published_unchanged(broker):
    app = broker.app("""
        from pydantic import field_serializer
        class Cents(Item):
            @field_serializer("count")
            def in_cents(self, count):
                return count * 100
        app = App(Agent(NAME, Cents, review=Review(0)))
    """)
    with ScriptedModel(item("x", 12)):
        broker.worker(app)
        send(broker, "a")
        broker.resolve(app, {"id": "a", "record": broker.waiting(1)[0].json["record"]})
        assert broker.ends(1)[0].json == item("x", 1200)
    assert broker.read("reviewed")[0].json["is_wrong"] is False


def test_a_long_document_with_a_failed_part_waits_in_the_store(broker, tmp_path):
    broker.settings["document_store"] = tmp_path.as_uri()
    app = broker.app(
        "app = App(Agent(NAME, Item, split=Split(300_000), max_retries=0, review=Review()))"
    )
    with ScriptedModel("no JSON"):
        broker.worker(app)
        send(broker, "a", text=(text := "word " * 100_000))
        assert len(broker.waiting(1)[0].value) < 50_000
        assert (
            json.loads(broker.run("review", "list", broker.name, "--json").stdout)["document"]
            == text
        )
        broker.resolve(app, {"id": "a", "record": item("mended")})
        assert broker.ends(1)[0].json == item("mended")


def test_a_record_is_refused_where_the_workflow_could_not_use_it(broker):
    steps = "app = App(Workflow(NAME, %s))"
    looped = broker.app(steps % 'Loop(Agent("read", Item, max_retries=0), max_iterations=2)')
    before = broker.app(steps % 'Agent("read", Item, review=Review())')
    after = broker.app(steps % 'Agent("renamed", Item, review=Review())')
    with ScriptedModel({"escalate": "no"}):
        for id, app in (("looped", looped), ("waiting", before)):
            worker = broker.worker(app)
            send(broker, id)
            broker.drained()
            worker.stop()
        broker.worker(after)
        assert "replay it" in broker.resolve(looped, {"id": "looped", "record": item("x")}).stderr
        assert (
            "steps have changed"
            in broker.resolve(after, {"id": "waiting", "record": item("x")}).stderr
        )
        broker.resolve(after, {"id": "waiting", "reject": "old"})
        assert sorted(end.json["reason"] for end in broker.ends(2)) == ["escalated", "rejected"]


def test_an_allowance_stops_automation_until_audits_are_decided_even_if_redis_is_flushed(
    kafka, redis
):
    app = kafka.app("app = App(Agent(NAME, Item, review=Review(max_error=0.2, allowance=50)))")

    def bound():
        status = json.loads(kafka.run("status", kafka.name, "--json").stdout)
        return status["bounds"][0] if status["bounds"] else {}

    def decide_all():
        waiting = lines(kafka.run("review", "list", kafka.name, "--json").stdout)
        kafka.resolve(app, *({"id": each["id"], "record": each["record"]} for each in waiting))

    def goes_out(first, count):
        before = len(kafka.read("validated"))
        kafka.send(*(f"note {n}" for n in range(first, first + count)))
        until(
            lambda: (
                len(kafka.read("validated")) - before + len(kafka.read("review")) - asked == count
            )
        )
        return len(kafka.read("validated")) - before

    with ScriptedModel(good):
        assert "allowance= needs REDRAFT_REDIS_URL" in kafka.run("worker", app).stderr
        workers = [kafka.worker(app, redis_url=redis.url) for _ in range(2)]
        kafka.send(*(f"first {n}" for n in range(80)))
        asked = len(kafka.waiting(80))
        decide_all()
        kafka.ends(80)
        assert 0 < (out := goes_out(0, 200)) < 0.2 * out + 50
        until(lambda: bound().get("slowed") == "audits_hold_credit")
        assert bound()["unreviewed"] == workers[1].metric("redraft_review_unreviewed") == out
        assert "waiting audits tie up the allowance" in kafka.run("status", kafka.name).stdout

        subprocess.run(["redis-cli", "-u", redis.url, "flushall"], check=True)
        until(lambda: any("is rebuilt" in each.log for each in workers))
        time.sleep(8)
        assert bound()["slowed"] == "audits_hold_credit"
        decide_all()
        kafka.ends(280)
        until(lambda: bound()["slowed"] is None)
        asked = len(kafka.read("review"))
        assert goes_out(200, 20) > 0
