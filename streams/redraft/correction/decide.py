"""Who is at fault, and what follows. Everything else only reports what it saw, as a `Fault`.

`RULES` has one row for each cause. `after` applies that row to a try: it is where a retry is
decided. The user's handlers may then choose otherwise, within `overrule`'s limits. The last
section reads the same table for the model layer, which asks before it fails over or probes.

To add a reason to give up, add a row here, name its cause in `faults.py`, and return
`Fault(cause, message)` from the code that sees it. tests/library/test_decide.py has a case for
each row, and docs/reference/topics.md lists the reasons. A reason that depends on earlier answers,
as `repeated_answer` does, goes into `_correct` instead.
"""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from redraft.correction import reuse, rows, second_look
from redraft.correction.events import Try
from redraft.correction.faults import Cause, Fault, Refused
from redraft.correction.feedback import (
    MAX_ERROR_CHARS,
    MAX_SHOWN_ANSWER_CHARS,
    clip,
    listed,
)
from redraft.correction.handlers import Choice, Fallback, GiveUp, Retry
from redraft.correction.job import StepProgress
from redraft.correction.learn import LEARNT
from redraft.correction.output_limit import doublings
from redraft.correction.steps import Predicate
from redraft.correction.task import Task
from redraft.correction.waits import jittered
from redraft_validators import Escalate, Unavailable


@dataclass(frozen=True, slots=True)
class Rule:
    whose: Literal["model", "document", "code", "input", "service", "setup", "unclear", "nobody"]
    # correct:   use an attempt, and ask again with feedback.
    # wait:      use no attempt, and try again after a growing wait.
    # hold:      the same, and stop this agent's calls to that endpoint until a probe works.
    # fall back: take the fallback if there is one, and else wait on.
    then: Literal["correct", "wait", "hold", "fall back", "give up"]
    # What the document ends with, if it ends.
    reason: str = ""
    # One document can cause some faults that look like a service's. Such a fault counts against
    # the document when `counts` holds. The first `free` are ignored, and `limit` more give it up.
    counts: Literal["never", "if others succeed", "without Kafka", "always"] = "never"
    free: int = 0
    limit: Literal[3, 9] = 9


RULES: Mapping[Cause, Rule] = {
    # The answer does not parse, breaks the schema or a check, or stops before its end.
    "invalid":          Rule("model", "correct", "retries_exhausted"),
    "cut_off":          Rule("model", "correct", "retries_exhausted"),
    "still_thinking":   Rule("model", "correct", "retries_exhausted"),
    "ran_away":         Rule("model", "correct", "retries_exhausted"),
    # The record passes, with fewer rows than it had. It is asked about once, and is no failure.
    "row_deleted":      Rule("model", "correct", "retries_exhausted"),
    # The record passes, and the reader that learns is sure of another value. Also asked about once.
    "dissent":          Rule("model", "correct"),
    # No correction can help this document.
    "escalated":        Rule("document", "give up", "escalated"),
    "disputed":         Rule("document", "give up", "disputed"),
    "rejected":         Rule("document", "give up", "rejected"),
    "too_long":         Rule("document", "give up", "provider_rejected"),
    "filtered":         Rule("document", "give up", "provider_rejected"),
    "record_budget":    Rule("document", "give up", "record_budget"),
    # The user's own code failed.
    "check_crashed":    Rule("code", "give up", "check_crashed"),
    "step_failed":      Rule("code", "give up", "step_failed"),
    "loop_exhausted":   Rule("code", "give up", "loop_exhausted"),
    "handler_crashed":  Rule("code", "give up", "handler_crashed"),
    # The worker died while only this document's code ran, or redraft itself failed on it.
    "worker_crashed":   Rule("code", "give up", "worker_crashed"),
    # The message is no document, or no message can hold what comes of it.
    "unreadable":       Rule("input", "give up", "unreadable"),
    "too_large":        Rule("input", "give up", "too_large"),
    # Transient. Time-outs and unreadable reviews are paid for, so fewer of them are allowed.
    "rate_limit":       Rule("service", "wait"),
    "connection":       Rule("service", "wait"),
    "server":           Rule("service", "wait", "provider_unavailable", "if others succeed", 3),
    "timeout":          Rule("service", "wait", "provider_unavailable", "if others succeed", 0, 3),
    "oversized":        Rule("service", "wait", "provider_unavailable", "if others succeed", 0, 3),
    # The server's context is full. It then fails every call in flight, not only the long one.
    "crowded":          Rule("service", "wait", "provider_rejected", "if others succeed", 1, 3),
    "check":            Rule("service", "wait", "check_unavailable", "without Kafka"),
    "review":           Rule("service", "wait", "check_unavailable", "always", 0, 3),
    # Every document would fail alike. A 403 may also be a firewall's answer to one document.
    "key":              Rule("setup", "hold"),
    "no_key":           Rule("setup", "hold"),
    "certificate":      Rule("setup", "hold"),
    "proxy":            Rule("setup", "hold"),
    "quota":            Rule("setup", "hold"),
    "model":            Rule("setup", "hold"),
    "request":          Rule("setup", "hold"),
    "forbidden":        Rule("setup", "hold", "provider_unavailable", "if others succeed", 3),
    # The server refused. The cause may be the request's form, this document, or chance. If the
    # refusal names a part of the request, `model/dialect.py` first tries without that part.
    "max_tokens":       Rule("unclear", "wait", "provider_rejected", "if others succeed", 3),
    "output_limit":     Rule("unclear", "wait", "provider_rejected", "if others succeed", 3),
    "temperature":      Rule("unclear", "wait", "provider_rejected", "if others succeed", 3),
    "top_p":            Rule("unclear", "wait", "provider_rejected", "if others succeed", 3),
    "logprobs":         Rule("unclear", "wait", "provider_rejected", "if others succeed", 3),
    "system":           Rule("unclear", "wait", "provider_rejected", "if others succeed", 3),
    "cache":            Rule("unclear", "wait", "provider_rejected", "if others succeed", 3),
    "format":           Rule("unclear", "wait", "provider_rejected", "if others succeed", 3),
    "unknown":          Rule("unclear", "wait", "provider_rejected", "if others succeed", 3),
    # The job could not go on for now, or its run or its workflow was taken away.
    "put_back":         Rule("nobody", "wait"),
    "key_expired":      Rule("nobody", "wait"),
    "tenant":           Rule("nobody", "wait"),
    "backfill_stopped": Rule("nobody", "wait"),
    "shared_budget":    Rule("nobody", "fall back", "shared_budget"),
    "workflow_changed": Rule("nobody", "give up", "workflow_changed"),
    "interrupted":      Rule("nobody", "give up", "interrupted"),
    "erased":           Rule("nobody", "give up", "erased"),
    "outdated":         Rule("nobody", "give up", "outdated"),
}  # fmt: skip

REASONS = sorted({rule.reason for rule in RULES.values()} - {""} | {"repeated_answer", "declined"})
# Endings that say nothing of the prompt or the checks.
BLAMELESS_REASONS = {rule.reason for rule in RULES.values() if rule.whose in ("input", "nobody")}

_LIMIT_ADVICE = "Its limit was {:,} tokens, reasoning included: raise max_output_tokens."
_POINTS_TO_GIVE_UP = 9
_FIRST_WAIT_SECONDS = 0.25
_LONGEST_WAIT_SECONDS = 10


def after(tried: Try, now: float, *, is_worker: bool) -> Try:
    """The try, with its result and its step's next progress.

    A worker waits out any outage. A run without Kafka must end.
    """
    fault, before = tried.fault, tried.progress
    attempts = before.attempts + (tried.attempt is not None)
    charged = before.charged + sum(call.charged for call in tried.calls)
    if fault is None:
        passed = StepProgress(
            step=before.step,
            state="passed",
            result=tried.data,
            evidence=before.evidence,
            attempts=attempts,
            charged=charged,
            model=before.model,
            prompt=before.prompt,
            reused=before.reused,
            kept=before.kept and replace(before.kept, values={}),
        )
        return tried._replace(result="passed", progress=passed)

    rule = RULES[fault.cause]
    said = ": ".join(filter(None, (fault.label, fault.message)))
    if rule.then in ("wait", "hold"):
        share = _POINTS_TO_GIVE_UP // rule.limit if _counts(fault, before, is_worker) else 0
        blame = before.blame + share
        if blame < _POINTS_TO_GIVE_UP:
            waiting = replace(before, charged=charged, unchecked=tried.attempt, blame=blame)
            return tried._replace(result="postponed", progress=_wait(waiting, fault, now))
        said = f"{before.faults + 1} tries failed; the last: {said}"

    progress = replace(
        before,
        charged=charged,
        not_before=0,
        is_parked=False,
        refused_at=0,
        held=None if rule.then == "correct" else before.held,
        unchecked=None,
        approvals=0,
        faults=0,
        blame=0,
    )
    if fault.cause == "dissent":
        progress = replace(progress, attempts=attempts)
        return tried._replace(result="wrong", progress=second_look.asking(tried, fault, progress))
    if before.reused or (tried.attempt and tried.attempt.model == LEARNT):
        afresh = (reuse if before.reused else second_look).without_draft(progress)
        return tried._replace(result="postponed", fault=Fault("put_back"), progress=afresh)

    if rule.then != "correct" and fault.error is None:
        fault = Fault.of(fault.cause, Refused(said))
    progress = replace(
        progress,
        state="failed",
        reason=rule.reason,
        error=clip(fault.message or listed(fault.violations), MAX_ERROR_CHARS),
        attempts=attempts,
        failures=before.failures + (fault.cause != "row_deleted"),
    )
    if rule.then == "correct":
        return tried._replace(result="wrong", progress=_correct(tried, fault, progress))
    if rule.then == "fall back":
        progress = replace(progress, state="open", failures=before.failures, not_before=now + 1)
    return tried._replace(result="failed", fault=fault, progress=progress)


def _correct(tried: Try, fault: Fault, progress: StepProgress) -> StepProgress:
    """After a wrong answer: whether to retry, on which model, and what to show it."""
    task = tried.step.definition
    assert isinstance(task, Task) and tried.attempt
    answer = (tried.attempt.answer or "").strip()
    gist = answer if tried.data is None else tried.data
    gist = json.dumps(" ".join(gist.split()) if isinstance(gist, str) else gist, sort_keys=True)
    fingerprint = hashlib.blake2b(gist.encode(), digest_size=8).hexdigest()
    is_whole = fault.cause in ("invalid", "row_deleted")
    # An answer that stops at a higher limit each time is not the model repeating itself.
    repeated = is_whole and fingerprint in progress.fingerprints

    # With two models and four attempts, each gets two. After a repeat, the next takes over at once.
    by_share = progress.attempts * len(task.models) // (task.max_retries + 1)
    model_index = min(max(by_share, progress.model_index + repeated), max(len(task.models) - 1, 0))
    repeats = 0 if model_index > progress.model_index else progress.repeats + repeated

    reason = None
    if repeats >= 2:
        reason = "repeated_answer"
    elif progress.failures > task.max_retries:
        reason = progress.reason

    # A model that has repeated itself copies whatever it is shown of its answer, even one value.
    shown = is_whole and not repeated and 0 < len(answer) <= MAX_SHOWN_ANSWER_CHARS
    # A validator may have rewritten a private value so that the mask no longer finds it.
    errors = listed(fault.violations, with_values=not (repeated or task.redact))
    # The call's limit may be above the task's, if other documents have raised it.
    limit_met = tried.calls[-1].output_limit if tried.calls else 0
    is_cut = reason and fault.cause in ("cut_off", "still_thinking")
    return replace(
        progress,
        state="failed" if reason else "open",
        reason=reason,
        error=f"{progress.error}\n{_LIMIT_ADVICE.format(limit_met)}" if is_cut else progress.error,
        answer=answer if shown else None,
        # Not str.format: the template's other braces, and the answer's, are text.
        feedback=task.feedback_template.replace("{error}", errors),
        fingerprints=(*progress.fingerprints[-15:], fingerprint),
        repeats=repeats,
        cut_offs=max(progress.cut_offs, doublings(task, fault, limit_met)),
        plain_text=progress.plain_text or fault.cause == "ran_away",
        model_index=model_index,
        rows=rows.remember(progress.rows, task.output, tried.data, fault),
    )


def _counts(fault: Fault, progress: StepProgress, is_worker: bool) -> bool:
    rule = RULES[fault.cause]
    return {
        "never": False,
        "if others succeed": fault.others_succeed and progress.faults >= rule.free,
        # A worker can wait for a check's service for ever, but a run must end.
        "without Kafka": not is_worker,
        "always": True,
    }[rule.counts]


def _wait(progress: StepProgress, fault: Fault, now: float) -> StepProgress:
    if RULES[fault.cause].whose == "nobody":
        is_parked = fault.cause == "tenant"
        return replace(progress, not_before=now + fault.retry_after, is_parked=is_parked)
    faults = progress.faults + 1
    wait = fault.retry_after + jittered(faults, _FIRST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS)
    timeouts = progress.timeouts + (fault.cause == "timeout")
    return replace(
        progress,
        not_before=now + wait,
        is_parked=False,
        faults=faults,
        timeouts=timeouts,
        refused_at=now,
        held=_held(progress, fault.cause, now),
    )


def _held(progress: StepProgress, cause: str, now: float) -> tuple[float, str]:
    return progress.held[0] if progress.held else now, cause


def give_up(progress: StepProgress, fault: Fault) -> StepProgress:
    """End a step for a fault that came from outside any try."""
    reason, error = RULES[fault.cause].reason, clip(fault.message, MAX_ERROR_CHARS)
    return replace(progress, state="failed", reason=reason, error=error)


def cause_of(error: Exception, otherwise: Cause) -> Cause:
    """What it means that a user's check or step raised `error`."""
    if isinstance(error, Unavailable):
        return "check"
    return "escalated" if isinstance(error, Escalate) else otherwise


def overrule(tried: Try, choice: Choice, now: float) -> StepProgress | None:
    """The progress under a handler's choice, or None if no handler may choose that."""
    progress, step = tried.progress, tried.step.definition
    reason = progress.reason or "declined"
    match choice:
        case Retry(seconds):
            if progress.failures > step.max_retries or reason in ("record_budget", "shared_budget"):
                return None
            held = _held(progress, reason, now) if seconds else None
            not_before = seconds and now + seconds
            return replace(progress, state="open", reason=None, not_before=not_before, held=held)
        case Fallback(value):
            # A fallback that was meant for steps must not choose a branch by being truthy.
            if isinstance(step, Predicate) and not isinstance(value, bool):
                return None
            return replace(progress, state="stood_in", result=value, reason=reason)
        case GiveUp():
            return replace(progress, state="failed", reason=reason)


# What the model layer asks, between the calls of one try.

# How long a run without Kafka waits: for a server that never answered, and for one that did.
_NEVER_UP_SECONDS = 20
OUTAGE_SECONDS = 120
# The same, for a server that refuses every request and does not say why.
_NEVER_SERVED_SECONDS = 2
_REFUSING_SECONDS = 30


def is_outage(fault: Fault) -> bool:
    """Whether the server failed, as it would for any agent."""
    return RULES[fault.cause].whose == "service"


def is_unclear(fault: Fault) -> bool:
    return RULES[fault.cause].whose == "unclear"


def is_misconfigured(fault: Fault) -> bool:
    """Whether every document would fail alike until someone mends the set-up."""
    return RULES[fault.cause].then == "hold"


def _is_transient(fault: Fault) -> bool:
    return RULES[fault.cause].then in ("wait", "hold")


def waits_for_endpoint(faults: Sequence[Fault], *, primary_was_tried: bool) -> bool:
    """Whether to wait for a paused endpoint, once the others have given these faults.

    Do not give up because the failover rejected it: the primary may accept it once it is back.
    """
    is_refused = all(is_unclear(each) or not _is_transient(each) for each in faults)
    return not faults or (is_refused and not primary_was_tried)


def among(faults: Sequence[Fault]) -> tuple[int, float]:
    """The index of the fault that decides the try, and the least wait before the next try.

    The document is given up only if every endpoint rejected it.
    """
    transient = [index for index, fault in enumerate(faults) if _is_transient(fault)]
    first = min(transient, key=lambda index: is_unclear(faults[index]), default=0)
    return first, min((faults[at].retry_after for at in transient), default=0)


def needs_probe(fault: Fault, progress: StepProgress) -> bool:
    """Whether `others_succeed` would change the decision, and so is worth a probe."""
    rule = RULES[fault.cause]
    return rule.counts == "if others succeed" and progress.faults >= rule.free


def is_hopeless(fault: Fault, failing_seconds: float, *, has_worked: bool) -> bool:
    """Whether a run without Kafka should stop waiting for a paused endpoint."""
    rule = RULES[fault.cause]
    if fault.cause == "request":
        return failing_seconds > (_REFUSING_SECONDS if has_worked else _NEVER_SERVED_SECONDS)
    if rule.then == "hold":
        # If one document can cause it, leave time for the first probe to show that others pass.
        return rule.counts == "never" or failing_seconds > 2
    if not has_worked and fault.cause != "rate_limit":
        return fault.cause == "connection" or failing_seconds > _NEVER_UP_SECONDS
    return failing_seconds > OUTAGE_SECONDS
