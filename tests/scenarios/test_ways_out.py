"""Every way of giving up undoes, and keeps what a replay needs."""

import asyncio
import json
import re

import pytest
from pydantic import BaseModel

from cluster import document_of, good
from redraft import Agent, App, Retry, Review, Source, Split, Step
from redraft.correction import history
from redraft.correction.job import Decision
from redraft.engine import parts
from redraft.formats.checkpoint import Checkpoint
from redraft.store import StoreDown, StoreRefused
from redraft.testing import Reply
from simulation.operators import desk_for, replayed
from simulation.world import Item

LONG = "".join(f"row{n} {'words ' * 100}\n" for n in range(900))
REFERENCE = {"content-type": "text/uri-list"}


class Rows(BaseModel):
    rows: list[str]


def rows_of(request):
    return Reply({"rows": re.findall(r"row\d+", document_of(request))}, delay_seconds=1)


def splitting(characters, **options):
    return lambda: App(
        Agent("app", Rows, split=Split(characters, options.pop("merge", None)), **options)
    )


@pytest.fixture
def stored(world):
    """Sends `LONG` by reference."""
    world.settings |= {"document_store": "s3://simulated/store", "max_document_bytes": 10**6}
    world.store.files["long"] = LONG.encode()
    return lambda: world.send(world.store.uri("long"), headers=REFERENCE)


@pytest.fixture
def booking():
    """A step that notes its undo, and one that waits five seconds on `.backoff`."""

    def once(context):
        assert context.attempts

    book = Step("book", lambda _: "booked", undo=lambda c: book.undone.append(c.results["book"]))
    book.undone = []
    return book, Step("wait", once, on_error=lambda context: Retry(after=5))


def test_a_decoder_that_raises_on_a_later_hop_has_the_steps_undone(world, booking):
    def decode(data):
        assert not world.read("backoff"), "the key was rotated"
        return data.decode()

    world.send("a", kind="raw")
    world.worker(world.workflow(*booking, source=Source("app.raw", decode=decode)))
    [end] = world.ends(1)
    assert (end.json["reason"], end.json["undo"]) == ("unreadable", {"book": None})
    assert booking[0].undone == ["booked"]


@pytest.mark.parametrize("what", ["the files are deleted", "a worker has no store"])
def test_a_job_whose_stored_text_is_gone_is_undone_and_can_be_replayed(
    world, stored, booking, what
):
    large = Step("large", lambda context: "x" * 300_000)
    worker = world.worker(app := world.workflow(booking[0], large, booking[1]))
    stored()
    world.until(lambda: world.read("backoff"))
    worker.stop()
    if what == "the files are deleted":
        world.store.files = {"long": LONG.encode()}
    world.worker(app, **{} if "files" in what else {"document_store": None})
    [end] = world.ends(1)
    assert (end.json["reason"], end.json["undo"]) == ("unreadable", {"book": None})
    assert booking[0].undone == ["booked"]
    assert replayed(world) == (world.store.uri("long").encode(), b"text/uri-list")


def test_an_error_of_our_own_keeps_what_is_in_the_store(world, stored, booking, monkeypatch):
    def failing(job, tried, record=history.record):
        assert tried.step.name != "wait"
        record(job, tried)

    monkeypatch.setattr(history, "record", failing)
    world.worker(world.workflow(booking[0], Step("large", lambda _: "x" * 300_000), booking[1]))
    stored()
    [end] = world.ends(1)
    assert (end.json["reason"], end.json["document"] == LONG) == ("worker_crashed", True)
    assert booking[0].undone == ["booked"]


@pytest.mark.parametrize("place", ["fetching its file", "merging its parts"])
def test_a_worker_that_is_killed_for_one_documents_memory_gives_that_up(
    world, stored, monkeypatch, place
):
    async def get(name, most, get=world.store.get):
        return await (world.crash() if name == "long" else get(name, most))

    async def to_thread(function, *arguments, to_thread=asyncio.to_thread):
        return await (
            world.crash() if function is parts.Merged else to_thread(function, *arguments)
        )

    monkeypatch.setattr(
        *(world.store, "get", get) if "file" in place else (asyncio, "to_thread", to_thread)
    )
    world.model.answers(rows_of)
    stored()
    world.send("row1")
    assert world.supervise(splitting(200_000), lambda: len(world.ends(0)) == 2) == 3
    assert sorted(end.json.get("reason", "") for end in world.ends(2)) == ["", "worker_crashed"]
    assert replayed(world) == (world.store.uri("long").encode(), b"text/uri-list")


def test_the_store_is_cleared_though_its_worker_dies_after_the_record(world, stored, monkeypatch):
    async def delete_under(folder, delete_under=world.store.delete_under):
        await (delete_under(folder) if len(world.workers) > 1 else world.crash())

    monkeypatch.setattr(world.store, "delete_under", delete_under)
    world.model.answers(rows_of)
    stored()
    assert (
        world.supervise(splitting(200_000), lambda: world.ends(0) and len(world.store.files) == 1)
        == 1
    )


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_the_store_is_cleared_though_it_is_down_for_several_owners(world, stored, monkeypatch, end):
    async def delete_under(folder, delete_under=world.store.delete_under):
        if len(world.workers) < 4:
            raise StoreDown("the document store does not answer")
        await delete_under(folder)

    monkeypatch.setattr(world.store, "delete_under", delete_under)
    world.model.answers(rows_of)
    stored()
    for _ in range(3):
        worker = world.start(splitting(200_000))
        world.until(lambda: world.ends(0))
        world.sleep(20)
        getattr(worker, end)()
    assert len(world.store.files) > 1
    world.worker(splitting(200_000))
    world.sleep(20)
    assert (list(world.store.files), len(world.ends(1))) == (["long"], 1)
    commits = world.cluster.group("app").commits.values()
    assert not any(Checkpoint.read(each).handover.is_clearing for each in commits)


@pytest.mark.parametrize("way", ["in order", "after a decision"])
def test_a_crash_names_every_step_that_its_hop_may_have_reached(world, way):
    async def decide():
        async with desk_for(world, app()) as desk:
            [case] = desk.log.waiting
            await desk.send(
                *await desk.fetch(case), Decision(by="ana", record=good(world.model.requests[0]))
            )

    agent = Agent("read", Item, review=Review(0) if "decision" in way else None)
    source = Source("app.raw", ordered="order" in way)
    app = world.workflow(agent, Step("charge", lambda context: world.crash()), source=source)
    world.send("a", kind="raw", key="k")
    if "decision" in way:
        worker = world.worker(app)
        world.until(lambda: world.read("review"))
        worker.stop()
        world.run(decide())
    world.supervise(app, lambda: world.ends(0))
    [end] = world.ends(1)
    assert (end.json["reason"], list(end.json["undo"])) == ("worker_crashed", ["charge"])


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_a_deploy_that_changes_the_size_of_parts_gives_the_right_record(world, stored, end):
    world.model.answers(rows_of)
    worker = world.worker(splitting(60_000), max_in_flight=2)
    stored()
    world.until(lambda: len(world.model.asked) > 3)
    getattr(worker, end)()
    world.worker(splitting(63_000))
    assert world.ends(1)[0].json == {"rows": re.findall(r"row\d+", LONG)}
    assert end == "kill" or len({json.dumps(each) for each in world.model.requests}) == len(
        world.model.asked
    )


def test_a_long_document_that_waits_too_long_for_the_budget_takes_its_fallback(world):
    world.model.answers(rows_of)
    app = splitting(2000, fallback=lambda context: context.reason)
    world.worker(app, requests_per_minute=1, burst_seconds=1, max_budget_wait_seconds=2)
    world.send(LONG[:9000])
    [end] = world.ends(1, 20)
    assert (end.kind, end.json) == ("fallback", "shared_budget")


def test_a_store_that_refuses_deletes_holds_up_no_document(world, monkeypatch):
    async def refuse(folder):
        raise StoreRefused("AccessDenied")

    monkeypatch.setattr(world.store, "delete_under", refuse)
    world.store.files["file"] = b"text"
    world.send(*[world.store.uri("file")] * 400, headers={"content-type": "text/uri-list"})
    world.worker(document_store="s3://simulated/store", max_in_flight=8)
    world.drained()
    assert len(world.ends(400)) == 400


def test_a_step_whose_stored_result_is_gone_is_reported_as_not_undone(world):
    def fails_once(context):
        assert context.attempts

    undone = []
    app = world.workflow(
        Step("book", lambda _: ["seat"] * 2000, undo=lambda c: undone.append(c.results["book"])),
        Step("large", lambda _: "x" * 300_000),
        Step("wait", fails_once, on_error=lambda _: Retry(after=5)),
    )
    worker = world.worker(app, document_store="s3://simulated/store")
    world.send("a")
    world.until(lambda: world.read("backoff"))
    worker.stop()
    world.worker(app, document_store=None)
    [end] = world.ends(1)
    assert (undone, "could not be read" in end.json["undo"]["book"]) == ([], True)


def test_long_documents_that_run_again_after_a_crash_do_not_wait_for_each_other(world):
    def app():
        return App(*(Agent(name, Rows, split=Split(700)) for name in names))

    names = ("app", "b", "c", "d")
    world.settings |= {"document_store": "s3://simulated/store", "max_in_flight": 2}
    world.model.answers(rows_of)
    worker = world.worker(app)
    for name in names:
        world.send(LONG[:6100], kind="input" if name == "app" else f"{name}.input")
    world.sleep(0.5)
    worker.kill()
    world.worker(app)
    assert world.ends(1, 200)[0].kind == "validated"


def test_a_step_that_a_killed_worker_began_is_named_if_its_document_is_then_unreadable(world):
    def decode(data):
        assert len(world.workers) == 1, "the key was rotated"
        return data.decode()

    async def book(context):
        await asyncio.sleep(5)

    app = world.workflow(Step("book", book, undo=print), source=Source("app.raw", decode=decode))
    world.send("a", kind="raw")
    worker = world.worker(app)
    world.sleep(2)
    worker.kill()
    world.worker(app)
    [end] = world.ends(1)
    assert "may have run" in end.json["undo"]["book"]


def test_a_job_given_up_before_its_saved_parts_are_read_leaves_no_file(world):
    def app(*steps):
        return world.workflow(*steps, Agent("rows", Rows, split=Split(2000)))

    world.settings["document_store"] = "s3://simulated/store"
    world.model.answers(rows_of)
    worker = world.worker(app(Step("first", lambda context: 1)), max_in_flight=1)
    world.send(LONG[:9000])
    world.until(lambda: world.store.files)
    worker.kill()
    world.worker(app())
    assert world.ends(1)[0].json["reason"] == "workflow_changed"
    world.drained()
    assert world.store.files == {}
