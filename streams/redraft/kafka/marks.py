"""A place in each partition of an agent's output topics, and how a commit writes it."""

import base64
import functools
import zlib
from collections.abc import Iterable, Mapping

from redraft.broker.values import TopicPartition
from redraft.kafka import topics

KINDS = ("retry", "backoff", *topics.ENDS, topics.PARKED, "review")


class Marks:
    def __init__(self, agent: str, offsets: Mapping[TopicPartition, int]) -> None:
        self._agent = agent
        self._topics = topics.names(agent, KINDS)
        self.offsets = {key: at for key, at in offsets.items() if key.topic in self._topics}

    @classmethod
    def read(cls, agent: str, text: str) -> "Marks | None":
        try:
            rows = zlib.decompress(base64.b64decode(text)).decode().split(";")
            offsets = {
                TopicPartition(topic, index): int(offset)
                for topic, row in zip(topics.names(agent, KINDS), rows, strict=True)
                for index, offset in enumerate(row.split(","))
            }
        except (ValueError, zlib.error):
            return None
        return cls(agent, offsets)

    @functools.cached_property
    def text(self) -> str:
        rows = []
        for topic in self._topics:
            row = {key.partition: at for key, at in self.offsets.items() if key.topic == topic}
            rows.append(",".join(str(row.get(at, 0)) for at in range(max(row, default=0) + 1)))
        return base64.b64encode(zlib.compress(";".join(rows).encode())).decode()

    def earliest(self, others: Iterable["Marks"]) -> "Marks":
        """In each partition, the first of the places. One that is missing is the beginning."""
        every = {self, *others}
        if len(every) == 1:
            return self
        offsets = {key: min(each.offsets.get(key, 0) for each in every) for key in self.offsets}
        return Marks(self._agent, offsets)
