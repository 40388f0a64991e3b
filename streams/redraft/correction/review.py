"""Which records go to a person, and how a person's decision ends the wait."""

import hashlib
from dataclasses import replace
from typing import Any

from redraft.correction import decide
from redraft.correction.faults import Fault
from redraft.correction.job import Case, Decision, Job, StepProgress
from redraft.correction.policy import Review

# Why a record that passed every check waits for a person.
DOUBTS = ("unsure", "audit", "always")
# Failures that a person can fix.
_FAILED_ANSWERS = ("retries_exhausted", "repeated_answer", "escalated", "disputed", "declined")


def case_for(
    review: Review, origin: str, confidence: float, threshold: float | None
) -> Case | None:
    """Why a record that has passed must wait, or None if it may go out."""
    if review.max_error is None:
        return None
    if threshold is None:
        return Case(reason="unsure" if review.max_error else "always", weight=1)
    # A doubted record is sure to be reviewed, and a sure one only has the audit's chance. So each
    # doubted one counts for that much less.
    if confidence < threshold:
        return Case(reason="unsure", weight=review.audit)
    draw = int.from_bytes(hashlib.sha256(origin.encode()).digest()[:6]) / 2**48
    return Case(reason="audit", weight=1) if draw < review.audit else None


def case_for_failure(progress: StepProgress, fault: Fault | None) -> Case | None:
    """Why a step that has given up waits for a person, or None if no person could help."""
    if progress.state != "failed" or progress.reason not in _FAILED_ANSWERS or not fault:
        return None
    is_answers = progress.reason != "declined" or decide.RULES[fault.cause].whose == "model"
    return Case(reason=progress.reason, violations=fault.violations) if is_answers else None


def waiting(progress: StepProgress, case: Case) -> StepProgress:
    return replace(progress, state="open", result=None, reason=None, not_before=0, case=case)


def case_id(job: Job, key: str) -> str:
    """Names one step's wait. A reset of the group reads a document again, and it waits anew."""
    return f"{job.origin} {job.read_epoch} {key}"


def decided(progress: StepProgress, decision: Decision, data: Any) -> StepProgress:
    """The step once a decision holds. `data` is its record as it is published."""
    assert progress.case
    ended = StepProgress(
        step=progress.step,
        state="passed",
        result=data,
        attempts=progress.attempts,
        charged=progress.charged,
        model=progress.model,
        prompt=progress.prompt,
        case=Case(reason=progress.case.reason, decision=replace(decision, record=None)),
    )
    if decision.reject is None:
        return ended
    return decide.give_up(replace(ended, result=None), Fault("rejected", decision.reject))
