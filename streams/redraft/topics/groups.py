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
    """Refuse to start if an edit has renamed the group. By default it is its first agent's name."""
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
    """Refuse to start if an agent has outputs but no commits. It would pay for all again."""
    ends = partitions_of(counts, topic_names.of(agent, topic_names.ENDS))
    async with broker.client(is_sparse=True) as client:
        with contextlib.suppress(BrokerError):
            if await client.commits(group, keys):
                return
            firsts, lasts = await client.beginnings(keys + ends), await client.ends(keys + ends)
            held = {key: range(firsts[key], lasts[key]) for key in keys if firsts[key] < lasts[key]}
            outputs = {key: range(firsts[key], lasts[key]) for key in ends if lasts[key]}
            if not (held and await _may_hold_finished(client, held, outputs)):
                return
            # With another group's commits there, this group is a new one.
            for other in await all_groups(client):
                if await served_by(client, other, keys):
                    return
            raise forgotten(group, dict.fromkeys(key.topic for key in held))


async def _may_hold_finished(
    client: Client, held: Mapping[TopicPartition, range], outputs: Mapping[TopicPartition, range]
) -> bool:
    """Whether the last output of any partition may come from a message that `held` still has."""
    for key, offsets in outputs.items():
        if not offsets:
            return True
        if not (last := await reading.read_one(client, key, offsets[-1])):
            continue
        at = messages.position_of(last.origin)
        if at and (source := TopicPartition(at.topic, at.partition)) in held:
            # The topic may have been made anew, so the offset alone proves nothing.
            first = await reading.read_one(client, source, at.offset)
            if first and first.place == last.origin:
                return True
        hop = messages.read_receipt(dict(last.headers).get(messages.RECEIPT) or b"")
        if hop and not (at and at.topic == hop[0].topic) and hop[1] in held.get(hop[0], ()):
            return True
    return False


def forgotten(group: str, topics: Collection[str]) -> SetupError:
    return SetupError(
        f"the offsets of the group {group} have expired or been deleted, and it cannot be known "
        f"which messages are finished. Choose where to go on: kafka-consumer-groups.sh "
        f"--group {group} --topic {' --topic '.join(topics)} --reset-offsets --execute, with "
        "--to-datetime to skip every message before that time, or --to-earliest to pay for them "
        "all again"
    )


def _renamed(group: str, old: Served) -> str:
    return (
        f"{old.agent} has been served by the group {old.group}, but this app's group would be "
        f"{group}, after its first agent, and would pay for every retained document again. "
        f'To carry on, write App(..., name="{old.group}") or set REDRAFT_GROUP={old.group}. '
        f'To start afresh, write name="{group}" or set REDRAFT_GROUP={group}'
    )
