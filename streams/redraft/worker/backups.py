"""Keeps a copy of each commit on `NAME.checkpoints`, for when the broker's own is not enough.

Kafka deletes a group's commits after a week with no members. And a commit holds only 4 KB, which
may not list every finished run.
"""

import asyncio
import contextlib
import json
import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from redraft import host
from redraft.broker import reading
from redraft.broker.errors import BrokerError, NotAuthorized
from redraft.broker.interface import Broker
from redraft.broker.values import Commit, Message, TopicPartition
from redraft.formats.checkpoint import Checkpoint, Note
from redraft.formats.output_offsets import OutputOffsets
from redraft.formats.topic_names import CHECKPOINTS
from redraft.ownership.membership import Membership
from redraft.ownership.partition import Partition
from redraft.topics import creating, groups
from redraft.worker.outputs import Outputs
from redraft.worker.writer import Writer
from redraft_validators import SetupError

log = logging.getLogger(__name__)

_MAX_BYTES = 900_000
_USUAL_SECONDS = 60
# While commits are cut, copies are more frequent, up to this many bytes a second.
_CUT_SECONDS = 2
_BYTES_A_SECOND = 5000
_WRITE_SECONDS = 3


@dataclass(frozen=True, slots=True)
class _Written:
    at: float
    size: int
    # What it was made from.
    state: tuple[int, str]


class Backups:
    def __init__(
        self, broker: Broker, group: str, membership: Membership, outputs: Outputs, writer: Writer
    ) -> None:
        self._broker = broker
        self._group = group
        self._membership = membership
        self._outputs = outputs
        self._writer = writer
        # Those whose topic can be used.
        self._agents: set[str] = set()
        self._written: dict[Partition, _Written] = {}

    async def prepare(self, agents: Collection[str]) -> None:
        with contextlib.suppress(SetupError):
            await creating.ensure(self._broker, [f"{each}.{CHECKPOINTS}" for each in agents])
        counts = await creating.ensure(self._broker, [])
        self._agents = set(agents)
        for agent in agents:
            if f"{agent}.{CHECKPOINTS}" not in counts:
                self._do_without(agent, "created")

    async def run(self) -> None:
        """Runs until it is cancelled."""
        while True:
            await asyncio.sleep(0.25)
            partitions = self._membership.partitions.values()
            self._written = {each: last for each, last in self._written.items() if each.is_assigned}
            if self._membership.is_in_contact:
                await self._write([each for each in partitions if self._is_due(each)])

    async def write_last(self) -> None:
        partitions = self._membership.partitions.values()
        if self._membership.is_in_contact:
            await self._write([each for each in partitions if each.state == "released"])

    async def completed(
        self, agent: str, keys: Sequence[TopicPartition], commits: Mapping[TopicPartition, Commit]
    ) -> dict[TopicPartition, Commit]:
        """A commit from its copy, for each of these that has none, or one that is cut.

        Raises `SetupError` where it cannot be known what is finished.
        """
        lacking = [
            key for key in keys if key not in commits or Checkpoint.read(commits[key]).is_cut
        ]
        copies, found = await self._read(agent) if lacking else {}, {}
        for key in lacking:
            if not (copy := copies.get(self._key_of(key))):
                continue
            if key in commits:
                whole = Checkpoint.read(commits[key]).completed_by(Checkpoint.read(copy))
                found[key] = whole.as_commit(_MAX_BYTES)
            else:
                await self._refuse_if_outdated(agent, key, Checkpoint.read(copy))
                found[key] = copy
        return found

    def _is_due(self, partition: Partition) -> bool:
        if partition.state != "owned" or not (last := self._written.get(partition)):
            return partition.state == "owned"
        seconds = max(_CUT_SECONDS, last.size / _BYTES_A_SECOND)
        is_old = host.monotonic() - last.at > (seconds if partition.is_cut else _USUAL_SECONDS)
        return is_old and last.state != self._state_of(partition)

    def _state_of(self, partition: Partition) -> tuple[int, str]:
        outputs = self._outputs.ends_of(partition.agent)
        return partition.version, outputs.text if outputs else ""

    async def _write(self, partitions: Sequence[Partition]) -> None:
        async def one(partition: Partition) -> None:
            agent, state = partition.agent, self._state_of(partition)
            whole = partition.checkpoint(Note(agent), self._outputs.ends_of(agent), is_copy=True)
            value = whole.as_commit(_MAX_BYTES).metadata.encode()
            key, stamp = self._key_of(partition.key), [("redraft-format", b"1")]
            try:
                async with asyncio.timeout(_WRITE_SECONDS):
                    await self._writer.try_once(
                        Message(f"{agent}.{CHECKPOINTS}", key, value, stamp, 0)
                    )
            except NotAuthorized:
                self._do_without(agent, "written")
            except (BrokerError, TimeoutError):
                pass  # It is still due.
            else:
                self._written[partition] = _Written(host.monotonic(), len(value), state)

        await asyncio.gather(*(one(each) for each in partitions if each.agent in self._agents))

    async def _read(self, agent: str) -> dict[bytes | None, Commit]:
        copies: dict[bytes | None, bytes] = {}
        keys = [TopicPartition(f"{agent}.{CHECKPOINTS}", 0)]
        try:
            async for batch in reading.read(self._broker, keys if agent in self._agents else ()):
                copies |= {message.key: message.value or b"" for message in batch}
        except NotAuthorized:
            self._do_without(agent, "read")
        found = {}
        for key, value in copies.items():
            with contextlib.suppress(ValueError, LookupError, TypeError):
                found[key] = Commit(int(json.loads(value)["offset"]), value.decode())
        return found

    async def _refuse_if_outdated(self, agent: str, key: TopicPartition, copy: Checkpoint) -> None:
        """A copy from before a crash is whole only with the outputs that came after it."""
        since = copy.handover and OutputOffsets.read(agent, copy.handover.output_offsets)
        if not (since and copy.handover):
            return
        async with self._broker.client() as client:
            known = await client.partition_counts()
            outputs = [each for each in since.offsets if each.partition < known.get(each.topic, 0)]
            firsts, ends = await client.beginnings([key, *outputs]), await client.ends([key])
            ids = await client.topic_ids([key.topic])
        is_same_topic = copy.handover.topic_id in ("", ids.get(key.topic, ""))
        has_expired = any(firsts[each] > since.offsets[each] for each in outputs)
        if is_same_topic and has_expired and copy.finished.gaps(firsts[key], ends[key]):
            raise groups.forgotten(self._group, key.topic)

    def _key_of(self, key: TopicPartition) -> bytes:
        return f"{self._group} {key.topic} {key.partition}".encode()

    def _do_without(self, agent: str, verb: str) -> None:
        if agent in self._agents:
            self._agents.remove(agent)
            log.warning(
                "%s.%s cannot be %s: if the group's offsets expire, it must be reset by hand",
                *(agent, CHECKPOINTS, verb),
            )
