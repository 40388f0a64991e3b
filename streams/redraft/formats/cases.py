"""The messages of a review: a case on `.review`, a decision on `.retry`, a lesson on `.reviewed`.

A case's value is its whole job, with the draft and the reason beside it. A decision is that job
again. So nothing has to be kept anywhere else while a document waits.
"""

import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import pydantic
from pydantic_core import to_json

from redraft.broker.values import ID_HEADER, ORIGIN_HEADER, Message
from redraft.correction import erasure, review
from redraft.correction.events import Ending
from redraft.correction.hops import GoOn
from redraft.correction.job import Case, Decision, Job, Routed, StepProgress
from redraft.correction.plan import Plan
from redraft.correction.task import Task
from redraft.formats import messages
from redraft.formats.messages import Arrival, DeadLetter
from redraft.learning.experience import Lesson
from redraft.learning.router import Asked

# The order of lessons settles ties, so they share one partition however many the topic is given.
_PARTITION = 0
_TICKET = "redraft-case"
OUTDATED = (
    "the workflow's steps have changed since it began, so it can only be rejected and replayed"
)


class Ticket(pydantic.BaseModel):
    """What the queue and the error bound need of a case. As a header, it spares parsing the job."""

    step: str
    version: str
    asked_at: float
    weight: float | None = None
    routed: Routed | None = None


@dataclass(frozen=True, slots=True)
class Waiting:
    id: str
    reason: str
    asked_at: float
    partition: int
    offset: int
    # It changes when a worker refuses a decision, and not when a write is only repeated.
    version: int


def write_case(arrival: Arrival, ending: Ending) -> Iterator[Message]:
    """The case, and then ever smaller forms of it."""
    job, key = arrival.job, ending.waits_at or ""
    progress = job.progress[key]
    assert progress.case
    ticket = Ticket(
        step=progress.step,
        version=progress.case.version,
        asked_at=progress.case.asked_at,
        weight=progress.case.weight,
        routed=progress.case.routed,
    )
    own = {"record": ending.data, "reason": ending.reason, "confidence": ending.confidence}
    beside = to_json(own | {"step": progress.step, "waits_at": key})[:-1] + b","
    facts = [
        *messages.facts_of(job, ending),
        (_TICKET, ticket.model_dump_json(exclude_defaults=True).encode()),
    ]
    name = review.case_id(job, key).encode()
    for hop in messages.write_hop(ending.agent, arrival, GoOn()):
        assert hop.value
        yield Message(
            f"{ending.agent}.review",
            name,
            beside + hop.value[1:],
            [*hop.headers, *facts],
            _PARTITION,
        )


def read_ticket(message: Message) -> tuple[Ticket, Waiting, Asked | None] | None:
    """None for a message that no worker wrote."""
    try:
        ticket = Ticket.model_validate_json(message.header(_TICKET) or "")
    except pydantic.ValidationError:
        return None
    reason, asked = message.header(messages.REASON) or "", None
    if ticket.weight is not None:
        digest = (message.header(messages.SHA256) or "")[:16]
        # Release 0.2 stored no chance. It was the agent's `audit`.
        old = Routed(chance=float(reason != "audit"), is_sure=reason == "audit", document=digest)
        asked = Asked(ticket.version, ticket.asked_at, ticket.weight, ticket.routed or old)
    place, version = (message.partition, message.offset), message.header(messages.RECEIPT) or ""
    waiting = Waiting(message.id, reason, ticket.asked_at, *place, zlib.crc32(version.encode()))
    return ticket, waiting, asked


def step_key(case: str) -> str:
    return case.split(" ", 2)[-1]


def write_decision(agent: str, arrival: Arrival, key: str, decision: Decision) -> Iterator[Message]:
    """Keyed by origin like any job, so all decisions on one document meet in one partition."""
    progress = arrival.job.progress[key]
    assert progress.case
    own = replace(progress, case=replace(progress.case, decision=decision, refused=None))
    job = replace(arrival.job, progress=arrival.job.progress | {key: own})
    return messages.write_hop(agent, replace(arrival, job=job), GoOn())


def decided_step(job: Job) -> str | None:
    """The key of the step for which this job brings a decision."""
    waiting = ((key, each.case) for key, each in job.progress.items() if each.is_with_person)
    return next((key for key, case in waiting if case and case.decision), None)


def is_refused(job: Job) -> bool:
    """Whether a worker has refused the job's decision, so that its case goes back to the queue."""
    return any(
        each.is_with_person and each.case and each.case.refused for each in job.progress.values()
    )


def case_of_letter(
    plan: Plan, message: Message, letter: DeadLetter, text: str, shown: Mapping[str, str] = {}
) -> tuple[Arrival, str]:
    """A dead letter as a job that waits for a person, and the key of that step.

    `shown` has, by step, what `prompt=` showed the model. Raises `LookupError` if no record could
    stand in for what failed.
    """
    key = plan.name if plan.is_lone else letter.step or ""
    if not isinstance(plan.steps.get(key), Task):
        raise LookupError("it was not given up by an agent of the workflow: replay it")
    if plan.runs()[key] != (1, 1):
        raise LookupError("its step is in a Loop or a When, which must run again: replay it")
    if plan.kinds and letter.is_file:
        raise LookupError("the letter of an inbox's file does not hold its pages: replay it")
    origin, _, at = message.origin.rpartition(":")
    headers = [*messages.passed_on(message.headers), *messages.about_the_input(message.headers)]
    headers = [each for each in headers if each[0] != messages.FROM_SOURCE]
    case = Case(reason=letter.reason, asked_at=message.timestamp, shown=shown.get(key))
    document = messages.document_of(text, letter.id, message.key, headers)
    job = Job(
        id=letter.id,
        document=document._with(text, layout=letter.layout),
        layout=letter.layout,
        attempts=letter.attempts,
        tokens=letter.tokens,
        history=letter.history,
        is_file=letter.is_file,
        raw=None if letter.is_file or letter.reason == "unreadable" else letter.document_base64,
        is_from_source=bool(message.header(messages.FROM_SOURCE)),
        sha256=message.header(messages.SHA256),
        # A workflow may be given up again. That letter needs an origin other than this one's.
        origin=message.origin if plan.is_lone or not at.isdigit() else f"{origin}:{int(at) + 1}",
        # It may have been rejected in a review before, and this is another case.
        read_epoch=round(message.timestamp * 1000),
        plan=plan.fingerprint,
        progress={key: StepProgress(step=key, attempts=letter.attempts, case=case)},
    )
    return Arrival(job, headers), key


def write_lesson(agent: str, case: str, lesson: Lesson, arrival: Arrival) -> Iterator[Message]:
    """The lesson, and then ever smaller forms of it."""
    stamp = [
        (ID_HEADER, lesson.id.encode()),
        messages.format_header(),
        (ORIGIN_HEADER, lesson.origin.encode()),
        (messages.REVIEWED_BY, lesson.by.encode()),
        # An erasure finds it by this, long after every other message of its document has gone.
        (messages.KEY, arrival.job.document.key),
    ]
    for form in (lesson, lesson.model_copy(update={"document": None}), lesson.erased()):
        value = form.model_dump_json().encode()
        yield Message(
            f"{agent}.reviewed",
            case.encode(),
            value,
            [*messages.passed_on(arrival.headers), *stamp],
            _PARTITION,
        )


def read_lesson(message: Message) -> Lesson | None:
    """None for a message that no worker wrote."""
    try:
        return Lesson.model_validate_json(message.value or b"")
    except pydantic.ValidationError:
        return None


def write_withdrawal(agent: str, job: Job, key: str) -> Message:
    """The decision that ends the wait of a document that is erased."""
    arrival = Arrival(erasure.blank(job), [])
    return next(write_decision(agent, arrival, key, erasure.REJECTION))


def is_erased(case: Message) -> bool:
    return (case.value or b"").endswith(b',"is_erased":true}') and not case.header(messages.RECEIPT)


def erased(message: Message) -> Message:
    """What replaces a case or a lesson, once compaction has run."""
    kept = (ID_HEADER, messages.FORMAT_HEADER, ORIGIN_HEADER, messages.REASON, _TICKET)
    if lesson := read_lesson(message):
        value = lesson.erased().model_dump_json().encode()
    else:
        gone = {"document": None, "record": None, "reason": message.header(messages.REASON)}
        value = to_json({"id": message.id, **gone, "is_erased": True})
    headers = [each for each in message.headers if each[0] in kept]
    return Message(message.topic, message.key, value, headers, message.partition)
