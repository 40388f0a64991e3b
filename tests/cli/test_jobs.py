"""The whole jobs of docs/jobs, each by its own commands."""

import csv
import datetime
import json
import os
import re
import runpy
import subprocess
import sys
from decimal import Decimal

import httpx2
import psycopg
import pytest

from cluster import ROOT, document_of, lines, redraft
from redraft.testing import Reply, ScriptedModel
from services import until

EXAMPLES = ROOT / "examples"
FERNHILL, LANTERN = (row["expected"] for row in lines((EXAMPLES / "invoices.jsonl").read_text()))


def renamed(broker, example, **names):
    """The example, on this test's own topics."""
    text = (EXAMPLES / example).read_text()
    for old, new in names.items():
        text = re.sub(rf'"{old}(?=[".])', f'"{new}', text)
    (path := broker.folder / example).write_text(text)
    return path


@pytest.mark.usefixtures("reasoning")
def test_invoices_go_from_a_folder_through_review_into_postgres(broker, postgres_url, monkeypatch):
    with psycopg.connect(postgres_url, autocommit=True) as server:
        server.execute(f"create schema {broker.name}")
    monkeypatch.setenv(
        "DATABASE_URL", url := f"{postgres_url}?options=-csearch_path%3D{broker.name}"
    )
    app = renamed(broker, "payables.py", payables=broker.name)

    def answer(request):
        is_fernhill = request["messages"][-1]["content"].startswith("Fernhill")
        return FERNHILL | {"total": "1100.00"} if is_fernhill else LANTERN

    with ScriptedModel(answer), psycopg.connect(url, autocommit=True) as database:
        broker.worker(app)
        database.execute("insert into supplier (name) values ('Fernhill Timber Ltd')")
        broker.run("publish", broker.name, EXAMPLES / "invoices")
        first, second = sorted(broker.waiting(2), key=lambda each: each.id)
        assert (first.json["reason"], second.json["reason"]) == ("unsure", "escalated")
        decisions = {"id": first.id, "record": FERNHILL}, {"id": second.id, "record": LANTERN}
        assert "not in the supplier table" in broker.resolve(app, *decisions).stderr
        database.execute("insert into supplier (name) values ('Lantern Print Works')")
        broker.resolve(app, decisions[1])
        assert sorted(end.json["total"] for end in broker.ends(2)) == ["1280.50", "336.40"]
        assert database.execute("select * from invoice order by supplier").fetchall() == [
            (1, "FT-20417", datetime.date(2026, 3, 12), Decimal("1280.50")),
            (2, "LP-0932", datetime.date(2026, 5, 4), Decimal("336.40")),
        ]


@pytest.mark.usefixtures("reasoning")
def test_tickets_keep_their_order_and_a_team_at_its_cap_waits_alone(kafka, redis):
    source = f"{kafka.name}.tickets"
    kafka.create(source, config={"cleanup.policy": "compact"})
    app = renamed(kafka, "tickets.py", triage=kafka.name, tickets=source)

    def send(key, team, *bodies):
        values = (json.dumps({"body": body}) for body in bodies)
        kafka.send(*values, kind=source, key=key, headers={"team": team}, partition=0)

    def answer(request):
        text = document_of(request)
        record = {"team": "shipping", "urgent": "broken" in text}
        usage = {"prompt_tokens": 10**6 if "long" in text else 10, "completion_tokens": 1}
        choice = {"message": {"content": json.dumps(record)}}
        return Reply(body={"choices": [choice], "usage": usage})

    send("T-0", "emea", "history, which is not paid for")
    limits = json.dumps({"emea": {"dollars_per_day": 20}, "*": {"dollars_per_day": 1}})
    settings = {"tenant_header": "team", "tenant_limits": limits, "redis_url": redis.url}
    with ScriptedModel(answer) as model:
        worker = kafka.worker(app, prices='{"scripted": {"input": 1, "output": 1}}', **settings)
        send("T-1", "trial", "a long one", "over the cap")
        kafka.ends(1)
        send("T-2", "emea", "Where is it?", "It came broken.")
        ends = kafka.ends(3)
        until(lambda: worker.metric("redraft_parked") == 1)
    assert [end.json["urgent"] for end in ends if end.key == b"T-2"] == [False, True]
    assert len(model.requests) == 3


@pytest.mark.usefixtures("reasoning")
def test_a_long_contract_becomes_a_row():
    def answer(request):
        text = document_of(request)
        found = {
            "customer": re.search(r"customer is ([\w ]+)", text),
            "supplier": re.search(r"supplier is ([\w ]+)", text),
            "governing_law": re.search(r"law of (\w+)", text),
        }
        payments = [
            {
                "amount": amount.replace(",", ""),
                "due": f"{datetime.datetime.strptime(day, '%d %B %Y'):%F}",
            }
            for amount, day in re.findall(r"pay ([\d,.]+) on (\d+ \w+ \d+)", text)
        ]
        return {key: each and each[1] for key, each in found.items()} | {"payments": payments}

    command = ("run", EXAMPLES / "contracts.py", EXAMPLES / "contracts", "--out", "all.csv")
    with ScriptedModel(answer) as model:
        redraft(*command, "--resume")
    with open("all.csv", encoding="utf-8-sig", newline="") as file:
        (row,) = csv.DictReader(file)
    assert (row["customer"], row["governing_law"]) == ("Westmere Cider Company", "Scotland")
    amounts = [Decimal(each["amount"]) for each in json.loads(row["payments"])]
    assert (amounts, len(model.requests)) == ([4500, 12800, Decimal("2250.50")], 3)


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
