"""What today's providers need, and what Anthropic's own API has that the other has not."""

import datetime
import inspect
import json
import re
import subprocess
import sys

import pytest
from anthropic._data import DEPRECATED_MODELS
from openai.types.shared import chat_model
from pydantic import create_model

import samples
from cluster import ROOT
from redraft import Agent, Review
from redraft.testing import Reply, ScriptedModel
from replies import GOOD, Item, error, message, run

anthropic = pytest.mark.parametrize("wire", ["anthropic"], indirect=True)


def test_no_doc_or_example_names_a_model_that_its_maker_is_shutting_down():
    notes = inspect.getsource(chat_model).partition("Deprecated values")[2]
    ending = {*re.findall(r'"([\w.-]+)"', notes), *DEPRECATED_MODELS}
    assert "gpt-4o-mini" in ending
    paths = [ROOT / "README.md", *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/*.py")]
    paths += [ROOT / "docker-compose.yml", ROOT / "helm/redraft/values.yaml"]
    named = {n for p in paths for n in re.findall(r"\b(?:gpt|claude|o\d)[\w.-]*\w", p.read_text())}
    assert named & ending == set()
    tutorial = re.search(r"REDRAFT_MODEL=(\S+)", (ROOT / "docs/tutorial.md").read_text())[1]
    assert tutorial in chat_model.ChatModel.__args__


async def test_a_limit_that_reasoning_uses_up_is_named(wire):
    outcome, _ = await run(message(content="", finish_reason="length"), max_output_tokens=200)
    assert "800 tokens, reasoning included: raise max_output_tokens" in outcome.error


def through_openrouter(raw):
    return error(400, "Provider returned error", code=400, metadata={"raw": raw})


@pytest.mark.parametrize(
    "refusal",
    [
        through_openrouter('{"type":"error","error":{"message":"prompt is too long: 9 > 8"}}'),
        through_openrouter({"error": {"message": "No", "code": "context_length_exceeded"}}),
        through_openrouter("This model's maximum context length is 8192 tokens"),
        Reply(status=400, body={"error": "prompt too long; exceeded max context length by 9"}),
        error(400, "The total length of all messages is too long.", type="too_many_prompt_tokens"),
        error(400, "input length and `max_tokens` exceed context limit: 9 + 8 > 10"),
    ],
)
async def test_a_document_that_is_too_long_is_known_in_each_ones_words(refusal):
    outcome, model = await run(refusal)
    assert (outcome.reason, len(model.requests)) == ("provider_rejected", 1)
    assert "Provider returned error" not in outcome.error


@pytest.mark.parametrize(
    ("name", "is_sent"), [("google/gemini-3.8-flash", False), ("gemini-2.5-flash", True)]
)
async def test_gemini_3_keeps_its_own_temperature(name, is_sent):
    _, model = await run({"count": "x"}, GOOD, model=name)
    assert ["temperature" in each for each in model.requests] == [is_sent] * 2


@pytest.mark.parametrize("first", ["openai", "anthropic"])
@pytest.mark.parametrize("wire", ["openai"], indirect=True)
async def test_failover_goes_from_one_wire_to_the_other(wire, first, monkeypatch):
    second = "anthropic" if first == "openai" else "openai"
    options = {"reasoning_effort": "low"} if first == "openai" else {"output_config": {}}
    with ScriptedModel(GOOD) as standby, ScriptedModel(error(529)) as down:
        entry = {"base_url": standby.base_url, "api_key": "k", "model": "other", "api": second}
        with monkeypatch.context() as patch:
            patch.setenv("REDRAFT_FAILOVER", json.dumps([entry]))
            patch.setenv("REDRAFT_API", first)
            outcome = await Agent("a", Item, request_options=options).run("x")
    assert (outcome.status, outcome.attempts, outcome.model) == ("validated", 1, "other")
    assert ["system" in each.raw_requests[0] for each in (down, standby)] == [
        first == "anthropic",
        second == "anthropic",
    ]


@anthropic
@pytest.mark.parametrize(("optional", "is_enforced"), [(15, True), (30, True), (45, False)])
async def test_optional_fields_stay_within_what_anthropic_enforces(wire, optional, is_enforced):
    fields = {f"f{n}": (datetime.date | None, None) for n in range(optional)}
    with ScriptedModel({"f0": "2027-01-02"}) as model:
        outcome = await Agent("a", create_model("Wide", **fields)).run("x")
    [request] = model.raw_requests
    assert (outcome.status, "output_config" in request) == ("validated", is_enforced)
    if is_enforced:
        record = request["output_config"]["format"]["schema"]["properties"]["record"]["anyOf"][0]
        assert len(record["properties"]) - len(record["required"]) == optional - 15


@anthropic
@pytest.mark.parametrize("mode", ["auto", "tool", "json_object", "text"])
async def test_each_mode_with_pages_effort_and_a_score(wire, mode):
    options = {"output_config": {"effort": "low"}}
    agent = Agent("a", Item, mode=mode, images=True, request_options=options, review=Review(0.05))
    with ScriptedModel({"count": "x"}, GOOD) as model:
        outcome = await agent.run(samples.pdf(samples.INVOICE))
    assert (outcome.record.count, outcome.attempts) == (2, 2)
    for request in model.raw_requests:
        assert request["output_config"]["effort"] == "low"
        assert request["messages"][0]["content"][1]["source"]["data"].startswith("/9j/")


@anthropic
async def test_a_tools_input_that_was_cut_off_is_no_record(wire):
    cut = {"type": "message", "stop_reason": "max_tokens", "usage": {}}
    cut["content"] = [{"type": "tool_use", "input": {"record": {"count": 1}}}]
    outcome, _ = await run(Reply(body=cut), GOOD, mode="tool")
    assert (outcome.record.count, outcome.attempts) == (2, 2)


def test_an_app_that_does_not_use_anthropic_does_not_import_it():
    code = "import sys, redraft; redraft.Agent('a', {}).run_sync('x'); print(*sys.modules)"
    with ScriptedModel({}):
        modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert ("openai" in modules, "anthropic" in modules) == (True, False)
