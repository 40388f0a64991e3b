"""A backfill's try: ask for only some fields, add the kept values, and judge the whole record."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from redraft.correction.faults import Fault
from redraft.correction.job import Kept
from redraft.correction.prompt import Lookalike
from redraft.correction.task import Task, only
from redraft.learning import fields
from redraft.model.lease import Lease
from redraft_validators import Violation
from redraft_validators.schema.paths import read_path
from redraft_validators.schema.respell import as_answer


def task_to_ask(task: Task, kept: Kept | None, lease: Lease) -> Task:
    """The variant of the task that the model is asked. The full task still judges the answer."""
    task = task.only(kept.asked) if kept else task
    return task.at_flex() if lease.purse and lease.purse.is_flex else task


def with_asked_fields(lookalikes: Sequence[Lookalike], kept: Kept) -> list[Lookalike]:
    return [each._replace(record=only(each.record, kept.asked)) for each in lookalikes]


def whole_answer(task: Task, kept: Kept, answer: tuple[str, bool]) -> tuple[str, bool]:
    return task.output.with_values(*answer, kept.asked, kept.values)


def final_fault(
    task: Task, kept: Kept, record: Any, data: Any, fault: Fault | None
) -> Fault | None:
    """The whole record's fault, less what a person has overruled."""
    if record is None:
        return fault
    if not kept.is_as_given:
        now = only(as_answer(task.output.shape, data, published=True), list(kept.values))
        if changed := fields.changed(kept.values, now, task.output.shape):
            return Fault("escalated", f"the schema would change {changed[0]}, which is to stand")
    if not (kept.is_overruled and fault and fault.cause == "invalid"):
        return fault
    left = tuple(each for each in fault.violations if is_asked(task, kept, each))
    return replace(fault, violations=left) if left else None


def is_asked(task: Task, kept: Kept, violation: Violation) -> bool:
    return any(key in kept.asked for key in task.output.keys_of(read_path(violation.field))[:1])
