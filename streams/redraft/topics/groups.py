"""Finds the consumer groups that have served an agent, by the notes in their commits."""

import asyncio
import contextlib
from collections.abc import Collection
from typing import NamedTuple

from redraft.broker.errors import BrokerError
from redraft.broker.interface import Broker, Client
from redraft.broker.values import TopicPartition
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


def _renamed(group: str, old: Served) -> str:
    return (
        f"{old.agent} has been served by the group {old.group}, but this app's group would be "
        f"{group}, after its first agent, and would pay for every retained document again. "
        f'To carry on, write App(..., name="{old.group}") or set REDRAFT_GROUP={old.group}. '
        f'To start afresh, write name="{group}" or set REDRAFT_GROUP={group}'
    )
