"""The document that docs/internals/architecture.md follows takes exactly that path."""

import json
import re

from cluster import ROOT, Cluster, lines
from redraft.broker.kafka.embedded import embedded_broker
from redraft.formats import topic_names
from redraft.testing import ScriptedModel

TEXT = lines((ROOT / "examples/trips.jsonl").read_text())[1]["text"]
ANSWERS = [
    {"record": {"destination": "Nairobi", "departure_date": there, "return_date": back}}
    for there, back in (("2027-08-20", "2027-08-06"), ("2027-08-06", "2027-08-20"))
]


def chat(messages):
    return "\n".join(f"[{each['role']}]\n{each['content']}" for each in messages)


def headers(seen):
    return "\n".join(f"{name}: {value.decode()}" for name, value in seen.headers.items())


def without_clocks(text):
    # A way of asking is named after the server's port, among other things.
    text = re.sub(r'("first_read": \[\d+, )"\w+"', r"\1WAY", text)
    return re.sub(r"\d{13,}|\d{10}\.\d+", "TIME", text.strip())


def test_the_prompts_and_messages_in_the_docs_are_the_real_ones(tmp_path):
    with (
        embedded_broker(topic_names.of("trips"), 1) as address,
        Cluster(address, "trips", tmp_path) as cluster,
        ScriptedModel(*ANSWERS) as model,
    ):
        cluster.worker(ROOT / "examples/trips.py")
        cluster.send(TEXT, key="trip-nairobi", headers={"redraft-id": "trip-nairobi"})
        [end], [hop] = cluster.ends(1), cluster.read("retry")
    first, second = model.requests
    answers = [json.dumps(each, separators=(",", ":")) for each in ANSWERS]
    assert second["messages"][:-2] == first["messages"]
    real = [
        TEXT,
        chat(first.pop("messages")),
        first,
        answers[0],
        headers(hop),
        hop.json,
        chat(second["messages"][-2:]),
        answers[1],
        headers(end),
        end.json,
    ]

    page = (ROOT / "docs/internals/architecture.md").read_text()
    blocks = re.findall(r"```(text|json)\n(.*?)```", page, re.S)
    shown = [json.dumps(json.loads(text)) if kind == "json" else text for kind, text in blocks]
    written = [each if isinstance(each, str) else json.dumps(each) for each in real]
    assert list(map(without_clocks, shown)) == list(map(without_clocks, written))
