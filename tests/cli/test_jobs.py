"""The whole jobs of docs/jobs, each by its own commands."""

import datetime
import json
import os
import re
import runpy
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx2
import openpyxl
import psycopg
import pytest
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.serialization import SerializationContext

from cluster import ROOT, document_of, is_correction, lines, redraft
from redraft.testing import Reply, ScriptedModel
from services import until

EXAMPLES = ROOT / "examples"
FERNHILL, _ = (row["expected"] for row in lines((EXAMPLES / "invoices.jsonl").read_text()))


def renamed(broker, example, **names):
    """The example, on this test's own topics."""
    text = (EXAMPLES / example).read_text()
    for old, new in names.items():
        text = re.sub(rf'"{old}(?=[".])', f'"{new}', text)
    (path := broker.folder / example).write_text(text)
    return path


def commands_of(page, example):
    """Its blocks of shell. What it shows of the app must stand in the app."""
    blocks = re.findall(r"```(\w+)\n(.*?)\n```", (ROOT / "docs/jobs" / page).read_text(), re.S)
    assert all(
        text in (EXAMPLES / example).read_text() for kind, text in blocks if kind == "python"
    )
    shell = "\n".join(text for kind, text in blocks if kind == "sh").replace("\\\n", "")
    return shell.splitlines(), dict(blocks)


def play(shell, kafka, app, monkeypatch, names, database=None):
    """Follow a page, on this test's own services and topics. What each command printed."""
    printed = []
    for line in (rest := iter(shell)):
        match [names.get(word, word) for word in shlex.split(line, comments=True)]:
            case [] | ["pip", *_]:
                pass
            case ["export", given]:
                name, _, value = given.partition("=")
                monkeypatch.setenv(name, names.get(name, value))
            case ["psql", _, "-c", sql]:
                cursor = database.execute(sql)
                printed += [cursor.fetchall()] if cursor.description else []
            case ["kafka-topics.sh", *_, topic, "--config", config]:
                kafka.create(topic, config=dict([config.split("=")]))
            case ["kafka-console-producer.sh", _, _, "--topic", topic, *_]:
                for header, key, value in (x.split("|") for x in iter(rest.__next__, "END")):
                    fields = {"key": key, "headers": dict([header.split(":")])}
                    kafka.send(None if value == "DELETED" else value, kind=topic, **fields)
            case ["redraft", "worker", _, "&"]:
                kafka.worker(app)
            case ["redraft", "review", "serve", _, "&"]:
                kafka.screen(app)
            case ["redraft", *words]:
                result = kafka.run(*words)
                assert result.returncode == 0, result.stderr
                printed.append(result.stdout)
            case _:
                pytest.fail(f"the test cannot follow {line}")
    return printed


def sorted_and_read(request):
    """A model that reads the sample mail. It first misses a line of Fernhill's invoice."""
    text = document_of(request) or ""
    if text.startswith("=== Page"):
        documents = []
        for number, page in re.findall(r"=== Page (\d+) ===\n([^=]*)", text):
            kind = re.search("Invoice |Credit note|Statement|$", page)[0].strip().lower()
            documents += [] if "page 2" in page else [{"kind": kind or "other", "pages": []}]
            documents[-1]["pages"].append(int(number))
        return {"documents": documents}
    vendor = re.search(r"^(Fernhill|Lantern).*", text, re.M | re.I)
    rows = re.findall(r"^(.+)\t(-?[\d,.]+)$", text, re.M)
    *own, total = ({"text": k, "amount": v.replace(",", "")} for k, v in rows or [("", "")])
    if "Statement" in text or not vendor:
        return {"vendor": vendor and vendor[0], "balance": total["amount"]}
    day = datetime.datetime.strptime(re.search(r"Date: (.*)", text)[1], "%d %B %Y")
    return {
        "vendor": vendor[0],
        "number": re.search(r"(?:Invoice|note) (\S+)", text)[1],
        "date": f"{day:%F}",
        "lines": own if is_correction(request) else own[:2],
        "total": total["amount"],
    }


@pytest.mark.usefixtures("reasoning")
def test_a_mixed_inbox_is_booked_once(kafka, postgres_url, monkeypatch):
    with psycopg.connect(postgres_url, autocommit=True) as server:
        server.execute(f"create schema {kafka.name}")
    url = f"{postgres_url}?options=-csearch_path%3D{kafka.name}"
    names = {x: f"{kafka.name}-{x}" for x in ("mail", "invoices", "credits", "statements")}
    app = renamed(kafka, "payables.py", payables=kafka.name, **names)
    Path("examples").symlink_to(EXAMPLES)
    (*first, add_vendor, select), blocks = commands_of("invoices.md", "payables.py")
    with ScriptedModel(sorted_and_read), psycopg.connect(url, autocommit=True) as database:
        given = kafka, app, monkeypatch, names | {"DATABASE_URL": url}, database
        *_, tail = play(first, *given)
        [case] = until(lambda: kafka.read(f"{names['invoices']}.review"))
        play([add_vendor], *given)
        decision = json.dumps({"id": case.id, "record": case.json["record"]})
        resolve = "review", "resolve", app, "-", "--by", "ana", "--agent", names["invoices"]
        kafka.run(*resolve, input=decision)
        until(lambda: len(kafka.read(f"{names['invoices']}.validated")) == 3)
        until(lambda: kafka.read(f"{names['credits']}.validated"))
        [booked] = play([select], *given)
    assert [list(map(str, row)) for row in booked] == [
        re.split(r" *\| ", row) for row in blocks["text"].splitlines()
    ]
    assert sorted((x["record"]["is_duplicate"], x["attempts"]) for x in lines(tail)) == [
        (False, 2),
        (True, 2),
    ]
    assert {Path(x["parent"]).name for x in lines(tail)} == {"scans.pdf", "reminder.eml"}
    [statement] = until(lambda: kafka.read(f"{names['statements']}.validated"))
    assert (Path(statement.id).name, statement.json["balance"]) == ("scans.pdf#5", "1240.50")


def test_of_copies_that_race_one_is_booked(postgres_url, name, monkeypatch):
    with psycopg.connect(postgres_url, autocommit=True) as server:
        server.execute(f"create schema {name}")
    monkeypatch.setenv("DATABASE_URL", f"{postgres_url}?options=-csearch_path%3D{name}")
    app = runpy.run_path(EXAMPLES / "payables.py")
    app["query"](app["TABLES"] + "insert into vendor (name) values ('Lantern Print Works')")
    text = "Lantern Print Works\nInvoice LP-1\nDate: 4 March 2026\nInk\t{0}\nTotal\t{0}"
    with ScriptedModel(sorted_and_read), ThreadPoolExecutor(8) as pool:
        copies = list(pool.map(app["invoices"].run_sync, [text.format("5.00")] * 8))
        other = app["invoices"].run_sync(text.format("6.00"))
    assert sorted(each.record["is_duplicate"] for each in copies) == [False] + [True] * 7
    assert (other.reason, app["query"]("select amount from booking")) == ("escalated", [(5,)])


@pytest.mark.usefixtures("reasoning")
def test_tickets_are_masked_enriched_framed_and_in_order(kafka, redis, registry, monkeypatch):
    names = {"triage": kafka.name, "tickets": f"{kafka.name}.tickets"}
    app = renamed(kafka, "tickets.py", **names)
    kafka.settings["prices"] = '{"scripted": {"input": 1, "output": 1}}'

    def answer(request):
        text = document_of(request)
        contact = re.search(r"(?:Write to|Call) (\S+)", text)
        record = {"team": "shipping", "urgent": "broken" in text, "contact": contact and contact[1]}
        usage = {"prompt_tokens": 10**6 if "long" in text else 10, "completion_tokens": 1}
        choice = {"message": {"content": json.dumps(record)}}
        return Reply(body={"choices": [choice], "usage": usage})

    shell, _ = commands_of("tickets.md", "tickets.py")
    with ScriptedModel(answer) as model:
        [tail] = play(shell, kafka, app, monkeypatch, names | {"REDRAFT_REDIS_URL": redis.url})
        first, second = (each for each in kafka.ends(4) if each.key == b"T-1")
        for body in ("a long one", "over the cap"):
            value = json.dumps({"customer_id": 1, "opened": "2027-01-05", "body": body})
            kafka.send(value, kind=names["tickets"], key="T-3", headers={"team": "trial"})
        until(lambda: kafka.workers[0].metric("redraft_parked") == 1)
    read = AvroDeserializer(registry.client, conf={"subject.name.strategy.type": "TOPIC"})
    context = SerializationContext(f"{kafka.name}.validated", "value")
    records = [read(each.value, context) for each in (first, second)]
    assert [(x["contact"], x["urgent"], x["customer_id"], x["opened"]) for x in records] == [
        ("ana@example.com", False, 17, datetime.date(2027, 1, 4)),
        ("+44 20 7946 0321", True, 17, datetime.date(2027, 1, 4)),
    ]
    assert [each.get("tombstone") for each in lines(tail)].count(True) == 1
    assert len(model.requests) == 4
    assert not re.search("ana@|7946|customer_id", json.dumps(model.requests))


@pytest.mark.usefixtures("reasoning")
def test_a_long_contract_becomes_a_row_with_quotes():
    def answer(request):
        text = " ".join(document_of(request).split())

        def found(pattern):
            return (match := re.search(pattern, text)) and match[1]

        renews, work = found("(The care renews.*January)"), found("(clear the north field)")
        return {
            "customer": found(r"customer is ([\w ]+)"),
            "supplier": found(r"supplier is ([\w ]+)"),
            "governing_law": found(r"law of (\w+)"),
            "renews": renews and {"answer": True, "quote": renews},
            "summary": work and {"text": "It plants an orchard.", "quote": work},
            "payments": [
                {
                    "amount": amount.replace(",", ""),
                    "due": f"{datetime.datetime.strptime(day, '%d %B %Y'):%F}",
                }
                for amount, day in re.findall(r"pay ([\d,.]+) on (\d+ \w+ \d+)", text)
            ],
        }

    Path("examples").symlink_to(EXAMPLES)
    (_, *shell), _ = commands_of("contracts.md", "contracts.py")
    with ScriptedModel(answer):
        assert [redraft(*shlex.split(each)[1:]).returncode for each in shell] == [0, 0]
    book = openpyxl.load_workbook("contracts.xlsx")
    row = dict(zip(*book["records"].values, strict=True))
    table = re.findall(r"^\| (.*) \|$", (ROOT / "docs/jobs/contracts.md").read_text(), re.M)
    for heading, shown in zip(*(each.split(" | ") for each in table[:2]), strict=True):
        assert str(row[heading]).replace("True", "TRUE") == shown
    summary = [row[f"summary.{each}"] for each in ("text", "quote", "page")]
    assert summary == ["It plants an orchard.", "clear the north field", 1]
    headings, *payments = book["payments"].values
    assert dict(zip(headings[1:], payments[1][1:], strict=True)) == {
        "item": 2,
        "due": datetime.datetime(2027, 4, 15),
        "due.quote": "15 April 2027",
        "due.page": 2,
        "amount": 12800,
        "amount.quote": "12,800.00",
        "amount.page": 2,
    }


@pytest.mark.usefixtures("reasoning")
async def test_inside_a_fastapi_service():
    api = runpy.run_path(EXAMPLES / "service.py")["api"]
    client = httpx2.AsyncClient(transport=httpx2.ASGITransport(api), base_url="http://service")
    record = {key: FERNHILL[key] for key in ("supplier", "number")}
    with ScriptedModel(record):
        async with api.router.lifespan_context(api), client:
            pdf = (EXAMPLES / "invoices/fernhill.pdf").read_bytes()
            assert (await client.post("/invoices", content=pdf)).json() == record
            assert (await client.post("/invoices", content=pdf[:20])).json() == {
                "detail": "unreadable"
            }


@pytest.mark.usefixtures("reasoning")
def test_beside_a_faust_app(kafka, tmp_path):
    mails, log = f"{kafka.name}.mails", tmp_path / "faust.log"
    names = {"trips": kafka.name, "mails": mails, "travel-desk": f"{kafka.name}-desk"}
    command = [
        sys.executable,
        renamed(kafka, "beside_faust.py", **names),
        "worker",
        "--without-web",
    ]
    trip = {"destination": "Lisbon", "departure_date": "2027-05-04", "return_date": "2027-05-11"}
    with ScriptedModel(trip), log.open("w") as output:
        kafka.worker(renamed(kafka, "trips.py", trips=kafka.name))
        kafka.send(json.dumps({"sender": "ana", "body": "Lisbon, 4 to 11 May 2027"}), kind=mails)
        environment = os.environ | {"REDRAFT_BROKER": kafka.address}
        with subprocess.Popen(command, env=environment, stdout=output, stderr=output) as theirs:
            try:
                until(lambda: "ana is going to Lisbon" in log.read_text())
            finally:
                theirs.kill()


@pytest.mark.usefixtures("reasoning")
def test_the_tutorial_does_what_it_says(tmp_path):
    blocks = re.findall(r"```(\w+)\n(.*?)\n```", (ROOT / "docs/tutorial.md").read_text(), re.S)
    shown = dict(blocks)
    (tmp_path / "bills.py").write_text(shown["python"])
    (tmp_path / "examples").symlink_to(EXAMPLES)
    commands = re.findall(
        r"^redraft ((?:check|run|eval) .*)", "\n".join(t for _, t in blocks), re.M
    )
    with ScriptedModel(record := json.loads(shown["json"])) as model:
        results = [redraft(*command.split()) for command in commands]
    assert [each.returncode for each in results] == [0] * 5
    assert json.loads(results[1].stdout)["record"] == record
    messages = model.requests[1]["messages"]
    assert "\n".join(f"[{each['role']}]\n{each['content']}" for each in messages) == shown["text"]


def test_every_link_in_the_docs_leads_somewhere():
    for page in (ROOT / "README.md", *ROOT.glob("docs/**/*.md")):
        for path, anchor in re.findall(r"\]\((?!http)([^)#\s]*)(?:#([^)]+))?\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text(), re.M)
                known = [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in titles]
                assert anchor in known, (page.name, path, anchor)
