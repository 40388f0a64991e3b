"""What a job has to do: which step is due, and how the job leaves a hop.

`Plan` is a lone agent's, with one step. `workflow.py` extends it to many.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

from redraft.correction import decide, split
from redraft.correction.document import Document
from redraft.correction.events import Ending, Status, Try
from redraft.correction.faults import Fault
from redraft.correction.handlers import backoff
from redraft.correction.hops import GoOn, HopResult, Park, Wait
from redraft.correction.job import Job, StepProgress
from redraft.correction.money import NANO
from redraft.correction.policy import require_unordered
from redraft.correction.published import Published
from redraft.correction.source import Source
from redraft.correction.steps import UNDO, DueStep, PureStep, Step
from redraft.correction.task import Task
from redraft_validators import Grounded
from redraft_validators.once import lazy
from redraft_validators.schema.paths import below
from redraft_validators.schema.shape import DECIMAL, Shape

# The key under which a job is given up for a cause outside its steps.
ABORTED = "(aborted)"

Load = Callable[[bytes], Any] | None
# The record's dates and exact amounts, which JSON holds as text: the keys to each, and which it is.
Format = tuple[tuple[str, ...], Literal["date", "decimal"]]
Formats = tuple[Format, ...]
# Among those keys: any key of a dict, and any item of a list.
ANY_KEY, ANY_ITEM = "*", "[]"
_MOST_DEPTH = 8
_MOST_RECURSIONS = 2


def has_effect(step: Task | Step) -> bool:
    return isinstance(step, Step) and not isinstance(step, PureStep)


def _formats(shape: Shape, keys: tuple[str, ...], around: tuple[Shape, ...]) -> Iterator[Format]:
    formats = {form.format for form in shape if form.kind != "null"}
    if formats in ({DECIMAL}, {"date"}):
        yield keys, "date" if "date" in formats else "decimal"
    # A recursive schema is followed only a few times, since each may multiply the paths.
    if around.count(shape) < _MOST_RECURSIONS and len(keys) < _MOST_DEPTH:
        steps: dict[str, str | int] = {key: key for form in shape for key in form.spellings}
        steps |= {ANY_KEY: ANY_KEY} if any(form.extra for form in shape) else {}
        steps |= {ANY_ITEM: 0} if any(form.kind == "array" for form in shape) else {}
        for key, step in steps.items():
            yield from _formats(below(shape, step), (*keys, key), (*around, shape))


def format_of(formats: Formats, keys: Sequence[str]) -> str | None:
    fitting = (
        name
        for own, name in formats
        if len(own) == len(keys) and all(a in (b, ANY_KEY) for a, b in zip(own, keys, strict=True))
    )
    return next(fitting, None)


class Plan:
    is_lone = True
    # The digest of a workflow's steps. A job that was begun under another plan is not run further.
    fingerprint = ""
    # For an inbox: by kind, where its pieces go.
    kinds: Mapping[str, "Plan | None"] = {}

    def __init__(
        self,
        name: str,
        steps: Iterable[Task | Step],
        source: str | Source | None,
        load: Load = None,
    ) -> None:
        self.name = name
        self.steps = {step.name: step for step in steps}
        # The topic to read besides `.input`. It has no options if only its name was given.
        self.source = source.topic if isinstance(source, Source) else source
        self.source_options = source if isinstance(source, Source) else None
        self.is_ordered = bool(self.source_options and self.source_options.ordered)
        self.tasks = tasks = [step for step in self.steps.values() if isinstance(step, Task)]
        # None for a workflow whose record has no schema.
        self.published = tasks[0].published if self.is_lone else None
        self.load = load
        self.effects = [name for name, step in self.steps.items() if has_effect(step)]
        self.splits = any(task.split for task in tasks)
        self.shows_images = any(task.images for task in tasks)
        self.gives_evidence = any(task.evidence for task in tasks)
        self.reviews = [task.review for task in tasks if task.review]
        self.has_review = bool(self.reviews)
        # Whether anything needs to know where a file's words stand.
        self.keeps_words = self.gives_evidence or self.has_review
        self.learns = self.has_review or any(task.nearest_examples or task.learn for task in tasks)
        is_grounded = any(isinstance(each, Grounded) for task in tasks for each in task.checks)
        self.searches_documents = is_grounded or self.splits or self.learns
        for task in tasks:
            require_unordered(task.review, source)

    @lazy
    def formats(self) -> Formats:
        return tuple(_formats(self.published.output.shape, (), ())) if self.published else ()

    @property
    def destinations(self) -> list["Plan"]:
        return list(dict.fromkeys(filter(None, self.kinds.values())))

    @property
    def framed(self) -> Published | None:
        return self.published if self.published and self.published.framing else None

    @lazy
    def prompts(self) -> str:
        """It changes with the steps, and with any agent's instructions, schema or examples."""
        own = (task.prompt_fingerprint for task in self.tasks)
        return ",".join(filter(None, (self.fingerprint, *own)))

    def max_bytes(self, setting: int) -> int:
        """The size limit for a document's text. `setting` is REDRAFT_MAX_DOCUMENT_BYTES."""
        return max(setting, split.MAX_DOCUMENT_BYTES) if self.splits else setting

    def models(self) -> list[tuple[Task, str | None]]:
        """Each agent and reviewer, with each model that it may ask."""
        asked: list[tuple[Task, str | None]] = []
        for step in self.tasks:
            own: Sequence[str | None] = step.models or [None]
            asked += [(each, model) for each in (step, step.for_parts) if each for model in own]
            asked += [(task, model) for _, task in step.critics for model in task.models or own]
        return asked

    def runs(self) -> dict[str, tuple[int, int]]:
        """For each step, the fewest and the most times that a job which passes can reach it."""
        return {self.name: (1, 1)}

    def take(self, job: Job) -> None:
        """Fit an arriving job to this plan, which a deploy may have changed since its last hop."""
        if job.plan != self.fingerprint and job.progress:
            error = "the steps changed while this document was in flight; replay it"
            self._abort(job, Fault("workflow_changed", error))
        job.plan = self.fingerprint

    def give_up(self, job: Job, fault: Fault) -> HopResult:
        """The one way to end a job for a cause outside its tries.

        It runs no code. A workflow's finished steps are undone on the hops that follow.
        """
        self.take(job)
        # For a crash, the steps that are due are to blame. One of them may be an undo.
        blamed = self.due(job) if fault.cause == "worker_crashed" else []
        for step in blamed:
            progress = replace(job.progress[step.key], may_have_run=has_effect(step.definition))
            job.progress[step.key] = decide.give_up(progress, fault)
        if not blamed:
            self._abort(job, fault)
        return self.leave(job)

    def mark_may_have_run(self, job: Job) -> None:
        """Mark the due steps with effects as `may_have_run`. A killed run may have begun them."""
        self.take(job)
        for step in self.due(job):
            if has_effect(step.definition):
                job.progress[step.key] = replace(job.progress[step.key], may_have_run=True)

    def started_again(self, job: Job, ending: Ending) -> Job:
        """The job with which a stopped run starts again.

        A step whose effect was not undone stays finished. An undone one gets a new idempotency key.
        """
        undone = {k: job.undone.get(k, 0) + 1 for k, error in ending.undo.items() if not error}
        finished = (each for each in self.finished(job) if each[1].step in self.effects)
        return Job(
            id=job.id,
            document=job.document,
            layout=job.layout,
            attempts=0,
            origin=job.origin,
            plan=job.plan,
            state=job.state,
            undone=job.undone | undone,
            progress={key: each for key, each in finished if key not in undone},
        )

    @staticmethod
    def is_aborted(job: Job) -> bool:
        return ABORTED in job.progress

    def _abort(self, job: Job, fault: Fault) -> None:
        # A message that no step has worked on is no step's fault.
        blamed = StepProgress(step=self.name if job.progress else "")
        job.progress.setdefault(ABORTED, decide.give_up(blamed, fault))

    def due(self, job: Job) -> list[DueStep]:
        """The steps that are left to do next, each with its progress in the job."""
        if self.is_aborted(job):
            return []
        if self.name not in job.progress:
            # A job that another tool wrote may have only these fields.
            job.progress[self.name] = StepProgress(
                step=self.name,
                attempts=job.attempts,
                failures=job.attempts,
                feedback=job.feedback,
                not_before=job.not_before,
            )
        is_open = job.progress[self.name].state == "open"
        return [DueStep(self.name, self.steps[self.name])] if is_open else []

    def ready(self, job: Job, now: float, done: Sequence[Try]) -> list[DueStep]:
        """The steps to try now, in a hop that has `done` these tries.

        A hop does one round of work, so that its message saves what was paid for.
        """
        due = [(step, job.progress[step.key]) for step in ([] if done else self.due(job))]
        return [step for step, own in due if own.not_before <= now and not own.is_with_person]

    def leave(self, job: Job, done: Sequence[Try] = ()) -> HopResult:
        """End the job, or set it for its next hop."""
        due = self.due(job)
        if working := [step for step in due if not job.progress[step.key].is_with_person]:
            job.not_before = min(job.progress[step.key].not_before for step in working)
            job.hop, job.waits = (job.hop, job.waits + 1) if job.not_before else (job.hop + 1, 0)
            if job.is_parked:
                return Park(job.is_paid_in_part)
            return Wait() if job.not_before else GoOn()
        ending = self._ending(job, done, is_whole=not due)
        if not due:
            return ending
        # Nothing is left to do but wait for a person.
        progress, job.not_before = job.progress[due[0].key], 0
        assert progress.case
        return replace(
            ending,
            status="review",
            record=progress.case.draft if ending.record is None else ending.record,
            data=progress.case.draft,
            reason=progress.case.reason,
            step=progress.step,
            error=progress.error,
            confidence=progress.confidence,
            waits_at=due[0].key,
        )

    def so_far(self, job: Job) -> Ending:
        """The ending of a job that is stopped early. It has no record, even if nothing failed."""
        return self._ending(job, (), is_whole=False)

    def _ending(self, job: Job, done: Sequence[Try], *, is_whole: bool) -> Ending:
        own = [each for key, each in job.progress.items() if not key.startswith(UNDO)]
        failed = [each for each in own if each.state == "failed"]
        causes = failed or [each for each in own if each.state == "stood_in"]
        status: Status = "dead-letter" if failed else "fallback" if causes else "validated"
        data = self._data(job) if is_whole and not failed else None
        undo = self._undone(job) if failed else {}
        errors = [
            f"{each.step}: {each.error}" if each.step and not self.is_lone else each.error
            for each in causes
        ]
        if left := [key for key, error in undo.items() if error]:
            # First, since it is what someone must now mend by hand.
            errors.insert(0, f"not undone: {', '.join(left)}")
        unsure = [each.step for each in own if each.may_have_run]
        if job.may_have_gone_on:
            settled = {*unsure, *(each.step for _, each in self.finished(job))}
            unsure += [name for name in self.effects if name not in settled]
        if failed and unsure:
            errors.insert(0, f"may have run before a crash, and not undone: {', '.join(unsure)}")
            undo |= dict.fromkeys(unsure, "it may have run before a crash, and gave no result")

        # A worker of an older release drops these facts. They are reported only if complete.
        asked = [each for each in own if each.prompt]
        is_known = sum(each.attempts for each in asked) == job.attempts
        models = dict.fromkeys(each.model for each in asked if each.model and is_known)
        prompts = dict.fromkeys(each.prompt for each in asked if each.prompt and is_known)
        is_counted = job.usage.input_tokens + job.usage.output_tokens == job.tokens
        is_priced = job.spend.tokens == job.tokens > 0
        scores = [each.confidence for each in own if each.confidence is not None]
        decisions = [each.case.decision for each in own if each.case and each.case.decision]
        sources = [each.reused for each in own if each.reused and each.state == "passed"]
        kept = [each.kept for each in own if each.kept and each.state == "passed"]
        people = [x.by for group in (decisions, sources, kept) for x in group if x.by]
        overruled = [x.overrule for x in decisions] + [x.is_overruled for x in kept]
        return Ending(
            agent=self.name,
            origin=job.origin,
            document=job.document,
            status=status,
            record=done[-1].record if self.is_lone and done and not causes else data,
            data=data,
            reason=causes[0].reason if causes else None,
            step=(causes[0].step or None) if causes else None,
            error="\n".join(filter(None, errors)) if causes else None,
            attempts=job.attempts,
            retries=job.retries,
            history=tuple(job.history),
            undo=undo,
            evidence={
                path if self.is_lone else f"{each.step}.{path}": place
                for each in ([] if failed else own)
                for path, place in (each.evidence or {}).items()
            },
            confidence=round(math.prod(scores), 4) if scores and not causes else None,
            reviewed_by=",".join(dict.fromkeys(people)) or None,
            is_overruled=any(overruled) or any(each.overruled for each in sources),
            reused=",".join(dict.fromkeys(each.origin for each in sources)) or None,
            corrects=job.corrects[0] if job.corrects else None,
            backfill=job.backfill.name if job.backfill else None,
            replaces=job.replaces,
            tokens=job.tokens,
            input_tokens=job.usage.input_tokens if is_counted else None,
            output_tokens=job.usage.output_tokens if is_counted else None,
            dollars=job.spend.total / NANO if is_priced else None,
            correction_dollars=job.spend.on_corrections / NANO if is_priced else None,
            model=",".join(models) or None,
            prompt=",".join(prompts) or None,
        )

    def tombstone(self, job: Job) -> Ending:
        """The ending of a message that deletes its key."""
        return Ending(
            agent=self.name,
            origin=job.origin,
            document=job.document,
            status="validated",
            record=None,
            is_tombstone=True,
            attempts=0,
            tokens=0,
            input_tokens=0,
            output_tokens=0,
        )

    def erased(self, job: Job) -> Ending:
        """The ending of an erased job. No code may see it, so effects are listed, not undone."""

        def stands(key: str, own: StepProgress) -> bool:
            undo = job.progress.get(UNDO + key)
            has_run = own.state == "passed" or own.may_have_run
            return has_run and own.step in self.effects and not (undo and undo.state == "passed")

        left = [k for k, v in job.progress.items() if not k.startswith(UNDO) and stands(k, v)]
        left += self.effects if job.may_have_gone_on else ()
        undo = dict.fromkeys(() if job.corrects else left, "the document was erased")
        return Ending(
            agent=self.name,
            origin=job.origin,
            document=Document("", id=job.id, key=job.document.key),
            status="dead-letter",
            record=None,
            reason="erased",
            backfill=job.backfill.name if job.backfill else None,
            replaces=job.replaces,
            error=f"not undone: {', '.join(undo)}" if undo else None,
            undo=undo,
            attempts=job.attempts,
            tokens=job.tokens,
        )

    @staticmethod
    def finished(job: Job) -> list[tuple[str, StepProgress]]:
        """The user's steps that have a result, in the order in which they got it."""
        return [
            (key, each)
            for key, each in job.progress.items()
            if each.state in ("passed", "stood_in") and not key.startswith(("(", UNDO))
        ]

    def undo_of(self, finished: StepProgress) -> Step | None:
        """The step that takes back what this one did, if there is one."""
        step = self.steps.get(finished.step)
        if not (finished.state == "passed" and isinstance(step, Step) and step.undo):
            return None
        return Step(
            step.name,
            step.undo,
            on_error=backoff(Exception, first_seconds=0.5),
            timeout_seconds=step.timeout_seconds,
            max_retries=step.max_retries,
        )

    def _data(self, job: Job) -> Any:
        return job.progress[self.name].result

    def _undone(self, job: Job) -> dict[str, str | None]:
        # A lone agent has nothing to undo, but a deploy can hand it a workflow's job.
        report = {}
        for key, each in reversed(self.finished(job)):
            if undo := job.progress.get(UNDO + key):
                report[key] = undo.error
            elif each.step not in self.steps:
                report[key] = "the workflow no longer has this step"
            elif each.is_brief and self.undo_of(each):
                report[key] = "its result was in the document store, and could not be read"
        return report
