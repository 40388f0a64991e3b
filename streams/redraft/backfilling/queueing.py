"""Stores a backfill's terms, and puts its documents on `.backfill`.

A document that is queued twice is still run once, since a worker looks at the archive first. So a
run needs nothing from the last run. It goes on where that one stopped only to save work.
"""

import asyncio
import hashlib
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence
from dataclasses import replace
from pathlib import Path

from redraft import host
from redraft.archive import backfills, reading
from redraft.archive.archive import Archive
from redraft.archive.values import Backfill
from redraft.backfilling.choosing import Archived, Chosen
from redraft.broker.errors import MessageTooLarge
from redraft.broker.interface import Broker, Producer
from redraft.broker.values import partitions_of
from redraft.correction.plan import Plan
from redraft.datasets import sending
from redraft.datasets.documents import BadEntry
from redraft.formats import queued, topic_names
from redraft.formats.queued import Queued
from redraft.ops.status import Survey
from redraft.settings import Settings
from redraft.store import Store
from redraft.topics import creating


def name_of(plan: Plan, fields: Sequence[str], files: Sequence[str]) -> str:
    """`--since`, `--flex` and `--max-dollars` may change between the runs of one backfill."""
    asked = plan.name, plan.prompts, sorted(fields), sorted(str(Path(x).resolve()) for x in files)
    return hashlib.sha256(repr(asked).encode(errors="replace")).hexdigest()[:16]


async def begin(archive: Archive, broker: Broker, asked: Backfill, group: str | None) -> Backfill:
    """Store the terms, which apply to queued documents too. The result says where to go on."""
    agent, now = asked.agent, host.now()
    topic = f"{agent}.{topic_names.BACKFILL}"
    counts = await creating.ensure(broker, [topic])
    known = await archive.read(reading.known, agent)
    async with broker.client() as client:
        survey = Survey(client)
        status = await survey.backfill(agent, group or (known and known.group) or agent, counts)
    before = sum(survey.ends[key] for key in partitions_of(counts, [topic]))
    is_waiting = bool(status and status.waiting)
    if is_waiting and (latest := await archive.read(backfills.latest, agent, now)):
        before = latest[0].before
    own = replace(asked, before=before)
    if last := await archive.read(backfills.named, asked.name, now):
        # Go on where the last run stopped only if workers cannot have dropped any of its documents.
        is_whole = is_waiting and not last.is_over and asked.since >= last.since
        own = replace(own, run=last.run + 1, spent=last.spent, queued_to=last.queued_to * is_whole)
    await archive.do(backfills.save, own, now)
    return own


async def send(
    archive: Archive,
    broker: Broker,
    backfill: Backfill,
    pages: AsyncIterator[tuple[Sequence[Chosen], int]],
    settings: Settings,
    store: Store | None,
    refuse: Callable[[BadEntry], None],
) -> AsyncGenerator[int]:
    """After each page, how many documents the broker has confirmed."""
    count = 0
    async with broker.producer() as producer:
        async for page, read_to in pages:
            count += await _send(producer, backfill, page, settings, store, refuse)
            if page and read_to:
                await archive.do(backfills.advance, backfill, read_to)
                backfill = replace(backfill, queued_to=read_to)
            yield count


async def _send(
    producer: Producer,
    backfill: Backfill,
    page: Sequence[Chosen],
    settings: Settings,
    store: Store | None,
    refuse: Callable[[BadEntry], None],
) -> int:
    async def one(each: Chosen) -> bool:
        own = Queued(each.id, backfill.name, backfill.run)
        if isinstance(each, Archived):
            await producer.send(queued.write(backfill.agent, replace(own, size=each.size)))
            return True
        if not isinstance(value := await sending.value_of(each, settings, store), BadEntry):
            try:
                await producer.send(message := queued.write(backfill.agent, own, *value))
                return True
            except MessageTooLarge:
                value = sending.too_large_for(message.topic, each, store)
        refuse(value)
        return False

    # A file is in memory until it is sent, and its size is not known yet.
    at_once = 4 if any(getattr(each, "path", None) for each in page) else max(len(page), 1)
    count = 0
    for first in range(0, len(page), at_once):
        count += sum(await asyncio.gather(*map(one, page[first : first + at_once])))
    return count
