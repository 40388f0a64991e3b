"""A person corrects a published record. It travels as a decision on a case that is made for it.

It has an origin of its own, since consumers drop one that they have seen. No step runs again.
"""

import hashlib
from dataclasses import replace
from typing import TYPE_CHECKING

from redraft import host
from redraft.correction.backfill import ended_job, given_in
from redraft.correction.job import Case, Decision, Job
from redraft.correction.plan import Plan
from redraft.correction.task import Task
from redraft.correction.workflow import RESULT
from redraft.formats.messages import Arrival
from redraft.review.desk import Desk, Opened

if TYPE_CHECKING:
    from redraft.archive.story import Story


def steps_of(plan: Plan, story: "Story") -> list[str]:
    """The keys of the steps that a person can correct. With none, a `LookupError` says why."""
    job = _ended_job(plan, story)
    passed = (key for key, each in job.progress.items() if each.state == "passed")
    if keys := [k for k in passed if isinstance(plan.steps.get(job.progress[k].step), Task)]:
        return [key for key in keys if not key.startswith("(")]
    raise LookupError("no model had a part in this record")


def origin_of(story: "Story", decision: str) -> str:
    """A correction's origin, shaped like a message's place. Erasures date the document by it."""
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
        job.progress[key], state="open", result=None, case=case, reused=None, kept=None
    )
    job.origin, job.read_epoch = origin_of(story, decision), 0
    job.corrects = original.origin, original.reading
    found = await desk.opened(Arrival(job, original.given_headers), key)
    # A validator may turn euros into cents, and would do so again.
    again, _ = await desk.judge(found, Decision(by="", record=published, overrule=True))
    if again != published and (given := given_in(found.task, own, job.document)) is not None:
        case = replace(case, draft=given, published=published)
    job.progress[key] = replace(job.progress[key], case=case)
    return found


def _ended_job(plan: Plan, story: "Story") -> Job:
    """The job as it ended, but with nothing spent, since a correction costs nothing."""
    ending = story.ended and story.ended.ending
    if not (story.ended and ending) or ending.status != "validated" or ending.is_tombstone:
        raise LookupError("it has no published record")
    if plan.kinds:
        raise LookupError("its pieces have gone on, so correct their records instead")
    if plan.is_ordered:
        raise LookupError("its source is ordered, so a correction could overtake a newer version")
    job, ended = story.original.job(), ended_job(plan, ending, story.ended.job)
    job.plan, job.state, job.progress = ended.plan, ended.state, ended.progress
    if job.plan != plan.fingerprint:
        raise LookupError("the workflow's steps have changed since it ended")
    job.progress = {key: replace(each, attempts=0) for key, each in job.progress.items()}
    return job
