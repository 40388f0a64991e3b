"""Who is at fault, and what follows, as tables."""

from typing import get_args

import pytest

from redraft import Agent, Attempt, Document, Fallback, GiveUp, Retry, Violation
from redraft.correction import decide
from redraft.correction.events import Try
from redraft.correction.faults import Cause, Fault
from redraft.correction.job import StepProgress
from redraft.correction.opinion import Opinion
from redraft.correction.steps import DueStep

NOW = 1000
AGENT = Agent("a", {"type": "integer"}, max_retries=2)
UNCLEAR = [
    "max_tokens",
    "output_limit",
    "temperature",
    "top_p",
    "logprobs",
    "system",
    "format",
    "cache",
    "unknown",
]
NEVER = (30, "postponed", None)

# A cause that comes again and again, while other calls succeed:
# how many tries there are, the result of the last, and the reason that the document ends with.
IN_A_WORKER = {
    "still_thinking": (3, "wrong", "retries_exhausted"),
    "invalid": (3, "wrong", "retries_exhausted"),
    "cut_off": (3, "wrong", "retries_exhausted"),
    "ran_away": (3, "wrong", "retries_exhausted"),
    # These are asked once, so they need no limit of their own.
    "row_deleted": (30, "wrong", None),
    "dissent": (30, "wrong", None),
    "escalated": (1, "failed", "escalated"),
    "disputed": (1, "failed", "disputed"),
    "erased": (1, "failed", "erased"),
    "outdated": (1, "failed", "outdated"),
    "rejected": (1, "failed", "rejected"),
    "too_long": (1, "failed", "provider_rejected"),
    "filtered": (1, "failed", "provider_rejected"),
    **dict.fromkeys(UNCLEAR, (12, "failed", "provider_rejected")),
    "crowded": (4, "failed", "provider_rejected"),
    "oversized": (3, "failed", "provider_unavailable"),
    "record_budget": (1, "failed", "record_budget"),
    "check_crashed": (1, "failed", "check_crashed"),
    "step_failed": (1, "failed", "step_failed"),
    "loop_exhausted": (1, "failed", "loop_exhausted"),
    "handler_crashed": (1, "failed", "handler_crashed"),
    "worker_crashed": (1, "failed", "worker_crashed"),
    "unreadable": (1, "failed", "unreadable"),
    "too_large": (1, "failed", "too_large"),
    "workflow_changed": (1, "failed", "workflow_changed"),
    "interrupted": (1, "failed", "interrupted"),
    "server": (12, "failed", "provider_unavailable"),
    "forbidden": (12, "failed", "provider_unavailable"),
    "timeout": (3, "failed", "provider_unavailable"),
    "review": (3, "failed", "check_unavailable"),
    "check": NEVER,
    "rate_limit": NEVER,
    "connection": NEVER,
    "key": NEVER,
    "quota": NEVER,
    "model": NEVER,
    "request": NEVER,
    "no_key": NEVER,
    "certificate": NEVER,
    "proxy": NEVER,
    "put_back": NEVER,
    "key_expired": NEVER,
    "tenant": NEVER,
    "backfill_stopped": NEVER,
    "shared_budget": (30, "failed", None),
}


def one_try(progress, fault, answer=None, is_worker=True):
    tried = Try(
        agent="a",
        origin="o",
        document=Document("d"),
        step=DueStep("a", AGENT),
        attempt=answer and Attempt(answer=answer),
        fault=fault,
        opinion=Opinion([]),
        progress=progress,
    )
    return decide.after(tried, NOW, is_worker=is_worker)


def again_and_again(cause, *, others_succeed=True, is_worker=True):
    violations = (Violation("", "no"),) if decide.RULES[cause].then == "correct" else ()
    fault = Fault(cause, violations=violations, others_succeed=others_succeed)
    progress = StepProgress(step="a")
    for count in range(1, 31):
        tried = one_try(progress, fault, str(count) if violations else None, is_worker)
        progress = tried.progress
        assert progress.attempts == (count if violations else 0)
        if progress.state == "failed":
            return count, tried.result, progress.reason
        # A correction goes at once by `.retry`, and everything else waits on `.backoff`.
        assert (progress.not_before >= NOW) == (not violations)
    return count, tried.result, None


def test_every_cause_has_a_rule_and_a_case():
    assert set(get_args(Cause)) == decide.RULES.keys() == IN_A_WORKER.keys()


@pytest.mark.parametrize("cause", IN_A_WORKER)
def test_what_follows_from_each_cause(cause):
    assert again_and_again(cause) == IN_A_WORKER[cause]


@pytest.mark.parametrize("cause", ["server", "timeout", "forbidden", "crowded", *UNCLEAR])
def test_an_outage_is_never_the_documents_fault(cause):
    assert again_and_again(cause, others_succeed=False) == NEVER


def test_a_run_without_kafka_does_not_wait_for_a_check_for_ever():
    assert again_and_again("check", is_worker=False) == (9, "failed", "check_unavailable")


def test_a_wait_keeps_the_paid_answer_and_honours_retry_after():
    progress = one_try(StepProgress(step="a"), Fault("check", retry_after=60), "7").progress
    assert (progress.unchecked.answer, progress.attempts) == ("7", 0)
    assert NOW + 60 < progress.not_before < NOW + 61


@pytest.mark.parametrize(
    ("cause", "failures", "choice", "then"),
    [
        ("invalid", 0, Retry(), ("open", None, 0)),
        ("invalid", 0, Retry(after=5), ("open", None, NOW + 5)),
        ("invalid", 0, GiveUp(), ("failed", "declined", 0)),
        ("invalid", 0, Fallback(1), ("stood_in", "declined", 0)),
        ("invalid", 2, Retry(), None),
        ("invalid", 2, Fallback(1), ("stood_in", "retries_exhausted", 0)),
        ("escalated", 0, Retry(), ("open", None, 0)),
        ("record_budget", 0, Retry(), None),
        ("shared_budget", 0, Retry(), None),
        ("shared_budget", 0, GiveUp(), ("failed", "shared_budget", NOW + 1)),
    ],
)
def test_what_a_handler_may_choose(cause, failures, choice, then):
    tried = one_try(StepProgress(step="a", failures=failures), Fault(cause), "7")
    progress = decide.overrule(tried, choice, NOW)
    assert (progress and (progress.state, progress.reason, progress.not_before)) == then


@pytest.mark.parametrize(
    ("causes", "primary_was_tried", "stands"),
    [
        ([], False, "wait"),
        (["filtered"], False, "wait"),
        (["server"], False, "server"),
        (["filtered"], True, "filtered"),
        (["filtered", "rate_limit"], True, "rate_limit"),
        (["unknown"], False, "wait"),
        (["filtered", "unknown"], True, "unknown"),
        (["unknown", "server"], True, "server"),
        (["too_long", "filtered"], True, "too_long"),
    ],
)
def test_which_fault_stands_when_no_endpoint_is_left(causes, primary_was_tried, stands):
    faults = list(map(Fault, causes))
    waits = decide.waits_for_endpoint(faults, primary_was_tried=primary_was_tried)
    assert ("wait" if waits else causes[decide.among(faults)[0]]) == stands


@pytest.mark.parametrize(
    ("cause", "has_worked", "stops_after"),
    [
        ("key", True, 0),
        ("forbidden", True, 3),
        ("request", False, 3),
        ("request", True, 31),
        ("connection", False, 0),
        ("server", False, 21),
        ("rate_limit", False, 121),
        ("connection", True, 121),
    ],
)
def test_how_long_a_run_waits_for_a_paused_endpoint(cause, has_worked, stops_after):
    stops = [decide.is_hopeless(Fault(cause), at, has_worked=has_worked) for at in range(200)]
    assert stops.index(True) == stops_after
