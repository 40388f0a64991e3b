"""The simulated `Broker`: what a process has of the cluster."""

import asyncio
import contextlib

from redraft.broker.errors import BrokerError, Fenced
from redraft.broker.member import Member
from redraft.broker.values import DELETED
from redraft_validators import SetupError
from simulation.loop import PROCESS

_LINGER_SECONDS = 0.01
_SEND_SECONDS = 15


class SimulatedBroker:
    def __init__(self, cluster, settings, name):
        self._cluster = cluster
        self._settings = settings
        self._name = name

    async def check(self):
        if not self._cluster.is_up:
            raise SetupError("no Kafka broker answers")

    @contextlib.asynccontextmanager
    async def client(self, *, is_uncommitted=False, is_sparse=False):
        await self._cluster.request(lambda: None)
        yield _Client(self._cluster, self._settings, 2**16 if is_sparse else 2**20)

    @contextlib.asynccontextmanager
    async def producer(self):
        await self._cluster.request(lambda: None)
        yield _Producer(self._cluster)

    def member(self, group, listener):
        return _Member(self._cluster, self._settings, self._name, group, listener)


class _Producer:
    def __init__(self, cluster):
        self._cluster = cluster

    async def send(self, message, fence=None):
        cluster = self._cluster
        deadline = cluster.loop.time() + _SEND_SECONDS
        await asyncio.sleep(_LINGER_SECONDS)
        while not cluster.is_up:
            if cluster.loop.time() > deadline:
                raise BrokerError("KafkaTimeoutError")
            await asyncio.sleep(0.1)
        if fence and not fence.may_write():
            raise Fenced("Fenced")
        sent_at, by = cluster.loop.time(), PROCESS.get()

        def append():
            # The broker went down meanwhile, and the connection with it.
            if cluster.loop.time() - sent_at > 0.1:
                raise BrokerError("KafkaConnectionError")
            cluster.append(message, by, message.partition if message.partition >= 0 else None)

        await cluster.request(append)


class _Client:
    def __init__(self, cluster, settings, partition_bytes):
        self._cluster = cluster
        self._ask = cluster.request
        self._settings = settings
        self._partition_bytes = partition_bytes

    async def partition_counts(self):
        return await self._ask(self._cluster.counts)

    async def topic_ids(self, topics):
        known = self._cluster.topics
        return await self._ask(lambda: {t: known[t].id if t in known else DELETED for t in topics})

    async def beginnings(self, keys):
        return await self._each(keys, lambda log: log.first)

    async def ends(self, keys):
        return await self._each(keys, lambda log: log.end)

    async def offsets_at(self, keys, time):
        def find(log):
            return next((each.offset for each in log.messages if each.timestamp >= time), log.end)

        return await self._each(keys, find)

    async def fetch(self, positions, wait_seconds):
        return await self._cluster.fetch(dict(positions), wait_seconds, self._partition_bytes)

    async def commits(self, group, keys=None):
        def find():
            known = self._cluster.groups[group].commits if group in self._cluster.groups else {}
            return {key: each for key, each in known.items() if keys is None or key in keys}

        return await self._ask(find)

    async def groups(self):
        return await self._ask(lambda: list(self._cluster.groups))

    async def create_topics(self, topics):
        for topic in topics:
            count = topic.partitions or self._settings.partitions
            await self._ask(self._cluster.create, topic.name, count, topic.configs)
        return {}

    async def delete_before(self, offsets):
        await self._ask(lambda: [self._cluster.expire(*each) for each in offsets.items()])

    async def is_compacted(self, topic):
        return await self._ask(lambda: self._cluster.topics[topic].is_compacted)

    async def configs(self, topics):
        usual = {"cleanup.policy": "delete", "retention.ms": "604800000"}
        known = self._cluster.topics
        return await self._ask(lambda: {x: usual | known[x].configs for x in topics if x in known})

    async def _each(self, keys, fact):
        keys = list(keys)
        return (
            await self._ask(lambda: {k: fact(self._cluster.log(k)) for k in keys}) if keys else {}
        )


class _Member(Member):
    def __init__(self, cluster, settings, id, group, listener):
        super().__init__(listener)
        self._cluster = cluster
        self._client = _Client(cluster, settings, 256 * 1024)
        self._name, self._group = group, cluster.group(group)
        self._id = id
        self._session_seconds = settings.session_timeout_seconds
        self._rebalance_seconds = max(settings.drain_seconds + 15, self._session_seconds)
        self._generation = 0
        self._must_join = asyncio.Event()
        self._is_joining = False
        self._tasks = []

    def start(self, topics):
        self.topics = topics
        self._must_join.set()
        each = (self._keep_joining(), self._keep_beating(), self._keep_fetching())
        self._tasks = [asyncio.create_task(work) for work in each]

    async def stop(self):
        for task in self._tasks:
            task.cancel()
        with contextlib.suppress(BrokerError):
            await self._cluster.request(self._group.leave, self._id)

    async def rejoin(self):
        self._must_join.set()

    async def commit(self, commits):
        await self._cluster.request(self._group.commit, self._id, self._generation, dict(commits))

    @property
    def failure(self):
        return next((t.exception() for t in self._tasks if t.done() and not t.cancelled()), None)

    async def _keep_joining(self):
        while True:
            await self._must_join.wait()
            await self.on_revoked()
            self._is_joining = True
            self._generation, keys, self.peers = await self._join()
            self._is_joining = False
            self._must_join.clear()
            self.on_assigned(keys)

    async def _join(self):
        while True:
            answers = asyncio.Queue()
            said = self._id, self.topics, self.listener.subscription()
            times = self._session_seconds, self._rebalance_seconds
            with contextlib.suppress(BrokerError):
                await self._cluster.request(self._group.join, *said, *times, answers.put_nowait)
                return await answers.get()

    async def _keep_beating(self):
        while True:
            await asyncio.sleep(min(self._session_seconds / 4, 0.5))
            generation = self._generation
            with contextlib.suppress(BrokerError):
                state = await self._cluster.request(self._group.heartbeat, self._id)
                if state != "stable" and generation == self._generation and not self._is_joining:
                    self._must_join.set()

    async def _keep_fetching(self):
        while True:
            self.listener.fetched(await self.next_batches())

    async def _fetch(self, positions, wait_seconds):
        # A rebalance ends a fetch.
        epoch, left = self.epoch, wait_seconds
        while True:
            batches = await self._client.fetch(positions, min(left, 0.25))
            left -= 0.25
            if left <= 0 or epoch != self.epoch or any(b.end != b.start for b in batches.values()):
                return batches

    async def _commits(self, keys):
        return await self._patiently(self._client.commits, self._name, keys)

    async def _topic_ids(self):
        return await self._client.topic_ids(self.topics)

    async def _count_partitions(self):
        counts = await self._patiently(self._client.partition_counts)
        return sum(counts.get(topic, 0) for topic in self.topics)

    async def _patiently(self, ask, *arguments):
        while True:
            with contextlib.suppress(BrokerError):
                return await ask(*arguments)
