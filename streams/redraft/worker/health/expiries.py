"""Counts the messages that retention deleted before they were finished."""

import logging
from collections import Counter

from redraft import host
from redraft.broker.values import TopicPartition

log = logging.getLogger(__name__)


class Expiries:
    def __init__(self) -> None:
        # Both by topic.
        self.counts: Counter[str] = Counter()
        self.last_at: dict[str, float] = {}

    def note(self, key: TopicPartition, count: int) -> None:
        if count:
            self.counts[key.topic] += count
            self.last_at[key.topic] = host.monotonic()
            log.error(
                "%d messages expired before they were read: raise the topic's retention",
                count,
                extra={"topic": key.topic, "partition": key.partition},
            )
