"""Reads the ends of the output topics, since outputs know more than the last commit.

Each output has a receipt, which names the message that it came from. Each commit has output
offsets: where those topics ended before any output that it does not count. So a new owner reads
from there, and finds what was finished after the commit, however long the topics are.
"""

import asyncio
import contextlib
import logging
import math
from collections.abc import (
    AsyncGenerator,
    AsyncIterator,
    Callable,
    Collection,
    Iterable,
    Mapping,
    Sequence,
)

from redraft import host
from redraft.broker import reading
from redraft.broker.errors import BrokerError, NotAuthorized
from redraft.broker.interface import Broker, Client
from redraft.broker.values import Message, TopicPartition, partitions_of
from redraft.formats import topic_names
from redraft.formats.output_offsets import KINDS, OutputOffsets

log = logging.getLogger(__name__)

# Half of what a commit can hold. That is enough for several hundred partitions.
_MAX_OFFSETS_BYTES = 2048
_PROBE_SECONDS = 0.5
# How often to look for partitions that were added, as a rule and while a promise is awaited.
_LISTING_SECONDS = 30
_FOLLOWING_SECONDS = 1


class Outputs:
    def __init__(self, broker: Broker, agents: Collection[str]) -> None:
        self._broker = broker
        self._agents = agents
        self._ends: dict[str, OutputOffsets] = {}
        self._unreadable: set[str] = set()
        # Every topic's number of partitions, a short while ago.
        self.counts: Mapping[str, int] = {}
        self._keys: list[TopicPartition] = []
        self._listed_at = -math.inf

    @contextlib.asynccontextmanager
    async def open(self) -> AsyncIterator[None]:
        async with self._connect() as self._client:
            await self.refresh()
            probing = asyncio.create_task(self._probe())
            try:
                yield
            finally:
                probing.cancel()

    @property
    def are_readable(self) -> bool:
        return not self._unreadable

    def ends_of(self, agent: str) -> OutputOffsets | None:
        """Where the agent's outputs ended a moment ago, unless no new owner could use that."""
        return None if agent in self._unreadable else self._ends.get(agent)

    async def refresh(self) -> None:
        if host.monotonic() - self._listed_at > _LISTING_SECONDS:
            self.counts = await self._client.partition_counts()
            self._keys = _outputs(self.counts, self._agents)
            self._listed_at = host.monotonic()
        ends = await self._client.ends(self._keys)
        for agent in self._agents:
            self._ends[agent] = own = OutputOffsets(agent, ends)
            if len(own.text) > _MAX_OFFSETS_BYTES:
                self._give_up(agent, "they have too many partitions for a commit to list")

    async def beginnings(self, keys: Collection[TopicPartition]) -> dict[TopicPartition, int]:
        return await self._client.beginnings(keys)

    async def ends(self, keys: Collection[TopicPartition]) -> dict[TopicPartition, int]:
        return await self._client.ends(keys)

    async def offsets_at(self, topics: Sequence[str], time: float) -> dict[TopicPartition, int]:
        """In each of these topics' partitions, the first offset that was written since then."""
        keys = partitions_of(await self._client.partition_counts(), topics)
        return await self._client.offsets_at(keys, time) if keys else {}

    async def follow(
        self, agent: str, start: OutputOffsets, on_output: Callable[[Message], None]
    ) -> AsyncGenerator[OutputOffsets]:
        """Read the agent's outputs from `start`. Each round reads to the ends, and yields them."""
        try:
            async with self._connect() as client:
                positions, listed_at = dict(start.offsets), -math.inf
                while True:
                    # A promised output may go to a partition that was added meanwhile.
                    if host.monotonic() - listed_at > _FOLLOWING_SECONDS:
                        keys = _outputs(await client.partition_counts(), [agent])
                        listed_at = host.monotonic()
                    ends = await client.ends(keys)
                    positions = {key: positions.get(key, 0) for key in ends}
                    async for messages in reading.read_range(client, positions, ends):
                        for message in messages:
                            on_output(message)
                    yield OutputOffsets(agent, ends)
        except NotAuthorized:
            self._give_up(agent, "this login may not read them")

    async def _probe(self) -> None:
        """Only a fetch shows whether this login may read a topic."""
        for agent in self._agents:
            with contextlib.suppress(BrokerError):
                async with self._connect() as client:
                    try:
                        ends = await client.ends(_outputs(await client.partition_counts(), [agent]))
                        await client.fetch(ends, _PROBE_SECONDS)
                    except NotAuthorized:
                        self._give_up(agent, "this login may not read them")

    def _give_up(self, agent: str, why: str) -> None:
        if agent not in self._unreadable:
            self._unreadable.add(agent)
            log.warning(
                "the output topics cannot show what is finished, as %s: "
                "after a crash a document may end twice",
                why,
                extra={"agent": agent},
            )

    def _connect(self) -> contextlib.AbstractAsyncContextManager[Client]:
        # Outputs are in no transaction, so another producer's open one must not hide them.
        return self._broker.client(is_uncommitted=True)


def _outputs(counts: Mapping[str, int], agents: Iterable[str]) -> list[TopicPartition]:
    names = [name for agent in agents for name in topic_names.of(agent, KINDS)]
    return partitions_of(counts, names)
