"""Which records go to a person, and how a person's decision ends the wait."""

import hashlib
from dataclasses import replace
from typing import Any

from redraft.correction import decide
from redraft.correction.faults import Fault
from redraft.correction.job import Case, Decision, Job, Routed, StepProgress

# Why a record that passed every check waits for a person.
DOUBTS = ("unsure", "audit", "always")
# Failures that a person can fix.
_FAILED_ANSWERS = ("retries_exhausted", "repeated_answer", "escalated", "disputed", "declined")


def coin(name: str, secret: bytes = b"") -> float:
    """A number from 0 to 1 that looks random, and is always the same for one name and secret."""
    return int.from_bytes(hashlib.sha256(secret + name.encode()).digest()[:6]) / 2**48


def case_for(routed: Routed, audit_chance: float) -> Case:
    """The case for a scored record that goes to a person."""
    is_audit = routed.is_sure and audit_chance < 1
    # An unsure record is always reviewed, and a sure one only with `audit_chance`. So an unsure
    # one weighs that much less.
    return Case(
        reason="audit" if is_audit else "unsure",
        weight=1 if routed.is_sure else audit_chance,
        routed=replace(routed, chance=audit_chance if routed.is_sure else 1),
    )


def case_for_failure(progress: StepProgress, fault: Fault | None) -> Case | None:
    """Why a step that has given up waits for a person, or None if no person could help."""
    if progress.state != "failed" or progress.reason not in _FAILED_ANSWERS or not fault:
        return None
    is_about_answer = progress.reason != "declined" or decide.RULES[fault.cause].whose == "model"
    return Case(reason=progress.reason, violations=fault.violations) if is_about_answer else None


def waiting(progress: StepProgress, case: Case) -> StepProgress:
    return replace(progress, state="open", result=None, reason=None, not_before=0, case=case)


def case_id(job: Job, key: str) -> str:
    """Names one step's wait. A reset of the group reads a document again, and it waits anew."""
    return case_named(job.origin, job.read_epoch, key)


def case_named(origin: str, read_epoch: int, key: str) -> str:
    return f"{origin} {read_epoch} {key}"


def origin_of(case: str) -> str:
    return case.partition(" ")[0]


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
        case=Case(reason=progress.case.reason, decision=replace(decision, record=None, id="")),
    )
    if decision.reject is None:
        return ended
    return decide.give_up(replace(ended, result=None), Fault("rejected", decision.reject))
