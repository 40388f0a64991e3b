"""From a worker's facts to the headline, as a table."""

import pytest

from redraft.formats.checkpoint import Note
from redraft.ops.verdict import verdict
from redraft.worker.health.condition import CONDITIONS, Facts, Failure, condition_of

BUSY = {"has_work": True, "is_active": True, "in_flight": 8, "answer_seconds": 1}
FULL = BUSY | {"is_full": True}


def ended(reason, step="", field=None, count=12):
    return {"endings": (Failure(reason, step, field),) * count + (None,) * (12 - count)}


@pytest.mark.parametrize(
    ("facts", "lag", "headline", "words"),
    [
        ({}, 0, "Idle", "nothing has ended in the last 10 s"),
        ({"is_active": True}, 0, "Documents are flowing", "nothing is waiting"),
        (BUSY, 9, "Documents are flowing", "9 unfinished"),
        (FULL | {"level_seconds": 2}, 900, "Documents are flowing", ""),
        (FULL | {"level_seconds": 60}, 900, "Too few workers", "8 calls in flight"),
        (FULL | {"is_at_ceiling": True}, 900, "Too few workers", "Add workers"),
        (FULL | {"is_at_ceiling": True, "has_work": False, "is_active": False}, 0, "Idle", ""),
        (FULL | {"fault": "rate_limit"}, 900, "Held back by the provider", "rate_limit"),
        (FULL | {"is_slow": True}, 900, "Held back by the provider", "most of the time-out"),
        (
            {"has_work": True, "is_full": True, "is_at_ceiling": True, "unanswered_seconds": 8},
            900,
            "Documents are in progress",
            "nothing has ended",
        ),
        (FULL | {"unanswered_seconds": 11}, 900, "No call has been answered", "for 11 s"),
        (BUSY | {"unanswered_seconds": 50, "answer_seconds": 45}, 9, "Documents are flowing", ""),
        (BUSY | {"budget": "calls wait for X"}, 9, "Held back by the budget", "X. Raise that"),
        ({"budget": "calls wait for X"}, 0, "Idle", ""),
        (ended("shared_budget"), 0, "Held back by the budget", "REDRAFT_MAX_BUDGET_WAIT_SECONDS"),
        (ended("provider_rejected"), 0, "The provider refuses most documents", "12 of the last 12"),
        (ended("unreadable"), 0, "Most documents cannot be read", "dead-letters show trips"),
        (ended("step_failed", "book"), 0, "A step or a check is failing", "step_failed in book"),
        (ended("check_crashed"), 0, "A step or a check is failing", "check_crashed"),
        (
            ended("repeated_answer", "", "total"),
            0,
            "The prompt or a check is failing",
            "field total",
        ),
        (ended("escalated", count=6), 0, "Idle", ""),
        (
            BUSY | {"raised": {"a": (0, 20), "b": (9, 9)}},
            9,
            "A step or a check is failing",
            "step b",
        ),
        (BUSY | {"raised": {"b": (5, 20)}}, 9, "Documents are flowing", ""),
        (FULL | {"outage": ("held", "the key was refused")}, 9, "Held by the provider", "the key"),
        ({"outage": ("stopping", "")}, 9, "No worker is running", "9 unfinished"),
        ({"expired": "3 were deleted"}, 0, "Documents were lost to retention", "3 were deleted"),
        ({"has_parked": True}, 9, "Some tenants are at their limits", "REDRAFT_TENANT_LIMITS"),
    ],
)
def test_the_headline(facts, lag, headline, words):
    found = verdict([Note("trips", *condition_of(Facts(**facts)))], lag, oldest_seconds=60)
    assert found.headline == headline
    assert words in f"{found.detail}. {found.advice}"
    assert (found.tone == "good") == (headline == "Documents are flowing")


@pytest.mark.parametrize("condition", CONDITIONS[:-2])
def test_one_workers_trouble_is_the_groups_and_says_what_to_do(condition):
    found = verdict([Note("a", "ok", "busy"), Note("a", condition, "why")], 9, oldest_seconds=60)
    assert (found.cause, found.detail, bool(found.advice)) == (condition, "why", True)
