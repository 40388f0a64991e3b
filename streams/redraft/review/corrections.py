"""A person corrects a published record. It travels as a decision on a case that is made for it.

It has an origin of its own, since consumers drop one that they have seen. No step runs again.
"""

import contextlib
import hashlib
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from redraft import host
from redraft.correction.job import JOB, Case, Decision, Job, StepProgress
from redraft.correction.plan import Plan
from redraft.correction.task import Task
from redraft.correction.workflow import RESULT
from redraft.formats.messages import Arrival
from redraft.review.desk import Desk, Opened
from redraft_validators.answer.decode import Unreadable

if TYPE_CHECKING:
    from redraft.archive.story import Story


def steps_of(plan: Plan, story: "Story") -> list[str]:
    """The keys of the steps that a person can correct. Raises `LookupError` with why none."""
    job = _ended_job(plan, story)
    passed = (key for key, each in job.progress.items() if each.state == "passed")
    if keys := [k for k in passed if isinstance(plan.steps.get(job.progress[k].step), Task)]:
        return [key for key in keys if not key.startswith("(")]
    raise LookupError("no model had a part in this record")


def origin_of(story: "Story", decision: str) -> str:
    """It has the form of a message's place. An erasure takes its time for the document's."""
    assert story.ended
    name = hashlib.sha256(f"{story.original.name} {decision}".encode()).hexdigest()[:24]
    return f"correction-{name}:0:0:{int(story.ended.at * 1000)}"


async def opened(desk: Desk, story: "Story", key: str, decision: str = "") -> Opened:
    """The document as if that step waited, with its published record for the draft."""
    if key not in steps_of(desk.plan, story):
        raise LookupError("its record has no such part")
    job, original = _ended_job(desk.plan, story), story.original
    own = [facts for _, facts in story.entries if facts.step == key]
    shown, published = story.shown.get(key), job.progress[key].result
    case = Case(reason="correction", draft=published, shown=shown, asked_at=host.now())
    job.progress.pop(RESULT, None)
    job.progress[key] = replace(
        job.progress[key], state="open", result=None, case=case, reused=None
    )
    job.origin, job.read_epoch = origin_of(story, decision), 0
    job.corrects = original.origin, original.reading
    found = await desk.opened(Arrival(job, original.given_headers), key)
    # A validator may turn euros into cents, and would do so again.
    again, _ = await desk.judge(found, Decision(by="", record=published, overrule=True))
    for facts in own if again != published else ():
        with contextlib.suppress(Unreadable):
            if answer := facts.reusable.answer if facts.reusable else facts.answer:
                is_wrapped = facts.reusable.is_wrapped if facts.reusable else True
                given: Any = found.task.output.as_given(answer, job.document, is_wrapped)
                case = replace(case, draft=given, published=published)
    job.progress[key] = replace(job.progress[key], case=case)
    return found


def _ended_job(plan: Plan, story: "Story") -> Job:
    """With nothing spent, since a correction costs nothing."""
    ending = story.ended and story.ended.ending
    if not (story.ended and ending) or ending.status != "validated" or ending.is_tombstone:
        raise LookupError("it has no published record")
    if plan.is_ordered:
        raise LookupError("its source is ordered, so a correction could overtake a newer version")
    job = story.original.job()
    if story.ended.job:
        ended = JOB.validate_json(story.ended.job)
        job.plan, job.state, job.progress = ended.plan, ended.state, ended.progress
    else:
        own = StepProgress(step=plan.name, state="passed", result=ending.data)
        job.progress[plan.name] = replace(own, model=ending.model, prompt=ending.prompt)
    if job.plan != plan.fingerprint:
        raise LookupError("the workflow's steps have changed since it ended")
    job.progress = {key: replace(each, attempts=0) for key, each in job.progress.items()}
    return job
