"""The interface. `tests/broker` holds Kafka and the simulated broker to one contract.

Every method that reaches the broker may raise `BrokerError`.
"""

from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Protocol

from redraft.broker.member import Listener, Member
from redraft.broker.values import Batch, Commit, Message, NewTopic, TopicPartition


class Fence(Protocol):
    def may_write(self) -> bool:
        """Whether no other worker can be writing the same output."""


class Producer(Protocol):
    async def send(self, message: Message, fence: Fence | None = None) -> None:
        """Return once the broker has the message. After an error, it may have it all the same.

        The fence is asked at the last moment before the message leaves the process.
        """


class Client(Protocol):
    """Reads outside any group, and looks after topics."""

    async def partition_counts(self) -> dict[str, int]:
        """Every topic's number of partitions, asked for afresh."""

    async def topic_ids(self, topics: Collection[str]) -> dict[str, str]:
        """An id tells a topic from a later one of its name. Brokers before Kafka 2.8 have none."""

    async def beginnings(self, keys: Collection[TopicPartition]) -> dict[TopicPartition, int]: ...

    async def ends(self, keys: Collection[TopicPartition]) -> dict[TopicPartition, int]: ...

    async def offsets_at(
        self, keys: Collection[TopicPartition], time: float
    ) -> dict[TopicPartition, int]:
        """In each partition, an offset below which every message is older than `time`."""

    async def fetch(
        self, positions: Mapping[TopicPartition, int], wait_seconds: float
    ) -> dict[TopicPartition, Batch]:
        """Some messages from these offsets on. It waits only while there are none.

        An offset that the partition does not have stands for its beginning.
        """

    async def commits(
        self, group: str, keys: Sequence[TopicPartition] | None = None
    ) -> dict[TopicPartition, Commit]:
        """The group's commits, for these partitions or for all. Those with none are left out."""

    async def groups(self) -> list[str]: ...

    async def create_topics(self, topics: Sequence[NewTopic]) -> dict[str, str]:
        """Returns why not, for each that was refused. One that exists already is left as it is."""

    async def delete_before(self, offsets: Mapping[TopicPartition, int]) -> None:
        """Delete each partition's messages below that offset."""

    async def is_compacted(self, topic: str) -> bool:
        """False if this login may not ask."""

    async def configs(self, topics: Collection[str]) -> dict[str, dict[str, str]]:
        """Each topic's clean-up settings. Those that this login may not ask about are left out."""


class Broker(Protocol):
    async def check(self) -> None:
        """Raise a `SetupError` that says why, if the broker cannot be reached."""

    def client(
        self, *, is_uncommitted: bool = False, is_sparse: bool = False
    ) -> AbstractAsyncContextManager[Client]:
        """`is_uncommitted` sees open transactions. `is_sparse` fetches little, and never ahead."""

    def producer(self) -> AbstractAsyncContextManager[Producer]: ...

    def member(self, group: str, listener: Listener) -> Member:
        """Make it inside the running loop."""
