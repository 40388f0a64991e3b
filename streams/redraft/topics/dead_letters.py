"""Reads dead letters, and sends them back to the input."""

import base64
import hashlib
from collections.abc import AsyncIterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import pydantic
from pydantic_core import to_json

from redraft.broker import reading
from redraft.broker.interface import Broker, Producer
from redraft.broker.values import ID_HEADER, Message, TopicPartition, partitions_of
from redraft.formats import messages, pieces, queued
from redraft.formats.messages import Arrival, DeadLetter
from redraft.formats.queued import Queued
from redraft.formats.topic_names import HOPS
from redraft.topics.erased import hiding

if TYPE_CHECKING:
    from redraft.archive.archive import Archive


def read(message: Message) -> DeadLetter:
    """The letter in a message. One that cannot be read says so, and hides no other."""
    try:
        return DeadLetter.model_validate_json(message.value or b"")
    except pydantic.ValidationError:
        return DeadLetter(
            id=message.id,
            reason=message.header(messages.REASON) or "unreadable",
            error="this dead letter is not in a form that this release reads",
        )


def replay_key(message: Message) -> bytes:
    """Two copies of one dead letter share it. A document that fails again gets a new one."""
    return message.origin.encode()


async def replayed(broker: Broker, name: str, counts: Mapping[str, int]) -> set[bytes | None]:
    if (topic := f"{name}.replayed") not in counts:
        return set()
    batches = reading.read(broker, partitions_of(counts, [topic]))
    return {message.key async for batch in batches for message in batch}


async def letters(
    broker: Broker,
    name: str,
    counts: Mapping[str, int],
    since: float | None,
    archive: "Archive | None" = None,
) -> AsyncIterator[tuple[Message, DeadLetter]]:
    """The archive's letters, which always have their bytes, and then the topic's other ones.

    Both are read only up to where they end now, or a replay would meet the letters that it causes.
    """
    archived, wanted, ends = set(), partitions_of(counts, [f"{name}.dead-letter"]), None
    if archive:
        async with broker.client() as client:
            ends = await client.ends(wanted)
        async for message in _archived(archive, name, since):
            archived.add(message.origin)
            yield message, read(message)
    async for batch in reading.read(broker, wanted, since=since, up_to=ends):
        is_hidden = await hiding(archive, name)
        for message in batch:
            if message.origin not in archived and not is_hidden(message):
                yield message, read(message)


async def _archived(archive: "Archive", name: str, since: float | None) -> AsyncIterator[Message]:
    """The archive's letters, as workers wrote them. Runs without Kafka wrote none."""
    from redraft.archive.reading import dead_letters, last_number

    number, last = 0, await archive.read(last_number)
    while found := await archive.read(dead_letters, name, since, number, last):
        number = found[-1][0]
        for _, original, ended in found:
            if ended.source and not archive.erasures.cover(original.subject):
                arrival = Arrival(
                    original.job(), original.given_headers, raw=dict(original.raw or {})
                )
                forms = messages.write_ending(arrival, ended.ending, is_ordered=ended.is_ordered)
                yield replace(next(forms), timestamp=ended.at)


async def document(
    broker: Broker, counts: Mapping[str, int], message: Message, letter: DeadLetter
) -> bytes:
    """The document's bytes, from the letter or from where it points. Raises `LookupError`."""
    if letter.reason == "erased":
        raise LookupError("it was erased")
    if message.header(queued.REPLACES):
        return (letter.document or "").encode()  # A replay needs only its size.
    if letter.document_base64:
        return base64.b64decode(letter.document_base64)
    if letter.message_base64:
        # The message was not a job. If it had no document either, `document` is the whole message.
        raw = base64.b64decode(letter.message_base64).decode(errors="replace")
        if letter.document and letter.document != raw:
            return letter.document.encode()
    elif letter.document is not None and not letter.is_file:
        return letter.document.encode()
    if (source := letter.source) and source.partition < counts.get(source.topic, 0):
        key = TopicPartition(source.topic, source.partition)
        async with broker.client(is_sparse=True) as client:
            found = await reading.read_one(client, key, source.offset)
        if found and found.value is not None and source.topic.rpartition(".")[2] not in HOPS:
            sha256 = hashlib.sha256(found.value).hexdigest()
            if found.place == message.origin or sha256 == message.header(messages.SHA256):
                return found.value
            raise LookupError(
                f"its origin differs: {source.topic} was made anew, and has another document there"
            )
    raise LookupError("its document is neither in the letter nor still in the input")


async def replay(
    producer: Producer, name: str, message: Message, letter: DeadLetter, value: bytes
) -> None:
    """Send the document, then note that it was sent: a crash between repeats it, and loses none."""
    headers = [each for each in messages.passed_on(message.headers) if each[0] != messages.REPLAYS]
    headers += messages.about_the_input(message.headers)
    replays = message.count(messages.REPLAYS) + 1
    headers += [(ID_HEADER, letter.id.encode()), (messages.REPLAYS, b"%d" % replays)]
    if letter.layout:
        headers += pieces.about(letter.layout, message.header(messages.SHA256))
    again = Message(f"{name}.input", message.key, value, headers)
    if message.header(queued.REPLACES):
        # It goes back to its backfill, since its id has a record whose values may have to be kept.
        own = Queued(letter.id, message.header(queued.BACKFILL) or "", 0, len(value), replays)
        again = queued.write(name, own)
    await producer.send(again)
    await set_aside(producer, name, message, replays=replays)


async def set_aside(producer: Producer, name: str, message: Message, **why: object) -> None:
    """Note that a letter has been dealt with, so that `replay` leaves it alone."""
    note = to_json({"id": message.id, **why})
    stamp = [messages.format_header()]
    await producer.send(Message(f"{name}.replayed", replay_key(message), note, stamp))
