"""Each block of the tutorial and the guides is run."""

import contextlib
import re
import sqlite3
from pathlib import Path

import pytest

from cluster import document_of, lines
from pages import DOCS, EXAMPLES, User, blocks_of, sorted_and_read
from redraft.testing import ScriptedModel

LABELS = [row["expected"] for row in lines((EXAMPLES / "invoices.jsonl").read_text())]
PRELUDE, *RECIPES = blocks_of("guides/failures.md")
# `tests/cli/test_changing.py` follows the first, which needs a deployment with a past.
PAGES = sorted({x.name for x in DOCS.glob("guides/*.md")} - {"changing.md", "failures.md"})
ON_KAFKA = [x for x in PAGES if "redraft worker" in (DOCS / "guides" / x).read_text()]


def answer(request):
    text, asked = document_of(request) or "", request["messages"][0]["content"]
    if text.startswith("=== Page"):
        return sorted_and_read(request)
    if "- supplier" in asked:
        record = next((each for each in LABELS if each["number"] in text), None)
    else:
        record = sorted_and_read(request)
    if not record:
        return {"escalate": "it is no invoice"}
    return {name: record[name] for name in re.findall(r"^- (\w+)", asked, re.M)}


def follow(page, monkeypatch, cluster=None, **names):
    def query(sql):
        with contextlib.closing(sqlite3.connect("archive.db")) as connection:
            return connection.execute(sql).fetchall()

    monkeypatch.setenv("REDRAFT_PRICES", '{"scripted": {"input": 1, "output": 1}}')
    with ScriptedModel(answer) as model, User(monkeypatch, model, cluster, query, **names) as user:
        user.do(*(each for each in blocks_of("tutorial.md") if each.file == "bills.py"))
        user.do(*blocks_of(page))
    return user


@pytest.mark.usefixtures("reasoning")
def test_the_tutorial(monkeypatch):
    user = follow("tutorial.md", monkeypatch)
    assert [each["status"] for each in lines(user.printed[-1])] == ["validated"] * 2
    assert "Lantern Print Works" in Path("bills.csv").read_text()


@pytest.mark.parametrize("page", [each for each in PAGES if each not in ON_KAFKA])
def test_a_guide(page, monkeypatch):
    printed = "".join(follow(f"guides/{page}", monkeypatch).printed)
    assert printed.count('dead-letter"') == (page == "workflows.md")
    assert printed


@pytest.mark.parametrize("page", ON_KAFKA)
def test_a_guide_on_kafka(page, monkeypatch, kafka, redis):
    names = {"bills": kafka.name, "REDRAFT_BROKER": kafka.address, "REDRAFT_REDIS_URL": redis.url}
    follow(f"guides/{page}", monkeypatch, kafka, **names)
    assert "Fernhill Timber Ltd" in [each.json["supplier"] for each in kafka.read("validated")]


@pytest.mark.parametrize("recipe", RECIPES, ids=range(len(RECIPES)))
def test_a_recipe_does_what_it_asserts(recipe):
    assert "assert " in recipe.text
    exec(f"{PRELUDE.text}\n{recipe.text}", {})
