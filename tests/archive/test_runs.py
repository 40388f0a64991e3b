"""The archive under runs without Kafka, on both databases."""

import asyncio
import csv
import datetime
import json
import subprocess
import sys
from decimal import Decimal

import pyarrow.parquet
import pytest
from pydantic import BaseModel

from archives import on_both, on_postgres
from cluster import good, lines, redraft, write_app, wrong_at_first
from redraft import (
    Agent,
    Critic,
    ProviderError,
    SetupError,
    Step,
    Unavailable,
    Violation,
    Workflow,
    host,
)
from redraft.archive import archive as batches
from redraft.archive import opening, tables
from redraft.archive.values import ArchiveDown
from redraft.datasets import sheets
from redraft.model import client
from redraft.testing import Reply, ScriptedModel
from simulation.world import Item

HOSTILE = "'); drop table redraft_endings; -- \0 %s \x1b[2J <b>é😀\n== x: It became a record"


def explained(id, name="items"):
    done = redraft("explain", name, id, "--json")
    assert done.returncode == 0, done.stderr
    return lines(done.stdout)


def sent(line, kind="attempts"):
    return [each["request"] | {"messages": each["messages"]} for each in line[kind]]


@on_both
async def test_each_ending_of_an_id_is_explained_and_the_latest_is_in_the_view(archive):
    agent = Agent("items", Item, instructions="Count them.")
    with ScriptedModel(Reply("busy", status=503), wrong_at_first) as model:
        await agent.run("apples", id="a", key="k", headers={"team": "emea"})
        await agent.run("pears", id="a")
        await agent.run(" ", id="empty")
    first, second = explained("a")
    assert sent(first, "failed_calls") + sent(first) + sent(second) == model.requests
    assert [[v["field"] for v in x["violations"]] for x in first["attempts"]] == [["count"], []]
    assert (first["document"], first["key"], first["headers"]) == ("apples", "k", {"team": "emea"})
    assert (first["status"], first["reviewed_by"], first["seen_by"]) == ("validated", None, [])
    assert archive.records() == {"a": {"text": "pears", "count": 1}, "empty": None}
    assert (
        "k is a key, and its latest documents have the ids a"
        in redraft("explain", "items", "k").stderr
    )
    names = "agent, status, model, prompt, confidence, reviewed_by, dollars"
    [row] = archive.rows(
        f"select {names} from redraft_records where id = 'a' and ended_at > '2026-01-01'"
    )
    assert row == ("items", "validated", "scripted", agent.prompt_fingerprint, None, None, None)
    assert archive.rows("select count(*) from redraft_pieces") == [(1,)]


async def test_requests_are_exact_on_each_wire_with_examples_and_a_critic(archive, wire):
    examples = [(f"apples {n}", {"text": "apples", "count": n}) for n in (1, 2)]
    answers = {"text": "x", "count": 0}, {"text": "apples 3", "count": 3}, {"problems": []}
    options = {"examples": examples, "nearest_examples": 2, "checks": [Critic("It is fruit.")]}
    with ScriptedModel(*answers):
        received = []
        send = client.Client.send

        async def noting(self, body, seconds):
            received.append(json.loads(body))
            return await send(self, body, seconds)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(client.Client, "send", noting)
            assert (await Agent("items", Item, **options).run("apples 3", id="a")).attempts == 2
    [line] = explained("a")
    assert sent(line) == received
    assert [each["is_check"] for each in line["attempts"]] == [False, False, True]


async def test_violations_that_a_later_hop_finds_are_their_answers(archive, short_waits):
    seen = []

    def check(item, document):
        seen.append(item)
        if len(seen) == 1:
            raise Unavailable("down")
        return None if len(seen) > 2 else Violation("text", "is off")

    with ScriptedModel(good):
        await Agent("items", Item, checks=[check]).run("apples", id="a")
    [line] = explained("a")
    assert [len(each["violations"]) for each in line["attempts"]] == [1, 0]


@on_both
async def test_a_documents_text_stays_text(archive, tmp_path):
    id = "=1+1 '%_" + "\0" + "long" * 2000
    with ScriptedModel({"text": f"=cmd() {HOSTILE}", "count": 1}):
        await Agent("items", Item).run(HOSTILE, id=id, key=b"\xff\0", headers={"a'%": b"\xfe"})
        await Agent("items", Item).run(HOSTILE, id="'; --")
    assert explained("'; --")[0]["document"] == HOSTILE
    assert explained("'; --")[0]["record"]["text"] == f"=cmd() {HOSTILE}"
    assert (
        archive.rows("select cast(record->>'count' as text) from redraft_records") == [("1",)] * 2
    )
    plain = redraft("explain", "items", "'; --").stdout
    assert "\x1b" not in plain and plain.count("\n== ") == 0
    redraft("export", "items", "--out", out := tmp_path / "out.csv")
    rows = list(csv.DictReader(out.open(encoding="utf-8-sig", newline="")))
    assert [(each["id"][:5], each["text"][:7]) for each in rows] == [
        ("'=1+1", "'=cmd()"),
        ("'; --", "'=cmd()"),
    ]
    for header in ("a'%=%", "%=%"):
        assert "Erased 0 documents" in redraft("erase", "items", "--header", header).stdout
    assert len(archive.records()) == 2


class Bill(BaseModel):
    total: Decimal
    due: datetime.date | None
    notes: list[str]


@on_both
@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet"])
def test_an_export_is_what_run_wrote(archive, tmp_path, suffix):
    app = write_app(
        tmp_path,
        "bills",
        """
        import datetime, decimal
        class Bill(BaseModel):
            total: decimal.Decimal
            due: datetime.date
        app = App(Agent(NAME, Bill, max_retries=0))
        """,
    )
    (rows := tmp_path / "rows.jsonl").write_text(
        '{"id": "a", "text": "one"}\n{"id": "b", "text": "two"}'
    )
    ran, exported = tmp_path / f"ran.{suffix}", tmp_path / f"exported.{suffix}"
    with ScriptedModel(
        lambda r: {"total": "1.50", "due": "2027-01-02" * ("one" in str(r["messages"][1]))}
    ):
        assert redraft("run", app, rows, "--out", ran).returncode == 0
    assert redraft("export", "bills", "--out", exported).returncode == 0
    if suffix == "parquet":
        one, other = (pyarrow.parquet.read_table(x).sort_by("id") for x in (ran, exported))
        assert one == other and one["total"].to_pylist() == [Decimal("1.50"), None]
    else:
        assert sorted(ran.read_text().splitlines()) == sorted(exported.read_text().splitlines())
    assert "it has bills" in redraft("export", "bils", "--out", exported).stderr


def test_a_parquet_column_has_one_type_over_all_its_groups(tmp_path, monkeypatch):
    monkeypatch.setattr(sheets, "_ROW_GROUP", 1)
    records = [
        {"total": "1.5", "due": None, "notes": [], "n": 1, "mixed": 1, "wide": 2**60},
        {
            "total": "1000.25",
            "due": "2027-01-02",
            "notes": ["x"],
            "n": 0.5,
            "mixed": "a",
            "wide": 0.5,
        },
    ]
    rows = [{"id": "a", "status": "validated", "record": each} for each in records]
    out = tmp_path / "out.parquet"
    sheets.writer_for(out)(out, lambda: iter(rows), Agent("bills", Bill)._plan.formats)
    assert pyarrow.parquet.read_table(out).drop(["id", "status"]).to_pydict() == {
        "total": [Decimal("1.5"), Decimal("1000.25")],
        "due": [None, datetime.date(2027, 1, 2)],
        "notes": [[], ["x"]],
        "n": [1, 0.5],
        "mixed": ["1", '"a"'],
        "wide": [str(2**60), "0.5"],
    }


def test_eval_neither_archives_nor_reuses(archive, tmp_path):
    app = write_app(tmp_path, "items", "app = App(Agent(NAME, Item, reuse=True))")
    row = {"id": "a", "text": "apples", "expected": {"text": "apples"}}
    (rows := tmp_path / "rows.jsonl").write_text(json.dumps(row))
    with ScriptedModel(good) as model:
        assert redraft("run", app, rows).returncode == redraft("eval", app, rows).returncode == 0
    assert (len(model.requests), len(explained("a"))) == (2, 1)


@on_both
async def test_an_erasure_takes_only_earlier_documents_that_meet_every_option(archive):
    agent = Agent("items", Item)
    with ScriptedModel(good):
        for id, team in (("a", "emea"), ("b", "emea"), ("a", "apac")):
            await agent.run(f"secret-{id}-{team}", id=id, headers={"team": team})
        receipt = json.loads(
            redraft("erase", "items", "a", "--header", "team=emea", "--json").stdout
        )
        assert (receipt["documents"], receipt["topics"], receipt["failures"]) == (1, [], [])
        assert "REDRAFT_BROKER is not set" in receipt["not_reached"][0]
        assert "secret-a-emea" not in archive.dump and "secret-a-apac" in archive.dump
        assert (await agent.run("again", id="a", headers={"team": "emea"})).status == "validated"
    assert [each["document"] for each in explained("a")] == ["secret-a-apac", "again"]
    assert "it has items" in redraft("erase", "itmes", "a").stderr
    assert {redraft("erase", "items", *x).returncode for x in ([], ["--key", ""])} == {2}
    assert "Their ids: b.\nNot found: c." in redraft("erase", "items", "b", "c").stdout
    assert "b has been erased" in redraft("explain", "items", "b").stderr


@on_both
async def test_a_run_that_is_erased_in_flight_asks_no_more(archive):
    async def slow(item, document):
        await asyncio.to_thread(redraft, "erase", "items", "a")
        return Violation("text", "is off")

    with ScriptedModel(good) as model:
        outcome = await Agent("items", Item, checks=[slow]).run("secret-apples", id="a")
    assert (outcome.reason, outcome.history, len(model.requests)) == ("erased", (), 1)
    assert "secret-apples" not in archive.dump


@on_both
async def test_old_documents_go_with_all_that_only_they_used(archive, monkeypatch):
    monkeypatch.setenv("REDRAFT_ARCHIVE_DAYS", "30")
    now = host.now()
    with ScriptedModel(good) as model:
        for days, id in ((0, "old"), (20, "kept"), (40, "new")):
            monkeypatch.setattr(
                host.Host, "now", staticmethod(lambda days=days: now + days * 86_400)
            )
            await Agent("items", Item, instructions=f"Prompt {id}.").run(f"text-{id}", id=id)
    assert list(archive.records()) == ["kept", "new"]
    assert archive.rows("select count(*) from redraft_entries") == [(2,)]
    assert archive.rows("select count(*) from redraft_pieces") == [(2,)]
    assert sent(explained("kept")[0]) == model.requests[1:2]


@on_both
async def test_a_migration_runs_once_and_a_later_release_is_refused(archive, monkeypatch):
    def reopen():
        for each in opening._database._values.values():
            each.close()
        opening._database.clear()

    def step(connection):
        connection.exec_driver_sql("alter table redraft_agents add column colour text")

    agent = Agent("items", Item)
    with ScriptedModel(good) as model:
        await agent.run("apples", id="a")
        with monkeypatch.context() as patch:
            patch.setattr(tables, "MIGRATIONS", [step])
            for id in "bc":
                reopen()
                await agent.run("pears", id=id)
        assert archive.rows("select colour from redraft_agents") == [(None,)]
        reopen()
        with pytest.raises(SetupError, match="a later release"):
            await agent.run("plums")
    assert (len(archive.records()), len(model.requests)) == (3, 3)


@on_both
def test_processes_that_start_together_make_the_tables_once(archive):
    code = "from redraft.archive.database import Database as D; import sys\n"
    code += "with D(sys.argv[1]).transaction(): pass"
    started = [subprocess.Popen([sys.executable, "-c", code, archive.url]) for _ in range(3)]
    assert [each.wait(60) for each in started] == [0] * 3
    assert archive.rows("select * from redraft_version") == [(1,)]


@on_postgres
@pytest.mark.parametrize(
    "password", ["hunter2-secret", "hunt@er2-secret", "hunt/er2-secret", "hunt#er2-secret"]
)
def test_the_password_is_in_no_message(archive, tmp_path, password):
    url = archive.url.replace("postgres@", f"nobody:{password}@")
    app = write_app(tmp_path, "items")
    with ScriptedModel(good):
        for command in (["explain", "items", "a"], ["check", app], ["run", app, app]):
            done = redraft(*command, archive=url)
            said = done.stdout + done.stderr
            assert done.returncode == 1 and "REDRAFT_ARCHIVE" in said
            assert "hunt" not in said and "er2-secret" not in said


async def test_a_run_that_loses_the_archive_undoes_its_steps(archive, monkeypatch):
    ran = []

    def down(*_):
        raise ArchiveDown("it is gone")

    def cut(context):
        monkeypatch.setattr(batches, "_exchange", down)
        monkeypatch.setattr(batches, "OUTAGE_SECONDS", 0)
        monkeypatch.setattr(batches, "FRESH_SECONDS", 0)

    book = Step("book", lambda context: ran.append("book"), lambda context: ran.append("undo"))
    with pytest.raises(ProviderError, match="it is gone"):
        await Workflow("flow", book, Step("cut", cut), Step("tell", ran.append)).run("apples")
    assert ran == ["book", "undo"]


@on_postgres
async def test_nothing_is_paid_for_without_the_archive(archive, monkeypatch):
    monkeypatch.setenv("REDRAFT_ARCHIVE", f"{archive.url}_missing")
    with ScriptedModel(good) as model, pytest.raises(ProviderError, match="does not exist"):
        await Agent("items", Item).run("apples")
    assert model.requests == []


@on_postgres
def test_check_finds_an_archive_that_takes_no_write(archive, tmp_path):
    with ScriptedModel(good):
        assert "ok       archive" in redraft("check", app := write_app(tmp_path, "items")).stdout
        archive.administer(f"alter database {archive.name} set default_transaction_read_only = on")
        assert "read-only" in redraft("check", app).stdout


@pytest.mark.parametrize(
    "command", [["explain", "a", "b"], ["export", "a", "--out", "a.csv"], ["erase", "a", "b"]]
)
def test_a_command_says_that_it_needs_the_archive(command):
    assert "set REDRAFT_ARCHIVE" in redraft(*command).stderr


def test_an_app_without_one_imports_no_database_library(tmp_path):
    code = "import sys, redraft.cli.worker, redraft.cli.batch, redraft.screen.http\n"
    code += "assert not {'sqlalchemy', 'psycopg'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
