"""Each command prints what a person can read, with something to show and without `--json`."""

import json
import re

import click
import pytest

from cluster import document_of, good, is_correction
from redraft.cli import _redraft
from redraft.testing import ScriptedModel

# These run until they are stopped, or start a model. Their own tests read what they print.
SERVERS = {"worker", "demo", "review serve"}


def names(group=_redraft):
    for name in group.list_commands(None):
        command = group.get_command(None, name)
        is_group = isinstance(command, click.Group)
        yield from (f"{name} {each}" for each in names(command)) if is_group else [name]


def answer(request):
    if document_of(request) == "empty":
        return {"text": "x", "count": 1}
    return good(request) | {"count": int(is_correction(request))}


@pytest.mark.long
def test_every_command(broker, archive, tmp_path):
    app = broker.app("""
        def full(item, document):
            assert document != "empty"
        app = App(Agent(NAME, Item, checks=[full], review=Review(max_error=0.05)))
    """)
    name, rows, ran = broker.name, tmp_path / "rows.jsonl", set()
    labelled = [
        {"id": text, "text": text, "expected": {"text": text, "count": 1}}
        for text in ("apples", "pears", "empty")
    ]
    rows.write_text("".join(json.dumps(each) + "\n" for each in labelled))

    def says(command, arguments, pattern, input=None):
        done = broker.run(*command.split(), *arguments, input=input)
        assert "Traceback" not in done.stderr, done.stderr
        assert re.search(pattern, done.stdout + done.stderr), (command, done.stdout, done.stderr)
        ran.add(command)

    with ScriptedModel(answer):
        says("check", [app], r"ok +Kafka: ")
        says("run", [app, rows], r"1 dead, 2 for review")
        says("eval", [app, rows], r"(?i)correct +2")
        broker.worker(app)
        says("publish", [name, rows], r"3 documents")
        broker.waiting(2)
        broker.ends(1)
        says("review list", [name], r"apples .* unsure +0\.\d+ ")
        says("status", [name], r"(?s)\.review +2.*The bound: at most 5% wrong")
        says("patterns", [name], r"count")
        decision = json.dumps({"id": "apples", "record": {"text": "apples", "count": 1}})
        says("review resolve", [app, "-", "--by", "ana"], r"Sent 1 decision", decision)
        broker.ends(2)
        says("tail", [name, "--no-follow"], r"apples")
        says("review export", [name], r"Exported 1 document")
        says("review erase", [name, "apples"], r"Erased 1 review")
        says("dead-letters list", [name], r"empty .*check_crashed")
        says("dead-letters show", [name, "empty"], r"AssertionError")
        says("dead-letters replay", [name], r"1 dead letter")
        says("explain", [name, "apples"], r"(?s)It became a record.*ana decided it")
        says("export", [name, "--out", tmp_path / "all.csv"], r"Exported 3 documents")
        says("backfill", [app, "--dry-run"], r"Would queue 0 documents")
        says("erase", [name, "apples"], r"Erased 2 documents")
    assert ran | SERVERS == set(names())
