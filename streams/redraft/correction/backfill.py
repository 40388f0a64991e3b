"""What a backfill asks again of a document, and what it keeps of the record that it has.

A field is asked for if it is wanted, no person decided it, and the present prompt has not given it.
"""

import contextlib
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from redraft.correction.events import Ending
from redraft.correction.job import BACKFILLED, JOB, Job, Kept, StepProgress
from redraft.correction.plan import Plan
from redraft.correction.task import Task
from redraft.correction.trail import Facts
from redraft_validators import SetupError
from redraft_validators.answer.decode import Unreadable
from redraft_validators.schema.respell import as_answer

Progress = dict[str, StepProgress]


class Lacks(Exception):
    """The record lacks a required field that is not asked for. The message is the field's key."""


def keys_for(plan: Plan, names: Sequence[str]) -> tuple[str, ...]:
    """The fields that the user named, by the keys that answers use."""
    outputs = [task.output for task in plan.tasks]
    known = {name: f.key for x in outputs for f in x.fields.values() for name in (*f.names, f.key)}
    if not known:
        raise SetupError(
            f"--fields needs a record that is one kind of object, unlike {plan.name}'s"
        )
    if unknown := [name for name in names if name not in known]:
        fields = ", ".join(dict.fromkeys(known.values()))
        raise SetupError(f"{unknown[0]!r} is no top-level field of {plan.name}: it has {fields}")
    return tuple(sorted({known[name] for name in names}))


def origin_of(since: float, *names: object) -> str:
    """The origin of a backfill's document, in a message's form: `topic:partition:offset:time`.

    Erasures and expiry read the document's age from that time.
    """
    digest = hashlib.sha256(repr(names).encode(errors="replace")).hexdigest()[:24]
    return f"{BACKFILLED}{digest}:0:0:{int(since * 1000)}"


def time_in(origin: str) -> float:
    """The time in the origin of a backfill's document that replaces a record, or else 0."""
    return int(origin.rpartition(":")[2]) / 1000 if origin.startswith(BACKFILLED) else 0


def ended_job(plan: Plan, ending: Ending, stored: str | None) -> Job:
    """The job that made a record. The archive stores one only if the ending cannot rebuild it."""
    if stored:
        return JOB.validate_json(stored)
    own = StepProgress(step=plan.name, state="passed", result=ending.data)
    own = replace(own, model=ending.model, prompt=ending.prompt)
    if ending.reviewed_by:
        own = replace(own, kept=Kept(by=ending.reviewed_by, is_overruled=ending.is_overruled))
    return Job(id="", document=ending.document, attempts=0, progress={plan.name: own})


def start(plan: Plan, ended: Job, fields: Sequence[str]) -> Progress | None:
    """The progress that its backfill starts with, or None if nothing is to be asked.

    With no `fields`, all are wanted. Raises `Lacks`.
    """
    progress: Progress = {}
    reached = {each.step for each in ended.progress.values()}
    tasks = {task.name: task for task in plan.tasks}
    is_due = ended.plan != plan.fingerprint and not reached.issuperset(tasks)
    for key, done in plan.finished(ended):
        if not (task := tasks.get(done.step)):
            continue
        # A long document's step has no call of its own.
        older_first = sorted(ended.prompts_of(done.step), key=task.prompt_fingerprint.__eq__)
        done = replace(done, prompt=done.prompt or next(iter(older_first), None))
        kept = _kept(task, done, fields)
        if task.output.fields:
            is_asked = bool(kept.asked)
        else:
            is_asked = not (fields or kept.by or done.prompt == task.prompt_fingerprint)
        is_due |= is_asked
        # What `prompt=` shows may change with an earlier step's result.
        if not (fields or kept.by) and (is_asked or task.prompt):
            continue
        if is_asked:
            progress[key] = StepProgress(step=done.step, kept=kept)
        else:
            progress[key] = replace(done, attempts=0, charged=0, confidence=None)
    return progress if is_due else None


def as_given(task: Task, kept: Kept, entries: Sequence[Facts], document: str) -> Kept:
    """`kept`, with its values as they were before the validators ran.

    A validator that turns euros into cents must not run on its own output.
    """
    if not isinstance(given := given_in(task, entries, document), dict):
        return kept
    own = {key: given[key] for key in kept.values if key in given}
    return replace(kept, values=kept.values | own, is_as_given=True)


def given_in(task: Task, entries: Sequence[Facts], document: str) -> Any:
    """The last answer among one step's entries, before any validator changed it. None if none."""
    for facts in reversed(entries):
        with contextlib.suppress(Unreadable):
            if facts.reusable:
                return task.output.as_given(
                    facts.reusable.answer, document, facts.reusable.is_wrapped
                )
            if facts.answer and facts.kind == "passed":
                return task.output.as_given(facts.answer, document, is_wrapped=True)
    return None


def decided_in(task: Task, done: StepProgress) -> Kept:
    """Who decided a step's record, if anyone, and which fields of the present schema they gave."""
    decision, reused, kept = done.case and done.case.decision, done.reused, done.kept or Kept()
    if decision:
        kept = Kept(by=decision.by, is_overruled=decision.overrule)
    elif reused and reused.by:
        kept = Kept(by=reused.by, is_overruled=bool(reused.overruled))
    if kept.by and not kept.asked:
        return replace(kept, decided=tuple(_values(task, done)))
    return kept


def _kept(task: Task, done: StepProgress, wanted: Sequence[str]) -> Kept:
    before, fields = decided_in(task, done), task.output.fields
    filled = before.filled if before.asked else tuple(fields)
    filled = filled if done.prompt == task.prompt_fingerprint else ()
    settled = {*before.decided, *filled}
    asked = tuple(key for key in fields if key in (wanted or fields) and key not in settled)
    values = {key: each for key, each in _values(task, done).items() if key not in asked}
    for key, each in fields.items() if asked else ():
        if each.required and key not in asked and key not in values:
            raise Lacks(key)
    return replace(before, asked=asked, values=values, filled=(*filled, *asked), is_as_given=False)


def _values(task: Task, done: StepProgress) -> Mapping[str, Any]:
    values = as_answer(task.output.shape, done.result, published=True)
    return values if isinstance(values, dict) else {}
