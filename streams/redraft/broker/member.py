"""A worker's place in its consumer group: what it is assigned, and the fetching of that.

Each broker's subclass joins the group and fetches. This class keeps the events in order.
"""

import asyncio
import contextlib
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import Protocol

from redraft import host
from redraft.broker.assignor import Peers, Subscription
from redraft.broker.errors import BrokerError
from redraft.broker.values import Batch, Commit, TopicPartition

# While some topic is full, fetches are short so that its next free room is used at once.
_SHORT_FETCH_SECONDS = 0.05
_FETCH_SECONDS = 1
# How old the topics' ids may be while messages come, and while none do. The first is too short for
# a topic to be deleted, made anew and filled.
_IDS_SECONDS = 0.1
_IDLE_IDS_SECONDS = 2


class Listener(Protocol):
    def subscription(self) -> Subscription:
        """What to tell the group's leader. It may be called from another thread."""

    async def revoked(self) -> None:
        """A rebalance begins. It waits for this call, and the broker takes commits until then."""

    async def completed(
        self, keys: Sequence[TopicPartition], commits: Mapping[TopicPartition, Commit]
    ) -> Mapping[TopicPartition, Commit]:
        """The commits to give `assigned`: the broker's, with missing or cut ones restored."""

    def assigned(
        self,
        keys: Sequence[TopicPartition],
        commits: Mapping[TopicPartition, Commit],
        topic_ids: Mapping[str, str],
    ) -> None:
        """A rebalance is over, or one of the topics was deleted or made anew."""

    def wanted(self) -> Mapping[TopicPartition, int]:
        """The partitions to fetch now, each with the offset to fetch from."""

    def fetched(self, batches: Mapping[TopicPartition, Batch]) -> None:
        """A batch may be lost on its way here. It is then simply wanted again."""


class Member(ABC):
    def __init__(self, listener: Listener) -> None:
        self.listener = listener
        self.peers = Peers()
        self.topics: Sequence[str] = ()
        # The total over all its topics, as of the latest assignment.
        self.partition_count = 1
        # Counts revocations and assignments. What was fetched in an earlier epoch is dropped.
        self.epoch = 0
        self._told_epoch = -1
        self._keys: list[TopicPartition] | None = None
        self._ids: dict[str, str] = {}
        self._ids_at = 0.0

    # What a worker asks of it.

    @abstractmethod
    def start(self, topics: Sequence[str]) -> None:
        """Join the group, and fetch until stopped."""

    @abstractmethod
    async def stop(self) -> None:
        """Leave the group. This hangs while the broker is down, so give it a time limit."""

    @abstractmethod
    async def rejoin(self) -> None:
        """Start a rebalance."""

    @abstractmethod
    async def commit(self, commits: Mapping[TopicPartition, Commit]) -> None:
        """Raises `BrokerError` if this worker is no longer in the group."""

    @property
    @abstractmethod
    def failure(self) -> BaseException | None:
        """An error after which nothing more will be fetched."""

    # What a subclass calls.

    async def on_revoked(self) -> None:
        self.epoch += 1
        self._keys = None
        await self.listener.revoked()

    def on_assigned(self, keys: Collection[tuple[str, int]]) -> None:
        self.epoch += 1
        self._keys = sorted(TopicPartition(*key) for key in keys)

    async def next_batches(self) -> dict[TopicPartition, Batch]:
        """One turn of fetching. One task takes all turns, so none overlaps an assignment."""
        epoch, keys = self.epoch, self._keys
        if keys is not None and self._told_epoch != epoch:
            try:
                await self._tell_assignment(epoch, keys)
            except BrokerError:
                if epoch == self.epoch:
                    raise
            return {}
        if keys is None or not (wanted := self.listener.wanted()):
            await asyncio.sleep(_SHORT_FETCH_SECONDS)
            if keys is not None:
                await self._notice_new_topics(_IDLE_IDS_SECONDS)
            return {}
        seconds = _FETCH_SECONDS if len(wanted) == len(keys) else _SHORT_FETCH_SECONDS
        batches = await self._fetch(wanted, seconds)
        has_moved = any(batch.end != batch.start for batch in batches.values())
        await self._notice_new_topics(_IDS_SECONDS if has_moved else _IDLE_IDS_SECONDS)
        return batches if epoch == self.epoch else {}

    # What a subclass supplies.

    @abstractmethod
    async def _fetch(
        self, positions: Mapping[TopicPartition, int], wait_seconds: float
    ) -> dict[TopicPartition, Batch]: ...

    @abstractmethod
    async def _commits(self, keys: Sequence[TopicPartition]) -> dict[TopicPartition, Commit]: ...

    @abstractmethod
    async def _topic_ids(self) -> dict[str, str]: ...

    @abstractmethod
    async def _count_partitions(self) -> int: ...

    async def _tell_assignment(self, epoch: int, keys: Sequence[TopicPartition]) -> None:
        await self._read_ids()
        commits = await self.listener.completed(keys, await self._commits(keys))
        self.partition_count = max(self.partition_count, await self._count_partitions())
        if epoch == self.epoch:
            has_kept_more = self.peers.is_uneven and self.listener.subscription().is_unsaved
            self.listener.assigned(keys, commits, self._ids)
            self._told_epoch = epoch
            if self.peers.must_rejoin or has_kept_more:
                await self.rejoin()

    async def _notice_new_topics(self, max_age_seconds: float) -> None:
        """A topic that is deleted or made anew has its partitions assigned afresh."""
        if host.monotonic() - self._ids_at > max_age_seconds:
            before = self._ids
            await self._read_ids()
            self.epoch += self._ids != before

    async def _read_ids(self) -> None:
        self._ids_at = host.monotonic()
        # With no ids, a new topic is noticed only if it is shorter than the old one.
        with contextlib.suppress(BrokerError, TimeoutError):
            async with asyncio.timeout(1):
                self._ids = self._ids | await self._topic_ids()
