"""The two ways in which the reader that learns changes a try: its own draft, and its dissent.

Neither may make a document fail. A refused draft is dropped, and so is a second answer that fails.
"""

from dataclasses import replace

from redraft.correction.events import Try
from redraft.correction.faults import Fault
from redraft.correction.feedback import MAX_SHOWN_ANSWER_CHARS, listed
from redraft.correction.job import Attempt, HeldAnswer, Job, StepProgress
from redraft.correction.learn import LEARNT, slots_of
from redraft.correction.opinion import Opinion
from redraft.correction.prompt import compact
from redraft.correction.task import Task
from redraft_validators import Violation
from redraft_validators.answer.decode import Unreadable

# The model is asked about another value if the reader gives it at least this chance.
_SURE = 0.9
# These faults only delay the second question. Any other fault drops it.
_ONLY_WAITS = ("put_back", "key_expired", "tenant", "rate_limit")


def with_draft(task: Task, opinion: Opinion, progress: StepProgress, job: Job) -> StepProgress:
    """The progress with the reader's own record as its draft, if that is to be tried first."""
    # Not in a loop's later rounds, which show that the first answer was not good enough.
    has_answered = any(each.attempts for each in job.progress.values() if each.step == task.name)
    is_first = not (has_answered or progress.unchecked or progress.has_heard_reader)
    if task.answer_above is None or not is_first or opinion.confidence < task.answer_above:
        return progress
    draft = Attempt(step=task.name, answer=compact({"record": opinion.record}), model=LEARNT)
    return replace(
        progress, unchecked=draft, model=LEARNT, prompt=task.prompt_fingerprint, is_wrapped=True
    )


def without_draft(progress: StepProgress) -> StepProgress:
    """The progress after the checks have refused the reader's draft."""
    return replace(progress, has_heard_reader=True, model=None, prompt=None)


def dissent(opinion: Opinion, attempt: Attempt, progress: StepProgress) -> Fault | None:
    """For a model's record that has passed: the fault, if the reader is sure of other values."""
    is_settled = progress.has_heard_reader or progress.reused or attempt.model == LEARNT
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
    """After a dissent: the progress of a correction, during which the answer stands."""
    task, attempt = tried.step.definition, tried.attempt
    assert isinstance(task, Task) and attempt and attempt.answer and tried.opinion
    paths = tuple(each.field for each in fault.violations)
    return replace(
        progress,
        answer=attempt.answer.strip(),
        feedback=task.feedback_template.replace("{error}", listed(fault.violations)),
        standing=HeldAnswer(compact({"record": tried.opinion.draft}), paths, progress.model),
        has_heard_reader=True,
    )


def amended(
    task: Task, standing: HeldAnswer, answer: str, is_wrapped: bool, document: str
) -> tuple[str, bool] | None:
    """The answer that stands, with what the second one says of the fields that were asked about.

    None if that changes nothing.
    """
    try:
        second = task.output.as_given(answer, document, is_wrapped)
        record = task.output.as_given(standing.answer, document, is_wrapped=True)
    except Unreadable:
        return None
    asked = (each for each in slots_of(task.output.shape) if each.path in standing.paths)
    changed = [each for each in asked if each.value_in(second) not in (None, each.value_in(record))]
    for slot in changed:
        slot.put(record, slot.value_in(second))
    return (compact({"record": record}), True) if changed else None


def is_dropped(fault: Fault) -> bool:
    """Whether the second question ends with this fault, so that the first answer stands."""
    return fault.cause not in _ONLY_WAITS
