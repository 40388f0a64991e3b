"""From a worker's facts to the headline, as a table."""

import pytest

from redraft.formats.checkpoint import AtLimit, AtWork, Checkpoint, Handover, Note
from redraft.formats.offsets import FinishedOffsets
from redraft.ops.roster import roster_of
from redraft.ops.verdict import verdict
from redraft.worker.health.condition import CONDITIONS, Facts, Failure, Held, condition_of

BUSY = {"has_work": True, "is_active": True, "in_flight": 8, "answer_seconds": 1}
FULL = BUSY | {"is_full": True}


def roster(*notes, left=()):
    """One partition for each note, at the time 100. Those in `left` have been handed over."""
    return roster_of(
        {
            at: Checkpoint(FinishedOffsets(0), note=note, handover=Handover(has_left=at in left))
            for at, note in enumerate(notes)
        },
        now=100,
    )


def note(condition="ok", detail="busy", worker="w1", at=100):
    return Note("trips", condition, detail, at, worker=worker)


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
        (ended("step_failed", "book"), 0, "A step or a check is failing", "step_failed in `book`"),
        (ended("check_crashed"), 0, "A step or a check is failing", "check_crashed"),
        (
            ended("repeated_answer", "", "total"),
            0,
            "The prompt or a check is failing",
            "field `total`",
        ),
        (ended("escalated", count=6), 0, "Idle", ""),
        (
            BUSY | {"raised": {"a": (0, 20), "b": (9, 9)}},
            9,
            "A step or a check is failing",
            "step `b`",
        ),
        (BUSY | {"raised": {"b": (5, 20)}}, 9, "Documents are flowing", ""),
        (FULL | {"outage": ("held", "the key was refused")}, 9, "Held by the provider", "the key"),
        ({"outage": ("stopping", "")}, 9, "A worker is stopping", "9 unfinished"),
        ({"endings": (Failure("escalated"),) * 3}, 0, "The prompt or a check is failing", "3 of"),
        ({"endings": (Failure("escalated"),) * 2}, 0, "Idle", ""),
        (
            FULL | {"is_at_ceiling": True, "overdue": (AtWork("the step `book`", 189, 40),)},
            189,
            "Documents are held",
            "189 documents in the step `book` for up to 40 s",
        ),
        (BUSY | {"failing": Held(1, 12, "a", "server")}, 9, "Held back by the provider", "`a` (se"),
        (BUSY | {"failing": Held(1, 12, "a", "step_failed")}, 9, "Documents are held", "`a`"),
        (
            FULL | {"failing": Held(9, 12, "a", "rate_limit"), "expired": "3 were deleted"},
            9,
            "Documents were lost to retention",
            "",
        ),
        (BUSY | {"standing": Held(2, 12)}, 9, "Documents are held", "2 documents waiting"),
        (BUSY | {"promised": Held(2, 12)}, 9, "Catching up after a handover", "for 12 s"),
        ({"expired": "3 were deleted"}, 0, "Documents were lost to retention", "3 were deleted"),
        (
            {"tenants": (AtLimit("acme", 4, "a cap", 86_400),)},
            9,
            "Some tenants are at their limits",
            "`acme` is at its limit (a cap), until 1970-01-02 00:00 UTC",
        ),
    ],
)
def test_the_headline(facts, lag, headline, words):
    found = verdict("trips", roster(note(*condition_of(Facts(**facts)))), lag, oldest_seconds=60)
    assert found.headline == headline
    assert words in f"{found.detail}. {found.advice}"
    assert (found.tone == "good") == (headline == "Documents are flowing")


@pytest.mark.parametrize("condition", CONDITIONS[:-2])
def test_one_workers_trouble_is_the_groups_and_says_what_to_do(condition):
    found = verdict("a", roster(note(), note(condition, "why", "w2")), 9, oldest_seconds=60)
    assert (found.cause, found.detail) == (condition, "on the worker `w2` (1 of 2 workers): why")
    assert found.advice or found.tone == "plain"


@pytest.mark.parametrize(
    ("notes", "left", "cause", "words"),
    [
        ([note(), note(worker="w2", at=89)], (), "unserved", "1 of 2 partitions stand still"),
        ([note(), note(worker="w2", at=89)], (), "unserved", "`w2` has not reported for 11 s"),
        ([note(), note(worker="w2", at=92)], (), "flowing", ""),
        ([note(), note("stopping", worker="w2")], (), "stopping", "`w2` takes no new document"),
        ([note(), note("stopping", worker="w2")], [1], "rebalancing", "1 of 2"),
        ([note(), note("stopping", worker="w2", at=50)], [1], "unserved", "until a worker takes"),
        ([note(), None], (), "unserved", "until a worker takes"),
        ([note()], [0], "rebalancing", ""),
        ([note("stopping")], [0], "no_worker", ""),
        ([note(at=89)], (), "no_worker", ""),
        ([note(worker=""), note("held", "the key", "")], (), "held", "of an earlier release"),
    ],
)
def test_partitions_with_no_worker(notes, left, cause, words):
    found = verdict("a", roster(*notes, left=left), 9, oldest_seconds=60)
    assert (found.cause, words in found.detail) == (cause, True)


@pytest.mark.parametrize(
    ("ends", "cause"),
    [
        ({}, "given_up"),
        ({"validated": 1}, "flowing"),
        ({"review": 5}, "flowing"),
        ({"dead-letter": 1}, "flowing"),
    ],
)
def test_a_group_that_has_only_given_up_is_not_well(ends, cause):
    ends = {"dead-letter": 3} | ends
    assert verdict("a", roster(note()), 0, 0, ends).cause == cause
