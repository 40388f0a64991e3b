"""What goes to a broker, and what comes back."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from redraft.correction.document import Headers

# In place of an id, for a topic that the broker does not have.
DELETED = "deleted"

# `formats/messages.py` names the other headers.
ID_HEADER = "redraft-id"
ORIGIN_HEADER = "redraft-origin"


class TopicPartition(NamedTuple):
    topic: str
    partition: int


class Commit(NamedTuple):
    offset: int
    metadata: str = ""


@dataclass(frozen=True, slots=True)
class NewTopic:
    name: str
    # None stands for REDRAFT_PARTITIONS.
    partitions: int | None = None
    configs: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Message:
    topic: str
    key: bytes | None
    value: bytes | None
    headers: Headers = ()
    # To send, -1 lets the key choose.
    partition: int = -1
    offset: int = -1
    # Seconds since 1970.
    timestamp: float = 0

    def header(self, name: str) -> str | None:
        values = [value for key, value in self.headers if key == name and value]
        return values[-1].decode(errors="replace") if values else None

    def count(self, header: str) -> int:
        """The header as a whole number, or 0."""
        text = self.header(header) or ""
        return int(text) if re.fullmatch(r"[0-9]{1,18}", text) else 0

    @property
    def id(self) -> str:
        return self.header(ID_HEADER) or f"{self.topic}-{self.partition}-{self.offset}"

    @property
    def origin(self) -> str:
        """Where the document of one of our own messages entered."""
        return self.header(ORIGIN_HEADER) or self.place

    @property
    def place(self) -> str:
        """Where the message is. The timestamp keeps that unique even if the topic is made anew."""
        return f"{self.topic}:{self.partition}:{self.offset}:{round(self.timestamp * 1000)}"


class Batch(NamedTuple):
    """One partition's part of a fetch. An offset that it skips has no message on the broker."""

    # The offset that was asked for.
    start: int
    messages: Sequence[Message]
    # The offset to ask for next.
    end: int
    # Whether the broker had no more.
    is_at_end: bool = False

    @property
    def went_back(self) -> bool:
        """Whether the partition ends before `start`, and so was read from its beginning."""
        return (self.messages[0].offset if self.messages else self.end) < self.start


def header_dict(headers: Headers) -> dict[str, bytes]:
    """The last value of each header. A null value becomes empty."""
    return {name: value or b"" for name, value in headers}


def partitions_of(counts: Mapping[str, int], topics: Sequence[str]) -> list[TopicPartition]:
    """Every partition of those of the topics that exist."""
    return [TopicPartition(topic, at) for topic in topics for at in range(counts.get(topic, 0))]
