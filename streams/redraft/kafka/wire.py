"""Format 1: jobs and their ends as Kafka messages. docs/topics.md describes it."""

import base64
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import pydantic
from pydantic_core import to_json

from redraft.correction import intake
from redraft.correction.feedback import clip
from redraft.correction.job import Attempt, End, Job, Onward

FORMAT = 1
Headers = Sequence[tuple[str, bytes | None]]

_JOB = pydantic.TypeAdapter(Job)
# Ours, and those that describe the old value: its content type or its schema in a registry.
_NOT_PASSED_ON = re.compile(
    r"redraft-(?!replays$).*"
    r"|content[-_]?(type|encoding|length)"
    r"|(__|confluent\.)?(value[._-])?schema[._-]?(id|version|guid)|apicurio\.value\..*"
    r"|__typeid__|ce_data(contenttype|schema)",
    re.IGNORECASE,
)


@dataclass(frozen=True, slots=True)
class Message:
    topic: str
    key: bytes | None
    value: bytes | None
    headers: Headers = ()
    partition: int = -1
    offset: int = -1
    # Seconds since 1970.
    timestamp: float = 0

    def header(self, name: str) -> str | None:
        values = [value for key, value in self.headers if key == name and value]
        return values[-1].decode(errors="replace") if values else None

    def count(self, header: str) -> int:
        text = self.header(header) or ""
        return int(text) if re.fullmatch(r"[0-9]{1,18}", text) else 0

    @property
    def id(self) -> str:
        return self.header("redraft-id") or f"{self.topic}-{self.partition}-{self.offset}"

    @property
    def origin(self) -> str:
        """Where the document of one of our own messages entered."""
        return self.header("redraft-origin") or self.place

    @property
    def place(self) -> str:
        """Unique for all time: the timestamp tells a topic from its namesake made later."""
        return f"{self.topic}:{self.partition}:{self.offset}:{round(self.timestamp * 1000)}"


@dataclass(frozen=True, slots=True)
class Arrival:
    """A message as a job. With a `refusal`, the job holds only what could be made out."""

    job: Job
    # The input's key and headers, which pass through to the final message.
    key: bytes | None
    headers: Headers
    refusal: End | None = None
    # What the dead letter holds besides, so that no byte is lost.
    evidence: dict[str, str] | None = None


class Source(pydantic.BaseModel):
    topic: str
    partition: int
    offset: int


class DeadLetter(pydantic.BaseModel):
    id: str
    reason: str
    step: str | None = None
    error: str | None = None
    attempts: int = 0
    tokens: int = 0
    document: str | None = None
    document_base64: str | None = None
    message_base64: str | None = None
    history: list[Attempt] = []
    undo: dict[str, str | None] = {}
    source: Source | None = None


def read_input(message: Message, max_bytes: int) -> Arrival:
    value = message.value or b""
    evidence = None
    try:
        document = value.decode("utf-8-sig")
        refusal = intake.refusal(document, len(value), max_bytes)
    except UnicodeDecodeError as error:
        document = value.decode(errors="replace")
        refusal = intake.unreadable(f"the document is not UTF-8 text: see byte {error.start}")
        evidence = {"document_base64": base64.b64encode(value).decode()}
    job = Job(id=message.id, document=document, attempts=0, origin=message.place)
    return Arrival(job, message.key, passed_on(message.headers), refusal, evidence)


def read_hop(message: Message) -> Arrival:
    headers = passed_on(message.headers)
    keys = [value for name, value in message.headers if name == "redraft-key"]
    key = keys[-1] if keys else message.key
    value = message.value or b""
    if (version := message.header("redraft-format") or str(FORMAT)) != str(FORMAT):
        problem = f"it is in format {clip(version, 20)}, and this release reads {FORMAT}"
    else:
        try:
            job = _JOB.validate_json(value)
        except pydantic.ValidationError as error:
            first = error.errors()[0]
            problem = f"{'.'.join(map(str, first['loc']))[:100]} {first['msg']}".strip()
        else:
            job.origin = job.origin or message.place
            return Arrival(job, key, headers)

    job = Job(id=message.id, document="", attempts=0, origin=message.origin)
    try:
        match json.loads(value):
            case {"id": str(id), "document": str(document)}:
                job.id, job.document = clip(id, len(id)), clip(document, len(document))
    except (ValueError, RecursionError):
        job.document = value.decode(errors="replace")
    refusal = intake.unreadable(f"the message on {message.topic} is not a job: {problem}")
    return Arrival(job, key, headers, refusal, {"message_base64": base64.b64encode(value).decode()})


def write_hop(agent: str, arrival: Arrival, onward: Onward) -> Iterator[Message]:
    """The message for the next hop, then a smaller one in case the broker refuses its size."""
    job = arrival.job
    headers = [*_stamped(arrival), ("redraft-key", arrival.key)]
    # Keyed by origin, so that two copies of a job meet in one partition, where one is dropped.
    topic, key = f"{agent}.{onward.topic}", job.origin.encode()
    yield Message(topic, key, _JOB.dump_json(job), headers)
    history = [
        replace(entry, answer=None, violations=entry.violations[:1]) for entry in job.history
    ]
    marks = {name: replace(mark, answer=None) for name, mark in job.marks.items()}
    yield Message(topic, key, _JOB.dump_json(replace(job, history=history, marks=marks)), headers)


def write_end(agent: str, arrival: Arrival, end: End) -> Iterator[Message]:
    """The final message. A dead letter is followed by ever smaller forms of itself."""
    job, outcome = arrival.job, end.outcome
    topic = f"{agent}.{outcome.status}"
    reason = [("redraft-reason", outcome.reason.encode())] if outcome.reason else []
    reason += [("redraft-step", outcome.step.encode())] if outcome.step else []
    headers = [*_stamped(arrival), *reason]
    if outcome.status == "fallback":
        # A fallback has no history, and `redraft patterns` must know what was never mended.
        last = {entry.step: entry for entry in job.history}.values()
        broken = [(e.step, v.field, v.rule) for e in last for v in e.violations]
        headers.append(("redraft-broken", to_json(broken[:20])))
    if outcome.status != "dead-letter":
        yield Message(topic, arrival.key, to_json(end.data), headers)
        return

    letter = DeadLetter(
        id=job.id,
        reason=outcome.reason or "",
        error=outcome.error,
        step=outcome.step,
        document=job.document,
        attempts=job.attempts,
        tokens=job.tokens,
        history=job.history,
        undo=end.undo,
        source=_source(job.origin),
    )

    def form(**changes: object) -> bytes:
        return letter.model_copy(update=changes).model_dump_json(exclude_unset=True).encode()

    evidence = arrival.evidence or {}
    short = {"history": [], "error": clip(outcome.error or "", 300)}
    pointer = short | {"document": None}
    yield Message(topic, arrival.key, form(**evidence), headers)
    yield Message(topic, arrival.key, form(**short, **evidence), headers)
    if evidence:
        yield Message(topic, arrival.key, form(**pointer, **evidence), headers)
    yield Message(topic, arrival.key, form(**pointer), headers)
    bare = replace(arrival, headers=(), job=replace(job, id=clip(job.id, 200)))
    yield Message(topic, None, form(**pointer, id=bare.job.id), [*_stamped(bare), *reason])


def _source(origin: str) -> Source | None:
    place = re.fullmatch(r"(.+):(\d{1,10}):(\d{1,19}):-?\d+", origin)
    return Source(topic=place[1], partition=int(place[2]), offset=int(place[3])) if place else None


def passed_on(headers: Headers) -> Headers:
    return [header for header in headers if not _NOT_PASSED_ON.fullmatch(header[0])]


def _stamped(arrival: Arrival) -> Headers:
    job = arrival.job
    return [
        *arrival.headers,
        ("redraft-id", job.id.encode()),
        ("redraft-format", b"%d" % FORMAT),
        ("redraft-attempts", b"%d" % job.attempts),
        ("redraft-tokens", b"%d" % job.tokens),
        ("redraft-retries", b"%d" % job.retries),
        ("redraft-origin", job.origin.encode()),
    ]
