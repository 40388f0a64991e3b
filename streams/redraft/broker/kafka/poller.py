"""Fetches from given offsets with a consumer, which would rather keep its own positions."""

from collections.abc import Mapping
from typing import Any

import aiokafka

from redraft.broker.values import Batch, Message, TopicPartition

# One answer of a broker. A larger message still comes, by itself.
MAX_FETCH_BYTES = 4 * 2**20
_MAX_MESSAGES = 500


class Poller:
    """Use it in the consumer's own loop, one fetch at a time."""

    def __init__(self, consumer: aiokafka.AIOKafkaConsumer) -> None:
        self._consumer = consumer
        self._assignment: Any = None
        # Where each partition's last fetch ended. A seek drops what was fetched ahead.
        self._ends: dict[TopicPartition, int] = {}

    async def fetch(
        self, positions: Mapping[TopicPartition, int], wait_seconds: float
    ) -> dict[TopicPartition, Batch]:
        consumer = self._consumer
        assignment = consumer._subscription.subscription.assignment
        if not assignment.active or not assignment.tps.issuperset(positions):
            return {}
        if assignment is not self._assignment:
            self._assignment, self._ends = assignment, {}
        for key in assignment.tps:
            # The consumer would fetch ahead for every partition, and hold that beyond our bound.
            state, start = assignment.state_value(key), positions.get(key)
            state.pause() if start is None else state.resume()
            if start is not None and start != self._ends.get(key):
                consumer.seek(key, start)
                self._ends[key] = start
        found = await consumer._fetcher.fetched_records(set(positions), wait_seconds, _MAX_MESSAGES)
        batches = {}
        for key, start in positions.items():
            if (state := assignment.state_value(key)).has_valid_position:
                # A position passes transaction markers and compacted offsets too.
                end = self._ends[key] = state.position
                messages = [_message_of(record) for record in found.get(key, ())]
                batches[key] = Batch(start, messages, end, end == state.highwater)
        return batches


def _message_of(record: aiokafka.ConsumerRecord) -> Message:
    return Message(
        record.topic,
        record.key,
        record.value,
        record.headers,
        record.partition,
        record.offset,
        record.timestamp / 1000,
    )
