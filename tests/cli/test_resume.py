"""`redraft run --out --resume`, with a workflow's effects and with an app that has changed."""

import json
import os
import signal
from pathlib import Path

import pytest
from pyarrow import parquet

import launcher
from cluster import environment, good, lines, redraft, write_app
from redraft.testing import ScriptedModel
from services import until

STEPS = """
    def note(what, context):
        print(what, context.idempotency_key, file=open("effects", "a"), flush=True)

    def step(name):
        def run(context):
            note(f"{name} done", context)
            time.sleep(600 * (name == "charge" and not os.path.exists("go")))
        return Step(name, run, lambda context: note(f"{name} undone", context))

    mail = Step("mail", lambda context: note("mail done", context))
    app = App(Workflow(NAME, step("book"), mail, Agent("read", Item), step("charge")))
"""
RUN = ("rows.jsonl", "--out", "out.jsonl")


@pytest.fixture(autouse=True)
def _rows():
    Path("rows.jsonl").write_text('{"id": "a", "text": "a"}\n')


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=["Ctrl-C", "kill -9"])
def test_after_a_stop_in_a_step_each_step_stands_once(tmp_path, number):
    app, effects = write_app(tmp_path, "flow", STEPS), tmp_path / "effects"
    with ScriptedModel(good) as model, open(os.devnull) as nothing:
        process = launcher.Process(["run", app, *RUN], environment({}), nothing.fileno(), 1, 2)
        until(lambda: effects.exists() and "charge" in effects.read_text())
        process.send_signal(number)
        process.wait(60)
        Path("go").touch()
        assert redraft("run", app, *RUN, "--resume").returncode == 0
    assert [each["status"] for each in lines(Path("out.jsonl").read_text())] == ["validated"]
    # A service that knows a key does nothing for it again, even after an undo.
    seen = list(dict.fromkeys(effects.read_text().splitlines()))
    for step in ("book", "mail", "charge"):
        done, undone = (sum(f"{step} {verb} " in n for n in seen) for verb in ("done", "undone"))
        assert done - undone == 1
    assert (effects.read_text().count("mail"), len(model.requests)) == (1, 1)


def test_an_app_that_has_changed_is_named(tmp_path):
    wider = "class Wider(Item):\n    note: str = ''\napp = App(Agent(NAME, Wider))"
    reworded = "app = App(Agent(NAME, Item, instructions='Be brief.'))"
    with ScriptedModel(good):
        redraft("run", write_app(tmp_path, "a"), *RUN)
        refused = redraft("run", write_app(tmp_path, "a", wider), *RUN, "--resume")
        noted = redraft("run", write_app(tmp_path, "a", reworded), *RUN, "--resume")
    assert (refused.returncode, "app has changed its fields" in refused.stderr) == (1, True)
    assert (noted.returncode, "prompt has changed" in noted.stderr) == (0, True)


def test_parquet_takes_a_column_of_empty_lists_and_empty_objects(tmp_path):
    Path("rows.jsonl").write_text('{"text": "a"}\n{"text": "b"}\n')
    app = write_app(tmp_path, "a", "app = App(Agent(NAME, {'properties': {'notes': {}}}))")
    with ScriptedModel({"notes": []}, {"notes": [{}]}):
        assert redraft("run", app, "rows.jsonl", "--out", "out.parquet").returncode == 0
    notes = parquet.read_table("out.parquet")["notes"].to_pylist()
    assert sorted(map(json.loads, notes), key=len) == [[], [{}]]


def test_a_full_disk_is_one_line(tmp_path):
    full = """
        import sqlite3
        connect = sqlite3.connect

        def small(*arguments, **options):
            database = connect(*arguments, **options)
            database.execute("pragma max_page_count = 12")
            return database

        sqlite3.connect = small
        app = App(Agent(NAME, Item))
    """
    with ScriptedModel({"text": "x" * 200_000, "count": 1}):
        result = redraft("run", write_app(tmp_path, "a", full), *RUN)
    assert (result.returncode, "Traceback" in result.stderr) == (1, False)
    assert "disk is full" in result.stderr
