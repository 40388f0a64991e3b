import json
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from cluster import ROOT, document_of, good, is_correction, lines, redraft, write_app
from redraft.cli.loading import load_app
from redraft.settings import Settings, variable
from redraft.testing import Reply, ScriptedModel
from services import free_port

ROWS = '{"id":"a","text":"clean"}\n{"id":"b","text":"mend"}\noops\n{"id":"c","text":"never"}\n'


def mixed(request):
    document = document_of(request)
    return good(request) | {
        "count": int(document == "clean" or (document == "mend" and is_correction(request)))
    }


def by_id(text):
    return sorted(lines(text), key=lambda line: line["id"])


def test_run_and_the_topics_give_the_same_lines_and_summary(broker):
    Path("rows.jsonl").write_text(ROWS)
    app = broker.app()
    with ScriptedModel(mixed) as model:
        ran = redraft("run", app, "rows.jsonl")
        tokens = model.tokens
        published = broker.run("publish", broker.name, "rows.jsonl")
        broker.worker(app)
        tailed = broker.run("tail", broker.name, "--count", 3)
    assert [(each["status"], each["attempts"], each["reason"]) for each in by_id(ran.stdout)] == [
        ("validated", 1, None),
        ("validated", 2, None),
        ("dead-letter", 3, "repeated_answer"),
    ]
    assert (
        by_id(tailed.stdout)
        == by_id(ran.stdout)
        == by_id(broker.run("tail", broker.name, "--no-follow").stdout)
    )
    summary = f"3 documents: 1 first-try, 1 corrected, 0 fallback, 1 dead; {tokens:,} tokens"
    assert summary in ran.stderr
    assert summary in tailed.stderr
    for result in (ran, published):
        assert result.returncode == 1
        assert "rows.jsonl:3: not JSON" in result.stderr


def test_an_env_file_as_notepad_saves_it(tmp_path, monkeypatch):
    with ScriptedModel(good) as model:
        text = f"\ufeffopenai_base_url = {model.base_url}\r\n\r\n"
        text += 'export OPENAI_API_KEY="k"\r\nRedraft_Model=mine # note\r\nOTHER=1'
        Path(".env").write_text(text)
        for name in ("OPENAI_BASE_URL", "OPENAI_API_KEY", "REDRAFT_MODEL"):
            monkeypatch.delenv(name)
        result = redraft("run", write_app(tmp_path, "a").stem, "-", input='{"text":"x"}')
    assert (result.returncode, model.requests[0]["model"]) == (0, "mine")


@pytest.mark.parametrize(
    ("arguments", "environment", "said"),
    [
        ("run APP in.txt", {"OPENAI_API_KEY": ""}, "OPENAI_API_KEY is not set"),
        ("worker APP", {"REDRAFT_MODEL": ""}, "set REDRAFT_MODEL"),
        ("run APP in.txt", {}, "check OPENAI_API_KEY"),
        ("run APP in.txt", {"REDRAFT_PARTITIONS": "many"}, "REDRAFT_PARTITIONS"),
        ("run APP in.txt", {"OPENAI_BASE_URL": "localhost:1"}, "OPENAI_BASE_URL: must be a URL"),
        (
            "run APP in.txt",
            {"REDRAFT_TOKENS_PER_MIN": "5"},
            "did you mean REDRAFT_TOKENS_PER_MINUTE",
        ),
        ("run APP in.txt", {"REDRAFT_FAILOVER": '[{"api_key": "scripted-key"}]'}, "0.base_url"),
        ("run APP in.txt", {"REDRAFT_BASE_URL": "http://a"}, "did you mean OPENAI_BASE_URL"),
        ("run APP in.txt", {"REDRAFT_TPM": "5"}, "the limits are REDRAFT_TOKENS_PER_MINUTE"),
        ("run APP in.txt", {"REDRAFT_TOKEN_BUDGET": "5"}, "is not a setting"),
        ("run APP in.txt", {"REDRAFT_FAILOVER": "scripted-key"}, "JSON list"),
        ("run APP in.txt", {"REDRAFT_MAX_IN_FLIGHT": str(2**40)}, "ulimit -n"),
        ("run APP in.txt --agent b", {}, "--agent: a"),
        ("run APP:other in.txt", {}, "py:app"),
        ("run missing.py in.txt", {}, "no file missing.py"),
        ("run missing in.txt", {}, "No module named 'missing'"),
        ("run syntax.py in.txt", {}, "syntax.py, line 2"),
        ("worker raises.py", {}, "max_retries must be"),
        ("worker APP", {"REDRAFT_TOKENS_PER_DAY": "5"}, "needs REDRAFT_REDIS_URL"),
        *(
            (command, {}, "set REDRAFT_BROKER")
            for command in ("worker APP", "publish a in.txt", "tail a", "status a")
        ),
    ],
)
def test_what_cannot_work_gives_one_line_with_the_fix(arguments, environment, said, tmp_path):
    Path("in.txt").write_text("x")
    Path("syntax.py").write_text("\nx = (")
    write_app(tmp_path, "a", "Agent(NAME, Item, max_retries=-1)").rename("raises.py")
    arguments = arguments.replace("APP", write_app(tmp_path, "a").name)
    with ScriptedModel(Reply("scripted-key", status=401)), pytest.MonkeyPatch.context() as patch:
        for name, value in environment.items():
            patch.setenv(name, value)
        result = redraft(*arguments.split(), broker=f"127.0.0.1:{free_port()}", http_port=0)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1), (
        result.stderr
    )
    assert said in result.stderr
    assert "scripted-key" not in result.stderr


def test_kubernetes_service_variables_are_no_settings(monkeypatch):
    for name in ("PORT", "SERVICE_HOST", "BUDGET_SERVICE_HOST", "BUDGET_PORT_6379_TCP"):
        monkeypatch.setenv(f"REDRAFT_{name}", "tcp://10.0.0.1:6379")
    assert Settings.load().http_port == 6066


def test_an_agent_that_is_named_alone_keeps_its_apps_group(tmp_path):
    source = 'one = Agent("one", Item)\napp = App(Agent("two", Item), one, name="prod")'
    assert load_app(f"{write_app(tmp_path, 'a', source)}:one", Settings.load()).name == "prod"


def test_a_port_in_use_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken, ScriptedModel(good):
        result = redraft("worker", write_app(tmp_path, "a"), http_port=taken.getsockname()[1])
    assert (result.returncode, "REDRAFT_HTTP_PORT" in result.stderr) == (1, True)


def test_the_app_in_the_readme_corrects_a_record():
    Path("trips.py").write_text(
        re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.S)[1]
    )
    Path("note.txt").write_text("Lisbon please, out on 4 May 2027 and back on 11 May 2027.")
    trip = {"destination": "Lisbon", "departure_date": "2027-05-04", "return_date": "2027-05-11"}
    with ScriptedModel(trip | {"destination": "Porto"}, trip | {"return_date": "2027-05-01"}, trip):
        line = json.loads(redraft("run", "trips.py", "note.txt").stdout)
    assert (line["status"], line["record"], line["attempts"]) == ("validated", trip, 3)


def test_the_demo_uses_the_model_that_is_set_and_invents_no_email():
    invented = {
        "name": "Amara Okafor",
        "email": "amara@northwind.example",
        "department": "Research",
        "clearance_level": 4,
    }
    with ScriptedModel(lambda request: invented if "Amara" in str(request) else {"escalate": "no"}):
        result = redraft("demo", http_port=0)
    assert result.returncode == 0, result.stderr
    assert 'feedback: email = "amara@northwind.example": is not in the document' in result.stdout
    assert "Live page: http://127.0.0.1:" in result.stdout
    assert "0 first-try, 0 corrected, 4 fallback, 6 dead, 4 reviewed" in result.stdout
    first, later = result.stdout.split("bookshop-november")
    assert ("read with no call" in first, later.count("read with no call")) == (False, 2)
    assert 'most alike labelled document: {"company":"PAGE & QUILL BOOKSHOP"' in result.stdout
    assert "fernhill.pdf\n  | Fernhill Timber Ltd" in result.stdout


def test_the_demo_says_when_a_validated_record_is_wrong():
    trip = {"destination": "Toronto", "departure_date": "2027-10-18", "return_date": "2027-10-18"}
    with ScriptedModel(lambda request: trip if "Toronto" in str(request) else {"escalate": "no"}):
        result = redraft("demo", http_port=0)
    assert "That record passed every check, and is wrong." in result.stdout


def test_the_demo_stops_on_a_bad_key():
    with ScriptedModel(Reply(status=401)):
        result = redraft("demo", http_port=0)
    assert (result.returncode, "OPENAI_API_KEY" in result.stderr) == (1, True)


def test_every_setting_is_in_the_docs():
    documented = set(
        re.findall(
            r"`((?:REDRAFT|OPENAI|ANTHROPIC)_\w+)`",
            (ROOT / "docs/reference/settings.md").read_text(),
        )
    )
    of_the_sdk = {"OPENAI_CUSTOM_HEADERS", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"}
    of_the_sdk.add("ANTHROPIC_CUSTOM_HEADERS")
    assert documented == set(map(variable, Settings.model_fields)) | of_the_sdk


def test_an_app_file_may_be_named_like_a_standard_module(tmp_path):
    Path("sub").mkdir()
    write_app(tmp_path, "a").rename("sub/calendar.py")
    with ScriptedModel(good):
        assert redraft("run", "sub/calendar.py", "-", input='{"text":"x"}').returncode == 0


def test_the_list_of_commands_imports_nothing_slow():
    command = [sys.executable, "-X", "importtime", "-m", "redraft", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "dead-letters" in done.stdout
    assert re.findall(r"\| +(openai|aiokafka|aiohttp|faust|rich|numpy)$", done.stderr, re.M) == []
