import json
import subprocess
import sys
from datetime import date
from decimal import Decimal
from pathlib import Path

import pytest
from pydantic import BaseModel

from cluster import document_of, good, is_correction, redraft, write_app
from redraft.evaluation import intervals
from redraft.testing import Reply, ScriptedModel
from redraft_validators import Output
from redraft_validators.labels import agrees_at
from services import until


def rows(*labels):
    text = "".join(
        json.dumps({"id": id, "text": id, "expected": each}) + "\n" for id, each in labels
    )
    Path("rows.jsonl").write_text(text)


def test_a_report_counts_documents_fields_and_attempts(tmp_path):
    def answer(request):
        second = is_correction(request)
        return {
            "right": {"text": "Right.", "count": 3},
            "wrong": {"text": "wrong", "count": 4},
            "mended": {"text": "broken" if second else "mended", "count": 3 * second},
            "hopeless": {"escalate": "no"},
        }[document_of(request)]

    ids = ("right", "wrong", "mended", "hopeless")
    rows(*((id, {"text": id, "Count": "3", "other": "x"}) for id in ids), ("unlabelled", None))
    app = write_app(tmp_path, "a")
    with ScriptedModel(answer) as model:
        result = redraft("eval", app, "rows.jsonl", "--json")
        table = redraft("eval", app, "rows.jsonl").stdout
    report = json.loads(result.stdout)
    assert [report[key] for key in ("documents", "correct", "wrong", "gave_up")] == [4, 1, 2, 1]
    assert report["tokens"] == report["tokens_per_correct"] == model.tokens
    assert {name: f["correct"] for name, f in report["fields"].items()} == {"text": 2, "count": 2}
    assert report["attempts"][1] == {
        "attempt": 2,
        "answers": 1,
        "correct": 0,
        "mended": 1,
        "broke": 1,
    }
    assert report["ignored_labels"] == ["other"]
    assert (result.returncode, "rows.jsonl:5: has no labels" in result.stderr) == (1, True)
    assert "25% (5% to 70%)" in table


@pytest.mark.parametrize(
    "content", ["text;Expected.count\nx;777\n", 'text,expected\nx,"{""count"": 777}"\n']
)
def test_labels_never_reach_the_model(tmp_path, content):
    Path("rows.csv").write_text(content)
    with ScriptedModel({"text": "x", "count": 777}) as model:
        result = redraft("eval", write_app(tmp_path, "a"), "rows.csv", "--whole-row", "--json")
    assert json.loads(result.stdout)["correct"] == 1
    assert document_of(model.requests[0]) == '{"text": "x"}'


def test_a_killed_run_resumes_without_paying_again_and_a_new_prompt_pays(tmp_path):
    rows(*((str(n), {"count": 1}) for n in range(6)))
    hanging, app = [True], write_app(tmp_path, "a")

    def answer(request):
        return Reply(
            good(request), delay_seconds=600 * (bool(hanging) and document_of(request) == "3")
        )

    with ScriptedModel(answer) as model, pytest.MonkeyPatch.context() as patch:
        patch.setenv("REDRAFT_MAX_IN_FLIGHT", "1")
        with subprocess.Popen(
            [sys.executable, "-m", "redraft", "eval", app, "rows.jsonl"]
        ) as killed:
            until(lambda: len(model.requests) == 4)
            killed.kill()
        hanging.clear()
        report = json.loads(redraft("eval", app, "rows.jsonl", "--json").stdout)
        assert "".join(map(document_of, model.requests)) == "0123345"
        assert (report["correct"], report["tokens"]) == (6, model.tokens)
        changed = write_app(tmp_path, "a", 'app = Agent(NAME, Item, instructions="New.")')
        redraft("eval", changed, "rows.jsonl")
        redraft("eval", app, "rows.jsonl", "--fresh")
    assert len(model.requests) == 7 + 6 + 6


class Typed(BaseModel):
    total: Decimal
    count: int
    day: date
    text: str
    paid: bool
    tags: list[Decimal]


@pytest.mark.parametrize(
    ("field", "value", "label", "order", "same"),
    [
        ("total", "9", "RM 9.00", None, True),
        ("total", "1280.5", "1.280,50", None, True),
        ("total", "1280", "1.280", None, False),
        ("total", "9.01", 9, None, False),
        ("count", 4, "4", None, True),
        ("count", 4, "14", None, False),
        ("day", "2018-06-18", "18 JUN 2018", None, True),
        ("day", "2018-06-01", "2018-01-06", None, False),
        ("day", "2018-06-01", "6/1/18", None, True),
        ("day", "2018-06-01", "6/1/18", "day-first", False),
        ("day", "2018-06-01", "6/1/18", "month-first", True),
        ("text", "Café  Ltd.", "CAFÉ LTD", None, True),
        ("text", "Acme", "Acme Ltd", None, False),
        ("text", "1.1", "1.10", None, False),
        ("text", "ab@x.example", "a.b@x.example", None, False),
        ("text", "x", None, None, False),
        ("text", None, None, None, True),
        ("paid", False, "No", None, True),
        ("tags", ["1.0", "2"], [1, "2.00"], None, True),
        ("tags", ["1", "2"], [1], None, False),
    ],
)
def test_labels_are_compared_by_the_fields_type(field, value, label, order, same):
    assert agrees_at({field: value}, field, label, Output(Typed).shape, order) == same


def test_intervals():
    assert intervals.share(8, 10) == pytest.approx((0.4902, 0.9433), abs=1e-4)
    assert intervals.share(0, 20) == pytest.approx((0, 0.1611), abs=1e-4)
    assert intervals.cost_per_success([(100, True)] * 5) == (100, 100)
    assert intervals.cost_per_success([(100, True), (100, False)] * 50) == pytest.approx(
        (164, 244), abs=1
    )
    assert intervals.cost_per_success([(100, False)] * 5) is None


def test_eval_books_nothing_that_a_person_would_see_first_and_can_measure_a_step_alone(tmp_path):
    source = """
        book = Step("book", lambda context: open("booked", "w").close())
        read = Agent("read", Item, review=Review(max_error=0.05))
        app = App(Workflow(NAME, read, book, result=lambda context: context.results["read"]))
    """
    (tmp_path / "rows.jsonl").write_text('{"text": "a", "expected": {"text": "a"}}\n')
    app = write_app(tmp_path, "flow", source)
    with ScriptedModel(good):
        whole = redraft("eval", app, "rows.jsonl", "--json")
        shown = redraft("eval", app, "rows.jsonl")
        alone = redraft("eval", app, "rows.jsonl", "--json", "--agent", "read", "--against", app)
    assert "These steps of flow will be run: book" in whole.stderr
    assert (json.loads(whole.stdout)["reviewed"], shown.returncode) == (1, 0)
    assert (json.loads(alone.stdout)["correct"], "will be run" in alone.stderr) == (1, False)
    assert not (tmp_path / "booked").exists()


def test_a_label_that_cannot_be_of_its_fields_type_is_named_and_left_out(tmp_path):
    source = """
        import datetime
        class Dated(Item):
            day: datetime.date
        app = App(Agent(NAME, Dated))
    """
    rows = "text,expected.text,expected.count,expected.day\na,a,#N/A,45123\nb,b,1,16 July 2023\n"
    (tmp_path / "rows.csv").write_text(rows)
    with ScriptedModel(lambda request: good(request) | {"day": "2023-07-16"}):
        result = redraft("eval", write_app(tmp_path, "a", source), "rows.csv", "--json")
    assert json.loads(result.stdout)["correct"] == 2
    assert "rows.csv:2: the label '#N/A' cannot be a value of count" in result.stderr
    assert result.stderr.count("cannot be a value") == 2
