"""Judges an answer by the checks that call no model: the schema, and the user's own."""

import asyncio
import copy
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from redraft import host
from redraft.correction.document import Document
from redraft.correction.events import Checked
from redraft.correction.faults import Fault
from redraft.correction.feedback import clip
from redraft.correction.layout import Layout
from redraft.correction.prompt import Lookalike
from redraft.correction.task import Task
from redraft.engine import user_code
from redraft.learning import signals
from redraft_validators import Escalate, Escalated, Grounded, Rejected, Violation
from redraft_validators.grounding.grounded import Within

# Reading a longer answer on the event loop would keep other documents waiting.
_INLINE_CHARS = 20_000


async def read(
    task: Task, answer: str | None, document: str, seconds: float, *, is_wrapped: bool
) -> tuple[Any, Any, Fault | None]:
    """The record, the answer as JSON data, and the fault. Any of them may be None."""
    arguments = (answer or "", document, is_wrapped)
    try:
        if task.output.runs_user_code or len(answer or "") > _INLINE_CHARS:
            found = await user_code.call(task.output.read, *arguments, seconds=seconds)
        else:
            found = task.output.read(*arguments)
    except Exception as error:
        return None, None, user_code.fault_of(error, "check_crashed")
    match found:
        case Escalated():
            return None, None, Fault.of("escalated", Escalate(found.why))
        case Rejected():
            return None, found.data, Fault("invalid", violations=found.violations)
    return found.record, found.data, None


async def run(
    task: Task,
    record: Any,
    data: Any,
    document: Document,
    seconds: float,
    overruled: Collection[str] = (),
) -> tuple[Fault | None, list[Checked]]:
    """Run every check whose name is not `overruled`. All their violations go into one fault."""
    # What could not be published as it is must be corrected like any other wrong value.
    violations = [_filled(each, "avro", task, data) for each in task.violations(data, document)]
    ran = []
    for check in task.checks:
        started, name, found, fault = host.monotonic(), user_code.name_of(check), [], None
        if name in overruled:
            continue
        try:
            # What a check changes is not published, so the next check must not see it either.
            said = await user_code.call(check, copy.deepcopy(record), document, seconds=seconds)
            if said is not None:
                is_many = isinstance(said, Iterable) and not isinstance(said, str)
                found = [_filled(each, name, task, data) for each in (said if is_many else [said])]
        except Exception as error:
            fault = user_code.fault_of(error, "check_crashed")
        ran.append(Checked(name, started, host.monotonic() - started, not (found or fault)))
        if fault:
            return fault, ran
        violations += found
    return Fault("invalid", violations=tuple(violations)) if violations else None, ran


async def with_copies(
    fault: Fault | None, task: Task, data: Any, text: str, shown: Sequence[Lookalike]
) -> Fault | None:
    """The fault, with a violation for each value that was copied from a look-alike."""
    if fault and fault.cause != "invalid":
        return fault
    copies = await asyncio.to_thread(signals.copied, data, task.output.shape, text, shown)
    others = fault.violations if fault else ()
    blamed = {each.field for each in others}
    violations = (*others, *(each for each in copies if each.field not in blamed))
    return Fault("invalid", violations=violations) if violations else None


async def evidence(
    task: Task, record: Any, document: Document, within: Within | None
) -> dict[str, dict[str, Any]] | None:
    """Where each value that a `Grounded` check names stands, by its path."""

    def locate() -> dict[str, dict[str, Any]]:
        found = (check._locate(record, document, within) for check in grounded)
        spans = {path: span for each in found for path, span in each.items()}
        layout = document._layout or Layout()
        return {
            path: {"start": start, "end": end, **layout.place(start, end)}
            for path, (start, end) in spans.items()
        }

    grounded = [check for check in task.checks if isinstance(check, Grounded)]
    return await asyncio.to_thread(locate) if grounded else None


def _filled(said: object, check: str, task: Task, data: Any) -> Violation:
    # A check that returns False means no. Reading that as no violations would pass the record.
    if not isinstance(said, Violation):
        raise TypeError(f"{check} must return or yield Violations, not {type(said).__name__}")
    field = str(said.field or "")
    held = task.output.value_at(data, field) if field else None
    value = held if said.value is None else user_code.as_json(said.value, "Violation.value")
    return Violation(field, str(said.message), clip(str(said.rule or check), 200), value=value)
