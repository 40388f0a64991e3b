"""An offset in each partition of an agent's output topics, and how a commit writes it."""

import base64
import functools
import zlib
from collections.abc import Iterable, Mapping

from redraft.broker.values import TopicPartition
from redraft.formats import topic_names

# A commit holds one row of offsets for each, in this order. A new kind must go last, and be
# written only for an agent that has its topic: release 0.2 ignores a list of another length.
KINDS = ("retry", "backoff", *topic_names.ENDS, topic_names.PARKED, "review")


class OutputOffsets:
    def __init__(self, agent: str, offsets: Mapping[TopicPartition, int]) -> None:
        self._agent = agent
        self._topics = topic_names.of(agent, KINDS)
        self.offsets = {key: at for key, at in offsets.items() if key.topic in self._topics}

    @classmethod
    def read(cls, agent: str, text: str) -> "OutputOffsets | None":
        try:
            rows = zlib.decompress(base64.b64decode(text)).decode().split(";")
            offsets = {
                TopicPartition(topic, index): int(offset)
                for topic, row in zip(topic_names.of(agent, KINDS), rows, strict=False)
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

    def earliest(self, others: Iterable["OutputOffsets"]) -> "OutputOffsets":
        """In each partition, the lowest of the offsets. One that is missing is the beginning."""
        every = {self, *others}
        if len(every) == 1:
            return self
        offsets = {key: min(each.offsets.get(key, 0) for each in every) for key in self.offsets}
        return OutputOffsets(self._agent, offsets)
