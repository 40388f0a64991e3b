"""Creates those of an agent's topics that are missing, each with the settings that it needs."""

import asyncio
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from redraft import host
from redraft.broker.interface import Broker, Client
from redraft.broker.values import NewTopic
from redraft.formats.claims import SENT_SECONDS
from redraft.formats.topic_names import BACKFILL, CHECKPOINTS, CLAIMS, PARKED, REVIEWS, STARTS
from redraft_validators import SetupError

log = logging.getLogger(__name__)

_COMPACTED = {"cleanup.policy": "compact"}
# Compaction is for erasing. A day bounds how long it may put that off.
_KEPT = _COMPACTED | {"retention.ms": "-1", "max.compaction.lag.ms": "86400000"}
_CONFIGS = {
    **dict.fromkeys(REVIEWS, _KEPT),
    "dead-letter": {"retention.ms": "-1"},
    **{kind: {"retention.ms": "-1", "retention.bytes": "-1"} for kind in (PARKED, BACKFILL)},
    "replayed": _COMPACTED,
    # Only closed segments are compacted, so they are small.
    CHECKPOINTS: _COMPACTED | {"segment.bytes": str(8 * 2**20), "segment.ms": "3600000"},
    STARTS: {"retention.ms": "-1"},
    CLAIMS: {"retention.ms": str(1000 * SENT_SECONDS), "segment.ms": "86400000"},
}
# They only hasten compaction and deletion. MSK Serverless, for one, refuses them.
_DISPENSABLE = {"max.compaction.lag.ms", "segment.bytes", "segment.ms"}
_CREATING_SECONDS = 30
# A command may be started together with the worker that makes its topics.
_STARTING_SECONDS = 6


async def ensure(
    broker: Broker,
    wanted: Sequence[str],
    *,
    existing: Sequence[str] = (),
    compacted_like: Mapping[str, str] = {},
    on_create: Callable[[], None] = lambda: None,
) -> dict[str, int]:
    """Create those of `wanted` that are missing, and return every topic's number of partitions.

    The `existing` topics are someone else's to create, so a missing one is an error. A topic
    that is `compacted_like` another is created compacted if that one is.
    """
    await broker.check()
    async with broker.client() as client:
        counts = await _await_topics(client, existing, _STARTING_SECONDS)
        if absent := [topic for topic in existing if topic not in counts]:
            raise SetupError(
                f"the broker has no topic {absent[0]}: check the name, or start what makes it"
            )
        if missing := [topic for topic in wanted if topic not in counts]:
            compacted = [
                topic
                for topic in missing
                if topic in compacted_like and await client.is_compacted(compacted_like[topic])
            ]
            await _create(client, missing, compacted)
            on_create()
            counts = await _await_topics(client, missing, _CREATING_SECONDS)
    if hidden := [topic for topic in missing if topic not in counts]:
        raise SetupError(f"the broker does not show {', '.join(hidden)}: check this login's rights")
    return counts


async def _await_topics(client: Client, wanted: Sequence[str], seconds: float) -> dict[str, int]:
    deadline = host.monotonic() + seconds
    while True:
        counts = await client.partition_counts()
        if all(topic in counts for topic in wanted) or host.monotonic() > deadline:
            return counts
        await asyncio.sleep(0.1)


async def _create(client: Client, missing: list[str], compacted: Sequence[str]) -> None:
    wanted = []
    for topic in missing:
        kind = topic.rpartition(".")[2]
        configs = _COMPACTED if topic in compacted else _CONFIGS.get(kind, {})
        is_single = kind in ("replayed", CHECKPOINTS, CLAIMS, STARTS, *REVIEWS)
        wanted.append(NewTopic(topic, 1 if is_single else None, configs))
    refused = await client.create_topics(wanted)
    plainer = [
        replace(each, configs={k: v for k, v in each.configs.items() if k not in _DISPENSABLE})
        for each in wanted
        if each.name in refused and each.configs.keys() & _DISPENSABLE
    ]
    if plainer:
        again = await client.create_topics(plainer)
        for each in plainer:
            if each.name not in again:
                log.warning("%s is made with fewer settings: %s", each.name, refused.pop(each.name))
    for topic, why in refused.items():
        raise SetupError(
            f"the broker would not create {topic} ({why}): "
            f"have an administrator create {', '.join(missing)}"
        )
