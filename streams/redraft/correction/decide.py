"""Every decision about a step: given its mark and what happened, the next mark.

Who is at fault decides what happens. The model's faults use an attempt and earn feedback. A
service's faults use none, and wait. Anything else is given up, unless a handler says otherwise.

A failure is decided in two halves, because handlers are user code and run between them:
`note` counts what happened, `ending` says what would follow by default, and `resolve` applies the
first of the handlers' verdicts that `can_grant` allows.
"""

import hashlib
import json
from dataclasses import replace
from typing import Any

from redraft.correction.events import Event, Failed, Passed, Postponed, Refused, Wrong
from redraft.correction.feedback import feedback
from redraft.correction.handlers import Fallback, GiveUp, Retry, Verdict
from redraft.correction.job import Attempt, Mark
from redraft.correction.steps import Predicate, Step
from redraft.correction.task import Task
from redraft.correction.waits import jittered

MAX_STRIKES = 9
_FIRST_WAIT_SECONDS = 0.25
_LONGEST_WAIT_SECONDS = 10
_MAX_SHOWN_ANSWER_CHARS = 32_000
_BUDGETS = ("record_budget", "shared_budget")


def blame(mark: Mark, event: Event) -> Event:
    """A document that keeps failing while others succeed is itself the fault."""
    if isinstance(event, Postponed) and mark.strikes + event.strikes >= MAX_STRIKES:
        reason = "check_unavailable" if event.fault == "check" else "provider_unavailable"
        return Failed(reason, Refused(f"{mark.faults + 1} tries failed; the last: {event.detail}"))
    return event


def note(step: Task | Step, mark: Mark, event: Event, tried: Attempt | None, now: float) -> Mark:
    """Count the event. `tried` is the answer or run that it came of, if there was one."""
    if isinstance(event, Postponed):
        faults = mark.faults + (event.fault is not None)
        wait = jittered(faults, _FIRST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS) if event.fault else 0
        return replace(
            mark,
            not_before=now + event.at_least_seconds + wait,
            unchecked=tried,
            faults=faults,
            strikes=mark.strikes + event.strikes,
            timeouts=mark.timeouts + (event.fault == "timeout"),
        )
    attempts = mark.attempts + (tried is not None)
    if isinstance(event, Passed):
        return Mark(
            step=mark.step,
            state="passed",
            result=event.data,
            attempts=attempts,
            charged=mark.charged,
        )
    mark = replace(
        mark,
        attempts=attempts,
        failures=mark.failures + 1,
        not_before=0,
        unchecked=None,
        approvals=0,
        faults=0,
        strikes=0,
    )
    if isinstance(event, Wrong) and isinstance(step, Task) and tried:
        return _correction(step, mark, event, tried.answer or "")
    return mark


def _correction(task: Task, mark: Mark, wrong: Wrong, answer: str) -> Mark:
    fingerprint = _fingerprint(answer if wrong.data is None else wrong.data)
    # An answer that stops at a higher limit each time is not the model repeating itself.
    repeated = fingerprint in mark.fingerprints and not wrong.cut_off
    last_rung = max(len(task.models) - 1, 0)
    by_share = mark.attempts * len(task.models) // (task.max_retries + 1)
    rung = min(max(by_share, mark.rung + repeated), last_rung)
    # A model that has repeated itself copies whatever it is shown of its answer, even one value.
    shown = not (repeated or wrong.cut_off) and 0 < len(answer.strip()) <= _MAX_SHOWN_ANSWER_CHARS
    return replace(
        mark,
        answer=answer.strip() if shown else None,
        feedback=feedback(task.feedback_template, wrong.violations, with_values=not repeated),
        fingerprints=(*mark.fingerprints[-15:], fingerprint),
        repeats=0 if rung > mark.rung else mark.repeats + repeated,
        cut_offs=mark.cut_offs + (wrong.cut_off and not wrong.ran_away),
        loosened=mark.loosened or wrong.ran_away,
        rung=rung,
    )


def _fingerprint(answer: Any) -> str:
    text = " ".join(answer.split()) if isinstance(answer, str) else answer
    return hashlib.blake2b(json.dumps(text, sort_keys=True).encode(), digest_size=8).hexdigest()


def ending(step: Task | Step, mark: Mark, event: Wrong | Failed) -> str | None:
    """The reason to give up, with no handler's say. None means another try."""
    if isinstance(event, Failed):
        return event.reason
    if mark.repeats >= 2:
        return "repeated_answer"
    return "retries_exhausted" if mark.failures > step.max_retries else None


def can_grant(step: Task | Step, mark: Mark, reason: str | None, verdict: Verdict) -> bool:
    """The limits that no handler can lift. A verdict that breaks one passes to the next handler."""
    match verdict:
        case Retry():
            return mark.failures <= step.max_retries and reason not in _BUDGETS
        case Fallback(value):
            # A stand-in that was meant for steps must not choose a branch by being truthy.
            return isinstance(value, bool) or not isinstance(step, Predicate)
        case GiveUp():
            return True


def resolve(mark: Mark, reason: str | None, verdict: Verdict | None, now: float) -> Mark:
    """Apply a granted verdict, where `reason` is what `ending` gave."""
    match verdict:
        case Fallback(value):
            return replace(mark, state="stood_in", result=value, reason=reason or "declined")
        case Retry(after):
            return replace(mark, not_before=now + after if after else 0)
        case None if reason is None:
            return mark
        case None if reason == "shared_budget":
            # Nothing stands in, so the document waits on. The wait was no failure of its own.
            return replace(mark, failures=mark.failures - 1, not_before=now + 1)
        case GiveUp() | None:
            return replace(mark, state="failed", reason=reason)
