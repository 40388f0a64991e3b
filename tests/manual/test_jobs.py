"""The whole jobs of docs/jobs, each by its own commands."""

import datetime
import json
import re
import runpy
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import openpyxl
import psycopg
import pytest
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.serialization import SerializationContext

from cluster import document_of, lines
from pages import DOCS, EXAMPLES, User, blocks_of, sorted_and_read
from redraft.testing import Reply, ScriptedModel
from services import until


@pytest.mark.usefixtures("reasoning")
def test_a_mixed_inbox_is_booked_once(kafka, postgres_url, monkeypatch):
    with psycopg.connect(postgres_url, autocommit=True) as server:
        server.execute(f"create schema {kafka.name}")
    url = f"{postgres_url}?options=-csearch_path%3D{kafka.name}"
    names = {x: f"{kafka.name}-{x}" for x in ("mail", "invoices", "credits", "statements")}
    *first, add_vendor, select, table = blocks_of("jobs/invoices.md")
    with ScriptedModel(sorted_and_read) as model, psycopg.connect(url, autocommit=True) as database:

        def query(sql):
            return cursor.fetchall() if (cursor := database.execute(sql)).description else []

        user = User(
            monkeypatch, model, kafka, query, **names, payables=kafka.name, DATABASE_URL=url
        )
        user.do(*first)
        tail = user.printed[-1]
        [case] = until(lambda: kafka.read(f"{names['invoices']}.review"))
        user.do(add_vendor)
        decision = json.dumps({"id": case.id, "record": case.json["record"]})
        resolve = "review", "resolve", "examples/payables.py", "-", "--by", "ana"
        kafka.run(*resolve, "--agent", names["invoices"], input=decision)
        until(lambda: len(kafka.read(f"{names['invoices']}.validated")) == 3)
        until(lambda: kafka.read(f"{names['credits']}.validated"))
        user.do(select, table)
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
    kafka.settings["prices"] = '{"scripted": {"input": 1, "output": 1}}'

    def answer(request):
        text = document_of(request)
        contact = re.search(r"(?:Write to|Call) (\S+)", text)
        record = {"team": "shipping", "urgent": "broken" in text, "contact": contact and contact[1]}
        usage = {"prompt_tokens": 10**6 if "long" in text else 10, "completion_tokens": 1}
        choice = {"message": {"content": json.dumps(record)}}
        return Reply(body={"choices": [choice], "usage": usage})

    with ScriptedModel(answer) as model:
        user = User(monkeypatch, model, kafka, **names, REDRAFT_REDIS_URL=redis.url)
        user.do(*blocks_of("jobs/tickets.md"))
        [tail] = user.printed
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
def test_a_long_contract_becomes_a_row_with_quotes(monkeypatch):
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

    with ScriptedModel(answer) as model:
        User(monkeypatch, model).do(*blocks_of("jobs/contracts.md"))
    book = openpyxl.load_workbook("contracts.xlsx")
    row = dict(zip(*book["records"].values, strict=True))
    table = re.findall(r"^\| (.*) \|$", (DOCS / "jobs/contracts.md").read_text(), re.M)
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
def test_inside_a_fastapi_service_and_beside_a_faust_app(kafka, monkeypatch):
    record = {"supplier": "Fernhill Timber Ltd", "number": "FT-20417"}
    trip = {"destination": "Lisbon", "departure_date": "2027-05-04", "return_date": "2027-05-11"}
    names = {"trips": kafka.name, "mails": f"{kafka.name}.mails", "travel": kafka.name}
    mail = {"sender": "ana", "body": "Lisbon, 4 to 11 May 2027"}
    kafka.send(json.dumps(mail), kind=names["mails"])
    model = ScriptedModel(lambda request: trip if "Lisbon" in str(request) else record)
    with model, User(monkeypatch, model, kafka, **names) as user:
        user.do(*blocks_of("jobs/embedding.md"))
        until(lambda: "ana is going to Lisbon" in user.logs[-1].read_text())
    assert json.loads(user.printed[0]) == record
