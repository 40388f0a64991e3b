"""An ordered document that outlasts its worker's time goes on from the document store."""

from unittest.mock import AsyncMock

import pytest

from cluster import calls, document_of, good, wrong_at_first
from redraft import Agent, Retry, Source, Step
from redraft.store import StoreRefused
from redraft.testing import Reply
from simulation.operators import erase
from simulation.world import Item

ORDERED = Source("app.raw", ordered=True)
KEYS = "abcdef"


@pytest.fixture(autouse=True)
def _with_a_store(world):
    world.settings |= {"document_store": "s3://simulated/store"}
    world.settings |= {"model_timeout_seconds": 60, "drain_seconds": 70}


def two_slow_calls(world):
    """Each key has two versions, and the first needs two calls of 55 s."""

    def answer(request):
        is_first = document_of(request).endswith("1")
        return Reply(wrong_at_first(request), delay_seconds=55) if is_first else good(request)

    world.model.answers(answer)
    for key in KEYS:
        world.send(f"{key} 1", f"{key} 2", kind="raw", key=key)


def assert_each_call_was_made_once(world):
    ends = world.ends(2 * len(KEYS), seconds=600)
    for key in KEYS:
        assert [x.json["text"] for x in ends if x.key == key.encode()] == [f"{key} 1", f"{key} 2"]
    assert calls(world.model) == {f"{key} {n}": 3 - n for key in KEYS for n in (1, 2)}
    world.sleep(1)
    assert (world.store.files, world.read("retry", "backoff")) == ({}, [])


@pytest.mark.parametrize("change", ["restart", "deploy", "join"])
def test_no_call_is_repeated(world, change):
    two_slow_calls(world)
    first = world.worker(app := world.agent(source=ORDERED))
    world.until(lambda: len(world.model.asked) == len(KEYS))
    if change == "restart":
        assert first.stop() is None
    world.worker(app)
    if change == "deploy":
        assert first.stop() is None
    assert_each_call_was_made_once(world)


def test_the_next_owner_waits_for_the_store_and_repeats_no_call(world):
    two_slow_calls(world)
    first = world.worker(app := world.agent(source=ORDERED))
    world.until(lambda: len(world.model.asked) == len(KEYS))
    assert first.stop() is None
    world.store.is_up = False
    world.start(app)
    world.sleep(60)
    assert len(world.model.asked) == len(KEYS)
    world.store.is_up = True
    assert_each_call_was_made_once(world)


@pytest.mark.parametrize("why", ["it is quick", "store down", "store refuses", "topic deleted"])
def test_a_document_that_need_not_or_cannot_be_handed_over_ends_where_it_began(
    world, monkeypatch, why
):
    world.send("a 1", kind="raw", key="a")
    seconds = 2 if why == "it is quick" else 25
    world.model.answers(lambda request: Reply(wrong_at_first(request), delay_seconds=seconds))
    worker = world.worker(world.agent(source=ORDERED))
    world.until(lambda: world.model.asked)
    world.store.is_up = why != "store down"
    if why == "store refuses":
        monkeypatch.setattr(world.store, "put", AsyncMock(side_effect=StoreRefused("no")))
    if why == "topic deleted":
        world.delete("raw")
        world.sleep(10)
    assert worker.stop() is None
    assert (len(world.ends(0)), calls(world.model), world.store.files) == (1, {"a 1": 2}, {})


def booking(world, last):
    """A workflow that books, waits 100 s once, and runs `last`. It returns the app and a log."""
    ran = []

    def wait(context):
        assert context.attempts

    steps = (
        Step("book", lambda _: ran.append("book"), undo=lambda _: ran.append("undo")),
        Step("wait", wait, on_error=lambda _: Retry(after=100)),
        Step("last", last),
    )
    world.send("secret", kind="raw", key="a", headers={"team": "emea", "redraft-id": "a"})
    return world.workflow(Agent("read", Item), *steps, source=ORDERED), ran


def put_down(world, app, ran):
    worker = world.worker(app)
    world.until(lambda: ran and not world.store.files)
    assert worker.stop() is None
    assert len(world.store.files) == 1


def test_no_step_is_repeated_through_many_stops_and_the_document_is_whole(world):
    app, ran = booking(
        world, lambda c: [c.document.key.decode(), c.document.headers["team"].decode()]
    )
    for _ in range(3):
        put_down(world, app, ran)
    world.worker(app)
    [end] = world.ends(1, seconds=200)
    assert (end.kind, end.json["last"], ran) == ("validated", ["a", "emea"], ["book"])
    assert calls(world.model) == {"secret": 1}


def test_a_crash_after_it_was_picked_up_starts_it_again(world):
    """The worker that crashed may have undone what the stored job shows as done."""
    app, ran = booking(world, lambda _: world.crash() if len(world.workers) == 2 else "done")
    put_down(world, app, ran)
    second = world.worker(app)
    world.until(lambda: not second.is_alive, 200)
    world.worker(app)
    [end] = world.ends(1, seconds=200)
    assert (end.kind, ran) == ("validated", ["book", "book"])


def test_an_erasure_reaches_a_job_that_was_put_down(world):
    world.use_archive()
    app, ran = booking(world, lambda _: "done")
    put_down(world, app, ran)
    assert world.run(erase(world, ids=["a"])).failures == []
    assert world.store.files == {}
    world.worker(app)
    [end] = world.ends(1)
    assert (end.json["reason"], "book" in end.json["undo"]) == ("erased", True)


def test_an_erased_job_is_not_put_down(world):
    world.use_archive()
    app, ran = booking(world, lambda _: "done")
    worker = world.worker(app)
    world.until(lambda: ran)
    assert world.run(erase(world, ids=["a"])).failures == []
    assert worker.stop() is None
    assert world.store.files == {}
    world.worker(app)
    assert world.ends(1)[0].json["reason"] == "erased"


def test_a_job_starts_again_if_an_owner_of_release_0_2_has_had_it_since(world):
    """That one does not look in the store, and writes its commits without `line`."""
    app, ran = booking(world, lambda _: "done")
    put_down(world, app, ran)
    commits = world.cluster.group("app").commits
    for key, commit in commits.items():
        commits[key] = commit._replace(metadata=commit.metadata.replace('"line"', '"unknown"'))
    world.worker(app)
    world.ends(1, seconds=200)
    world.sleep(1)
    assert (ran, world.store.files) == (["book", "book"], {})
