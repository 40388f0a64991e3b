"""Finds the dead letters of an ordered source that a later message of their key has outdated."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from redraft.broker import reading
from redraft.broker.interface import Broker, Client
from redraft.broker.values import Message, TopicPartition, partitions_of
from redraft.formats import messages


class Version(NamedTuple):
    """Where a dead letter's document stood in its source."""

    origin: str
    place: str
    key: bytes
    at: messages.Position
    # Release 0.2 did not say whether the source was ordered. A compacted one is taken to be.
    is_sure: bool

    @property
    def timestamp(self) -> float:
        return int(self.place.rpartition(":")[2]) / 1000


def version_of(letter: Message) -> Version | None:
    said = letter.header(messages.ORDERED)
    place = said or (letter.origin if letter.header(messages.FROM_SOURCE) else "")
    if letter.key is None or not (at := messages.position_of(place)):
        return None
    return Version(letter.origin, place, letter.key, at, bool(said))


async def outdated(
    broker: Broker, counts: Mapping[str, int], versions: Iterable[Version | None]
) -> dict[str, str]:
    """By origin, why each outdated letter should not be replayed."""
    by_topic = defaultdict(list)
    found: dict[str, str] = {}
    for each in filter(None, versions):
        by_topic[each.at.topic].append(each)
    for topic, own in by_topic.items():
        async with broker.client() as client:
            is_compacted = topic in counts and await client.is_compacted(topic)
            if ordered := [each for each in own if each.is_sure or is_compacted]:
                found |= await _outdated(client, partitions_of(counts, [topic]), ordered)
    return found


async def _outdated(
    client: Client, keys: list[TopicPartition], versions: list[Version]
) -> dict[str, str]:
    # Added partitions move a key, so every partition is read.
    starts = await client.offsets_at(keys, min(each.timestamp for each in versions)) if keys else {}
    by_key, found = defaultdict(list), {}
    for each in versions:
        by_key[each.key].append(each)
        found[each.origin] = f"{each.at.topic} no longer has it, so a later message may exist"
        if (key := TopicPartition(each.at.topic, each.at.partition)) in starts:
            starts[key] = min(starts[key], each.at.offset)
    present, later = set(), {}
    async for batch in reading.read_range(client, starts, await client.ends(keys)):
        for message in batch:
            for each in by_key.get(message.key or b"", ()):
                if message.place == each.place:
                    present.add(each.origin)
                elif _is_later(message, each):
                    later[each.origin] = f"a later message of its key exists on {message.topic}"
    return {origin: why for origin, why in found.items() if origin not in present} | later


def _is_later(message: Message, version: Version) -> bool:
    if message.partition == version.at.partition:
        return message.offset > version.at.offset
    return message.timestamp > version.timestamp
