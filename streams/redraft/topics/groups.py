"""Finds the consumer groups that have served an agent, by the notes in their commits."""

import asyncio
import contextlib
from collections.abc import Collection, Mapping
from typing import NamedTuple

from redraft.broker import reading
from redraft.broker.errors import BrokerError
from redraft.broker.interface import Broker, Client
from redraft.broker.values import TopicPartition, partitions_of
from redraft.formats import messages, topic_names
from redraft.formats.checkpoint import Checkpoint
from redraft_validators import SetupError

_SEARCH_SECONDS = 20


class Served(NamedTuple):
    at: int
    group: str
    agent: str
    topic: str
    has_finished_any: bool


async def served_by(
    client: Client, group: str, keys: list[TopicPartition] | None = None
) -> list[Served]:
    found = []
    with contextlib.suppress(BrokerError):
        for key, commit in (await client.commits(group, keys)).items():
            if note := (checkpoint := Checkpoint.read(commit)).note:
                has_finished_any = commit.offset > 0 or bool(checkpoint.finished.lengths())
                found.append(Served(note.at, group, note.agent, key.topic, has_finished_any))
    return found


async def all_groups(client: Client) -> list[str]:
    # A login may not be allowed to list groups, and the embedded broker cannot.
    with contextlib.suppress(BrokerError):
        return await client.groups()
    return []


async def refuse_renamed(
    broker: Broker, group: str, agents: Collection[str], keys: list[TopicPartition]
) -> None:
    """A group that nobody named takes the first agent's name, which an edit can change."""
    async with broker.client() as client:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_SEARCH_SECONDS):
                new = set(agents) - {each.agent for each in await served_by(client, group, keys)}
                for other in dict.fromkeys([*agents, *await all_groups(client)] if new else ()):
                    for each in await served_by(client, other, keys):
                        if each.agent in new and each.has_finished_any:
                            raise SetupError(_renamed(group, each))


async def refuse_forgotten(
    broker: Broker, group: str, agent: str, keys: list[TopicPartition], counts: Mapping[str, int]
) -> None:
    """An agent that has worked, with no commit and no copy of one, would do it all again."""
    ends = partitions_of(counts, topic_names.of(agent, topic_names.ENDS))
    copies = partitions_of(counts, topic_names.of(agent, [topic_names.CHECKPOINTS]))
    async with broker.client(is_sparse=True) as client:
        with contextlib.suppress(BrokerError):
            if await client.commits(group, keys) or any((await client.ends(copies)).values()):
                return
            if not (topic := await _holds_finished(client, keys, ends)):
                return
            # With another group's commits there, this group is a new one.
            for other in await all_groups(client):
                if await served_by(client, other, keys):
                    return
            raise forgotten(group, topic)


async def _holds_finished(
    client: Client, keys: list[TopicPartition], outputs: list[TopicPartition]
) -> str | None:
    """One of the topics of `keys` that may still hold finished messages."""
    firsts, ends = await client.beginnings(keys + outputs), await client.ends(keys + outputs)
    held = [key for key in keys if firsts[key] < ends[key]]
    for key in outputs if held else ():
        if 0 < firsts[key] == ends[key]:
            return held[0].topic
        last = await reading.read_one(client, key, ends[key] - 1) if ends[key] else None
        at = last and messages.position_of(last.origin)
        if last and at and (source := TopicPartition(at.topic, at.partition)) in held:
            first = await reading.read_one(client, source, at.offset)
            if first and first.place == last.origin:
                return at.topic
    return None


def forgotten(group: str, topic: str) -> SetupError:
    return SetupError(
        f"the offsets of the group {group} have expired or been deleted, and it cannot be known "
        f"which messages on {topic} are finished. Choose where to go on: kafka-consumer-groups.sh "
        f"--group {group} --topic {topic} --reset-offsets --execute, with --to-datetime for when "
        "the workers stopped, or --to-earliest to pay for them all again"
    )


def _renamed(group: str, old: Served) -> str:
    return (
        f"{old.agent} has been served by the group {old.group}, but this app's group would be "
        f"{group}, after its first agent, and would pay for every retained document again. "
        f'To carry on, write App(..., name="{old.group}") or set REDRAFT_GROUP={old.group}. '
        f'To start afresh, write name="{group}" or set REDRAFT_GROUP={group}'
    )
