"""What makes two documents the same input, and how an earlier record becomes a later one's draft.

That draft is judged as a paid answer is. If it is refused, the model is asked as usual.
"""

import functools
import hashlib
import json
from dataclasses import dataclass, replace
from typing import NamedTuple

from redraft.correction.events import Try
from redraft.correction.job import Attempt, Job, Reused, StepProgress
from redraft.correction.task import Task

# The version of a person's decision, which holds under any prompt or model.
BY_PEOPLE = ""
_MOST_REFUSED = 3


class Sameness(NamedTuple):
    """Two digests: of the input, and of what the model is asked about it."""

    input: str
    version: str


@dataclass(frozen=True, slots=True)
class Earlier:
    """An earlier document's answer, which a copy may reuse."""

    answer: str
    is_wrapped: bool
    model: str | None
    prompt: str | None
    source: Reused


def digest_of(*texts: str) -> str:
    digest = hashlib.sha256()
    for each in texts:
        digest.update(f"{len(each)} {each}".encode(errors="replace"))
    return digest.hexdigest()[:32]


@functools.lru_cache(maxsize=1024)
def version_of(task: Task, default_model: str | None) -> str:
    # Critics are not asked about a reused answer, so a changed critic must change the version.
    critics = [(each.version, each.models) for _, each in task.critics]
    asked = [task.version, task.models or [default_model or ""], task.images, critics]
    return json.dumps(asked)


def is_wanted(task: Task, key: str, job: Job) -> bool:
    """Whether to look for an earlier answer. That is done only before anything is paid for."""
    progress = job.progress[key]
    has_begun = progress.attempts or progress.unchecked or progress.kept or key in job.part_sizes
    return task.reuse and not has_begun and len(progress.not_reusable) < _MOST_REFUSED


def with_draft(task: Task, earlier: Earlier, progress: StepProgress) -> StepProgress:
    return replace(
        progress,
        unchecked=Attempt(step=task.name, answer=earlier.answer, model=earlier.model),
        approvals=len(task.critics),
        reused=earlier.source,
        model=earlier.model,
        prompt=earlier.prompt,
        is_wrapped=earlier.is_wrapped,
    )


def without_draft(progress: StepProgress) -> StepProgress:
    """The progress after the checks have refused a reused draft."""
    assert progress.reused
    refused = (*progress.not_reusable, progress.reused.origin)
    return replace(progress, reused=None, not_reusable=refused, model=None, prompt=None)


def offered_by(tried: Try, job: Job) -> Earlier | None:
    """What a try that has passed its checks can give to a copy."""
    if tried.result != "passed" or not tried.answer or tried.progress.reused:
        return None
    source = Reused(job.origin, job.id[:200], doubts=tried.doubts, corrected=corrected(tried, job))
    # A long document's step has no call of its own.
    prompt = tried.progress.prompt or getattr(tried.step.definition, "prompt_fingerprint", None)
    return Earlier(*tried.answer, tried.progress.model, prompt, source)


def is_of_this_prompt(tried: Try, job: Job) -> bool:
    """An answer may have waited through a deploy, and so come from the prompt before it."""
    task, prompts = tried.step.definition, job.prompts_of(tried.progress.step)
    return isinstance(task, Task) and set(prompts) <= {task.prompt_fingerprint}


def corrected(tried: Try, job: Job) -> tuple[str, ...]:
    """The fields that its earlier answers had wrong."""
    if tried.progress.reused:
        return tried.progress.reused.corrected
    earlier = (entry for entry in job.history if entry.step == tried.step.name)
    return tuple(each.field for entry in earlier for each in entry.violations)
