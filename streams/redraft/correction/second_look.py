"""The two ways in which the reader that learns changes a try: its own draft, and its dissent.

Neither may cost a document. A refused draft is forgotten, and so is a correction that fails.
"""

from dataclasses import replace
from typing import Any

from redraft.correction.events import Try
from redraft.correction.faults import Fault
from redraft.correction.feedback import MAX_SHOWN_ANSWER_CHARS, fingerprint, listed
from redraft.correction.job import Attempt, Standing, StepProgress
from redraft.correction.learn import LEARNT
from redraft.correction.opinion import Opinion
from redraft.correction.prompt import compact
from redraft.correction.task import Task
from redraft_validators import Violation

# From this chance of another value, the model is asked about it.
_SURE = 0.9


def draft(task: Task, opinion: Opinion, progress: StepProgress) -> Attempt | None:
    """The reader's own record, if that is to be tried before any call."""
    is_first = not (progress.attempts or progress.unchecked or progress.has_heard_reader)
    if task.answer_above is None or not is_first or opinion.confidence < task.answer_above:
        return None
    return Attempt(step=task.name, answer=compact({"record": opinion.record}), model=LEARNT)


def dissent(opinion: Opinion, attempt: Attempt, progress: StepProgress) -> Fault | None:
    """For a model's record that has passed: the fault, if the reader is sure of other values."""
    is_settled = progress.has_heard_reader or attempt.model == LEARNT
    if is_settled or len(attempt.answer or "") > MAX_SHOWN_ANSWER_CHARS:
        return None
    violations = tuple(
        Violation(
            own.path,
            f"checked documents like this one suggest {compact(other.value)}, which stands in "
            f"{compact(other.quote)}. Use that if it is right, and else keep your value",
            LEARNT,
            value=own.value,
        )
        for own, other in opinion.others(_SURE)
    )
    return Fault("dissent", violations=violations) if violations else None


def asking(tried: Try, fault: Fault, progress: StepProgress) -> StepProgress:
    """After a dissent. `progress` is that of a correction, and the answer stands meanwhile."""
    task, attempt = tried.step.definition, tried.attempt
    assert isinstance(task, Task) and attempt and attempt.answer
    standing = Standing(
        attempt.answer, progress.is_wrapped, attempt.model, progress.model, fingerprint(tried.data)
    )
    return replace(
        progress,
        answer=attempt.answer.strip(),
        feedback=task.feedback_template.replace("{error}", listed(fault.violations)),
        standing=standing,
        has_heard_reader=True,
    )


def insists(progress: StepProgress, data: Any) -> bool:
    """Whether the record is the one that stands, which the critics have passed."""
    return progress.standing is not None and progress.standing.fingerprint == fingerprint(data)


def set_aside(tried: Try, fault: Fault, progress: StepProgress) -> StepProgress | None:
    """If the try that failed was the reader's doing: the progress as if it had not been made."""
    task, attempt = tried.step.definition, tried.attempt
    fresh = replace(progress, has_heard_reader=True, standing=None, answer=None, feedback="")
    if attempt and attempt.model == LEARNT:
        return replace(fresh, model=None, prompt=None)
    if not (standing := progress.standing):
        return None
    assert isinstance(task, Task)
    again = Attempt(
        step=task.name,
        answer=standing.answer,
        error=f"this earlier answer stands, since the one after it failed ({fault.cause})",
        tokens=attempt.tokens if attempt else sum(call.tokens for call in tried.calls),
        model=standing.asked,
    )
    return replace(
        fresh,
        unchecked=again,
        approvals=len(task.critics),
        model=standing.served_by,
        is_wrapped=standing.is_wrapped,
    )
