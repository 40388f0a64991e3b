"""Asks Kafka what this login may do, and how some topics are set up. It changes nothing."""

from collections.abc import Sequence
from dataclasses import dataclass

from redraft.broker.kafka.client import KafkaClient
from redraft.broker.values import NewTopic
from redraft.settings import Settings


@dataclass(frozen=True, slots=True)
class Inspection:
    missing: list[str]
    # By missing topic: why the broker would not create it.
    uncreatable: dict[str, str]
    # Both by topic. A topic is left out if the broker does not say.
    rights: dict[str, set[str]]
    configs: dict[str, dict[str, str]]
    may_join: bool


async def inspect(
    settings: Settings, topics: Sequence[str], group: str, *, created: Sequence[str]
) -> Inspection:
    """A worker would create those of `created` that are missing."""
    async with KafkaClient(settings, is_uncommitted=False, is_sparse=True).open() as client:
        counts, rights = await client.partition_counts(), await client.rights(topics)
        missing = [each for each in topics if each not in counts and each not in rights]
        wanted = [NewTopic(each, None, {}) for each in missing if each in created]
        return Inspection(
            missing,
            await client.create_topics(wanted, validate_only=True) if wanted else {},
            rights,
            await client.configs([each for each in topics if each in counts]),
            await client.may_join(group),
        )
