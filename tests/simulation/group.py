"""A consumer group's coordinator, with Kafka's eager protocol: everyone leaves, and then joins."""

from dataclasses import dataclass
from typing import Any

from redraft.broker.assignor import assign
from redraft.broker.errors import BrokerError, MetadataTooLarge
from redraft.broker.values import TopicPartition

_MAX_METADATA_BYTES = 4096
# How old the leader's knowledge of the topics may be.
_METADATA_SECONDS = 30


@dataclass
class _Seat:
    topics: Any
    subscription: Any
    session_seconds: float
    rebalance_seconds: float
    # What to call with its assignment, while it waits for one.
    answer: Any
    heard_at: float


class Group:
    def __init__(self, cluster):
        self.commits = {}
        self.is_frozen = False
        self.generation = 0
        # Of each generation: when its rebalance began, and each member's partitions by topic.
        self.history = []
        self._rebalance_began_at = None
        self.seats = {}
        self._cluster = cluster
        self._loop = cluster.loop
        self._rebalance_ends_at = None
        self._assigned_counts = {}
        self._is_watched = False

    def join(self, id, topics, subscription, session_seconds, rebalance_seconds, answer):
        now = self._loop.time()
        self.seats[id] = _Seat(
            topics, subscription, session_seconds, rebalance_seconds, answer, now
        )
        self._rebalance()
        if not self._is_watched:
            self._is_watched = True
            self._watch()

    def heartbeat(self, id):
        if id not in self.seats:
            return "unknown"
        self.seats[id].heard_at = self._loop.time()
        return "stable" if self._rebalance_ends_at is None else "rebalancing"

    def leave(self, id):
        if self.seats.pop(id, None):
            self._rebalance()

    def commit(self, id, generation, commits):
        if id not in self.seats or generation != self.generation:
            raise BrokerError("CommitFailedError")
        self.seats[id].heard_at = self._loop.time()
        if any(len(each.metadata) > _MAX_METADATA_BYTES for each in commits.values()):
            raise MetadataTooLarge("OffsetMetadataTooLargeError")
        known = {key: each for key, each in commits.items() if key.topic in self._cluster.topics}
        self.commits |= {} if self.is_frozen else known
        if len(known) < len(commits):
            raise BrokerError("UnknownTopicOrPartitionError")

    def restart_sessions(self):
        for seat in self.seats.values():
            seat.heard_at = self._loop.time()

    def notice(self, topic):
        def look():
            count = self._cluster.counts().get(topic, 0)
            if self._assigned_counts.get(topic, count) != count:
                self._rebalance()

        self._loop.outside(self._loop.random.uniform(0, _METADATA_SECONDS), look)

    def _rebalance(self):
        if not self.seats:
            self._rebalance_ends_at = self._rebalance_began_at = None
        elif all(seat.answer for seat in self.seats.values()):
            self._assign()
        elif self._rebalance_ends_at is None:
            longest = max(seat.rebalance_seconds for seat in self.seats.values())
            self._rebalance_ends_at = self._loop.time() + longest
            self._rebalance_began_at = self._loop.now()

    def _assign(self):
        self.generation += 1
        self._rebalance_ends_at = None
        counts, seats = self._cluster.counts(), self.seats
        reads = {id: seat.topics for id, seat in seats.items()}
        self._assigned_counts = {t: counts.get(t, 0) for topics in reads.values() for t in topics}
        partitions = {topic: range(count) for topic, count in self._assigned_counts.items()}
        shares, peers = assign(partitions, {id: s.subscription for id, s in seats.items()}, reads)
        self.history.append((self._rebalance_began_at or self._loop.now(), shares))
        self._rebalance_began_at = None
        self._cluster.note(f"generation {self.generation} is {', '.join(seats)}")
        for id, seat in seats.items():
            keys = [TopicPartition(t, at) for t, own in shares.get(id, {}).items() for at in own]
            self._loop.outside(0.002, seat.answer, (self.generation, keys, peers))
            seat.answer, seat.heard_at = None, self._loop.time()

    def _watch(self):
        now = self._loop.time()
        is_late = self._rebalance_ends_at is not None and now > self._rebalance_ends_at
        for id, seat in list(self.seats.items()) if self._cluster.is_up else ():
            if not seat.answer and (is_late or now - seat.heard_at > seat.session_seconds):
                self._cluster.note(f"{id} is dropped from its group")
                self.leave(id)
                break
        self._is_watched = bool(self.seats)
        if self._is_watched:
            self._loop.outside(0.1, self._watch)
