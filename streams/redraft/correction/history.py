"""Writes what happened into the job, at a size that a message can hold."""

from collections.abc import Callable
from dataclasses import replace

from redraft.correction.events import Event, Passed, Postponed, Wrong
from redraft.correction.feedback import bounded, clip, listed
from redraft.correction.job import Attempt, Job, Mark
from redraft.correction.route import Move
from redraft.correction.task import Task

_MAX_ANSWER_CHARS = 4000
_MAX_ERROR_CHARS = 6000
_MAX_ENTRIES = 50

Redact = Callable[[str], str]


def safe(event: Event, redact: Redact) -> Event:
    """The event, fit for a prompt and a topic."""
    if not isinstance(event, Wrong):
        return event
    violations = (replace(each, message=redact(each.message)) for each in bounded(event.violations))
    return replace(event, violations=tuple(violations))


def remember(
    job: Job,
    move: Move,
    mark: Mark,
    event: Event,
    attempt: Attempt | None,
    error: str | None,
    redact: Redact,
) -> Mark:
    """Add the try to the job's counts and history, and return the mark with its error."""
    if isinstance(event, Postponed):
        return mark
    violations = event.violations if isinstance(event, Wrong) else ()
    if attempt:
        is_answer = isinstance(move.step, Task)
        job.attempts += is_answer
        errors = "\n".join(filter(None, (error, attempt.error and redact(attempt.error))))
        if is_answer or errors:
            entry = Attempt(
                step=move.key if move.is_undo else attempt.step,
                answer=attempt.answer and clip(attempt.answer.rstrip(), _MAX_ANSWER_CHARS),
                violations=violations,
                error=clip_error(errors) or None,
                tokens=attempt.tokens,
                model=attempt.model,
            )
            job.history.append(entry)
            # The first entries show how it began, and the last how it ended.
            del job.history[_MAX_ENTRIES // 2 : -(_MAX_ENTRIES // 2)]
    job.feedback = mark.feedback
    if isinstance(event, Passed):
        return mark
    return replace(mark, error=clip_error(error or listed(violations)))


def clip_error(text: str) -> str:
    return clip(text, _MAX_ERROR_CHARS)
