"""Judges an answer by the free checks: reading it, the schema, then the user's checks."""

import copy
from collections.abc import Iterable
from typing import cast

from redraft.correction.events import Event, Failed, Passed, Wrong
from redraft.correction.feedback import clip
from redraft.correction.task import Check, Task
from redraft.engine import user_code
from redraft.engine.runtime import Runtime
from redraft.engine.tried import raised
from redraft.model.reply import Answer
from redraft_validators import Escalate, Escalated, Parsed, Rejected, Violation

# Reading a longer answer on the event loop would keep other documents waiting.
_INLINE_CHARS = 20_000
# So many blanks at the end of a cut-off answer mean that the decoder was stuck.
_RUNAWAY_BLANKS = 200


def unusable(answer: Answer) -> Event | None:
    """What is wrong with an answer that is not worth reading."""
    if answer.refused:
        return Failed("escalated", Escalate(f"the model refused: {answer.text}"))
    if answer.cut_off:
        ran_away = len(answer.text) - len(answer.text.rstrip()) > _RUNAWAY_BLANKS
        message = "the answer was cut off before its end; send the whole record, compactly"
        return Wrong((Violation("", message, "cut_off"),), cut_off=True, ran_away=ran_away)
    if answer.only_reasoning:
        message = (
            "the reply held reasoning and no answer; put the record in the answer itself "
            "(if this persists, the server's reasoning parser is set wrongly)"
        )
        return Wrong((Violation("", message, "no_answer"),))
    return None


async def read_answer(
    task: Task, answer: str, document: str, seconds: float
) -> Parsed | Rejected | Escalated:
    if not task.output.runs_user_code and len(answer) <= _INLINE_CHARS:
        return task.output.read(answer, document)
    read = await user_code.call(task.output.read, answer, document, seconds=seconds)
    return cast(Parsed | Rejected | Escalated, read)


async def judge(task: Task, answer: str, document: str, runtime: Runtime) -> Event:
    seconds = runtime.settings.check_timeout_seconds
    try:
        read = await read_answer(task, answer, document, seconds)
        match read:
            case Escalated():
                return Failed("escalated", Escalate(read.why))
            case Rejected():
                return Wrong(read.violations, read.data)
        violations = [
            violation
            for check in task.checks
            for violation in await _run(check, task, read, document, seconds)
        ]
    except Exception as error:
        return raised(error, "check_crashed", patient=runtime.provider.patient)
    return Wrong(tuple(violations), read.data) if violations else Passed(read.record, read.data)


async def _run(
    check: Check, task: Task, read: Parsed, document: str, seconds: float
) -> list[Violation]:
    # What a check changes is not published, so the next check must not see it either.
    said = await user_code.call(check, copy.deepcopy(read.record), document, seconds=seconds)
    if said is None:
        return []
    name = user_code.name_of(check)
    violations = []
    for each in said if isinstance(said, Iterable) and not isinstance(said, str) else [said]:
        # A check that returns False means no. Reading that as no violations would pass the record.
        if not isinstance(each, Violation):
            raise TypeError(f"{name} must return or yield Violations, not {type(each).__name__}")
        field = str(each.field or "")
        held = task.output.value_at(read.data, field) if field else None
        value = held if each.value is None else user_code.as_json(each.value, "Violation.value")
        rule = clip(str(each.rule or name), 200)
        violations.append(Violation(field, str(each.message), rule, value=value))
    return violations
