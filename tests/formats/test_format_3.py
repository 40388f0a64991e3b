"""A whole deployment that was stopped in mid-work: an archive, a backfill, an inbox and reviews."""

import json
import re

import redis as redis_client

from cluster import ENDS, ROOT, document_of, is_correction, lines
from formats.deployment import ACCOUNT, FOLDER, names, restore, right
from redraft.archive import tables
from redraft.budget.vault import SharedVault
from redraft.engine.accounts import Accounts
from redraft.screen.asked import Sync
from redraft.screen.tabs import Tabs
from simulation import operators

PAGES = ROOT / "docs/reference/topics.md", ROOT / "docs/internals/formats.md"
MESSAGES = [
    each for n in "123" for each in lines((FOLDER.parent / n / "messages.jsonl").read_text())
]


def test_all_work_goes_on_from_where_it_was(world):
    restore(world)
    world.model.answers(right)
    world.worker(names()["app"])
    world.sleep(120)
    ends = world.read(*(f"{agent}.{kind}" for agent in ("app", "items", "keyed") for kind in ENDS))
    assert sorted((each.id, each.kind, each.json["text"]) for each in ends) == [
        ("bundle#2", "validated", "masked"),
        ("bundle#3", "validated", "late"),
        ("new", "validated", "new"),
        ("ordered", "validated", "ordered"),
        ("paid", "validated", "paid"),
        ("sent", "validated", "sent"),
        ("slow", "validated", "slow"),
    ]
    asked = sorted(filter(None, map(document_of, world.model.requests)))
    assert asked == ["late", "masked [PRIVATE_1]", "new", "ordered", "slow"]
    assert [is_correction(x) for x in world.model.requests if document_of(x) == "ordered"] == [True]
    [story] = world.run(operators.explained(world, "paid"))
    assert len(story["attempts"]) == 1
    assert world.run(operators.backfill(world, names()["app"](), fields=("size",)))[0] == 0
    assert [json.loads(each)[0] for each in world.store.files.values()] == ["waiting"]


def test_a_screen_offers_only_what_no_decision_is_on_its_way_for(world):
    async def offered(tab):
        async with operators.desk_for(world, names()["app"](), is_screen=True) as desk:
            said = await Tabs([desk]).sync(Sync(tab=tab, sent=[], wants_more=True), "bo")
            return said["document"] and said["document"]["id"]

    restore(world)
    world.sleep(120)
    assert [world.run(offered(tab)) for tab in "ab"] == ["waiting", None]


def test_the_copies_of_commits_stand_in_for_offsets_that_expired(world):
    restore(world)
    world.cluster.group("app").commits.clear()
    world.model.answers(right)
    world.worker(names()["app"])
    world.sleep(120)
    assert sorted(each.id for each in world.read(*ENDS)) == ["new", "paid", "sent", "slow"]


async def test_redis_keeps_an_account_of_errors_and_its_draws(redis):
    (state, saved), (draws, drawn), (order, cases) = json.loads(
        (FOLDER / "redis.json").read_text()
    ).items()
    with redis_client.Redis.from_url(redis.url) as client:
        client.set(state, saved)
        client.hset(draws, mapping={bytes.fromhex(case): each for case, each in drawn.items()})
        client.rpush(order, *map(bytes.fromhex, cases))
    accounts = Accounts(vault := SharedVault(redis.url, "app"))
    again = [await accounts.draw(ACCOUNT, case, 1, False, None) for case in "abc"]
    await accounts.refresh(ACCOUNT, None)
    await vault.close()
    assert [list(each[:2]) for each in again] == [json.loads(drawn[x])[:2] for x in cases]
    assert accounts.totals[ACCOUNT].out == json.loads(saved)["totals"]["out"] > 0


def test_each_topic_and_header_in_the_docs_has_a_fixture():
    docs = "".join(each.read_text() for each in PAGES)
    kinds = {each["topic"].rpartition(".")[2] for each in MESSAGES} - {"raw"}
    assert set(re.findall(r"`NAME\.([\w-]+)`", docs)) == kinds
    stored = {name for each in MESSAGES for name in each["headers"] if name.startswith("redraft-")}
    listed = set(re.findall(r"`(redraft-[\w-]+)`", docs))
    assert {re.sub(r"(?<=header-).*", "NAME", name) for name in stored} == listed


def test_each_table_has_a_row_in_a_fixture():
    dumps = (FOLDER / "archive.sql", FOLDER.parent / "archive-1/sqlite.sql")
    filled = re.findall(r'INSERT INTO "(\w+)"', "".join(each.read_text() for each in dumps))
    assert set(filled) == set(tables.metadata.tables)
