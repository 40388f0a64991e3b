"""A worker that dies in the user's code: what is repeated, undone and given up."""

import asyncio

import pytest

from cluster import calls, good, texts
from redraft import Agent, Retry, Source, Step
from redraft.correction import history
from redraft.testing import Reply
from simulation.world import Item


class Steps:
    """Steps that note their effects. A document that is named after one makes it raise."""

    def __init__(self, world, dies_at_first=False):
        self._world, self._dies_at_first = world, dies_at_first
        self._seen = {}

    @property
    def effects(self):
        return list(self._seen.values())

    def __call__(self, name, result=None):
        async def run(context):
            assert name not in context.document.split("-"), "refused"
            await self._effect(name, context)
            return result

        async def undo(context):
            await self._effect(f"undo-{name}", context)

        return Step(name, run, undo)

    async def _effect(self, what, context):
        is_first = (key := (what, context.idempotency_key)) not in self._seen
        self._seen[key] = f"{context.document} {what}"
        if is_first and self._dies_at_first:
            await self._world.crash()


@pytest.fixture
def charging(world):
    """A workflow whose last step fails if it is repeated, and hangs for one document."""

    async def charge(context):
        assert not app.is_charged, "charged twice"
        app.is_charged = True
        await asyncio.sleep(600 * (context.document == "hang"))

    steps = Steps(world)
    app = world.workflow(steps("book"), Step("charge", charge, undo=lambda context: None))
    app.is_charged, app.steps = False, steps
    return app


def letters(world, count):
    return [end.json for end in world.ends(count) if end.kind == "dead-letter"]


def test_a_check_that_kills_the_worker_ends_that_document_and_no_other(world):
    async def check(item, document):
        await asyncio.sleep(0.02)
        if document == "poison":
            await world.crash()

    documents = [str(n) for n in range(100)]
    world.send(*documents[:30], "poison", *documents[30:], partition=0)
    world.model.answers(lambda request: Reply(good(request), delay_seconds=0.1))
    app = world.agent(checks=[check])
    assert world.supervise(app, lambda: len(world.ends(0)) >= 101, max_in_flight=8) == 3
    world.drained()
    [letter] = letters(world, 101)
    assert (letter["document"], letter["reason"]) == ("poison", "worker_crashed")
    assert len(world.ends(0)) == 101 >= calls(world.model).total() - 4 * 8


def test_a_step_that_kills_the_worker_has_the_steps_before_it_undone(world):
    async def last(context):
        if context.document == "poison":
            await world.crash()

    steps = Steps(world)
    world.send("a", "poison", "b", partition=0)
    app = world.workflow(steps("first"), Step("last", last))
    assert world.supervise(app, lambda: len(world.ends(0)) == 3) == 3
    [letter] = letters(world, 3)
    assert (letter["document"], letter["step"], letter["undo"]["first"]) == ("poison", "last", None)
    assert "may have run" in letter["undo"]["last"]
    assert [each for each in steps.effects if "undo" in each] == ["poison undo-first"]


def test_an_error_of_our_own_costs_one_document(world, monkeypatch):
    def failing(job, tried, record=history.record):
        assert job.document != "poison"
        record(job, tried)

    monkeypatch.setattr(history, "record", failing)
    worker = world.worker()
    world.send("a", "poison", "b")
    [letter] = letters(world, 3)
    assert worker.stop() is None
    assert (letter["document"], letter["reason"]) == ("poison", "worker_crashed")
    assert "AssertionError" in letter["error"]


def test_a_kill_at_each_step_and_each_undo_leaves_every_step_kept_or_undone(world):
    step = Steps(world, dies_at_first=True)
    app = world.workflow(step("a"), Agent("m", Item), step("b"), step("c"))
    world.send("kept")
    assert world.supervise(app, lambda: world.read("validated")) == 3
    world.workers[-1].stop()
    world.send("fails-c")
    assert world.supervise(app, lambda: world.read("dead-letter")) == 4
    assert step.effects == [
        *(f"kept {name}" for name in "abc"),
        *(f"fails-c {name}" for name in ("a", "b", "undo-b", "undo-a")),
    ]
    [letter] = letters(world, 2)
    assert (letter["step"], letter["undo"]) == ("c", {"b": None, "a": None})


def test_a_workflow_that_has_ended_is_not_undone_by_a_repeat_of_its_last_step(world, charging):
    first = world.worker(charging)
    world.sleep(1)
    world.freeze_commits()
    world.send("a")
    world.ends(1)
    first.kill()
    world.freeze_commits(False)
    world.worker(charging)
    world.drained()
    assert [end.kind for end in world.ends(1)] == ["validated"]
    assert charging.steps.effects == ["a book"]


def test_a_step_that_fails_after_a_crash_is_said_to_have_maybe_run(world, charging):
    first = world.worker(charging)
    world.send("hang")
    world.until(lambda: charging.is_charged)
    first.kill()
    world.worker(charging)
    [letter] = letters(world, 1)
    assert letter["error"].startswith("may have run before a crash, and not undone: charge")
    assert (letter["undo"]["book"], "may have run" in letter["undo"]["charge"]) == (None, True)
    world.send("later")
    later = letters(world, 2)[1]
    assert (later["undo"], "may have run" in later["error"]) == ({"book": None}, False)


@pytest.mark.parametrize(("max_in_flight", "begun"), [(8, 500), (600, 700)])
def test_every_step_that_a_dead_worker_began_is_said_to_have_maybe_run(world, max_in_flight, begun):
    """It began more than the next has room for, by one large fetch or by a higher limit."""
    charged = set()

    async def charge(context):
        if len(world.workers) > 1:
            assert context.document not in charged, "charged twice"
            return
        charged.add(context.document)
        await (world.crash() if len(charged) == begun else asyncio.sleep(10))

    app = world.workflow(Step("charge", charge))
    first = world.worker(app, max_in_flight=max_in_flight)
    world.sleep(1)
    world.send(*map(str, range(700)), partition=0)
    world.until(lambda: not first.is_alive)
    world.worker(app, max_in_flight=8, max_give_up_share=1)
    errors = [end.json["error"] for end in world.ends(700) if end.kind == "dead-letter"]
    assert len(errors) == len(charged) >= begun
    assert all(each.startswith("may have run before a crash") for each in errors)


def test_a_job_from_before_a_deploy_is_never_run_at_the_wrong_step(world):
    step, wait = Steps(world), Step("wait", lambda _: 1 / 0, on_error=lambda _: Retry(after=600))
    old = world.worker(world.workflow(step("a"), step("gone"), wait))
    world.send("doc")
    world.until(lambda: world.read("backoff"))
    assert old.metric("redraft_step_tries_total", step="wait", result="failed") == 1
    old.stop()
    world.worker(world.workflow(step("new"), step("a"), step("b")))
    [letter] = letters(world, 1)
    assert letter["reason"] == "workflow_changed"
    assert letter["undo"] == {"gone": "the workflow no longer has this step", "a": None}
    assert step.effects == ["doc a", "doc gone", "doc undo-a"]


def test_a_job_that_outgrows_its_message_is_still_undone(world):
    step = Steps(world)
    world.worker(world.workflow(step("a", "x" * 2**21), step("b")))
    world.send("doc")
    [letter] = letters(world, 1)
    assert (letter["reason"], letter["undo"]) == ("too_large", {"a": None})


def test_an_ordered_suspect_whose_partition_moves_ends_with_the_call_it_has_paid_for(world):
    async def check(item, document):
        await asyncio.sleep(20 * (len(world.workers) < 3))

    app = world.agent(source=Source("app.raw", ordered=True), checks=[check])
    world.model.answers(lambda r: Reply(good(r), delay_seconds=5 * (len(world.workers) == 3)))
    for at in (0, 1):
        world.send(str(at), kind="raw", key=str(at), partition=at)
    for _ in range(2):
        worker = world.worker(app)
        world.sleep(3)
        worker.kill()
    third = world.worker(app)
    world.sleep(2)
    hops = list(third.worker._dispatcher.hops)
    world.worker(app)
    assert texts(world.ends(2)) == ["0", "1"]
    assert [each.standing for each in hops if each.partition.state == "lost"] == ["suspect"]
    assert calls(world.model) == {"0": 3, "1": 3}
    assert max(each.partition.version for each in hops) < 50


def test_a_pause_of_the_worker_is_not_counted_against_a_check(world):
    async def check(item, document):
        for _ in range(10):
            await asyncio.sleep(0.1)

    worker = world.worker(world.agent(checks=[check]), check_timeout_seconds=2)
    world.send("a")
    world.sleep(0.5)
    worker.pause()
    world.sleep(3)
    worker.resume()
    assert world.ends(1)[0].kind == "validated"
