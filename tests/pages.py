"""Follows a page of the manual as a user would, on a test's own services and topics."""

import contextlib
import datetime
import json
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from typing import NamedTuple

import pytest

import services
from cluster import ROOT, Worker, document_of, environment, is_correction, lines, redraft

DOCS, EXAMPLES = ROOT / "docs", ROOT / "examples"
_PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
_EXTRAS = _PROJECT["optional-dependencies"]


class Block(NamedTuple):
    kind: str
    text: str
    # The file that the page says to save it as.
    file: str = ""


def blocks_of(page):
    pattern = r"(?:[Ss]ave this as `([\w.]+)`:\n\n)?```(\w+)\n(.*?)\n```"
    found = re.findall(pattern, (DOCS / page).read_text(), re.S)
    return [Block(kind, text, file) for file, kind, text in found]


class User(contextlib.ExitStack):
    """`names` has the test's own name for each agent and topic, and its value for each variable."""

    def __init__(self, monkeypatch, model, cluster=None, database=None, **names):
        super().__init__()
        self.printed, self.logs = [], []
        self._monkeypatch, self._model, self._cluster = monkeypatch, model, cluster
        self._database, self._names, self._worker = database, names, None
        shutil.copytree(EXAMPLES, "examples", dirs_exist_ok=True)
        for each in Path("examples").glob("*.py"):
            each.write_text(self._renamed(each.read_text()))

    def do(self, *blocks):
        for kind, text, file in blocks:
            if file:
                Path(file).write_text(self._renamed(text) + "\n")
            elif kind == "sh":
                for line in (rest := iter(text.replace("\\\n", "").splitlines())):
                    words = shlex.split(line, comments=True)
                    self._command([self._names.get(each, each) for each in words], rest)
            elif kind == "sql":
                self._show_rows(self._database(text))
            elif kind == "python":
                _assert_is_from_an_example(text)
            else:
                self._assert_was_shown(kind, text)

    def _command(self, words, rest):
        match words:
            case [] | ["python3", "-m", "venv", *_]:
                pass  # `make bench-install` installs for real.
            case ["pip", "install", *wanted]:
                for each in (x for x in wanted if x not in ("-c", "constraints.txt")):
                    extras = re.fullmatch(r"\.\[(.*)\]", each)
                    assert (
                        {*extras[1].split(",")} <= {*_EXTRAS} if extras else each in _EXTRAS["dev"]
                    )
            case ["export", given]:
                name, _, value = given.partition("=")
                self._monkeypatch.setenv(name, self._names.get(name, value))
            case ["psql", _, "-c", sql]:
                self._show_rows(self._database(sql))
            case ["kafka-topics.sh", *_, topic, "--config", config]:
                self._cluster.create(topic, config=dict([config.split("=")]))
            case ["kafka-console-producer.sh", _, _, "--topic", topic, *_]:
                for header, key, value in (x.split("|") for x in iter(rest.__next__, "END")):
                    fields = {"key": key, "headers": dict([header.split(":")])}
                    self._cluster.send(None if value == "DELETED" else value, kind=topic, **fields)
            case ["redraft", "worker", app, "--embedded", "&"]:
                worker = Worker(app, Path(), {}, ["--embedded"])
                self.callback(worker.kill)
                self._names["REDRAFT_BROKER"] = lines(worker.ready().log)[0]["broker"]
            case ["redraft", "worker", app, "&"]:
                assert not self._worker or self._worker.stop() == 0
                self._worker = self._cluster.worker(app)
            case ["redraft", "review", "serve", app, "&"]:
                assert self._cluster.screen(app).process.poll() is None
            case ["redraft", *words]:
                self._asked = len(self._model.requests)
                self._note((self._cluster.run if self._cluster else redraft)(*words))
                if self._cluster and words[:2] == ["publish", self._cluster.name]:
                    self._cluster.drained()  # A person takes a moment to type the next command.
            case ["uvicorn", app, "&"]:
                self._port = port = services.free_port()
                self._start("-m", "uvicorn", app, "--port", str(port))
                services.until(lambda: services.is_listening(port))
            case ["curl", *words, url]:
                url = url.replace("localhost:8000", f"127.0.0.1:{self._port}")
                self._run(services.program("curl"), "--noproxy", "*", *words, url)
            case ["python", *words] if "worker" in words:
                self._start(*words)
            case ["python", *words]:
                self._run(sys.executable, *words)
            case _:
                pytest.fail(f"the test cannot follow {words}")

    def _renamed(self, text):
        for old, new in self._names.items():
            text = text if old.isupper() else re.sub(rf'"{old}(?=[".-])', f'"{new}', text)
        return text

    def _environment(self):
        return environment(self._cluster.settings if self._cluster else {})

    def _run(self, *words):
        self._note(subprocess.run(words, env=self._environment(), capture_output=True, text=True))

    def _start(self, *words):
        self.logs.append(log := Path(f"{len(self.logs)}.log"))
        with log.open("w") as file:
            options = {"env": self._environment(), "stdout": file, "stderr": file}
            self.callback(
                self.enter_context(subprocess.Popen([sys.executable, *words], **options)).kill
            )

    def _note(self, done):
        assert done.returncode == 0, (done.args, done.stdout, done.stderr)
        self.printed.append(done.stdout)

    def _show_rows(self, rows):
        self.printed.append("\n".join(" | ".join(map(str, row)) for row in rows))

    def _assert_was_shown(self, kind, text):
        """By the last command. JSON may be part of a line, and a text its first request."""
        if kind == "json":
            found = [
                x for line in lines(self.printed[-1]) for x in (line, line.get("record") or {})
            ]
            assert any(json.loads(text).items() <= each.items() for each in found), found
        elif text.startswith("[system]"):
            sent = (
                f"[{x['role']}]\n{x['content']}"
                for x in self._model.requests[self._asked]["messages"]
            )
            assert (shown := "\n".join(sent)) == text, shown
        else:
            assert " ".join(text.split()) in " ".join(self.printed[-1].split())


def _assert_is_from_an_example(code):
    """Blank lines and comments aside."""

    def bare(text):
        return re.sub(r"\n\s*(#.*\n\s*)*", "\n", text)

    assert any(bare(code) in bare(each.read_text()) for each in EXAMPLES.glob("*.py")), code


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
