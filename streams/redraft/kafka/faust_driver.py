"""Faust, with every workaround and all use of its and aiokafka's private API.

Faust joins the group and carries messages to one agent for each topic. With its defaults it
loses records, so three things are taken from it:

- Commits. It commits past unfinished messages, and acks one whose agent raised or whose JSON was
  bad. Here nothing is acked or decoded by Faust, and the listener commits.
- Flow control. Pausing drops fetched records, and one stalled agent blocks all the others. Here
  agents never wait, and only the partitions that the feed has room for are fetched.
- Seeking. After a rebalance it can skip a fetched batch. Here the seek is made by the one task
  that fetches, so no fetch can overlap it.
"""

import asyncio
import contextlib
from collections.abc import Collection, Coroutine, Mapping
from typing import Any, Protocol, TypeVar

import faust
from aiokafka import AIOKafkaConsumer, ConsumerRecord, OffsetAndMetadata, TopicPartition
from aiokafka.client import ConnectionGroup
from aiokafka.errors import CommitFailedError, KafkaError
from faust.transport.drivers import aiokafka as driver

from redraft import host
from redraft.kafka import connection
from redraft.kafka.assignor import Assignor, Member, Peers
from redraft.kafka.feed import Feed
from redraft.kafka.messages import Message
from redraft.kafka.partition import Partition
from redraft.kafka.reader import MAX_FETCH_BYTES
from redraft.kafka.topic_ids import TopicIdsRequest, ids_in
from redraft.settings import Settings

T = TypeVar("T")
Commits = Mapping[TopicPartition, OffsetAndMetadata]

_MAX_FETCH_RECORDS = 500
# While some topic is full, fetches are short so that its next free room is used at once.
_SHORT_FETCH_SECONDS = 0.05
# How old the topics' ids may be when records come, and when none do. No topic is deleted, made anew
# and filled within the first.
_IDS_SECONDS = 0.1
_IDLE_IDS_SECONDS = 2


class Listener(Protocol):
    """`Assignment`, which cannot be imported here without a cycle."""

    def member(self) -> Member: ...
    async def revoked(self) -> None: ...
    def assigned(
        self, keys: set[TopicPartition], commits: Commits, topic_ids: Mapping[str, str]
    ) -> None: ...
    def went_back(self, partition: Partition) -> None: ...


class _Thread(driver.AIOKafkaConsumerThread):  # type: ignore[misc]
    def _create_worker_consumer(self, transport: Any) -> AIOKafkaConsumer:
        # Faust's own would read aborted transactions, and has a second way to set up TLS.
        settings: Settings = self.app.group.settings
        rebalance_seconds = max(settings.drain_seconds + 15, settings.session_timeout_seconds)
        return AIOKafkaConsumer(
            **connection.options(settings),
            group_id=self.app.group.name,
            enable_auto_commit=False,
            auto_offset_reset="earliest",
            isolation_level="read_committed",
            partition_assignment_strategy=[self.app.group.assignor],
            max_partition_fetch_bytes=256 * 1024,
            fetch_max_bytes=MAX_FETCH_BYTES,
            fetch_max_wait_ms=100,
            # An empty daily budget stalls a worker for hours, and it must stay in its group.
            max_poll_interval_ms=2**31 - 1,
            session_timeout_ms=int(settings.session_timeout_seconds * 1000),
            heartbeat_interval_ms=int(min(settings.session_timeout_seconds / 4, 0.5) * 1000),
            rebalance_timeout_ms=int(rebalance_seconds * 1000),
            request_timeout_ms=int((rebalance_seconds + 5) * 1000),
            metadata_max_age_ms=30_000,
        )

    def verify_event_path(self, now: float, tp: Any) -> None:
        """Faust would log errors about the acks and commits that it never sees."""


class _Consumer(driver.Consumer):  # type: ignore[misc]
    def _new_consumer_thread(self) -> _Thread:
        return _Thread(self, loop=self.loop, beacon=self.beacon)

    async def perform_seek(self) -> None:
        """`Group.fetch` seeks instead."""

    async def wait_first(self, *waits: Any, **options: Any) -> Any:
        if options:
            return await super().wait_first(*waits, **options)
        # Faust makes four tasks to deliver each message, in case its agent stalls. Ours never do.
        delivery, suspension = waits
        suspension.close()
        return await delivery

    async def _getmany(self, active_partitions: Any, timeout: float) -> Any:
        return await self.app.group.fetch(timeout)

    async def _wait_next_records(self, timeout: float) -> Any:
        # Faust would not fetch with no partitions, and the listener must hear of that too.
        if not self.flow_active:
            await self.wait(self.can_resume_flow)
        return await self._getmany(None, timeout), None


class _Transport(driver.Transport):  # type: ignore[misc]
    Consumer = _Consumer


class _App(faust.App):  # type: ignore[misc]
    group: "Group"

    class BootStrategy(faust.App.BootStrategy):  # type: ignore[misc]
        # Outputs go through `Writer`, like those of the other commands.
        enable_kafka_producer = False

    def _new_transport(self) -> _Transport:
        return _Transport(self.conf.broker_consumer, self, loop=self.loop)

    def _create_directories(self) -> None:
        """There are no tables, and the working directory may be read-only."""


class Group:
    """This worker's membership of the consumer group. Make it inside the running loop."""

    def __init__(self, settings: Settings, name: str, feed: Feed, listener: Listener) -> None:
        self.settings = settings
        self.name = name
        self.assignor = Assignor(listener.member)
        self._listener = listener
        self._feed = feed
        self._ids: dict[str, str] = {}
        self._ids_at = 0.0
        # Of all the topics, as of the latest assignment.
        self.partition_count = 1
        # Counts revocations and assignments. What was fetched in an earlier epoch is dropped.
        self._epoch = 0
        self._sought_epoch = -1
        self._partitions: set[TopicPartition] | None = None
        self._starting: asyncio.Task[None] | None = None
        self._app = app = _App(
            name,
            broker=[f"kafka://{address}" for address in settings.broker.split(",")],
            key_serializer="raw",
            value_serializer="raw",
            web_enabled=False,
            topic_disable_leader=True,
            topic_allow_declare=False,
            # Faust would otherwise block a revocation until the worker is evicted.
            stream_wait_empty=False,
            stream_recovery_delay=0,
            stream_buffer_maxsize=100_000,
            broker_session_timeout=3600,
            loop=asyncio.get_running_loop(),
        )
        app.group = self
        app.on_partitions_revoked.connect(self._revoked)
        app.on_partitions_assigned.connect(self._assigned)

    @property
    def peers(self) -> Peers:
        return self.assignor.peers

    async def rejoin(self) -> None:
        """Start a rebalance."""

        async def ask() -> None:
            self._consumer._coordinator.request_rejoin()

        await self._on_thread(ask())

    def start(self) -> None:
        async def carry(stream: Any) -> None:
            async for event in stream.noack().events():
                m = event.message
                self._feed.arrived(
                    Message(
                        m.topic, m.key, m.value, m.headers or (), m.partition, m.offset,
                        m.timestamp or 0,
                    )
                )  # fmt: skip

        self._topics = list(self._feed.lanes)
        for topic in self._topics:
            self._app.agent(self._app.topic(topic, acks=False), name=topic)(carry)
        self._starting = asyncio.create_task(self._app.start())

    async def stop(self) -> None:
        """Leave the group. This hangs while the broker is down, so give it a time limit."""
        await self._app.stop()

    @property
    def failure(self) -> BaseException | None:
        """An error after which Faust would stay alive and idle."""
        if self._starting and self._starting.done() and self._starting.exception():
            return self._starting.exception()
        if self._app.crashed:
            return self._app._crash_reason or RuntimeError("Faust crashed")
        coordinator = getattr(self._app.consumer._thread._consumer, "_coordinator", None)
        task = getattr(coordinator, "_coordination_task", None)
        if task and task.done() and not task.cancelled() and task.exception():
            return task.exception()  # type: ignore[no-any-return]
        return getattr(coordinator, "_pending_exception", None)

    async def commit(self, commits: Commits) -> None:
        async def send() -> None:
            # A worker that was dropped has no generation, and an empty group would take its word.
            if self._consumer._coordinator.generation <= 0:
                raise CommitFailedError
            await self._consumer.commit(dict(commits))

        await self._on_thread(send())

    async def fetch(self, timeout: float) -> dict[TopicPartition, list[ConsumerRecord]]:
        epoch, keys = self._epoch, self._partitions
        if keys is not None and self._sought_epoch != epoch:
            try:
                await self._assign(epoch, keys)
            except KafkaError:
                if epoch == self._epoch:
                    raise
            return {}
        if keys is None or not (wanted := self._feed.wanted()):
            await asyncio.sleep(_SHORT_FETCH_SECONDS)
            if keys is not None:
                await self._notice_new_topics(_IDLE_IDS_SECONDS)
            return {}
        partitions = {key: self._feed.partitions[key] for key in wanted}
        timeout = timeout if len(wanted) == len(keys) else _SHORT_FETCH_SECONDS
        records, positions, at_end = await self._on_thread(self._poll(wanted, timeout))
        has_moved = any(partitions[key].position != at for key, at in positions.items())
        await self._notice_new_topics(_IDS_SECONDS if has_moved else _IDLE_IDS_SECONDS)
        if epoch != self._epoch:
            return {}

        needed = {}
        for key, position in positions.items():
            partition, found = partitions[key], records.get(key, ())
            if partition.must_seek or self._feed.is_closed:
                continue
            if (found[0].offset if found else position) < partition.position:
                self._listener.went_back(partition)
            elif position > partition.position:
                needed[key] = self._feed.fetched(partition, found, position)
            if key in at_end:
                # The broker holds no more, so whatever comes next is no older than this moment.
                partition.unfetched_since = host.now()
        # Faust drops what lies below the last offset that it saw, even after a seek.
        self._app.consumer._read_offset.clear()
        return {key: found for key, found in needed.items() if found}

    async def _poll(
        self, wanted: Mapping[TopicPartition, int | None], timeout: float
    ) -> tuple[Mapping[Any, list[ConsumerRecord]], dict[Any, int], set[TopicPartition]]:
        """The records, each partition's position, and the partitions that have no more."""
        consumer = self._consumer
        assignment = consumer._subscription.subscription.assignment
        if not assignment.active or not assignment.tps.issuperset(wanted):
            return {}, {}, set()
        for key in assignment.tps:
            # The consumer would fetch ahead for every partition, and hold that beyond our bound.
            state = assignment.state_value(key)
            state.resume() if key in wanted else state.pause()
            if (offset := wanted.get(key)) is not None:
                # An offset that retention has passed falls to the earliest one left.
                consumer.seek(key, offset)
        records = await consumer._fetcher.fetched_records(set(wanted), timeout, _MAX_FETCH_RECORDS)
        # A position passes transaction markers and compacted offsets, which no record shows.
        states = {key: assignment.state_value(key) for key in wanted}
        positions = {
            key: state.position for key, state in states.items() if state.has_valid_position
        }
        at_end = {key for key, at in positions.items() if at == states[key].highwater}
        return records, positions, at_end

    async def _assign(self, epoch: int, keys: set[TopicPartition]) -> None:
        await self._read_ids()
        commits = await self._on_thread(self._consumer._coordinator.fetch_committed_offsets(keys))
        self.partition_count = max(self.partition_count, await self._on_thread(self._count()))
        if epoch == self._epoch:
            self._listener.assigned(keys, commits, self._ids)
            self._sought_epoch = epoch
            if self.peers.must_rejoin:
                await self.rejoin()

    async def _notice_new_topics(self, max_age_seconds: float) -> None:
        """A topic that is deleted or made anew has its partitions assigned afresh."""
        if host.monotonic() - self._ids_at > max_age_seconds:
            before = self._ids
            await self._read_ids()
            self._epoch += self._ids != before

    async def _read_ids(self) -> None:
        async def ask() -> dict[str, str]:
            client, node = self._consumer._client, self._consumer._coordinator.coordinator_id
            if node is None:
                return {}
            # The other connection is taken up by fetches.
            request, connection = TopicIdsRequest(self._topics), ConnectionGroup.COORDINATION
            return ids_in(await asyncio.shield(client.send(node, request, group=connection)))

        self._ids_at = host.monotonic()
        # With no ids, a new topic is noticed only if it is shorter than the old one.
        with contextlib.suppress(KafkaError, NotImplementedError, TimeoutError):
            self._ids = self._ids | await asyncio.wait_for(self._on_thread(ask()), 1)

    async def _count(self) -> int:
        # The group's leader may have seen new partitions before this member has.
        await self._consumer._client.force_metadata_update()
        return sum(len(self._consumer.partitions_for_topic(each) or ()) for each in self._topics)

    async def _revoked(self, *_: object, **__: object) -> None:
        self._epoch += 1
        self._partitions = None
        await self._listener.revoked()

    async def _assigned(self, _: object, assigned: Collection[Any], **__: object) -> None:
        self._epoch += 1
        self._partitions = {TopicPartition(*each) for each in assigned}

    @property
    def _consumer(self) -> AIOKafkaConsumer:
        return self._app.consumer._thread._ensure_consumer()

    async def _on_thread(self, work: Coroutine[Any, Any, T]) -> T:
        loop = self._app.consumer._thread.thread_loop
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, loop))
