"""A long document's life: each part takes `try_agent`'s path, and then the whole is judged.

A part's progress stands in the job beside its step's. So does that of the call which settles what
the parts disagree on. The step itself stays open until they have all passed.
"""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from redraft import host
from redraft.correction import decide, rows
from redraft.correction.events import Try
from redraft.correction.faults import Fault
from redraft.correction.feedback import MAX_SHOWN_ANSWER_CHARS, listed, safe
from redraft.correction.headings import with_headings
from redraft.correction.job import Attempt, Job, StepProgress
from redraft.correction.mask import Mask
from redraft.correction.merge import Merged
from redraft.correction.plan import Plan
from redraft.correction.prompt import compact
from redraft.correction.split import Part, is_part_key
from redraft.correction.steps import DueStep
from redraft.correction.task import Task
from redraft.engine import checks, keeping, masking, people, user_code
from redraft.engine.runtime import Runtime
from redraft.engine.together import together
from redraft.model.lease import Lease, Revoked
from redraft_validators import Violation
from redraft_validators.schema.partial import completed
from redraft_validators.schema.paths import Steps, read_path, write_path


class Shown(NamedTuple):
    text: str
    images: tuple[str, ...] = ()
    # With `redact=`: the document's mask, and `text` masked if it was cut from the document.
    mask: Mask | None = None
    masked: str | None = None


# Tries one part, and records the try in the job.
TryPart = Callable[[DueStep, Shown], Awaitable[Try]]

# A hop asks for 8 parts, or a tenth of them if that is more, since each hop rewrites the job.
_AT_ONCE = 8
_HOPS = 10
_MOST_RIVALS = 12
_OWN_PART = (
    "This was found in the record that all parts make together. Change only what this part shows"
)


def is_long(task: Task, step: DueStep, job: Job) -> bool:
    if task.split is None:
        return False
    return task.is_long(job.document, job.part_sizes.get(step.key, task.split.characters))


def shown(task: Task, job: Job, part: Part, mask: Mask | None) -> Shown:
    """That part of the document, with the pages that it touches if the task takes images."""
    document, heading = job.document, part.heading
    text = task.text_of(document, part, document._cut)
    images = job.layout.images_of(part.start, part.end) if task.images and job.layout else ()
    masked = None
    if mask:
        masked = (heading and mask.hide(heading)) + task.text_of(document, part, mask.cut)
    return Shown(heading + text if heading else text, images, mask, masked)


def close(job: Job, tried: Try) -> None:
    """Once a step has ended or gone to a person, its parts keep only their counts."""
    is_over = tried.progress.state != "open" or tried.progress.is_with_person
    if is_over and getattr(tried.step.definition, "split", None):
        job.part_sizes.pop(tried.step.key, None)
        for key, each in job.progress.items():
            if is_part_key(key) and key.endswith(f") {tried.step.key}"):
                job.progress[key] = StepProgress(
                    step=each.step,
                    state="passed",
                    attempts=each.attempts,
                    charged=each.charged,
                    model=each.model,
                    prompt=each.prompt,
                )


class Parts:
    def __init__(
        self, task: Task, step: DueStep, plan: Plan, job: Job, runtime: Runtime, lease: Lease
    ) -> None:
        assert task.split and task.for_parts
        self._task, self._step, self._plan, self._job = task, step, plan, job
        self._runtime, self._lease = runtime, lease
        self._kept = kept = job.progress[step.key].kept
        self._part_task = task.for_parts.only(kept.asked) if kept else task.for_parts
        size = job.part_sizes.setdefault(step.key, task.split.characters)
        self._parts: Sequence[Part] = task.parts_of(job.document, size)
        self._mask: Mask | None = None
        # A part's `shared_budget` fault, which is passed on to the whole step's handlers.
        self._out_of_budget: Fault | None = None
        # The last key is that of the call which settles disputes.
        self._keys = [
            f"(part {n + 1} of {len(self._parts)}) {step.key}" for n in range(len(self._parts))
        ]
        self._keys.append(f"(settling) {step.key}")

    async def advance(self, try_part: TryPart) -> Try | None:
        """Take some parts further, or judge the whole. None while parts are unfinished."""
        job, keys = self._job, self._keys[:-1]
        for key in keys:
            job.progress.setdefault(key, StepProgress(step=self._task.name))
        seconds = self._runtime.settings.check_timeout_seconds
        if isinstance(mask := await masking.mask_of(self._task, job, seconds, self._lease), Fault):
            return self._decided(mask)
        self._mask, self._parts = mask, await self._with_headings()
        await self._recall_saved()
        due = [n for n, key in enumerate(keys) if self._is_due(key)]
        if due and not self._failed():
            await self._try_some(due, try_part)
        if not self._failed() and all(job.progress[key].state == "passed" for key in keys):
            try:
                if tried := await self._judge(try_part):
                    return tried
            except Revoked:
                return self._decided(Fault("put_back"))
        if failed_key := self._failed():
            failed = job.progress[failed_key]
            whose = failed_key.partition(") ")[0].removeprefix("(")
            own = replace(job.progress[self._step.key], state="failed", reason=failed.reason)
            fault = Fault.of("step_failed", RuntimeError(f"{whose}: {failed.error}"))
            progress = replace(
                own, error=f"{whose}: {failed.error}", failures=self._task.max_retries + 1
            )
            return self._tried(fault=fault, progress=progress)._replace(result="failed")
        if self._out_of_budget:
            return self._decided(self._out_of_budget)
        self._wait_for_parts()
        return None

    async def _with_headings(self) -> Sequence[Part]:
        return await asyncio.to_thread(with_headings, self._job.document, self._parts)

    def _decided(self, fault: Fault) -> Try:
        tried = self._tried(fault=fault, progress=self._job.progress[self._step.key])
        return decide.after(tried, host.now(), is_worker=self._runtime.is_worker)

    async def _try(self, try_part: TryPart, key: str, own: Shown) -> Try:
        tried = await try_part(DueStep(key, self._part_task), own)
        if tried.fault and tried.fault.cause == "shared_budget":
            self._out_of_budget = tried.fault
        return tried

    def _wait_for_parts(self) -> None:
        """The step is due when its first open part is."""
        progress = self._job.progress
        waiting = [
            progress[key] for key in self._keys if key in progress and progress[key].state == "open"
        ]
        at = min((each.not_before for each in waiting), default=0)
        own = progress[self._step.key]
        progress[self._step.key] = replace(
            own, not_before=max(at, own.not_before * (own.not_before > host.now()))
        )

    def _is_due(self, key: str) -> bool:
        progress = self._job.progress[key]
        return progress.state == "open" and progress.not_before <= host.now()

    def _failed(self) -> str | None:
        progress = self._job.progress
        return next(
            (k for k in self._keys if k in progress and progress[k].state == "failed"), None
        )

    async def _try_some(self, due: list[int], try_part: TryPart) -> None:
        job, saves = self._job, self._lease.saves
        # Without a store, only the hop's message keeps an answer. A token cap must see each charge
        # before the next call.
        is_one_by_one = self._task.max_tokens_per_record or (self._runtime.is_worker and not saves)
        count = 1 if is_one_by_one else max(_AT_ONCE, len(self._parts) // _HOPS)

        async def one(index: int) -> None:
            part, key = self._parts[index], self._keys[index]
            tried = await self._try(try_part, key, shown(self._task, job, part, self._mask))
            if saves and tried.attempt:
                await saves.put(key, tried)

        await together([one(index) for index in due[:count]])

    async def _recall_saved(self) -> None:
        if self._lease.saves and self._lease.is_rerun:
            job, parts = self._job, zip(self._keys, self._parts, strict=False)
            # An older release saved a part under its text with no heading.
            texts = {
                key: (shown(self._task, job, p, None).text, job.document[p.start : p.end])
                for key, p in parts
            }
            await self._lease.saves.recall(job, texts)

    async def _merged(self, try_part: TryPart) -> Merged | None:
        """None until the parts agree."""
        job, task = self._job, self._task
        records = [job.progress[key].result for key in self._keys[:-1]]
        # It takes much memory for a long document, so a crash here is counted against that.
        async with self._lease.running_code("checks", task.name):
            merged = await asyncio.to_thread(Merged, job.document, self._parts, records)
        assert task.split
        return merged if task.split.merge or await self._settle(merged, try_part) else None

    async def _judge(self, try_part: TryPart) -> Try | None:
        job, task, seconds = self._job, self._task, self._runtime.settings.check_timeout_seconds
        if not (merged := await self._merged(try_part)):
            return None
        assert task.split
        record = data = answer = None
        kept = self._kept
        ran: list[Any] = []
        async with self._lease.running_code("checks", task.name):
            try:
                if task.split.merge:
                    given = await user_code.call(task.split.merge, merged.cores, seconds=seconds)
                    whole = user_code.as_json(given, "what merge returns")
                else:
                    whole = completed(task.output.shape, merged.data())
            except Exception as error:
                fault: Fault | None = user_code.fault_of(error, "check_crashed")
            else:
                answer = compact({"record": whole})
                answer = keeping.whole_answer(task, kept, (answer, True))[0] if kept else answer
                record, data, fault = await checks.read(
                    task, answer, job.document, seconds, is_wrapped=True
                )
            if not fault:
                document = job.document._shown_as(self._mask.text) if self._mask else job.document
                fault, ran = await checks.run(task, record, data, document, seconds)
        fault = keeping.final_fault(task, kept, record, data, fault) if kept else fault
        progress = replace(job.progress[self._step.key], unchecked=None)
        if not fault:
            # Nothing is known of where kept values, or those of the user's own merging, come from.
            is_known = not (task.split.merge or kept)
            within = (lambda at: merged.stretches(task.output.keys_of(at))) if is_known else None
            progress = await people.with_evidence(
                task, record, progress, self._plan.name, job, self._runtime, self._lease, within
            )
        tried = self._tried(
            checks=tuple(ran),
            attempt=Attempt(step=task.name),
            answer=(answer, True) if answer else None,
            record=record,
            data=data,
            fault=fault and safe(fault, self._runtime.settings.redact),
            progress=progress,
        )
        tried = decide.after(tried, host.now(), is_worker=self._runtime.is_worker)
        if fault and tried.result == "wrong" and tried.progress.state == "open":
            self._send_back(merged, fault.violations)
        return tried

    async def _settle(self, merged: Merged, try_part: TryPart) -> bool:
        """Whether the parts agree, or a call has now said which of their values are right."""
        if not (disputes := merged.disputes()):
            return True
        job, key, output = self._job, self._keys[-1], self._part_task.output
        job.progress.setdefault(key, StepProgress(step=self._task.name))
        # A hop that has paid for parts saves them first.
        if self._is_due(key) and not (self._lease.has_unsaved_work and self._runtime.is_worker):
            await self._try(try_part, key, Shown(_question(disputes, self._mask), mask=self._mask))
        if (progress := job.progress[key]).state != "passed":
            return False
        values = {steps: output.value_at(progress.result, write_path(steps)) for steps in disputes}
        if unsettled := [steps for steps, value in values.items() if value is None]:
            self._reopen(
                key,
                [
                    Violation(write_path(steps), "give the right one of its values", "missing")
                    for steps in unsettled
                ],
            )
            if progress.attempts > self._task.max_retries:
                said = f"the parts disagree on {', '.join(map(write_path, unsettled))}"
                job.progress[key] = decide.give_up(progress, Fault("disputed", said))
            return False
        for steps, value in values.items():
            merged.settle(steps, value, (len(self._parts), steps))
        return True

    def _send_back(self, merged: Merged, violations: Sequence[Violation]) -> None:
        """Each violation goes to the part that gave its value, or to all if none did."""
        assert self._task.split
        theirs: defaultdict[int, list[Violation]] = defaultdict(list)
        for each in violations:
            steps = self._task.output.keys_of(read_path(each.field))
            origins = [] if self._task.split.merge else merged.origins(steps)
            for index, path in origins:
                theirs[index].append(replace(each, field=write_path(path)))
            for index in () if origins else range(len(self._parts)):
                theirs[index].append(_of_the_whole(each))
        for index, own in theirs.items():
            self._reopen(self._keys[index], own)

    def _send_to_all(self, violations: Sequence[Violation]) -> None:
        for key in self._keys[:-1]:
            self._reopen(key, list(map(_of_the_whole, violations)))

    def _reopen(self, key: str, violations: Sequence[Violation]) -> None:
        progress, task = self._job.progress[key], self._part_task
        fault = safe(Fault("invalid", violations=tuple(violations)), self._runtime.settings.redact)
        answer = compact({"record": progress.result} if progress.is_wrapped else progress.result)
        # A private value may have been respelt as the answer was read.
        is_shown = len(answer) <= MAX_SHOWN_ANSWER_CHARS and not task.redact
        errors = listed(fault.violations, with_values=not task.redact)
        self._job.progress[key] = replace(
            progress,
            state="open",
            result=None,
            answer=answer if is_shown else None,
            feedback=task.feedback_template.replace("{error}", errors),
            rows=rows.remember({}, task.output, progress.result, fault),
        )

    def _tried(self, **facts: Any) -> Try:
        job = self._job
        return Try(
            agent=self._plan.name,
            origin=job.origin,
            document=job.document,
            step=self._step,
            **facts,
        )


def _of_the_whole(violation: Violation) -> Violation:
    return replace(violation, message=f"{violation.message}. {_OWN_PART}")


def _question(disputes: dict[Steps, list[tuple[Any, str]]], mask: Mask | None) -> str:
    """The text around a value may cut through a private one, so a masked agent is shown none."""
    lines = [
        "The parts of a long document disagree on the fields below. "
        "Give the value of each that is right for the whole document, and no other field."
    ]
    for steps, rivals in disputes.items():
        lines.append(f"\n{write_path(steps) or 'The record'}:")
        # A total or a final version often stands at the end.
        shown = (
            rivals
            if len(rivals) <= _MOST_RIVALS
            else rivals[: _MOST_RIVALS // 2] + rivals[-_MOST_RIVALS // 2 :]
        )
        lines += [
            f"- {compact(value)}" + (f", in:\n{text}" if text and not mask else "")
            for value, text in shown
        ]
    return "\n".join(lines)
