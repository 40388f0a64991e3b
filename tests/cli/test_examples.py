import json
import re

import pytest

import services
from cluster import ROOT, document_of, lines, redraft
from redraft.testing import ScriptedModel

EXAMPLES = ROOT / "examples"


def hire(request):
    found = re.match(r"(.+) joins (\w+) with clearance level (\d): (.+)\.", document_of(request))
    return dict(
        zip(("name", "department", "clearance_level", "email"), found.groups(), strict=True)
    )


@pytest.mark.usefixtures("reasoning")
def test_the_hiring_workflow_ends_alike_by_run_and_on_topics(broker, tmp_path, monkeypatch):
    app = broker.app((EXAMPLES / "hiring.py").read_text().replace('"hiring"', "NAME"))
    rows = EXAMPLES / "hiring.jsonl"
    with ScriptedModel(hire):
        monkeypatch.setenv("HIRING_FOLDER", "ran")
        ran = redraft("run", app, rows)
        monkeypatch.setenv("HIRING_FOLDER", "served")
        broker.worker(app)
        broker.run("publish", broker.name, rows)
        tailed = broker.run("tail", broker.name, "-n", 3)
    ends, same = ({each["id"]: each for each in lines(result.stdout)} for result in (ran, tailed))
    assert ends == same
    assert ends["hiring-ines"]["record"]["courses"] == 3
    assert "handbook" in ends["hiring-tomasz"]["record"]
    assert "laptop: LookupError" in ends["hiring-amara"]["error"]
    assert "2 first-try, 0 corrected, 0 fallback, 1 dead" in tailed.stderr
    for folder in ("ran", "served"):
        kept = sorted(path.read_text()[0] for path in (tmp_path / folder).iterdir())
        assert kept == ["i"] * 7 + ["t"] * 5


@pytest.mark.parametrize(
    ("example", "wrong", "right", "feedback"),
    [
        (
            "text_to_sql",
            {"sql": "SELECT nam FROM member"},
            {"sql": "SELECT name FROM member"},
            "no such column",
        ),
        (
            "write_code",
            {"code": "def initials(name): return name[:3]"},
            {"code": "def initials(name): return ''.join(w[0] for w in name.upper().split())"},
            "AKL",
        ),
    ],
)
@pytest.mark.usefixtures("reasoning")
def test_an_example_corrects_by_its_checks_own_words(example, wrong, right, feedback):
    if example == "write_code":
        services.program("bwrap")
    row = (EXAMPLES / f"{example}.jsonl").read_text().splitlines()[0]
    with ScriptedModel(wrong, right) as model:
        result = redraft("run", EXAMPLES / f"{example}.py", "-", "--whole-row", input=row)
    assert json.loads(result.stdout).items() >= {"record": right, "attempts": 2}.items()
    assert feedback in model.requests[1]["messages"][-1]["content"]


@pytest.mark.usefixtures("reasoning")
@pytest.mark.parametrize("example", ["trips", "onboarding", "receipts", "invoices"])
def test_an_example_works_as_shipped_on_a_model_that_reasons(example):
    row = lines((EXAMPLES / f"{example}.jsonl").read_text())[0]
    given = EXAMPLES / row["file"] if "file" in row else "-"
    with ScriptedModel(row["expected"]):
        result = redraft("run", EXAMPLES / f"{example}.py", given, input=json.dumps(row))
    assert json.loads(result.stdout).items() >= {"status": "validated", "attempts": 1}.items()
