import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from pydantic import BaseModel, Field, field_validator

from redraft import (
    Agent,
    Chain,
    Fallback,
    GiveUp,
    Loop,
    Parallel,
    ProviderError,
    Retry,
    SetupError,
    Step,
    Unavailable,
    When,
    Workflow,
    backoff,
)
from redraft.engine import user_code
from redraft.testing import Reply, ScriptedModel


class Item(BaseModel):
    count: int = Field(ge=1)


@pytest.fixture
def log():
    return []


@pytest.fixture
def step(log):
    """Makes steps that log their runs and undos, and raise the given errors first."""

    def make(name, *errors, **options):
        left = list(errors)

        def run(context):
            log.append(name)
            if left:
                raise left.pop(0)
            return name.upper()

        return Step(name, run, **{"undo": lambda context: log.append(f"undo {name}")} | options)

    return make


def again(context):
    return Retry()


async def test_a_finished_step_is_not_run_again_when_a_later_one_retries(step, log):
    agent = Agent("count", Item, prompt=lambda context: f"About {context.results['a']}")
    double = Step("double", lambda context: context.results["count"].count * 2)
    flow = Workflow("w", step("a"), agent, step("b", OSError(), on_error=again), double)
    with ScriptedModel({"count": 0}, {"count": 2}) as model:
        outcome = await flow.run("x")
    assert outcome.record == {"a": "A", "count": {"count": 2}, "b": "B", "double": 4}
    assert (outcome.status, outcome.attempts, log) == ("validated", 2, ["a", "b", "b"])
    assert model.requests[0]["messages"][1]["content"] == "About A"


async def test_giving_up_undoes_in_reverse_and_a_failed_undo_stops_no_other(step, log):
    def broken(context):
        log.append("undo b")
        raise OSError("still there")

    flow = Workflow(
        "w",
        step("a"),
        step("b", undo=broken, max_retries=1),
        step("c"),
        step("d", KeyError("k")),
        step("e"),
    )
    outcome = await flow.run("x")
    assert log == ["a", "b", "c", "d", "undo c", "undo b", "undo b", "undo a"]
    assert (outcome.status, outcome.reason, outcome.step) == ("dead-letter", "step_failed", "d")
    assert [entry.step for entry in outcome.history] == ["d", "undo b", "undo b"]
    assert outcome.error.startswith("not undone: b\nd: KeyError")


async def test_handlers_are_asked_from_the_step_outwards(step, log):
    def says(name, verdict=None):
        async def handler(context):
            log.append(
                (name, context.agent, type(context.error), context.attempts, dict(context.results))
            )
            return verdict

        return handler

    inner = Chain(step("b", KeyError(), on_error=says("step")), on_error=says("block"))
    flow = Workflow("w", step("a"), inner, Step("c", lambda context: context.results["b"] + 1))
    flow.on_error(says("workflow", Fallback(1)))
    flow.on_error(says("too late"))
    outcome = await flow.run("x")
    assert log[2:] == [
        (name, "b", KeyError, 1, {"a": "A"}) for name in ("step", "block", "workflow")
    ]
    assert (outcome.status, outcome.record, outcome.step) == (
        "fallback",
        {"a": "A", "b": 1, "c": 2},
        "b",
    )


async def test_no_handler_loops_for_ever(step, log):
    outcome = await Workflow("w", step("a", *[OSError()] * 99), on_error=again).run("x")
    assert (outcome.status, len(log)) == ("dead-letter", 6)
    with ScriptedModel({"count": 0}) as model:
        outcome = await Agent("a", Item, on_error=again).run("x")
    assert (outcome.status, len(model.requests)) == ("dead-letter", 4)


@pytest.mark.parametrize(
    "handler", [lambda context: 1 / 0, lambda context: "retry", lambda context: Retry(-1)]
)
async def test_a_crashing_handler_leaves_both_errors_and_still_undoes(step, log, handler):
    outcome = await Workflow("w", step("a"), step("b", KeyError("first")), on_error=handler).run(
        "x"
    )
    assert (outcome.reason, log[-1]) == ("handler_crashed", "undo a")
    crash, _, first = outcome.error.partition("while handling")
    assert "Error" in crash
    assert "KeyError: 'first'" in first


async def test_a_handler_can_decline_a_correction():
    with ScriptedModel({"count": 0}):
        outcome = await Agent("a", Item, on_error=lambda context: GiveUp()).run("x")
    assert (outcome.reason, outcome.attempts) == ("declined", 1)


async def test_state_travels_and_must_be_json(step):
    def count(context):
        context.state["seen"] = (*context.state.get("seen", ()), context.attempts)
        return Retry()

    read = Step("read", lambda context: context.state)
    outcome = await Workflow("w", step("a", OSError(), OSError(), on_error=count), read).run("x")
    assert outcome.record["read"] == {"seen": [1, 2]}
    outcome = await Workflow("w", Step("a", lambda context: context.state.update(k=object()))).run(
        "x"
    )
    assert "state['k'] must be a JSON value" in outcome.error


async def test_backoff_retries_only_its_own_classes(step, log):
    flow = Workflow(
        "w",
        step("a", ConnectionResetError(), KeyError()),
        on_error=backoff(OSError, first_seconds=0.01),
    )
    outcome = await flow.run("x")
    assert log == ["a", "a"]
    assert "KeyError" in outcome.error


async def test_parallel_branches_run_at_once():
    both = asyncio.Barrier(2)

    async def meet(context):
        await both.wait()

    flow = Workflow("w", Parallel(*(Step(name, meet, timeout_seconds=20) for name in "ab")))
    assert (await flow.run("x")).status == "validated"


async def test_parallel_lets_every_branch_end_and_gathers_all_errors(step, log):
    seen = []
    slow = Chain(step("c", OSError(), on_error=again), step("d"))
    block = Parallel(step("a", KeyError("one")), step("b", ValueError("two")), slow)
    block.on_error(lambda context: seen.append(len(context.history)))
    outcome = await Workflow("w", block, step("never")).run("x")
    assert log[-3:] == ["d", "undo d", "undo c"]
    assert "a: KeyError: 'one'" in outcome.error
    assert "b: ValueError: two" in outcome.error
    assert seen == [3, 3]


@pytest.mark.parametrize(("count", "ran"), [(1, "one"), (5, "many")])
async def test_an_agents_record_chooses_the_branch(step, count, ran):
    branch = When(lambda context: context.results["count"].count > 1, step("many"), step("one"))
    skipped = When(lambda context: False, step("never"))
    flow = Workflow(
        "w", Agent("count", Item), branch, skipped, result=lambda context: list(context.results)
    )
    with ScriptedModel({"count": count}):
        assert (await flow.run("x")).record == ["count", ran]


async def test_a_loop_sees_the_error_history(step, log):
    flaky = step("a", OSError(), OSError(), on_error=lambda context: Fallback(None))
    loop = Loop(flaky, until=lambda context: len(context.history) == 2)
    await Workflow("w", loop).run("x")
    assert log == ["a", "a"]


async def test_a_loop_that_never_ends_fails_and_each_round_is_undone_with_its_own_key(log):
    def run(context):
        log.append((len(log), context.idempotency_key))
        return log[-1][0]

    undone = []
    step = Step(
        "a", run, lambda context: undone.append((context.results["a"], context.idempotency_key))
    )
    flow = Workflow(
        "w", Loop(Loop(step, max_iterations=2), until=lambda context: False, max_iterations=2)
    )
    outcome = await flow.run("x")
    assert outcome.reason == "loop_exhausted"
    assert len({key for _, key in log}) == 4
    assert undone == log[::-1]


async def test_a_key_is_stable_across_tries_and_new_for_each_run():
    keys = []

    def run(context):
        keys.append(context.idempotency_key)
        assert len(keys) % 2 == 0

    flow = Workflow("w", Step("a", run, on_error=again))
    await flow.run("x", id="same")
    await flow.run("x", id="same")
    assert keys[0] == keys[1] != keys[2] == keys[3]


async def test_cleanup_runs_after_a_time_out_and_its_own_failure_spoils_nothing(step, log):
    hang = Step(
        "b",
        lambda context: asyncio.Event().wait(),
        timeout_seconds=0.05,
        cleanup=lambda context: log.append("cleanup"),
    )
    outcome = await Workflow("w", step("a", cleanup=lambda context: 1 / 0), hang).run("x")
    assert log == ["a", "cleanup", "undo a"]
    assert "TimeoutError" in outcome.error
    assert "cleanup failed: ZeroDivisionError" in outcome.history[0].error


async def test_a_crashing_predicate_or_result_undoes_the_steps(step, log):
    for flow in (
        Workflow("w", step("a"), When(lambda context: 1 / 0, step("b"))),
        Workflow("w", step("a"), result=lambda context: 1 / 0),
    ):
        log.clear()
        assert (await flow.run("x")).reason == "step_failed"
        assert log == ["a", "undo a"]


def test_a_workflow_that_cannot_work_fails_when_it_is_made(step):
    with pytest.raises(SetupError, match="two steps called a"):
        Workflow("w", step("a"), Chain(step("a")))
    with pytest.raises(SetupError, match=r"Step\(name, function\)"):
        Workflow("w", len)


async def test_a_run_that_is_stopped_cleans_up_and_undoes(step, log):
    with ScriptedModel(Reply(status=401)), pytest.raises(ProviderError):
        await Workflow("w", step("a"), Agent("m", Item)).run("x")

    async def hang(context):
        running.cancel()
        await asyncio.Event().wait()

    last = Step("c", hang, cleanup=lambda context: log.append("cleanup"))
    running = asyncio.create_task(Workflow("w", step("b"), last).run("x"))
    await asyncio.wait([running])
    assert (running.cancelled(), log) == (True, ["a", "undo a", "b", "cleanup", "undo b"])


async def test_a_result_that_no_longer_loads_stops_no_undo(step, log):
    class Hidden(BaseModel):
        count: int = Field(exclude=True)

    with ScriptedModel({"count": 1}):
        await Workflow("w", step("a"), Agent("m", Hidden), step("b")).run("x")
    assert log == ["a", "undo a"]


async def test_a_spent_retry_passes_outwards(step):
    stubborn = step("a", *[OSError()] * 9, on_error=again, max_retries=1)
    outcome = await Workflow("w", stubborn, on_error=lambda context: Fallback(0)).run("x")
    assert (outcome.status, len(outcome.history)) == ("fallback", 2)


@pytest.mark.parametrize(("value", "ran"), [("n/a", []), (True, ["a"])])
async def test_only_a_bool_stands_in_for_a_predicate(step, log, value, ran):
    branch = When(lambda context: 1 / 0, step("a"))
    await Workflow("w", branch, on_error=lambda context: Fallback(value)).run("x")
    assert log == ran


async def test_a_step_whose_service_is_unavailable_waits(step, log):
    outcome = await Workflow("w", step("a", Unavailable(), max_retries=0)).run("x")
    assert (outcome.status, log) == ("validated", ["a", "a"])


async def test_waiting_for_a_thread_does_not_count_against_a_time_out(monkeypatch):
    monkeypatch.setattr(user_code, "_THREADS", ThreadPoolExecutor(1))
    flow = Workflow("w", Step("a", lambda context: time.sleep(0.05), timeout_seconds=1.5))
    outcomes = await asyncio.gather(*(flow.run("x") for _ in range(40)))
    assert {outcome.status for outcome in outcomes} == {"validated"}


def test_publish_as_on_a_step_is_warned_of():
    with pytest.warns(UserWarning, match="publish_as has no effect"):
        Workflow("w", Agent("a", {"type": "object"}, publish_as="json_schema"))


class Paid(BaseModel):
    cents: int = Field(gt=0)

    @field_validator("cents")
    @classmethod
    def from_euros(cls, euros):
        return 100 * euros


@pytest.mark.parametrize("result", [lambda c: {"cents": 2, "more": 1}, lambda c: Paid(cents=2)])
async def test_a_record_with_an_output_is_validated_once(result):
    outcome = await Workflow("flow", Step("a", lambda c: 1), result=result, output=Paid).run("x")
    assert (outcome.status, outcome.record) == ("validated", {"cents": 200})


@pytest.mark.parametrize(
    "result", [None, lambda c: {"cents": -1}, lambda c: Paid.model_construct(cents=-1)]
)
async def test_a_record_that_breaks_its_output_is_undone(result):
    undone = []
    step = Step("a", lambda c: 1, undo=lambda c: undone.append("a"))
    outcome = await Workflow("flow", step, result=result, output=Paid).run("x")
    assert (outcome.status, outcome.step, undone) == ("dead-letter", "result", ["a"])
    assert "cents" in outcome.error


def test_only_a_record_with_a_schema_can_be_framed():
    with pytest.raises(SetupError, match="add output="):
        Workflow("flow", Step("a", lambda c: 1), publish_as="avro")


async def test_a_cancelled_run_names_the_step_that_goes_on_running(caplog):
    began, release = threading.Event(), threading.Event()
    pay = Step("pay", lambda context: began.set() or release.wait(60), undo=lambda context: None)
    run = asyncio.create_task(Workflow("w", pay).run("x"))
    await asyncio.to_thread(began.wait, 60)
    run.cancel()
    with pytest.raises(asyncio.CancelledError):
        await run
    release.set()
    assert "these are not undone: pay" in caplog.text
