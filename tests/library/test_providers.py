import asyncio
import email.utils
import json
import time

import pytest
from aiohttp import web

from cluster import document_of
from redraft import Agent, ProviderError
from redraft.engine import local
from redraft.model.slots import Slots
from redraft.testing import Reply, ScriptedModel
from replies import GOOD, Item, error, message, run
from services import free_port

pytestmark = pytest.mark.usefixtures("wire")


@pytest.mark.parametrize(
    "fault",
    [
        *(error(status) for status in (408, 409, 429, 498, 500, 502, 503, 529)),
        error(429, code="rate_limit_exceeded", type="tokens"),
        Reply(
            status=429,
            body=[{"error": {"code": 429, "message": "You exceeded your current quota"}}],
        ),
        Reply(status=503, body={"error": "loading"}),
        Reply(status=502, body="<html>Bad gateway</html>"),
        Reply(body={"error": {"code": 429}}),
        Reply(body={"choices": []}),
        Reply(body="<html>"),
        Reply(body={"choices": [{"error": {"code": 502}, "message": {"content": "{"}}]}),
        message(content=None),
    ],
)
async def test_a_passing_fault_uses_no_attempt_and_the_sdk_does_not_retry(fault):
    outcome, model = await run(fault, GOOD, max_retries=0)
    assert (outcome.status, outcome.attempts, len(model.requests)) == ("validated", 1, 2)
    assert outcome.tokens == model.tokens


@pytest.mark.parametrize(
    "header",
    [
        lambda: {"retry-after": "1"},
        lambda: {"retry-after-ms": "1000", "retry-after": "0"},
        lambda: {"retry-after": email.utils.formatdate(time.time() + 2, usegmt=True)},
    ],
)
async def test_retry_after_is_kept_and_holds_up_no_other_document(header):
    calls = []

    def answer(request):
        calls.append((document_of(request), time.monotonic()))
        return error(429, headers=header()) if len(calls) == 1 else GOOD

    agent = Agent("items", Item)
    with ScriptedModel(answer):
        first = asyncio.create_task(agent.run("first"))
        while not calls:
            await asyncio.sleep(0.01)
        await agent.run("second")
        await first
    assert [document for document, _ in calls] == ["first", "second", "first"]
    assert calls[2][1] - calls[0][1] >= 1


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        (error(401, "Incorrect API key provided: scripted-key"), "WIRE_API_KEY"),
        (error(402), "quota"),
        (error(403), "access"),
        (error(403, "Your account has been flagged for unusual activity"), "access"),
        (error(429, code="insufficient_quota"), "quota"),
        (error(429, type="insufficient_quota", code=None), "quota"),
        (error(404, code="model_not_found"), "REDRAFT_MODEL"),
        (
            Reply(status=404, body={"object": "error", "message": "no model", "code": 404}),
            "REDRAFT_MODEL",
        ),
        (
            Reply(status=400, body=[{"error": {"code": 400, "message": "API key not valid."}}]),
            "key",
        ),
        (error(400, "Your credit balance is too low"), "quota"),
        (error(400, "You have reached your specified API usage limits."), "quota"),
        (error(400, "Unrecognized request argument: seed"), "argument: seed"),
        (Reply(body={"error": {"code": 402}}), "quota"),
    ],
)
async def test_a_fault_that_every_document_would_meet_stops_a_run(fault, said, wire):
    with pytest.raises(ProviderError, match=said.replace("WIRE", wire.upper())) as caught:
        await run(fault, fallback=lambda context: "never")
    assert "scripted-key" not in str(caught.value)


async def test_a_dead_endpoint_stops_a_run(monkeypatch, wire):
    with ScriptedModel(GOOD):
        monkeypatch.setenv(name := f"{wire.upper()}_BASE_URL", f"http://127.0.0.1:{free_port()}/v1")
        with pytest.raises(ProviderError, match=name):
            await Agent("items", Item).run("x")


TOO_LONG = [
    error(400, code="context_length_exceeded"),
    Reply(
        status=400, body={"object": "error", "message": "This model's maximum context length is 8"}
    ),
    error(500, code=500, type="exceed_context_size_error"),
    error(429, "Request too large for gpt-4o on tokens per min", code="rate_limit_exceeded"),
    error(429, "litellm.RateLimitError: OpenAIException - Request too large for gpt-4o"),
    error(413, "Request too large for model", code="rate_limit_exceeded"),
]


@pytest.mark.parametrize(
    "refusal",
    [
        *TOO_LONG,
        error(400, code="content_filter"),
        error(403, "Your chosen model requires moderation and your input was flagged", code=403),
        message(content="", finish_reason="content_filter"),
        message(content=None, finish_reason="content_filter: RECITATION"),
        message(content='{"count": 2}', finish_reason="SAFETY"),
    ],
)
async def test_a_refusal_of_one_document_ends_it_after_one_call(refusal):
    outcome, model = await run(refusal, GOOD)
    assert (outcome.reason, outcome.attempts, len(model.requests)) == ("provider_rejected", 0, 1)


@pytest.mark.parametrize("refusal", TOO_LONG)
async def test_a_correction_that_is_too_long_goes_without_the_old_answer(refusal):
    outcome, model = await run({"count": "x"}, refusal, GOOD)
    assert (outcome.status, outcome.attempts) == ("validated", 2)
    assert [len(request["messages"]) for request in model.requests] == [2, 4, 2]


@pytest.mark.parametrize(("prompt_tokens", "status"), [(2050, "dead-letter"), (7000, "validated")])
async def test_a_record_read_from_part_of_the_document_is_not_validated(prompt_tokens, status):
    usage = {"prompt_tokens": prompt_tokens, "completion_tokens": 5}
    reply = message(usage, content=json.dumps(GOOD))
    outcome, _ = await run(reply, document="some words here " * 2000)
    assert (outcome.status, outcome.tokens) == (status, prompt_tokens + 5)


@pytest.mark.chat_only
async def test_refused_parameters_and_modes_are_adapted_to_once():
    def answer(request):
        if "max_tokens" in request:
            return error(
                400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."
            )
        if "temperature" in request:
            return error(400, "Unsupported value", param="temperature")
        return (
            error(400, "response_format is unavailable") if "response_format" in request else GOOD
        )

    agent = Agent("items", Item, max_retries=0, request_options={"seed": 7})
    with ScriptedModel(answer) as model:
        outcomes = [await agent.run("x"), await agent.run("y")]
    assert [outcome.attempts for outcome in outcomes] == [1, 1]
    modes = [request.get("response_format", {}).get("type") for request in model.requests]
    assert modes == ["json_schema"] * 3 + ["json_object", None, None]
    assert model.requests[-1].items() >= {"max_completion_tokens": 1024, "seed": 7}.items()


@pytest.mark.chat_only
async def test_many_refusals_at_once_step_down_one_mode():
    def answer(request):
        return error(400, "Invalid schema") if "json_schema" in request["response_format"] else GOOD

    agent = Agent("items", Item)
    with ScriptedModel(answer) as model:
        await asyncio.gather(*(agent.run("x") for _ in range(8)))
    assert model.requests[-1]["response_format"] == {"type": "json_object"}


async def test_a_chosen_mode_is_never_changed():
    with pytest.raises(ProviderError, match="Invalid schema"):
        await run(error(400, "Invalid schema"), mode="json_schema")


@pytest.mark.parametrize(
    ("reply", "attempts"),
    [
        (error(400, code="json_validate_failed", failed_generation='{"count": "x"}'), 2),
        (error(400, code="json_validate_failed"), 2),
        (message(content=None, reasoning_content='{"count": 2}'), 1),
        (message(content=None, reasoning_content='Perhaps {"count": 9}, or not'), 2),
        (message(content=[{"type": "text", "text": '{"count": 2}'}]), 1),
    ],
)
async def test_answers_that_come_in_odd_places(reply, attempts):
    outcome, _ = await run(reply, GOOD)
    assert (outcome.record.count, outcome.attempts) == (2, attempts)


async def test_a_refusal_by_the_model_is_an_escalation():
    outcome, _ = await run(message(content=None, refusal="I cannot."))
    assert (outcome.reason, outcome.attempts) == ("escalated", 1)


@pytest.mark.chat_only
async def test_the_larger_count_is_charged_or_with_none_the_reservation():
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 90}
    assert (await run(message(usage, content='{"count":2}')))[0].tokens == 90
    for usage in (None, {"prompt_tokens": 10}, {"completion_tokens": 5}):
        outcome, model = await run(message(usage, content='{"count":2}'))
        assert outcome.tokens == len(json.dumps(model.requests[0], separators=(",", ":"))) + 1024


@pytest.mark.parametrize("value", ["Mon, 1 Jan 99999 00:00:00 GMT", "1 Jan 2001 99:99", "soon"])
async def test_a_retry_after_that_makes_no_sense_is_ignored(value):
    outcome, _ = await run(error(429, headers={"retry-after": value}), GOOD)
    assert outcome.status == "validated"


async def test_a_time_out_is_tried_again_with_a_longer_limit(monkeypatch):
    monkeypatch.setenv("REDRAFT_MODEL_TIMEOUT_SECONDS", "1")
    outcome, _ = await run(lambda r: Reply(GOOD, delay_seconds=1.2 if document_of(r) else 0))
    assert (outcome.status, outcome.attempts) == ("validated", 1)


async def test_a_document_that_always_times_out_is_given_up_after_three(monkeypatch):
    monkeypatch.setenv("REDRAFT_MODEL_TIMEOUT_SECONDS", "0.5")
    outcome, model = await run(lambda r: Reply(GOOD, delay_seconds=60 if document_of(r) else 0))
    assert (outcome.reason, outcome.attempts) == ("provider_unavailable", 0)
    assert sum(document_of(request) == "two" for request in model.requests) == 3


async def test_a_document_that_breaks_the_server_is_given_up_while_probes_succeed(short_waits):
    outcome, model = await run(lambda request: error(500) if document_of(request) else "OK")
    assert (outcome.reason, outcome.attempts) == ("provider_unavailable", 0)
    assert sum(document_of(request) == "two" for request in model.requests) == 12


async def test_rate_limits_never_count_against_a_document(short_waits):
    faults = [error(429)] * 14
    outcome, _ = await run(
        lambda request: faults.pop() if faults and document_of(request) else GOOD
    )
    assert (outcome.status, faults) == ("validated", [])


async def test_a_dropped_connection_is_a_passing_fault(monkeypatch):
    calls = []

    async def complete(request):
        calls.append(request)
        if len(calls) == 1:
            request.transport.abort()
        return web.json_response(message({"total_tokens": 9}, content='{"count":2}').body)

    server = web.Application()
    server.router.add_post("/chat/completions", complete)
    runner = web.AppRunner(server)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{runner.addresses[0][1]}")
    monkeypatch.setenv("OPENAI_API_KEY", "x")
    outcome = await Agent("items", Item, model="m").run("x")
    await runner.cleanup()
    assert (outcome.status, outcome.attempts, len(calls)) == ("validated", 1, 2)


@pytest.mark.parametrize(
    "fault", [error(503), error(401), error(400, code="context_length_exceeded")]
)
async def test_failover_takes_what_the_first_endpoint_does_not(fault, monkeypatch):
    with ScriptedModel(GOOD) as standby, ScriptedModel(fault):
        failover = [{"base_url": standby.base_url, "api_key": "k", "model": "other"}]
        monkeypatch.setenv("REDRAFT_FAILOVER", json.dumps(failover))
        outcome = await Agent("items", Item).run("x")
    assert (outcome.status, outcome.attempts, outcome.history[0].model) == ("validated", 1, "other")


async def test_a_four_slot_server_works_with_default_settings():
    busy_until = []

    def answer(request):
        busy_until[:] = [end for end in busy_until if end > time.monotonic()]
        if len(busy_until) >= 4:
            return error(429)
        busy_until.append(time.monotonic() + 0.1)
        return Reply(GOOD, delay_seconds=0.1)

    agent = Agent("items", Item)
    with ScriptedModel(answer) as model:
        outcomes = await asyncio.gather(*(agent.run("x") for _ in range(100)))
    assert {(outcome.status, outcome.attempts) for outcome in outcomes} == {("validated", 1)}
    assert len(model.requests) < 160


async def test_slots_double_while_calls_go_well_and_halve_once_for_each_wave_of_faults():
    slots = Slots(None, 5000)

    async def wave(report):
        started, size = time.monotonic(), int(slots.limit)
        for _ in range(size):
            await slots.acquire(correction=False)
        for _ in range(size):
            report(started)
            slots.release()
        return slots.limit

    assert [await wave(lambda started: slots.succeeded(started, 60)) for _ in range(3)] == [
        16,
        32,
        64,
    ]
    assert await wave(slots.overloaded) == 32
    assert 32 < await wave(lambda started: slots.succeeded(started, 60)) < 34
    assert await wave(lambda started: slots.succeeded(started - 35, 60)) < 34


async def test_a_free_slot_goes_to_a_correction_first():
    slots = Slots(1, 1)
    await slots.acquire(correction=False)
    first, correction = (asyncio.create_task(slots.acquire(correction=c)) for c in (False, True))
    await asyncio.sleep(0)
    slots.release()
    await correction
    assert not first.done()
    first.cancel()


async def test_an_output_limit_that_no_request_fits_stops_the_run():
    agent = Agent("items", Item)
    with ScriptedModel(TOO_LONG[1]), pytest.raises(ProviderError, match="maximum context length"):
        async with local.shared_runtime("items"):
            for _ in range(11):
                await agent.run("x")


@pytest.mark.chat_only
async def test_a_refusal_that_quotes_its_document_changes_nothing_for_the_others(short_waits):
    def answer(request):
        return error(400, "bad: temperature") if document_of(request) == "odd" else GOOD

    agent = Agent("items", Item)
    with ScriptedModel(answer) as model:
        async with local.shared_runtime("items"):
            ends = [await agent.run(document) for document in ("a", "odd", "b")]
    assert [end.reason for end in ends] == [None, "provider_rejected", None]
    assert "temperature" in model.requests[-1]


async def test_a_run_does_not_sleep_through_a_very_long_retry_after():
    with pytest.raises(ProviderError, match="wait of 3600 s"):
        await run(error(429, headers={"retry-after": "3600"}))
