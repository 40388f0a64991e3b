"""Applies `redact=` to a try. The user's function and patterns run off the event loop."""

import copy
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from redraft.correction.faults import Fault
from redraft.correction.job import Job
from redraft.correction.mask import Mask, masked_example
from redraft.correction.prompt import Lookalike, Question
from redraft.correction.task import Task
from redraft.engine import user_code
from redraft.model.lease import Lease, Revoked

T = TypeVar("T")

# A job's message could not hold many more. Above this, `redact=` is called again on each hop.
_MOST_KEPT_SPANS = 5000


async def mask_of(task: Task, job: Job, seconds: float, lease: Lease) -> Mask | Fault | None:
    """The whole document's mask. None if the agent masks nothing."""
    document, key = job.document, f"{task.name} {task.version}"
    known = job.private_spans.get(key)

    def make() -> tuple[Mask, list[tuple[int, int]]]:
        found = task.redact.by_functions(document) if known is None else known
        return Mask(document, task.redact.by_patterns(document) + found, task.public_text), found

    if not task.redact:
        return None
    if isinstance(made := await _run(make, task, seconds, lease), Fault):
        return made
    if task.redact.functions and len(made[1]) <= _MOST_KEPT_SPANS:
        job.private_spans[key] = made[1]
    return made[0]


async def masked(
    question: Question, mask: Mask, text: str | None, seconds: float, lease: Lease
) -> Question | Fault:
    """The masked question. `text` is its text already masked, or None if `prompt=` built that."""
    task, redact = question.task, question.task.redact

    def shown(each: Lookalike) -> Lookalike:
        document, record = masked_example(redact, each.document, each.record, task.public_text)
        return each._replace(document=document, record=record)

    def make() -> Question:
        own, answer, feedback = copy.copy(mask), question.answer, question.feedback
        return replace(
            question,
            text=own.hide(question.text, redact.find(question.text)) if text is None else text,
            answer=answer and own.hide(answer),
            # A check may quote a value that is not in the document.
            feedback=feedback and own.hide(feedback, redact.by_patterns(feedback)),
            lookalikes=list(map(shown, question.lookalikes)),
            mask=own,
        )

    return await _run(make, task, seconds, lease)


def with_stray_placeholders(mask: Mask, data: Any, fault: Fault | None) -> Fault | None:
    """The fault, with the placeholders that could not be put back."""
    if (fault and fault.cause != "invalid") or not (left := mask.violations(data)):
        return fault
    return Fault("invalid", violations=(*left, *(fault.violations if fault else ())))


async def _run(work: Callable[[], T], task: Task, seconds: float, lease: Lease) -> T | Fault:
    try:
        async with lease.running_code("prompt", task.name):
            done: T = await user_code.call(work, seconds=seconds)
            return done
    except Revoked:
        return Fault("put_back")
    except Exception as error:
        return user_code.fault_of(error, "step_failed")
