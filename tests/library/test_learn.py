"""`learn=`: the reader's own draft, its dissent, and its part in the score."""

import json
import subprocess
import sys
from typing import Literal

import pytest
from pydantic import Field, field_validator

from cluster import redraft, write_app
from redraft import (
    Agent,
    Critic,
    Document,
    GiveUp,
    Grounded,
    Learn,
    Loop,
    SetupError,
    Split,
    Step,
    Violation,
    Workflow,
)
from redraft.testing import Reply, ScriptedModel
from replies import error
from slips import EXAMPLES, SOURCE, Slip, slip

TEXT, RIGHT = slip(99)
WRONG = RIGHT | {"total": "9999.00"}


async def run(*answers, text=TEXT, output=Slip, above=None, headers=None, **options):
    options = {"examples": EXAMPLES, "nearest_examples": 1, "learn": Learn(above)} | options
    with ScriptedModel(*answers) as model:
        outcome = await Agent("slips", output, **options).run(text, headers=headers)
    return outcome, model.requests


def record_of(outcome):
    assert outcome.status == "validated", outcome.error
    return outcome.record.model_dump(mode="json")


async def test_a_sure_record_needs_no_call_and_is_scored():
    outcome, requests = await run(WRONG, above=0.9, checks=[Grounded("sender", "day", "total")])
    assert (record_of(outcome), requests) == (RIGHT, [])
    assert (outcome.model, outcome.tokens, outcome.attempts) == ("learnt", 0, 1)
    place = outcome.evidence["total"]
    assert (TEXT[place["start"] : place["end"]], outcome.confidence > 0.8) == (RIGHT["total"], True)


@pytest.mark.parametrize("options", [{}, {"above": 0.9, "text": "Tom owes 3.00 since 1 May 2025"}])
async def test_without_leave_or_when_unsure_it_asks_the_model(options):
    answer = {"sender": "Tom", "day": "2025-05-01", "total": "3.00"} if options else RIGHT
    outcome, requests = await run(answer, **options)
    assert (record_of(outcome), outcome.model, len(requests)) == (answer, "scripted", 1)


def refuses(record, document):
    return [Violation("total", "no")] * (str(record.total) == RIGHT["total"])


def crashes(record, document):
    assert str(record.total) != RIGHT["total"]


@pytest.mark.parametrize("check", [refuses, crashes])
async def test_after_a_refused_draft_the_model_has_all_its_attempts_and_hears_nothing_of_it(check):
    seen = []
    outcome, requests = await run(
        "{}", WRONG, above=0.9, checks=[check], max_retries=1, on_error=seen.append
    )
    assert (record_of(outcome), outcome.model, outcome.attempts) == (WRONG, "scripted", 2)
    assert (len(requests), requests[0]["messages"][-1]["content"], len(seen)) == (2, TEXT, 1)


def with_a_critic(passes, *answers):
    """It passes the records with these totals."""
    left, judged = list(answers), []

    def answer(request):
        if "it is fair" not in json.dumps(request["messages"]):
            return left.pop(0)
        total = "9999.00" if request["messages"][-1]["content"].count("9999") > 1 else "right"
        judged.append(total)
        return {"problems": [] if total in passes else [{"field": "total", "message": "no"}]}

    return answer, judged


async def test_a_critic_judges_the_readers_draft_too():
    answer, judged = with_a_critic(["9999.00"], WRONG)
    outcome, requests = await run(answer, above=0.9, checks=[Critic("it is fair")])
    assert (record_of(outcome), judged, len(requests)) == (WRONG, ["right", "9999.00"], 3)
    assert outcome.tokens > outcome.history[0].tokens > 0


async def test_the_model_is_told_of_the_other_value_once_and_may_insist():
    taken, [_, request] = await run(WRONG, RIGHT, max_retries=0, retry_on=lambda context: False)
    said = request["messages"][-1]["content"]
    assert f'suggest "{RIGHT["total"]}"' in said
    assert f"To pay {RIGHT['total']} Credit limit 9999.00" in said
    insisted, requests = await run(WRONG, on_error=lambda context: GiveUp())
    assert (record_of(taken), record_of(insisted), len(requests)) == (RIGHT, WRONG, 2)
    assert insisted.confidence < 0.1 < 0.5 < taken.confidence
    assert len((await run(RIGHT))[1]) == 1


async def test_the_score_is_lower_for_a_value_that_the_reader_doubts():
    plain = {"nearest_examples": 0, "evidence": True}
    without, _ = await run(WRONG, learn=None, **plain)
    doubted, _ = await run(WRONG, **plain)
    assert doubted.evidence["total"]["confidence"] < without.evidence["total"]["confidence"] / 3


@pytest.mark.parametrize(
    "second",
    [
        "no JSON",
        RIGHT | {"total": -1},
        {"escalate": "I cannot tell"},
        "[1]",
        error(429, code="insufficient_quota"),
        error(500),
        Reply('{"sender', finish_reason="length"),
        Reply("", finish_reason="content_filter"),
        error(
            400, "This model's maximum context length is 8 tokens", code="context_length_exceeded"
        ),
    ],
)
async def test_a_correction_that_fails_leaves_the_first_answer_standing(second):
    outcome, requests = await run(WRONG, second, max_retries=0, fallback=lambda context: "stand-in")
    assert (record_of(outcome), outcome.model) == (WRONG, "scripted")
    # One that is too long is made shorter twice.
    assert len(requests) <= 4


async def test_the_answer_that_stands_is_not_judged_again():
    def once(record, document):
        seen.append(record)
        return [Violation("total", "was seen before")] * (len(seen) > 1)

    def prompt(context):
        seen.append(context)
        assert len(seen) == 1
        return TEXT

    for second, options in (
        (WRONG, {"checks": [once]}),
        (RIGHT, {"checks": [once]}),
        (RIGHT, {"prompt": prompt}),
    ):
        seen = []
        outcome, _ = await run(WRONG, second, **options)
        assert record_of(outcome) == WRONG


async def test_only_the_field_that_was_asked_about_may_change():
    outcome, _ = await run(WRONG, RIGHT | {"sender": "Sawmill Road"})
    assert record_of(outcome) == RIGHT


async def test_a_failed_second_answer_is_in_the_history():
    outcome, _ = await run(WRONG, RIGHT | {"total": -1})
    assert outcome.history[-1].error == "it failed (invalid), so the answer before it stands"
    assert sum(each.tokens for each in outcome.history) == outcome.tokens


async def test_the_later_rounds_of_a_loop_ask_the_model():
    agent = Agent("read", Slip, examples=EXAMPLES, nearest_examples=1, learn=Learn(0.9))
    flow = Workflow("flow", Loop(agent, until=lambda context: context.results["read"].total > 9000))
    with ScriptedModel(WRONG):
        outcome = await flow.run(TEXT)
    assert (outcome.status, outcome.history[0].model) == ("validated", "learnt")


def test_a_worker_follows_the_reviews_of_an_agent_that_only_learns():
    assert Agent("a", Slip, learn=Learn())._plan.learns


async def test_a_correction_that_the_cap_does_not_allow_is_left_out():
    options = {"max_output_tokens": 100, "count_tokens": lambda text: len(text) // 4}
    for cap in range(1000, 3000, 100):
        outcome, requests = await run(WRONG, RIGHT, max_tokens_per_record=cap, **options)
        if requests:
            break
    assert (record_of(outcome), len(requests)) == (WRONG, 1)


@pytest.mark.parametrize(("second", "calls"), [(WRONG, ["9999.00"]), (RIGHT, ["9999.00", "right"])])
async def test_no_critic_is_paid_twice_for_the_answer_that_stands(second, calls):
    answer, judged = with_a_critic(["9999.00"], WRONG, second)
    outcome, _ = await run(answer, checks=[Critic("it is fair")], max_retries=0)
    assert (record_of(outcome), judged) == (WRONG, calls)


class InCents(Slip):
    sender: str = Field(alias="from", serialization_alias="by")

    @field_validator("total")
    @classmethod
    def cents(cls, total):
        return total * 100


async def test_it_reads_and_compares_a_value_as_the_model_gives_it():
    def aliased(record):
        return {"from" if key == "sender" else key: value for key, value in record.items()}

    options = {"output": InCents, "examples": [(text, aliased(each)) for text, each in EXAMPLES]}
    asked, requests = await run(aliased(RIGHT), **options)
    learnt, _ = await run("{}", above=0.9, **options)
    assert (learnt.record, learnt.model, len(requests)) == (asked.record, "learnt", 1)


async def test_it_reads_only_what_a_prompt_shows():
    shown, record = slip(100)
    outcome, _ = await run("{}", above=0.9, prompt=lambda context: shown)
    assert record_of(outcome) == record


async def test_no_tenant_is_given_anothers_spelling(monkeypatch):
    monkeypatch.setenv("REDRAFT_TENANT_HEADER", "team")
    examples = [
        (Document(text, headers={"team": "a"}), record | {"sender": record["sender"].upper()})
        for text, record in EXAMPLES
    ]
    own, _ = await run("{}", above=0.9, examples=examples, headers={"team": "a"})
    other, requests = await run(WRONG, examples=examples, headers={"team": "b"})
    assert own.record.sender == "FERNHILL TIMBER"
    assert "FERNHILL" not in json.dumps([requests, record_of(other)])


async def test_a_workflow_goes_on_from_a_learnt_record_and_a_long_document_is_asked_in_parts():
    options = {"examples": EXAMPLES, "nearest_examples": 1, "learn": Learn(0.9)}
    agent = Agent("read", Slip, split=Split(400), **options)
    flow = Workflow("flow", agent, Step("book", lambda context: context.results["read"].sender))
    with ScriptedModel(WRONG) as model:
        short = await flow.run(TEXT)
        assert (short.record["book"], short.model, model.requests) == (
            RIGHT["sender"],
            "learnt",
            [],
        )
        long = await flow.run(TEXT + "\nTerms apply." * 40)
    assert (long.status, long.model, len(model.requests)) == ("validated", "scripted", 3)


class Listed(Slip):
    items: list[str] | None = None
    kind: Literal["a", "b"] = "a"


async def test_it_says_at_start_that_it_cannot_answer_and_still_gives_its_opinion():
    with pytest.warns(UserWarning, match="cannot answer for slips.*cannot read items, kind"):
        outcome, requests = await run(WRONG, RIGHT, output=Listed, above=0.9)
    assert (str(outcome.record.total), len(requests)) == (RIGHT["total"], 2)


@pytest.mark.parametrize(
    ("make", "said"),
    [
        (lambda: Learn(90), "a chance from 0 to 1"),
        (lambda: Learn(True), "a chance from 0 to 1"),
        (lambda: Agent("a", Slip, learn=True), r"write learn=Learn\(\)"),
        (lambda: Agent("a", {"type": "array"}, learn=Learn()), "can read no field of a"),
    ],
)
def test_a_wrong_set_up_is_named(make, said):
    with pytest.raises(SetupError, match=said):
        make()


def test_only_an_app_that_learns_needs_numpy():
    program = """
import sys
sys.modules["numpy"] = None
from redraft import Agent, Learn
from redraft.testing import ScriptedModel
schema = {"type": "object", "properties": {"a": {"type": "string"}}}
with ScriptedModel({"a": "x"}):
    print(Agent("a", schema, evidence=True).run_sync("x").status)
    Agent("a", schema, learn=Learn()).run_sync("x")
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (result.stdout, "install 'redraft[learn]'" in result.stderr) == ("validated\n", True)


def test_eval_counts_the_documents_that_needed_no_call(tmp_path):
    rows = [{"text": text, "expected": record} for text, record in map(slip, range(70))]
    (file := tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    source = SOURCE % "review=Review(0.3), learn=Learn(0.9)"
    arguments = ("eval", write_app(tmp_path, "a", source), file, "--review")
    with ScriptedModel({"escalate": "no"}) as model:
        found = json.loads(redraft(*arguments, "--json").stdout)
        calls, plain = len(model.requests), redraft(*arguments).stdout
    assert (found["no_call"], found["wrong"], len(model.requests)) == (70 - calls, 0, calls)
    assert calls < 15 < found["automatic"]
    assert f"{70 - calls} of the 70 documents needed no call" in plain
