"""A whole group's state, read from the broker alone: `redraft status` and the page both show it.

Workers say what holds them back in the metadata of their commits, so no worker need be reached.
"""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pydantic

from redraft import host
from redraft.broker import reading
from redraft.broker.errors import NotAuthorized
from redraft.broker.interface import Client
from redraft.broker.values import Commit, TopicPartition, partitions_of
from redraft.correction.money import in_words
from redraft.formats import topic_names
from redraft.formats.checkpoint import REVIEWS, BackfillNote, Checkpoint
from redraft.ops.roster import FRESH_SECONDS, Member, PartitionState, roster_of
from redraft.ops.verdict import Verdict, verdict
from redraft.review.queue import Queue
from redraft.topics import groups

_LATEST_COPIES = 200
_QUEUE = pydantic.TypeAdapter(Queue)


@dataclass(frozen=True, slots=True)
class PartitionLag:
    topic: str
    partition: int
    lag: int
    oldest_seconds: int
    standing: PartitionState


@dataclass(frozen=True, slots=True)
class BackfillStatus:
    """Counts the messages since `.backfill` was last empty. None counts towards the lag."""

    queued: int
    finished: int
    waiting: int
    # The remaining fields describe the latest backfill only.
    dead_letters: int
    dollars: float
    max_dollars: float | None
    holdup: str
    # The same in words: each label and its figure.
    rows: list[tuple[str, str]]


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
    workers: list[Member] = field(default_factory=list)
    # Each is an `AtWork` or an `AtLimit`, by its fields' names.
    running: list[dict[str, Any]] = field(default_factory=list)
    tenants: list[dict[str, Any]] = field(default_factory=list)
    has_more_tenants: bool = False
    backfill: BackfillStatus | None = None

    @property
    def ended(self) -> int:
        return sum(self.counts[kind] for kind in topic_names.ENDS)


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
        topics = {each.topic for each in found if each.group == group}
        return group, sorted(topics - {f"{name}.{topic_names.BACKFILL}"})

    async def backfill(
        self, name: str, group: str, counts: Mapping[str, int]
    ) -> BackfillStatus | None:
        """None if nothing was ever queued."""
        keys = partitions_of(counts, [f"{name}.{topic_names.BACKFILL}"])
        ends = await self._client.ends(keys) if keys else {}
        self.ends |= ends
        if not any(ends.values()):
            return None
        commits, starts = (
            await self._client.commits(group, keys),
            await self._client.beginnings(keys),
        )
        waiting, notes = 0, []
        for key in keys:
            checkpoint = Checkpoint.read(commits.get(key, Commit(0)))
            checkpoint.finished.add(0, starts[key])
            waiting += checkpoint.finished.lag(ends[key])
            if (note := checkpoint.note) and note.backfill:
                # A recent note with a holdup is preferred, and else the newest.
                is_recent = host.now() - note.at < FRESH_SECONDS
                notes.append((is_recent and bool(note.backfill.holdup), note.at, note.backfill))
        said = (
            max(notes, key=lambda each: each[:2])[2] if notes else BackfillNote(0, 0, 0, None, "")
        )
        return _backfill_status(max(sum(ends.values()) - said.before, waiting), waiting, said)

    async def queue(self, name: str, group: str | None, counts: Mapping[str, int]) -> Queue | None:
        """The review queue as a worker last reported it: one of that group, if one is given."""
        own = f"{group} ".encode() if group else b""
        keys, found = partitions_of(counts, [f"{name}.{topic_names.CHECKPOINTS}"]), ""
        with contextlib.suppress(NotAuthorized):
            ends, firsts = await self._client.ends(keys), await self._client.beginnings(keys)
            starts = {key: max(end - _LATEST_COPIES, firsts[key]) for key, end in ends.items()}
            async for batch in reading.read_range(self._client, starts, ends):
                for each in batch:
                    if (each.key or b"").startswith(own):
                        found = each.header(REVIEWS) or found
        with contextlib.suppress(pydantic.ValidationError):
            return _QUEUE.validate_json(found)
        return None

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
        checkpoints = {key: Checkpoint.read(commits.get(key, Commit(0))) for key in read}
        notes = [each.note for each in checkpoints.values() if each.note]
        newest = max(notes, key=lambda each: each.at, default=None)
        lags, expired = {}, 0
        for key, checkpoint in checkpoints.items():
            known, note = checkpoint.finished, checkpoint.note
            # The group's commits on a source outlast the app that read it.
            if newest and newest.worker and key.topic not in (*own, newest.source):
                continue
            expired += known.lag(starts[key]) if note else 0
            known.add(0, starts[key])
            lag = known.lag(ends[key])
            lags[key] = lag, max(int(note.age + now - note.at), 0) if note and lag else 0
        # An empty partition that never had a worker holds nothing back.
        used = {key: checkpoints[key] for key in lags if lags[key][0] or checkpoints[key].note}
        roster = roster_of(used, now)
        totals = dict.fromkeys((*topic_names.WORK, *topic_names.ENDS), 0)
        for key in (*lags, *written):
            kind = topic_names.kind_of(name, key.topic)
            totals[kind] = totals.get(kind, 0) + ends[key]
        partitions = [
            PartitionLag(*key, *each, roster.standings.get(key, "left"))
            for key, each in lags.items()
        ]
        lag = sum(each.lag for each in partitions)
        oldest = max(each.oldest_seconds for each in partitions)
        ended = {kind: totals.get(kind, 0) for kind in (*topic_names.ENDS, "review")}
        reports = (each.reported_seconds for each in roster.workers if not each.is_silent)
        return Status(
            name,
            group,
            verdict(name, roster, lag, oldest, ended, expired),
            lag,
            totals,
            partitions,
            min(reports, default=None),
            roster.workers,
            [each._asdict() for each in roster.running],
            [each._asdict() for each in roster.tenants],
            roster.has_more_tenants,
            await self.backfill(name, group, counts),
        )


def _backfill_status(queued: int, waiting: int, said: BackfillNote) -> BackfillStatus:
    rows = [("Taken", f"{queued - waiting:,} of {queued:,}"), ("Waiting", f"{waiting:,}")]
    rows += [("Dead letters", f"{said.dead_letters:,}")] * bool(said.dead_letters)
    cap = "" if said.max_dollars is None else f" of {in_words(said.max_dollars)}"
    rows += [("Spent", in_words(said.dollars) + cap)] * bool(said.dollars or cap)
    return BackfillStatus(queued, queued - waiting, waiting, *said[1:], rows)
