"""Changing an app: the gate, the shadow run and the backfill, by their commands."""

import json
import random
import re
import shlex
from pathlib import Path

import pytest
from playwright.sync_api import expect

from archives import on_both, on_postgres
from cluster import ROOT, document_of, good, redraft, write_app
from redraft import Review
from redraft.evaluation.gate import gate
from redraft.testing import ScriptedModel
from services import until
from simulation.operators import correct

PRICES = json.dumps({"scripted": {"input": 1, "output": 2}})
SIZED = "class Sized(Item):\n    size: int | None = None\n"


def drawn(chance, rows, mended, broke, margin):
    draws = chance.choices((0, 1, 2), (mended, broke, 1 - mended - broke), k=rows)
    return gate(rows, draws.count(0), draws.count(1), margin)


@pytest.mark.parametrize(("margin", "mended"), [(0.01, 0), (0.02, 0.01), (0.05, 0.1), (0.1, 0.2)])
def test_the_gate_seldom_passes_a_worse_app_and_mostly_an_equal_one(margin, mended):
    chance = random.Random(0)
    first = (drawn(chance, 30, mended, mended, margin) for _ in range(600))
    asked = [each.rows_needed for each in first if each.rows_needed]
    equal, worse = (
        sum(drawn(chance, rows, mended, broke, margin).verdict == "no worse" for rows in asked)
        for broke in (mended, mended + margin)
    )
    assert equal >= 0.8 * len(asked) and worse <= 0.05 * len(asked)


def write_rows(name, count, **more):
    rows = ({"id": f"d{n}", "text": f"d{n}"} | more for n in range(count))
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))


@pytest.mark.parametrize(
    ("rows", "broken", "code", "said"),
    [(80, 0, 0, "Passed"), (80, 30, 1, "is worse"), (20, 0, 1, "needs 2")],
)
def test_the_gate_gives_its_verdict_and_exit_status(tmp_path, rows, broken, code, said):
    def answer(request):
        is_wrong = "New." in str(request) and int(document_of(request)[1:]) < broken
        return good(request) | {"count": 1 + is_wrong}

    write_rows("rows.jsonl", rows, expected={"count": 1})
    old = write_app(tmp_path, "a")
    new = write_app(tmp_path, "a", "app = Agent(NAME, Item, instructions='New.')")
    words = "eval", new, "rows.jsonl", "--against", old, "--no-worse-than", 0.05
    with ScriptedModel(answer):
        plain, as_json = redraft(*words), redraft(*words, "--json")
    assert (plain.returncode, as_json.returncode, said in plain.stdout) == (code, code, True)
    assert json.loads(as_json.stdout)["gate"]["difference"] == -broken / rows


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("eval APP", "either FILE"),
        ("eval APP rows.jsonl --archive", "either FILE"),
        ("eval APP rows.jsonl --no-worse-than 0.01", "needs --against"),
        ("eval APP rows.jsonl --against APP --no-worse-than 1", "a share"),
        ("eval APP rows.jsonl --sample 3", "add --archive"),
        ("eval APP --archive --since 2099-01-01", "since then"),
        ("backfill APP --fields colour", "no top-level field"),
        ("backfill APP --max-dollars 5", "needs the price"),
        ("backfill APP rows.jsonl --since 1d", "takes no FILE"),
        ("backfill APP:flow", "--run-steps"),
        ("publish a rows.jsonl --header redraft-id=1", "not a document's own"),
    ],
)
@pytest.mark.long
def test_a_mistake_is_named(archive, tmp_path, words, said):
    app = write_app(tmp_path, "a", "app = Agent(NAME, Item); flow = Workflow('b', app)")
    write_rows("rows.jsonl", 1)
    with ScriptedModel(good):
        redraft("run", app, "rows.jsonl")
        done = redraft(*words.replace("APP", str(app)).split())
    assert (done.returncode > 0, said in done.stderr) == (True, True), done.stderr


@on_both
def test_a_shadow_run_runs_no_step_changes_nothing_and_pays_once(archive, tmp_path):
    effect = "lambda context: open('effects', 'a').write('x')"
    steps = f"Step('book', {effect}, {effect})"
    old = write_app(tmp_path, "a", f"app = Workflow(NAME, {steps}, Agent('read', Item))")
    new = write_app(tmp_path, "a", f"{SIZED}app = Workflow(NAME, {steps}, Agent('read', Sized))")
    write_rows("rows.jsonl", 4)
    Path("copy.jsonl").write_text('{"id": "copy", "text": "d0"}')
    changes = {"d1": {"count": 2}, "d2": {"size": 3}, "d3": {"escalate": "no"}}
    with ScriptedModel(good):
        redraft("run", old, "rows.jsonl", "copy.jsonl")
    before = [
        archive.rows(f"select * from redraft_{x}")
        for x in ("documents", "entries", "endings", "agents")
    ]
    with ScriptedModel(lambda r: good(r) | changes.get(document_of(r), {})) as model:
        as_json, plain = (redraft("eval", new, "--archive", *more) for more in (["--json"], []))
        sampled = json.loads(redraft("eval", new, "--archive", "--sample", 2, "--json").stdout)
    found = json.loads(as_json.stdout)["unreviewed"]
    assert [found[x] for x in ("same", "added_to", "changed", "now_given_up")] == [2, 1, 1, 1]
    assert found["fields"]["read.count"]["examples"] == [{"id": "d1", "published": 1, "new": 2}]
    assert "read.count of d1: 1 would be 2" in plain.stdout
    assert (len(model.requests), sampled["unreviewed"]["documents"]) == (4, 2)
    assert Path("effects").read_text() == "x" * 5
    assert before == [
        archive.rows(f"select * from redraft_{x}")
        for x in ("documents", "entries", "endings", "agents")
    ]


def test_a_shadow_run_has_reviews_for_labels_and_for_lookalikes(world, tmp_path):
    world.use_archive()
    world.worker(app := world.agent(review=Review(), nearest_examples=1))
    for id in ("oak one", "oak two"):
        world.send(id, headers={"redraft-id": id})
    world.ends(2)
    world.run(correct(world, app(), "oak one", {"text": "mended", "count": "1"}))
    new = write_app(tmp_path, "app", f"{SIZED}app = Agent(NAME, Sized, nearest_examples=1)")
    with ScriptedModel({"text": "oak two", "count": 1}) as model:
        done = redraft("eval", new, "--archive", "--json", archive=world.archive.url)
    found = json.loads(done.stdout)
    assert (found["documents"], found["wrong"], found["unreviewed"]["same"]) == (1, 1, 1)
    assert sorted([m["content"] for m in x["messages"][1:]] for x in model.requests) == [
        ["oak one"],
        ["oak one", '{"record":{"text":"mended","count":1}}', "oak two"],
    ]


@on_postgres
def test_the_page_of_the_docs_works_from_a_new_field_to_its_backfill(kafka, archive, page):
    def answer(request):
        record = {"supplier": document_of(request), "total": 5}
        if is_new := "currency" in str(request):
            record["total"] += document_of(request) in ("d1", "d2") and is_shadow
        return record | ({"currency": "EUR"} if is_new else {})

    text = (ROOT / "docs/guides/changing.md").read_text().replace("invoices", kafka.name)
    [source] = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    commands = [shlex.split(x)[1:] for x in re.findall(r"^redraft .*", text, re.MULTILINE)]
    Path("app.py").write_text(source)
    Path("old.py").write_text(re.sub(r".*# New.\n", "", source))
    write_rows("labelled.jsonl", 380, expected={"total": 5})
    write_rows("past.jsonl", 30)
    kafka.settings["prices"], said, is_shadow = PRICES, [], False
    with ScriptedModel(answer) as model:
        old = kafka.worker(Path("old.py").resolve())
        kafka.run("publish", kafka.name, "past.jsonl", "--header", "team=emea")
        kafka.ends(30)
        for words in commands:
            if words[0] == "worker":
                old.stop()
                worker = kafka.worker(Path(words[1]).resolve())
                model.requests.clear()
                continue
            if is_shadow := "--archive" in words:
                Path(".redraft-eval.sqlite").unlink()  # The labelled rows have the same texts.
            if words[0] == "status":
                until(lambda: "30 of 30" in kafka.run(*words).stdout)  # noqa: B023
            said.append(done := kafka.run(*words))
            assert done.returncode == 0, done.stdout + done.stderr
        page.goto(worker.url)
        expect(page.locator("#backfill")).to_contain_text(
            re.compile(r"30 of 30.*of \$500.00"), timeout=20_000
        )
        again = json.loads(kafka.run("backfill", "app.py", "--fields", "currency", "--json").stdout)
    passed, shadow, dry, queued, _ = (each.stdout for each in said)
    shown = re.search(r"```text\n(.*?)```", text, re.DOTALL)[1]
    assert "Passed" in passed and " ".join(shown.split()) in " ".join(shadow.split()), shadow
    assert "Would queue 30 documents" in dry and "$" in dry and "Queued 30 documents" in queued
    assert [each["service_tier"] for each in model.requests] == ["flex"] * 30
    records = [each for each in kafka.read("validated") if "redraft-backfill" in each.headers]
    assert sorted(x.json["supplier"] for x in records if x.headers["team"] == b"emea") == sorted(
        archive.records()
    )
    assert archive.records()["d7"] == {"supplier": "d7", "total": 5, "currency": "EUR"}
    assert (again["documents"], again["left_alone"]) == (0, {"up to date": 30})
    assert "A backfill ran it again" in kafka.run("explain", kafka.name, "d7").stdout


def test_files_are_counted_queued_and_refused_by_their_lines(kafka, archive):
    write_rows("rows.jsonl", 3)
    Path("twice.jsonl").write_text('{"id": "d1", "text": "another"}')
    app, pdf = kafka.app(), next((ROOT / "examples/invoices").glob("*.pdf"))
    words = "backfill", app, "rows.jsonl", "twice.jsonl", pdf
    with ScriptedModel({"text": "read", "count": 1}) as model:
        dry = json.loads(kafka.run(*words, "--dry-run", "--json", prices=PRICES).stdout)
        kafka.worker(app)
        done = kafka.run(*words)
        ends = kafka.ends(4)
        again = json.loads(kafka.run(*words, "--json").stdout)
    assert (done.returncode, "twice.jsonl:1: an earlier document" in done.stderr) == (1, True)
    assert sorted(each.id for each in ends) == sorted([str(pdf), "d0", "d1", "d2"])
    assert dry["at_least"]["tokens"] < model.tokens < dry["at_most"]["tokens"]
    assert (dry["documents"], again["left_alone"]) == (4, {"up to date": 4})
