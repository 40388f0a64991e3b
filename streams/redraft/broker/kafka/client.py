"""Kafka's `Client`: a consumer that is in no group, and an admin client once one is needed."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Collection, Iterable, Mapping, Sequence

import aiokafka
from aiokafka import admin, errors
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from redraft.broker.kafka import connection
from redraft.broker.kafka.errors import translated
from redraft.broker.kafka.poller import MAX_FETCH_BYTES, Poller
from redraft.broker.kafka.topic_ids import TopicIdsRequest, ids_in, rights_in
from redraft.broker.values import Batch, Commit, NewTopic, TopicPartition
from redraft.settings import Settings

_BROKERS_DEFAULT = -1
_SPARSE = {"max_partition_fetch_bytes": 64 * 1024, "fetch_max_wait_ms": 5}


class KafkaClient:
    def __init__(self, settings: Settings, *, is_uncommitted: bool, is_sparse: bool) -> None:
        self._settings = settings
        self._is_sparse = is_sparse
        self._consumer = aiokafka.AIOKafkaConsumer(
            **connection.options(settings),
            **_SPARSE if is_sparse else {"fetch_max_wait_ms": 100},
            isolation_level="read_uncommitted" if is_uncommitted else "read_committed",
            fetch_max_bytes=MAX_FETCH_BYTES,
            auto_offset_reset="earliest",
            request_timeout_ms=10_000,
        )
        self._poller = Poller(self._consumer)
        self._fetching, self._connecting = asyncio.Lock(), asyncio.Lock()
        self._admin_client: admin.AIOKafkaAdminClient | None = None
        self._open = contextlib.AsyncExitStack()

    @contextlib.asynccontextmanager
    async def open(self) -> AsyncIterator["KafkaClient"]:
        async with self._open:
            await self._open.enter_async_context(connection.started(self._consumer))
            yield self

    async def partition_counts(self) -> dict[str, int]:
        # Asking about topics by name would have some brokers create them, with the wrong settings.
        with translated():
            cluster = await self._consumer._client.fetch_all_metadata()
        counts = {name: len(cluster.partitions_for_topic(name) or ()) for name in cluster.topics()}
        return {name: count for name, count in sorted(counts.items()) if count}

    async def topic_ids(self, topics: Collection[str]) -> dict[str, str]:
        client = self._consumer._client
        with translated(), contextlib.suppress(NotImplementedError):
            return ids_in(await client.send(client.get_random_node(), TopicIdsRequest(topics)))
        return {}

    async def beginnings(self, keys: Collection[TopicPartition]) -> dict[TopicPartition, int]:
        with translated():
            found = await self._consumer.beginning_offsets(_as_aiokafka(keys)) if keys else {}
        return {key: found[key] for key in keys}

    async def ends(self, keys: Collection[TopicPartition]) -> dict[TopicPartition, int]:
        with translated():
            found = await self._consumer.end_offsets(_as_aiokafka(keys)) if keys else {}
        return {key: found[key] for key in keys}

    async def offsets_at(
        self, keys: Collection[TopicPartition], time: float
    ) -> dict[TopicPartition, int]:
        async def search(milliseconds: int) -> dict[TopicPartition, int]:
            with translated():
                times = dict.fromkeys(_as_aiokafka(keys), milliseconds)
                found = await self._consumer.offsets_for_times(times)
            return {key: found[key].offset for key in keys if found[key]}

        ends, found = await self.ends(keys), await search(max(int(time * 1000), 0))
        # The embedded broker finds no offset for any time.
        return ends | found if found or await search(0) else await self.beginnings(keys)

    async def fetch(
        self, positions: Mapping[TopicPartition, int], wait_seconds: float
    ) -> dict[TopicPartition, Batch]:
        consumer = self._consumer
        async with self._fetching:
            if not (assigned := consumer.assignment()).issuperset(positions):
                consumer.assign([*assigned.union(_as_aiokafka(positions))])
            try:
                with translated():
                    return await self._poller.fetch(positions, wait_seconds)
            finally:
                if self._is_sparse:
                    consumer.pause(*consumer.assignment())

    async def commits(
        self, group: str, keys: Sequence[TopicPartition] | None = None
    ) -> dict[TopicPartition, Commit]:
        client, asked = await self._admin(), None if keys is None else _as_aiokafka(keys)
        with translated():
            return commits_of(await client.list_consumer_group_offsets(group, partitions=asked))

    async def groups(self) -> list[str]:
        client = await self._admin()
        with translated():
            return [group for group, *_ in await client.list_consumer_groups()]

    async def create_topics(
        self, topics: Sequence[NewTopic], *, validate_only: bool = False
    ) -> dict[str, str]:
        client, requests = await self._admin(), []
        for topic in topics:
            count = topic.partitions or self._settings.partitions
            request = admin.NewTopic(topic.name, count, 1, topic_configs=dict(topic.configs))
            # The constructor refuses this value, which the protocol allows.
            request.replication_factor = _BROKERS_DEFAULT
            requests.append(request)
        with translated():
            cluster = await client.describe_cluster()
            if cluster["controller_id"] not in [each["node_id"] for each in cluster["brokers"]]:
                # The embedded broker has no controller, and creates a topic that is asked about.
                if not validate_only:
                    await client.describe_topics([topic.name for topic in topics])
                return {}
            response = await client.create_topics(requests, validate_only=validate_only)
        return {
            topic: ": ".join(filter(None, [errors.for_code(code).__name__, *said[:1]]))
            for topic, code, *said in response.topic_errors
            if code not in (0, errors.TopicAlreadyExistsError.errno)
        }

    async def delete_before(self, offsets: Mapping[TopicPartition, int]) -> None:
        client = await self._admin()
        below = map(admin.RecordsToDelete, offsets.values())
        # The embedded broker cannot, and drops old messages by itself.
        with translated(), contextlib.suppress(NotImplementedError):
            await client.delete_records(dict(zip(_as_aiokafka(offsets), below, strict=True)))

    async def is_compacted(self, topic: str) -> bool:
        return "compact" in (await self.configs([topic])).get(topic, {}).get("cleanup.policy", "")

    async def configs(self, topics: Collection[str]) -> dict[str, dict[str, str]]:
        client, found = await self._admin(), {}
        names = dict.fromkeys(
            ("cleanup.policy", "retention.ms", "segment.ms", "max.compaction.lag.ms")
        )
        asked = [ConfigResource(ConfigResourceType.TOPIC, each, names) for each in topics]
        with contextlib.suppress(errors.KafkaError, NotImplementedError):
            for response in await client.describe_configs(asked) if asked else ():
                for error, *_, topic, entries in response.resources:
                    if not error:
                        found[topic] = {name: value for name, value, *_ in entries if value}
        return found

    async def rights(self, topics: Collection[str]) -> dict[str, set[str]]:
        client, request = self._consumer._client, TopicIdsRequest(topics, with_rights=True)
        with translated(), contextlib.suppress(NotImplementedError):
            return rights_in(await client.send(client.get_random_node(), request))
        return {}

    async def may_join(self, group: str) -> bool:
        """False if the group is hidden from this login. One that may only see it passes too."""
        client = await self._admin()
        try:
            [found] = await client.describe_consumer_groups([group])
        except (errors.KafkaError, NotImplementedError) as error:
            return not isinstance(error, errors.GroupAuthorizationFailedError)
        return bool(found.groups[0][0] != errors.GroupAuthorizationFailedError.errno)

    async def _admin(self) -> admin.AIOKafkaAdminClient:
        async with self._connecting:
            if self._admin_client is None:
                client = admin.AIOKafkaAdminClient(**connection.options(self._settings))
                await self._open.enter_async_context(connection.started(client))
                self._admin_client = client
        return self._admin_client


def commits_of(
    found: Mapping[aiokafka.TopicPartition, aiokafka.OffsetAndMetadata],
) -> dict[TopicPartition, Commit]:
    return {
        TopicPartition(*key): Commit(commit.offset, commit.metadata or "")
        for key, commit in found.items()
        if commit.offset >= 0
    }


def _as_aiokafka(keys: Iterable[TopicPartition]) -> list[aiokafka.TopicPartition]:
    return [aiokafka.TopicPartition(*key) for key in keys]
