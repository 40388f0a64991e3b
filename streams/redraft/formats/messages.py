"""Jobs and their endings as Kafka messages. docs/internals/formats.md describes the formats."""

import base64
import hashlib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

import pydantic
from pydantic_core import to_json

from redraft.broker.values import (
    ID_HEADER,
    ORIGIN_HEADER,
    Message,
    TopicPartition,
    header_dict,
)
from redraft.correction import intake, trail
from redraft.correction.document import Document, Headers
from redraft.correction.erasure import Subject
from redraft.correction.events import Ending
from redraft.correction.faults import Fault
from redraft.correction.feedback import clip
from redraft.correction.hops import GoOn, NextHop, Park, Wait
from redraft.correction.job import BACKFILLED, JOB, Attempt, Job, json_of
from redraft.correction.layout import Layout
from redraft.correction.pieces import PARENT
from redraft.correction.split import is_part_key

FORMAT = 1
# For a job that format 1 would misread: it has a decoded value, a file, parts, a review or a
# framed record.
_FORMAT_2 = 2
# A job that format 2 would misread: it is a backfill's, or an inbox's piece.
_FORMAT_3 = 3

FORMAT_HEADER = "redraft-format"
# The input's key, on a message that has a key of its own.
KEY = "redraft-key"
# How often the document has been replayed.
REPLAYS = "redraft-replays"
# `facts_of` writes these three.
REASON = "redraft-reason"
REVIEWED_BY = "redraft-reviewed-by"
SHA256 = "redraft-document-sha256"
# On a dead letter and its replay: the bytes are to be read as the agent's `Source` says.
FROM_SOURCE = "redraft-source"
# On every output: the message that it came from. By it a new owner knows that one is finished.
RECEIPT = "redraft-from"
# On a dead letter from an ordered source, and on its replays: where it stood in that source.
ORDERED = "redraft-ordered"
# On a final message: its job's folder in the document store, which is to be deleted.
STORED = "redraft-stored"
# On a piece that an inbox has sent: its parent's read epoch.
PIECE = "redraft-piece"
# On a parked job that is paid for in part, and so is woken first.
PAID_IN_PART = "redraft-paid-in-part"

_MAX_EVIDENCE_BYTES = 200_000
_HOP_KINDS = {GoOn: "retry", Wait: "backoff", Park: "parked"}
# The headers that each output sets afresh. The four that are left out stay with the document.
_OURS = re.compile(r"redraft-(?!replays$|ordered$|parent$|inbox$).*", re.IGNORECASE)
# These describe the input's value: its content type, or its schema in a registry.
_ABOUT_THE_VALUE = re.compile(
    r"content[-_]?(type|encoding|length)"
    r"|(__|confluent\.)?(value[._-])?schema[._-]?(id|version|guid)|apicurio\.value\..*"
    r"|__typeid__|ce_data(contenttype|schema)",
    re.IGNORECASE,
)
# Such headers would be untrue of a job's value, so a job carries them under this prefix.
_CARRIED = "redraft-header-"


@dataclass(frozen=True, slots=True)
class Arrival:
    """A message as a job. With a `fault`, the job holds only what could be read."""

    job: Job
    # The input's own headers as they came, repeats and nulls too.
    headers: Headers
    fault: Fault | None = None
    # The message's bytes in base64, by the field of the dead letter that would hold them.
    raw: dict[str, str] | None = None


class Position(pydantic.BaseModel):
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
    # `document` was read from a file, which is still in the message at `source`.
    is_file: bool = False
    source: Position | None = None
    # A piece's pages.
    layout: Layout | None = None


def read_input(
    message: Message, max_bytes: int, read_epoch: int, *, is_source: bool = False
) -> Arrival:
    value = message.value or b""
    raw = None
    try:
        text = value.decode("utf-8-sig")
        fault = intake.fault_in(text, len(value), max_bytes)
    except UnicodeDecodeError as error:
        text = value.decode(errors="replace")
        fault = Fault("unreadable", f"the document is not UTF-8 text: see byte {error.start}")
        fault = intake.too_large(max_bytes) if is_source and len(value) > max_bytes else fault
        raw = {"document_base64": base64.b64encode(value).decode()}
    headers = [each for each in message.headers if not _OURS.fullmatch(each[0])]
    job = Job(
        id=message.id,
        document=document_of(text, message.id, message.key, headers),
        attempts=0,
        is_from_source=is_source or bool(message.header(FROM_SOURCE)),
        sha256=None if message.value is None else hashlib.sha256(value).hexdigest(),
        origin=message.place,
        read_epoch=read_epoch,
    )
    return Arrival(job, headers, fault, raw)


def read_hop(message: Message) -> Arrival:
    headers = [(name.removeprefix(_CARRIED), value) for name, value in message.headers]
    headers = [each for each in headers if not _OURS.fullmatch(each[0])]
    key = dict(message.headers).get(KEY, message.key)
    value = message.value or b""
    if (version := message.header(FORMAT_HEADER) or "1") not in ("1", "2", "3"):
        problem = f"it is in format {clip(version, 20)}, and this release reads 1 to 3"
    else:
        try:
            job = JOB.validate_json(value)
        except pydantic.ValidationError as error:
            first = error.errors()[0]
            problem = f"{'.'.join(map(str, first['loc']))[:100]} {first['msg']}".strip()
        else:
            job.origin = job.origin or message.place
            return arrival_of(job, key, headers)

    id, text = message.id, ""
    try:
        match json.loads(value):
            case {"id": str(found), "document": str(document)}:
                id, text = clip(found, len(found)), clip(document, len(document))
    except (ValueError, RecursionError):
        text = value.decode(errors="replace")
    job = Job(
        id=id, document=document_of(text, id, key, headers), attempts=0, origin=message.origin
    )
    fault = Fault("unreadable", f"the message on {message.topic} is not a job: {problem}")
    return Arrival(job, headers, fault, {"message_base64": base64.b64encode(value).decode()})


def arrival_of(job: Job, key: bytes | None, headers: Headers) -> Arrival:
    """For a job that was read from JSON, which has no key or headers."""
    job.document = document_of(job.document, job.id, key, headers)
    job.document._layout = job.layout
    return Arrival(job, headers, raw={"document_base64": job.raw} if job.raw else None)


def document_of(text: str, id: str, key: bytes | None, headers: Headers) -> Document:
    return Document(text, id=id, key=key, headers=header_dict(headers))


def hop_topic(agent: str, next_hop: NextHop) -> str:
    return f"{agent}.{_HOP_KINDS[type(next_hop)]}"


def write_hop(
    agent: str, arrival: Arrival, next_hop: NextHop, tenant: bytes = b"", *, is_framed: bool = False
) -> Iterator[Message]:
    """The message for the next hop, then a smaller one in case the broker refuses its size."""
    job = arrival.job
    if job.unarchived:
        job = replace(job, unarchived=trail.for_a_topic(job.unarchived))
    has_parts_or_case = any(is_part_key(key) or each.case for key, each in job.progress.items())
    needs_format_2 = job.raw or job.is_file or job.stored or has_parts_or_case or is_framed
    version = _FORMAT_2 if needs_format_2 else FORMAT
    version = _FORMAT_3 if job.backfill or PARENT in job.document.headers else version
    headers = [
        *_carrying(arrival.headers),
        *_stamp(job, job, version),
        (KEY, job.document.key),
    ]
    # Keyed by origin, so that two copies of a job meet in one partition, where one is dropped.
    topic, key = hop_topic(agent, next_hop), job.origin.encode()
    if isinstance(next_hop, Park):
        # One worker then has all of a tenant's jobs, and wakes them in turn.
        key = b"tenant " + tenant[:200]
        headers += [(PAID_IN_PART, b"1")] * next_hop.is_paid_in_part
    yield Message(topic, key, json_of(job), headers)
    if job.unarchived:
        job = replace(job, unarchived=[])
        yield Message(topic, key, json_of(job), headers)
    history = [
        replace(entry, answer=None, violations=entry.violations[:1]) for entry in job.history
    ]
    progress = {name: replace(each, answer=None) for name, each in job.progress.items()}
    smaller = replace(job, history=history, progress=progress)
    yield Message(topic, key, json_of(smaller), headers)
    if job.layout:
        smaller.layout = job.layout.bare()
        yield Message(topic, key, json_of(smaller), headers)


def facts_of(job: Job, ending: Ending) -> Headers:
    """The headers that say how a record came about."""
    known = {
        "reason": ending.reason,
        "step": ending.step,
        "model": ending.model,
        "prompt": ending.prompt,
        "document-sha256": job.sha256,
        "unread": len(job.document.unread) or None,
        # With no call there is nothing to count.
        "input-tokens": ending.prompt and ending.input_tokens,
        "output-tokens": ending.prompt and ending.output_tokens,
        "dollars": None if ending.dollars is None else f"{ending.dollars:.6f}",
        "confidence": None if ending.confidence is None else f"{ending.confidence:.4f}",
        "reviewed-by": ending.reviewed_by,
        "overruled": "1" if ending.is_overruled else None,
        "reused": ending.reused,
        "corrects": ending.corrects,
        "backfill": ending.backfill,
        "replaces": ending.replaces,
    }
    return [(f"redraft-{k}", str(v).encode()) for k, v in known.items() if v is not None]


def write_ending(
    arrival: Arrival, ending: Ending, *, is_ordered: bool = False, with_evidence: bool = False
) -> Iterator[Message]:
    """The final message. A dead letter is followed by ever smaller forms of itself."""
    job = arrival.job
    topic, key = f"{ending.agent}.{ending.status}", job.document.key
    # A compacted topic takes no message without one.
    key = job.id.encode() if key is None and is_ordered else key
    facts = facts_of(job, ending)
    headers = [*passed_on(arrival.headers), *_stamp(job, ending), *facts]
    if ending.status == "fallback":
        # A fallback has no history, and `redraft patterns` must know what was never mended.
        last = {entry.step: entry for entry in ending.history}.values()
        broken = [(e.step, v.field, v.rule) for e in last for v in e.violations]
        headers.append(("redraft-broken", to_json(broken[:20])))
    if ending.status != "dead-letter":
        value = None if ending.is_tombstone else to_json(ending.data)
        evidence = to_json(ending.evidence) if with_evidence and ending.evidence else b""
        if 0 < len(evidence) <= _MAX_EVIDENCE_BYTES:
            yield Message(topic, key, value, [*headers, ("redraft-evidence", evidence)])
        yield Message(topic, key, value, headers)
        return
    # A replay needs them to read the same bytes in the same way.
    headers += [each for each in _carrying(arrival.headers) if each[0].startswith(_CARRIED)]
    if (
        is_ordered
        and job.document.key is not None
        and not job.origin.startswith((f"{ending.agent}.input:", BACKFILLED))
    ):
        headers = [
            *(each for each in headers if each[0] != ORDERED),
            (ORDERED, job.origin.encode()),
        ]
    headers += [(FROM_SOURCE, b"1")] * job.is_from_source

    # A text that is only in the store is written as null, so that it does not pass for empty.
    is_absent = job.is_erased or ("read" in job.stored and not job.document)
    letter = DeadLetter(
        id=job.id,
        reason=ending.reason or "",
        error=ending.error,
        step=ending.step,
        document=None if is_absent else job.document,
        attempts=ending.attempts,
        tokens=ending.tokens,
        history=list(ending.history),
        undo=dict(ending.undo),
        source=None if job.is_erased else position_of(job.origin),
    )

    if job.is_file:
        letter.is_file = True
    elif job.layout:
        letter.layout = job.layout

    def form(**changes: object) -> bytes:
        return letter.model_copy(update=changes).model_dump_json(exclude_unset=True).encode()

    raw = arrival.raw or {}
    short: dict[str, object] = {"history": [], "error": clip(ending.error or "", 300)}
    short |= {"layout": letter.layout.bare()} if letter.layout else {}
    pointer = short | {"document": None}
    yield Message(topic, key, form(**raw), headers)
    yield Message(topic, key, form(**short, **raw), headers)
    if raw:
        yield Message(topic, key, form(**pointer, **raw), headers)
    yield Message(topic, key, form(**pointer), headers)
    bare = replace(job, id=clip(job.id, 200))
    yield Message(topic, None, form(**pointer, id=bare.id), [*_stamp(bare, ending), *facts])


def with_receipt(output: Message, headers: Headers, source: Message, read_epoch: int) -> Message:
    receipt = f"{source.topic}:{source.partition}:{source.offset}:{read_epoch}".encode()
    stamped = [*headers, (RECEIPT, receipt)]
    return Message(output.topic, output.key, output.value, stamped, output.partition)


def read_receipt(receipt: bytes) -> tuple[TopicPartition, int, int] | None:
    """The partition, the offset and the read epoch."""
    try:
        topic, partition, offset, read_epoch = receipt.decode().split(":")
        return TopicPartition(topic, int(partition)), int(offset), int(read_epoch)
    except ValueError:
        return None


def position_of(origin: str) -> Position | None:
    if place := re.fullmatch(r"([^/#]+):(\d{1,10}):(\d{1,19}):-?\d+", origin):
        return Position(topic=place[1], partition=int(place[2]), offset=int(place[3]))
    return None


def passed_on(headers: Headers) -> Headers:
    """The headers that stay true of the document when its value becomes a record."""
    return [h for h in headers if not (_OURS.fullmatch(h[0]) or _ABOUT_THE_VALUE.fullmatch(h[0]))]


def about_the_input(headers: Headers) -> Headers:
    """A dead letter's headers that describe its input's bytes, under their original names."""
    carried = [each for each in headers if each[0].startswith(_CARRIED) or each[0] == FROM_SOURCE]
    return [(name.removeprefix(_CARRIED), value) for name, value in carried]


def subject_of(agent: str, message: Message, *, is_input: bool = False) -> Subject:
    """The document that a message of any of the agent's topics is about."""
    headers = {name.removeprefix(_CARRIED): value or b"" for name, value in message.headers}
    if is_input and not message.header(PIECE):
        return Subject(agent, message.place, message.id, message.key, headers)
    key = dict(message.headers).get(KEY, message.key)
    return Subject(agent, message.origin, message.id, key, headers, message.timestamp)


def format_header(version: int = FORMAT) -> tuple[str, bytes]:
    return FORMAT_HEADER, b"%d" % version


def _carrying(headers: Headers) -> Headers:
    return [(_CARRIED * bool(_ABOUT_THE_VALUE.fullmatch(n)) + n, value) for n, value in headers]


def _stamp(job: Job, counts: Job | Ending, version: int = FORMAT) -> Headers:
    return [
        (ID_HEADER, job.id.encode()),
        format_header(version),
        ("redraft-attempts", b"%d" % counts.attempts),
        ("redraft-tokens", b"%d" % counts.tokens),
        ("redraft-retries", b"%d" % counts.retries),
        (ORIGIN_HEADER, job.origin.encode()),
    ]
