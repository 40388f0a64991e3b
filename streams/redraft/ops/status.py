"""A whole group's state, read from the broker alone: `redraft status` and the page both show it.

Workers say what holds them back in the metadata of their commits, so no worker need be reached.
"""

import contextlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from redraft import host
from redraft.broker import reading
from redraft.broker.errors import NotAuthorized
from redraft.broker.interface import Client
from redraft.broker.values import Commit, TopicPartition, partitions_of
from redraft.formats import topic_names
from redraft.formats.checkpoint import BOUNDS, Checkpoint
from redraft.ops.verdict import Verdict, verdict
from redraft.topics import groups

# A live worker commits every two seconds. The rest is room for clocks that differ.
_FRESH_SECONDS = 10
_LATEST_COPIES = 200


@dataclass(frozen=True, slots=True)
class PartitionLag:
    topic: str
    partition: int
    lag: int
    oldest_seconds: int


@dataclass(frozen=True, slots=True)
class Status:
    name: str
    group: str
    verdict: Verdict
    lag: int
    # Messages ever written to each of the agent's topics, by its suffix. A source goes by its name.
    counts: dict[str, int]
    partitions: list[PartitionLag]
    # How long ago a worker last said how it was doing. None if none is running.
    reported_seconds: int | None = None
    # Each `Figures` of the agent's steps, as a worker last reported them.
    bounds: list[dict[str, Any]] = field(default_factory=list)


class Survey:
    def __init__(self, client: Client) -> None:
        self._client = client
        self.ends: dict[TopicPartition, int] = {}

    async def find_group(self, name: str, given: str | None) -> tuple[str, list[str]]:
        """The group whose workers last served this agent, and the topics that it reads for it."""
        found = [
            each
            for group in await groups.all_groups(self._client)
            for each in await groups.served_by(self._client, group)
            if each.agent == name
        ]
        group = given or (max(found).group if found else name)
        return group, sorted({each.topic for each in found if each.group == group})

    async def bounds(
        self, name: str, group: str, counts: Mapping[str, int]
    ) -> list[dict[str, Any]]:
        """Workers write them on the copies of their commits."""
        keys, found = partitions_of(counts, [f"{name}.{topic_names.CHECKPOINTS}"]), "[]"
        with contextlib.suppress(NotAuthorized):
            ends, firsts = await self._client.ends(keys), await self._client.beginnings(keys)
            starts = {key: max(end - _LATEST_COPIES, firsts[key]) for key, end in ends.items()}
            async for batch in reading.read_range(self._client, starts, ends):
                for each in batch:
                    if (each.key or b"").startswith(f"{group} ".encode()):
                        found = each.header(BOUNDS) or found
        return list(json.loads(found))

    async def status(
        self, name: str, group: str, sources: Sequence[str], counts: Mapping[str, int]
    ) -> Status:
        own = topic_names.of(name, (*topic_names.WORK, topic_names.PARKED))
        read = partitions_of(counts, [*own, *(each for each in sources if each not in own)])
        written = partitions_of(
            counts, topic_names.of(name, (*topic_names.ENDS, *topic_names.REVIEWS))
        )
        commits = await self._client.commits(group, read)
        starts = await self._client.beginnings(read)
        ends = await self._client.ends(read + written)
        self.ends |= ends

        now = host.now()
        notes, lags, expired = [], [], 0
        for key in read:
            checkpoint = Checkpoint.read(commits.get(key, Commit(0)))
            known, note = checkpoint.finished, checkpoint.note
            expired += known.lag(starts[key]) if note else 0
            known.add(0, starts[key])
            lag = known.lag(ends[key])
            age = note.age + now - note.at if note and lag else 0
            lags.append(PartitionLag(key.topic, key.partition, lag, max(int(age), 0)))
            if note and now - note.at < _FRESH_SECONDS:
                notes.append(note)
        totals = dict.fromkeys((*topic_names.WORK, *topic_names.ENDS), 0)
        for key, end in ends.items():
            kind = topic_names.kind_of(name, key.topic)
            totals[kind] = totals.get(kind, 0) + end
        lag = sum(each.lag for each in lags)
        oldest = max(each.oldest_seconds for each in lags)
        reported = min((max(int(now - note.at), 0) for note in notes), default=None)
        judged = verdict(notes, lag, oldest, expired)
        return Status(name, group, judged, lag, totals, lags, reported)
