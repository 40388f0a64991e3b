"""Deletes finished jobs from `.parked` and `.backfill`, which have no retention of their own."""

import asyncio
import logging
from collections.abc import Mapping

from redraft.broker.errors import BrokerError, NotAuthorized
from redraft.broker.interface import Broker, Client
from redraft.broker.values import Commit, TopicPartition
from redraft.formats.checkpoint import Checkpoint
from redraft.formats.output_offsets import OutputOffsets
from redraft.scheduling.by_tenant import ByTenant
from redraft.scheduling.scheduler import Scheduler

log = logging.getLogger(__name__)

_SWEEP_SECONDS = 15


async def keep_sweeping(broker: Broker, group: str, scheduler: Scheduler) -> None:
    """Runs until it is cancelled, or finds that this login may not delete."""
    while True:
        try:
            async with broker.client() as client:
                while True:
                    await asyncio.sleep(_SWEEP_SECONDS)
                    await _sweep(client, group, scheduler)
        except NotAuthorized:
            log.warning("finished jobs stay on .parked and .backfill: let this login delete there")
            return
        except BrokerError as error:
            log.warning(
                "finished jobs stay on their topics for now", extra={"error_type": error.kind}
            )
            await asyncio.sleep(_SWEEP_SECONDS)


async def _sweep(client: Client, group: str, scheduler: Scheduler) -> None:
    parked = [each for each in scheduler.waiting.values() if isinstance(each, ByTenant)]
    queued = [each.key for each in scheduler.waiting if each.is_backfill]
    if not (parked or queued):
        return
    commits = await client.commits(group)
    firsts = await client.beginnings([*queued, *(each.partition.key for each in parked)])
    below = {k: v.offset for k, v in commits.items() if k in queued and v.offset > firsts[k]}
    for waiting in parked:
        key, agent = waiting.partition.key, waiting.partition.agent
        own = {k: v for k, v in commits.items() if k.topic in scheduler.topics_of(agent)}
        if (offset := _first_needed(key, agent, own)) > firsts[key]:
            below[key] = offset
        waiting.move_the_oldest()
    if below:
        await client.delete_before(below)


def _first_needed(key: TopicPartition, agent: str, commits: Mapping[TopicPartition, Commit]) -> int:
    """The lowest offset to keep. A finished job is a receipt too, until a commit counts it."""
    needed = [commits[key].offset if key in commits else 0]
    for commit in commits.values():
        handover = Checkpoint.read(commit).handover
        if handover and (unread := OutputOffsets.read(agent, handover.output_offsets)):
            needed.append(unread.offsets.get(key, 0))
    return min(needed)
