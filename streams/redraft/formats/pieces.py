"""A piece on its kind's `.input`. Its value is its text, and headers hold the rest."""

import zlib
from collections.abc import Iterator, Mapping
from dataclasses import replace

import pydantic

from redraft.broker.values import ID_HEADER, ORIGIN_HEADER, Message
from redraft.correction.document import Headers
from redraft.correction.faults import Fault
from redraft.correction.job import Job
from redraft.correction.layout import Layout
from redraft.correction.pieces import INBOX, PARENT
from redraft.formats import messages
from redraft.formats.messages import FORMAT_HEADER, KEY, PIECE, SHA256, STORED, Arrival

# A replayed piece has this header but no `PIECE`. So it gets a new origin, like any replay.
_LAYOUT = "redraft-layout"
_JSON = pydantic.TypeAdapter(Layout)


def write(
    agent: str, piece: Job, parent_headers: Headers, counts: Mapping[str, int]
) -> Iterator[Message]:
    """The piece, and then a smaller form.

    Two copies must meet in one partition, even if the topic gained partitions between them. So the
    partition is chosen from `counts`, which the parent's job has saved.
    """
    own = {
        ID_HEADER: piece.id,
        FORMAT_HEADER: "3",
        ORIGIN_HEADER: piece.origin,
        PIECE: str(piece.read_epoch),
        SHA256: piece.sha256,
        STORED: piece.stored.get("read"),
    }
    headers = [
        *(x for x in messages.passed_on(parent_headers) if not x[0].lower().startswith("redraft-")),
        *((name, piece.document.headers[name]) for name in (PARENT, INBOX)),
        *((name, text.encode(errors="replace")) for name, text in own.items() if text),
        (KEY, piece.document.key),
    ]
    key, value = piece.origin.encode(), piece.document.encode(errors="replace")
    topic = f"{agent}.input"
    partition = zlib.crc32(key) % counts[topic] if counts.get(topic) else -1
    for layout in (whole := piece.layout or Layout(), whole.bare()):
        yield Message(topic, key, value, [*headers, *about(layout, None)], partition)


def about(layout: Layout, sha256: str | None) -> Headers:
    """The headers that make a text a piece, with the hash of its parent's bytes."""
    own = [(_LAYOUT, _JSON.dump_json(layout, exclude_defaults=True))]
    return own + ([(SHA256, sha256.encode())] if sha256 else [])


def is_piece(message: Message) -> bool:
    return message.header(_LAYOUT) is not None


def read_epoch_of(message: Message, of_partition: int) -> int:
    """A piece gets a new read epoch when its own topic is read again, or its parent's is.

    A piece that is in the store keeps its parent's epoch, since that names its folder.
    """
    is_stored = message.header(PIECE) and message.header(STORED)
    return message.count(PIECE) + (0 if is_stored else of_partition)


def read(message: Message, plain: Arrival) -> Arrival:
    """`plain` is the message read as any other input. The text is checked later, once loaded."""
    job = plain.job
    try:
        job.layout = _JSON.validate_json(message.header(_LAYOUT) or "")
    except pydantic.ValidationError:
        return replace(plain, fault=Fault("unreadable", f"the header {_LAYOUT} cannot be read"))
    job.sha256, key = message.header(SHA256), message.key
    if message.header(PIECE):
        job.origin, key = message.origin, dict(message.headers).get(KEY)
        job.stored = {"read": name} if (name := message.header(STORED)) else {}
        job.read_epoch = read_epoch_of(message, job.read_epoch)
    document = messages.document_of(job.document, job.id, key, plain.headers)
    job.document = document._with(document, layout=job.layout)
    return replace(plain, fault=plain.fault if plain.raw else None)
