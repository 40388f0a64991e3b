"""Kafka's `Member`: Faust, with every workaround that it needs.

Faust joins the group, runs the fetching task, and carries each fetch to one agent for each topic.
With its defaults it loses records, so three things are taken from it:

- Commits. It commits past unfinished messages, and acks one whose agent raised or whose JSON was
  bad. Here nothing is acked or decoded by Faust, and the listener commits.
- Flow control. Pausing drops fetched records, and one stalled agent blocks all the others. Here
  agents never wait, and only the partitions that the listener wants are fetched.
- Seeking. After a rebalance it can skip a fetched batch. Here each fetch names its offsets.
"""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import AsyncIterator, Collection, Coroutine, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import aiokafka
import faust
from aiokafka import AIOKafkaConsumer
from aiokafka.client import ConnectionGroup
from aiokafka.errors import CommitFailedError
from faust.transport.drivers import aiokafka as driver
from faust.types.tuples import TP, ConsumerMessage

from redraft.broker.kafka import connection
from redraft.broker.kafka.assignor import Assignor
from redraft.broker.kafka.client import commits_of
from redraft.broker.kafka.errors import as_ours, translated
from redraft.broker.kafka.poller import MAX_FETCH_BYTES, Poller
from redraft.broker.kafka.topic_ids import TopicIdsRequest, ids_in
from redraft.broker.member import Listener, Member
from redraft.broker.values import Batch, Commit, TopicPartition
from redraft.settings import Settings

T = TypeVar("T")

# Faust drops what it is carrying when a rebalance begins.
_DELIVERY_SECONDS = 0.5


class _Delivery(NamedTuple):
    """One topic's part of a fetch. It passes as one Faust message, since each costs much CPU."""

    epoch: int
    batches: Mapping[TopicPartition, Batch]
    is_done: asyncio.Event


class _AsItIs(faust.Schema):  # type: ignore[misc]
    def loads_value(self, app: Any, message: Any, **options: Any) -> Any:
        return message.value


class _Thread(driver.AIOKafkaConsumerThread):  # type: ignore[misc]
    def _create_worker_consumer(self, transport: Any) -> AIOKafkaConsumer:
        # Faust's own would read aborted transactions, and has a second way to set up TLS.
        settings: Settings = self.app.member.settings
        rebalance_seconds = max(settings.drain_seconds + 15, settings.session_timeout_seconds)
        return AIOKafkaConsumer(
            **connection.options(settings),
            group_id=self.app.member.group,
            enable_auto_commit=False,
            auto_offset_reset="earliest",
            isolation_level="read_committed",
            partition_assignment_strategy=[Assignor(self.app.member)],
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

    async def on_thread_stop(self) -> None:
        # aiokafka cancels a fetch that waits to try again, and lets that cancellation out.
        with contextlib.suppress(asyncio.CancelledError):
            await super().on_thread_stop()

    def verify_event_path(self, now: float, tp: Any) -> None:
        """Faust would log errors about the acks and commits that it never sees."""


class _Consumer(driver.Consumer):  # type: ignore[misc]
    def _new_consumer_thread(self) -> _Thread:
        return _Thread(self, loop=self.loop, beacon=self.beacon)

    async def perform_seek(self) -> None:
        """Each fetch seeks instead."""

    async def wait_first(self, *waits: Any, **options: Any) -> Any:
        if options:
            return await super().wait_first(*waits, **options)
        # Faust makes four tasks to deliver each message, in case its agent stalls. Ours never do.
        delivery, suspension = waits
        suspension.close()
        return await delivery

    async def getmany(self, timeout: float) -> AsyncIterator[tuple[TP, ConsumerMessage]]:
        # Faust would not fetch with no partitions, and the listener must hear of that too.
        if not self.flow_active:
            await self.wait(self.can_resume_flow)
        for delivery in await self.app.member.next_deliveries():
            key = TP(*next(iter(delivery.batches)))
            # Always offset 0, since Faust drops what lies below the last offset that it saw.
            yield key, ConsumerMessage(
                *key, 0, 0.0, 0, (), None, delivery, None, 0, 0, key,
                generation_id=self.app.consumer_generation_id,
            )  # fmt: skip
            # The next fetch starts where the listener has got to.
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_DELIVERY_SECONDS):
                    await delivery.is_done.wait()


class _Transport(driver.Transport):  # type: ignore[misc]
    Consumer = _Consumer


class _App(faust.App):  # type: ignore[misc]
    member: "FaustMember"

    class BootStrategy(faust.App.BootStrategy):  # type: ignore[misc]
        # Outputs go through `KafkaProducer`, like those of the other commands.
        enable_kafka_producer = False

    def _new_transport(self) -> _Transport:
        return _Transport(self.conf.broker_consumer, self, loop=self.loop)

    def _create_directories(self) -> None:
        """There are no tables, and the working directory may be read-only."""


class FaustMember(Member):
    def __init__(self, settings: Settings, group: str, listener: Listener) -> None:
        super().__init__(listener)
        self.settings = settings
        self.group = group
        self._poller: Poller | None = None
        self._listener_error: Exception | None = None
        self._starting: asyncio.Task[None] | None = None
        self._app = app = _App(
            group,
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
        app.member = self
        app.on_partitions_revoked.connect(self._revoked)
        app.on_partitions_assigned.connect(self._assigned)

    def start(self, topics: Sequence[str]) -> None:
        async def carry(stream: Any) -> None:
            async for delivery in stream.noack():
                if delivery.epoch == self.epoch:
                    self._hand_over(delivery.batches)
                delivery.is_done.set()

        self.topics = topics
        for topic in topics:
            channel = self._app.topic(topic, schema=_AsItIs(), acks=False)
            self._app.agent(channel, name=topic)(carry)
        self._starting = asyncio.create_task(self._app.start())

    async def stop(self) -> None:
        await self._app.stop()

    async def rejoin(self) -> None:
        async def ask() -> None:
            self._consumer._coordinator.request_rejoin()

        await self._on_thread(ask())

    async def commit(self, commits: Mapping[TopicPartition, Commit]) -> None:
        async def send() -> None:
            # A dropped worker has no generation, and an empty group would accept its commit.
            if self._consumer._coordinator.generation <= 0:
                raise CommitFailedError
            await self._consumer.commit(
                {aiokafka.TopicPartition(*key): tuple(each) for key, each in commits.items()}
            )

        await self._on_thread(send())

    @property
    def failure(self) -> BaseException | None:
        error = self._listener_error or self._faust_error()
        return error and as_ours(error)

    async def next_deliveries(self) -> list[_Delivery]:
        by_topic: dict[str, dict[TopicPartition, Batch]] = defaultdict(dict)
        empty: dict[TopicPartition, Batch] = {}
        for key, batch in (await self.next_batches()).items():
            (by_topic[key.topic] if batch.messages else empty)[key] = batch
        self._hand_over(empty)
        return [_Delivery(self.epoch, batches, asyncio.Event()) for batches in by_topic.values()]

    def _hand_over(self, batches: Mapping[TopicPartition, Batch]) -> None:
        try:
            self.listener.fetched(batches)
        except Exception as error:
            # Faust would restart the agent, and the worker would never hear of it.
            self._listener_error = error

    def _faust_error(self) -> BaseException | None:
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

    async def _fetch(
        self, positions: Mapping[TopicPartition, int], wait_seconds: float
    ) -> dict[TopicPartition, Batch]:
        self._poller = self._poller or Poller(self._consumer)
        return await self._on_thread(self._poller.fetch(positions, wait_seconds))

    async def _commits(self, keys: Sequence[TopicPartition]) -> dict[TopicPartition, Commit]:
        asked = {aiokafka.TopicPartition(*key) for key in keys}
        fetching = self._consumer._coordinator.fetch_committed_offsets(asked)
        return commits_of(await self._on_thread(fetching))

    async def _topic_ids(self) -> dict[str, str]:
        async def ask() -> dict[str, str]:
            client, node = self._consumer._client, self._consumer._coordinator.coordinator_id
            with contextlib.suppress(NotImplementedError):
                if node is not None:
                    # The other connection is taken up by fetches.
                    request, group = TopicIdsRequest(self.topics), ConnectionGroup.COORDINATION
                    return ids_in(await asyncio.shield(client.send(node, request, group=group)))
            return {}

        return await self._on_thread(ask())

    async def _count_partitions(self) -> int:
        async def count() -> int:
            # The group's leader may have seen new partitions before this member has.
            await self._consumer._client.force_metadata_update()
            return sum(len(self._consumer.partitions_for_topic(each) or ()) for each in self.topics)

        return await self._on_thread(count())

    async def _revoked(self, *_: object, **__: object) -> None:
        await self.on_revoked()

    async def _assigned(self, _: object, assigned: Collection[Any], **__: object) -> None:
        self.on_assigned(assigned)

    @property
    def _consumer(self) -> AIOKafkaConsumer:
        return self._app.consumer._thread._ensure_consumer()

    async def _on_thread(self, work: Coroutine[Any, Any, T]) -> T:
        loop = self._app.consumer._thread.thread_loop
        with translated():
            return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, loop))
