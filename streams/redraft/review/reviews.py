"""Reads an agent's reviews once, for the commands that only look."""

import contextlib
import json
from collections.abc import AsyncIterator, Sequence
from typing import Any

from redraft.archive.opening import archive_for
from redraft.broker import reading
from redraft.broker.interface import Broker
from redraft.broker.values import Message, partitions_of
from redraft.formats import cases, messages, topic_names
from redraft.learning.experience import Lesson
from redraft.readers.kinds import Unreadable
from redraft.review.log import ReviewLog
from redraft.settings import Settings
from redraft.store import store_for
from redraft.topics import creating
from redraft.topics.erased import hiding
from redraft.topics.stash import Stash


async def read(broker: Broker, name: str, kinds: Sequence[str]) -> AsyncIterator[Message]:
    wanted = topic_names.of(name, kinds)
    counts = await creating.ensure(broker, [], existing=wanted)
    async for batch in reading.read(broker, partitions_of(counts, wanted)):
        for message in batch:
            yield message


async def waiting(
    broker: Broker, settings: Settings, name: str
) -> AsyncIterator[tuple[Message, dict[str, Any]]]:
    """Each case that waits, with its value."""
    await creating.ensure(broker, [], existing=topic_names.of(name, topic_names.REVIEWS))
    async with (log := ReviewLog(broker, name)).following():
        places = {(each.partition, each.offset) for each in log.waiting.values()}
    is_hidden = await hiding(archive_for(settings), name)
    async for message in read(broker, name, ["review"]):
        if (message.partition, message.offset) in places and not is_hidden(message):
            value = json.loads(message.value or b"{}")
            if "read" in value.get("stored", ()):
                value["document"] = await _stored_text(settings, name, message)
            yield message, value


async def _stored_text(settings: Settings, name: str, message: Message) -> str | None:
    job = messages.read_hop(message).job
    with contextlib.suppress(Unreadable):
        if store := store_for(settings):
            await Stash(store, name, job).fill(job)
            return job.document
    return None


async def lessons(broker: Broker, settings: Settings, name: str) -> list[tuple[Lesson, str | None]]:
    """Each case's winning lesson, with its tenant. Erased and corrected ones are left out."""
    is_hidden = await hiding(archive_for(settings), name)
    found: dict[bytes | None, tuple[Lesson, str | None]] = {}
    async for message in read(broker, name, ["reviewed"]):
        lesson = cases.read_lesson(message)
        if lesson and (message.key not in found or lesson.is_erased) and not is_hidden(message):
            found[message.key] = lesson, message.header(settings.tenant_header or "")
    corrected = {x.corrects.encode() for x, _ in found.values() if x.corrects and x.reject is None}
    return [each for case, each in found.items() if not (each[0].is_erased or case in corrected)]
