"""An inbox among workers: kills between its pieces, and all that follows a piece to its parent."""

import asyncio
import json
from collections import Counter
from unittest.mock import AsyncMock

import pytest

from cluster import document_of, good
from redraft import Agent, App, Grounded, Inbox, Split, Violation
from redraft.correction.inbox import InboxPlan
from redraft.correction.plan import Plan
from redraft.store import WORK
from redraft.topics import creating, dead_letters
from redraft.worker.resending import Resending
from redraft.worker.work import Work
from redraft.worker.writer import Writer
from simulation.operators import erase, explained
from simulation.world import Item

PAGES = "one\ftwo\fthree\fadvert"
ENDS = ("items.validated", "items.dead-letter")


def app(*checks, **options):
    def make():
        items = Agent("items", Item, checks=[Grounded("text"), *checks], evidence=True, **options)
        return App(Inbox("app", {"item": items, "junk": None}), items)

    return make


@pytest.fixture(autouse=True)
def _fickle(world):
    """It chooses other boundaries each time that it is asked about one bundle."""
    asked = Counter()

    def answer(request):
        if not (text := document_of(request) or "").startswith("=== Page"):
            return good(request) | {"text": (text or "OK").split()[-1]}
        asked[text] += 1
        items = [[1], [2, 3]] if asked[text] % 2 else [[1, 2], [3]]
        found = [{"kind": "item", "pages": each} for each in items]
        return {"documents": [*found, {"kind": "junk", "pages": [4]}]}

    world.model.answers(answer)


def send(world, id="m", text=PAGES, **headers):
    world.send(text, key=f"key-{id}", headers={"redraft-id": id} | headers)


def pieces(world, count):
    world.until(lambda: len(world.read(*ENDS)) >= count)
    world.sleep(30)
    return sorted(world.read(*ENDS), key=lambda each: each.id)


def pages_of(end):
    return json.loads(end.headers["redraft-evidence"])["text"]["page"]


def send_every_piece_again(monkeypatch):
    """As an inbox does to a topic that has older messages."""
    monkeypatch.setattr(Resending, "taken", AsyncMock(return_value=set()))


def die_after(world, monkeypatch, count):
    write = Writer.write

    async def dying(self, message, fence):
        await write(self, message, fence)
        if message.topic == "items.input" and len(world.read("items.input")) == count:
            await world.crash()

    monkeypatch.setattr(Writer, "write", dying)


def ended_after_a_kill(world, monkeypatch, count):
    send_every_piece_again(monkeypatch)
    die_after(world, monkeypatch, count)
    send(world)
    assert world.supervise(app(), lambda: world.read("validated")) == 1
    return [(each.id, each.json["text"], pages_of(each)) for each in pieces(world, 2)]


WANTED = [("m#1", "one", 1), ("m#2", "three", 3)]


@pytest.mark.parametrize("has_archive", [False, True])
@pytest.mark.parametrize("count", [1, 2])
def test_a_kill_between_pieces_ends_each_once(world, monkeypatch, count, has_archive):
    if has_archive:
        world.use_archive()
    assert ended_after_a_kill(world, monkeypatch, count) == WANTED
    sortings = [x for x in world.model.asked if "=== Page" in (document_of(x.request) or "")]
    assert (len(world.read("items.input")), len(sortings)) == (count + 2, 1)
    *_, last = world.read("items.input", "validated")
    assert [each["pages"] for each in last.json["documents"]] == [[1], [2, 3], [4]]


@pytest.mark.parametrize("total", [3, 4, 5])
def test_copies_meet_though_partitions_are_added_between_them(world, monkeypatch, total):
    send_every_piece_again(monkeypatch)
    die_after(world, monkeypatch, 2)
    send(world)
    node = world.start(app())
    world.until(lambda: not node.is_alive)
    world.add_partitions("items.input", total)
    world.start(app())
    assert [each.id for each in pieces(world, 2)] == ["m#1", "m#2"]
    assert len(world.read("items.input")) == 4


def test_no_outputs_are_searched_while_the_input_has_the_first_copies(world, monkeypatch):
    die_after(world, monkeypatch, 3)
    monkeypatch.setattr(Resending, "_with_outputs", searched := AsyncMock(return_value=set()))
    world.send("older", kind="items.input", headers={"redraft-id": "a"})
    send(world)
    assert world.supervise(app(), lambda: world.read("validated")) == 1
    assert [each.id for each in pieces(world, 3)] == ["a", "m#1", "m#2"]
    assert (len(world.read("items.input")), searched.called) == (5, False)


@pytest.mark.parametrize("has_ended", [True, False])
def test_a_piece_ends_once_though_its_input_is_made_anew_before_it_is_sent_again(
    world, monkeypatch, has_ended
):
    write = Writer.write

    async def dying(self, message, fence):
        await write(self, message, fence)
        if message.topic == "items.input" and len(world.workers) == 1:
            if has_ended:
                await asyncio.sleep(1)
            await world.crash()

    monkeypatch.setattr(Writer, "write", dying)
    send(world)
    node = world.start(app())
    world.until(lambda: not node.is_alive)
    assert len(world.read(*ENDS)) == has_ended
    world.delete("items.input")
    world.start(app())
    assert [(x.id, x.json["text"], pages_of(x)) for x in pieces(world, 2)] == WANTED
    # Otherwise the crash cut the first piece's call off.
    assert len(world.model.asked) == (3 if has_ended else 4)


@pytest.mark.parametrize(
    ("owner", "name", "broken"),
    [(InboxPlan, "leave", Plan.leave), (Work, "is_copied_piece", lambda self, message: False)],
)
def test_it_takes_both_the_saved_boundaries_and_the_dropped_copies(
    world, monkeypatch, owner, name, broken
):
    monkeypatch.setattr(owner, name, broken)
    ends = ended_after_a_kill(world, monkeypatch, 1)
    texts = {each.value for each in world.read("items.input")}
    assert ends != WANTED or texts != {b"one", b"two\n\nthree"}


def test_a_piece_has_its_parents_key_and_headers_and_its_tenants_cap(world):
    limits = {"poor": {"requests_per_minute": 2}}
    world.worker(app(), redis=True, tenant_header="tenant", tenant_limits=limits)
    send(world, tenant="poor", **{"content-type": "text/plain"})
    first, _ = pieces(world, 2)
    own = {k: v for k, v in first.headers.items() if k in ("tenant", "redraft-parent")}
    assert (first.key, own) == (b"key-m", {"tenant": b"poor", "redraft-parent": b"m"})
    times = [each.began_at for each in world.model.asked]
    assert times[2] - times[0] > 59


def test_a_piece_is_not_read_again(world):
    world.worker(app())
    send(world, text="one\f%PDF-1.4 two\fthree\fadvert")
    assert [each.kind for each in pieces(world, 2)] == ["validated"] * 2


def test_a_replayed_piece_keeps_its_parent_and_its_pages(world):
    refused = ["three"]
    check = lambda item, document: Violation("", "no") if item.text in refused else None  # noqa: E731
    world.worker(app(check, max_retries=0))
    send(world)
    assert [each.kind for each in pieces(world, 2)] == ["validated", "dead-letter"]
    refused.clear()

    async def replay():
        counts = await creating.ensure(broker := world.broker(), [])
        async with broker.producer() as producer:
            async for message, letter in dead_letters.letters(broker, "items", counts, None):
                value = await dead_letters.document(broker, counts, message, letter)
                await dead_letters.replay(producer, "items", message, letter, value)

    world.run(replay())
    *_, again = pieces(world, 3)
    assert (again.id, again.headers["redraft-parent"], pages_of(again)) == ("m#2", b"m", 3)


def test_a_large_piece_goes_through_the_store(world):
    world.worker(app(split=Split(600_000)), document_store="s3://simulated/store")
    send(world, text=f"one\f{'word ' * 100_000}\fthree\fadvert")
    assert [(each.json["text"], pages_of(each)) for each in pieces(world, 2)][1] == ("three", 3)
    assert world.read("items.input")[1].value == b""
    assert not [name for name in world.store.files if name.startswith(WORK)]


@pytest.fixture
def archived(world):
    world.use_archive()
    world.worker(app())
    send(world)
    send(world, "n", "uno\fdos\ftres\fanuncio")
    pieces(world, 4)


@pytest.mark.usefixtures("archived")
def test_explain_leads_from_a_parent_to_its_pieces_and_back(world):
    [whole], [piece] = world.run(explained(world, "m")), world.run(explained(world, "m#2", "items"))
    assert [tuple(each.values()) for each in whole["pieces"]] == [
        ("m#1", "items", "validated"),
        ("m#2", "items", "validated"),
        ("m#3", None, None),
    ]
    assert (piece["parent"], whole["parent"]) == ({"agent": "app", "id": "m"}, None)


@pytest.mark.usefixtures("archived")
@pytest.mark.parametrize(
    ("wanted", "left"),
    [
        ({"ids": ["m"]}, []),
        ({"key": b"key-m"}, []),
        ({"name": "items", "ids": ["m#2"]}, ["m#1"]),
    ],
)
def test_an_erasure_follows_a_parent_to_its_pieces_and_back(world, wanted, left):
    receipt = world.run(erase(world, **wanted))
    ids = sorted(id for (id,) in world.archive.rows("select id from redraft_documents"))
    assert (ids, receipt.failures) == ([*left, "n", "n#1", "n#2"], [])
    assert "three" not in world.archive.dump
    assert "\n".join(receipt.in_words()).count("Erased ") == 2


def test_pieces_that_wait_are_erased_with_their_parent_and_later_ones_are_not(world):
    world.use_archive()
    limits = {"*": {"requests_per_minute": 1}}
    world.worker(app(), redis=True, tenant_header="tenant", tenant_limits=limits)
    send(world)
    world.ends(1)
    world.run(erase(world, ids=["m"]))
    assert [each.json["reason"] for each in pieces(world, 2)] == ["erased"] * 2
    send(world, text="uno\fdos\ftres\fanuncio")
    world.sleep(200)
    assert len(world.read("items.validated")) == 2
