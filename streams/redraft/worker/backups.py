"""Keeps a copy of each commit on `NAME.checkpoints`, for when the broker's own is not enough.

Kafka deletes a group's commits after a week with no members. And a commit holds only 4 KB, which
may not list every finished run.
"""

import asyncio
import contextlib
import json
import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

from redraft import host
from redraft.broker import reading
from redraft.broker.errors import BrokerError, NotAuthorized
from redraft.broker.interface import Broker
from redraft.broker.values import Commit, Message, TopicPartition
from redraft.formats import messages
from redraft.formats.checkpoint import REVIEWS, Checkpoint, Note
from redraft.formats.output_offsets import OutputOffsets
from redraft.formats.topic_names import BACKFILL, CHECKPOINTS, ENDS, kind_of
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
_REFRESH_SECONDS = 1


@dataclass(frozen=True, slots=True)
class _Written:
    at: float
    size: int
    # The partition's version and output offsets at the time.
    state: tuple[int, str]
    reviews: bytes


class Backups:
    def __init__(
        self,
        broker: Broker,
        group: str,
        membership: Membership,
        outputs: Outputs,
        writer: Writer,
        reviews_of: Callable[[str], bytes],
    ) -> None:
        """`reviews_of` gives an agent's review queue as JSON, or nothing."""
        self._reviews_of = reviews_of
        self._broker = broker
        self._group = group
        self._membership = membership
        self._outputs = outputs
        self._writer = writer
        # The agents whose `.checkpoints` can be used.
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

    async def has_any(self, agent: str) -> bool:
        """Whether some group has left a copy that could stand in for a commit."""
        try:
            async with self._broker.client(is_sparse=True) as client:
                for key, end in (await client.ends(await self._topic_of(agent))).items():
                    last = await reading.read_one(client, key, end - 1) if end else None
                    copy = last and _commit_in(last)
                    return bool(copy and _names_its_topic(Checkpoint.read(copy)))
        except NotAuthorized:
            self._do_without(agent, "read")
        return False

    async def run(self) -> None:
        """Runs until it is cancelled."""
        while True:
            await asyncio.sleep(0.25)
            partitions = self._membership.partitions.values()
            self._written = {each: last for each, last in self._written.items() if each.is_assigned}
            if self._membership.is_in_contact:
                await self._write([each for each in partitions if self._is_due(each)])

    async def write_first(self, partitions: Sequence[Partition]) -> None:
        """Call it before their first hop. A crash then shows, even if the commits expire."""
        if self._membership.is_in_contact:
            await self._write(partitions)

    async def write_last(self) -> None:
        partitions = self._membership.partitions.values()
        if self._membership.is_in_contact:
            # So that the last copies count every output, and a later one shows a crash.
            with contextlib.suppress(BrokerError, TimeoutError):
                async with asyncio.timeout(_REFRESH_SECONDS):
                    await self._outputs.refresh()
            await self._write([each for each in partitions if each.state == "released"])

    async def completed(
        self, agent: str, keys: Sequence[TopicPartition], commits: Mapping[TopicPartition, Commit]
    ) -> dict[TopicPartition, Commit]:
        """Restore from its copy each of these partitions' commits that is missing or cut.

        Raises `SetupError` where it cannot be known what is finished.
        """
        lacking = [
            key for key in keys if key not in commits or Checkpoint.read(commits[key]).is_cut
        ]
        copies, found = await self._read(agent) if lacking else {}, {}
        # The output offsets of every copy, read when the first commit turns out to be missing.
        counted: list[dict[TopicPartition, int]] = []
        for key in lacking:
            if not (copy := copies.get(self._key_of(key))):
                continue
            if key in commits:
                whole = Checkpoint.read(commits[key]).completed_by(Checkpoint.read(copy))
                found[key] = whole.as_commit(_MAX_BYTES)
            elif _names_its_topic(checkpoint := Checkpoint.read(copy)):
                counted = counted or [
                    _output_offsets(agent, Checkpoint.read(each)) for each in copies.values()
                ]
                await self._refuse_if_outdated(agent, key, checkpoint, counted)
                found[key] = copy
        return found

    def _is_due(self, partition: Partition) -> bool:
        if partition.state != "owned" or not (last := self._written.get(partition)):
            return partition.state == "owned"
        seconds, age = max(_CUT_SECONDS, last.size / _BYTES_A_SECOND), host.monotonic() - last.at
        # One partition's owner reports for the group.
        is_reporter = partition.key == TopicPartition(f"{partition.agent}.retry", 0)
        if is_reporter and age > seconds and last.reviews != self._reviews_of(partition.agent):
            return True
        is_old = age > (seconds if partition.is_cut else _USUAL_SECONDS)
        return is_old and last.state != self._state_of(partition)

    def _state_of(self, partition: Partition) -> tuple[int, str]:
        outputs = self._outputs.ends_of(partition.agent)
        return partition.version, outputs.text if outputs else ""

    async def _write(self, partitions: Sequence[Partition]) -> None:
        async def one(partition: Partition) -> None:
            agent, state = partition.agent, self._state_of(partition)
            whole = partition.checkpoint(Note(agent), self._outputs.ends_of(agent), is_copy=True)
            value = whole.as_commit(_MAX_BYTES).metadata.encode()
            key, stamp = self._key_of(partition.key), [messages.format_header()]
            stamp += [(REVIEWS, reviews)] if (reviews := self._reviews_of(agent)) else []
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
                self._written[partition] = _Written(
                    host.monotonic(), len(value) + len(reviews), state, reviews
                )

        await asyncio.gather(*(one(each) for each in partitions if each.agent in self._agents))

    async def _topic_of(self, agent: str) -> list[TopicPartition]:
        """The one partition of `.checkpoints`, or none if that cannot be used or is deleted."""
        async with self._broker.client() as client:
            is_there = (topic := f"{agent}.{CHECKPOINTS}") in await client.partition_counts()
        return [TopicPartition(topic, 0)] if is_there and agent in self._agents else []

    async def _read(self, agent: str) -> dict[bytes, Commit]:
        """This group's latest copies."""
        latest: dict[bytes, Message] = {}
        own = f"{self._group} ".encode()
        try:
            async for batch in reading.read(self._broker, await self._topic_of(agent)):
                latest |= {m.key: m for m in batch if m.key and m.key.startswith(own)}
        except NotAuthorized:
            self._do_without(agent, "read")
        return {key: copy for key, each in latest.items() if (copy := _commit_in(each))}

    async def _refuse_if_outdated(
        self,
        agent: str,
        key: TopicPartition,
        copy: Checkpoint,
        counted: Sequence[Mapping[TopicPartition, int]],
    ) -> None:
        """Raise if the outputs after the copy have expired. It needs them to be complete."""
        assert copy.handover
        # The archive knows what a backfill has finished.
        if kind_of(agent, key.topic) == BACKFILL or not (since := _output_offsets(agent, copy)):
            return
        if copy.handover.has_left and not copy.handover.promised:
            # After this clean stop other workers went on, and their copies count their endings.
            # An ending that no copy counts is from a worker that crashed, or of an older release.
            endings = (each for each in since if kind_of(agent, each.topic) in ENDS)
            since = {each: max(other.get(each, 0) for other in counted) for each in endings}
        async with self._broker.client() as client:
            known = await client.partition_counts()
            outputs = [each for each in since if each.partition < known.get(each.topic, 0)]
            firsts, ends = await client.beginnings([key, *outputs]), await client.ends([key])
            ids = await client.topic_ids([key.topic])
        is_same_topic = copy.handover.topic_id == ids.get(key.topic)
        has_expired = any(firsts[each] > since[each] for each in outputs)
        if is_same_topic and has_expired and copy.finished.gaps(firsts[key], ends[key]):
            raise groups.forgotten(self._group, [key.topic])

    def _key_of(self, key: TopicPartition) -> bytes:
        return f"{self._group} {key.topic} {key.partition}".encode()

    def _do_without(self, agent: str, verb: str) -> None:
        if agent in self._agents:
            self._agents.remove(agent)
            log.warning(
                "%s.%s cannot be %s: if the group's offsets expire, it must be reset by hand",
                *(agent, CHECKPOINTS, verb),
            )


def _commit_in(message: Message) -> Commit | None:
    with contextlib.suppress(ValueError, LookupError, TypeError):
        text = (message.value or b"").decode()
        return Commit(int(json.loads(text)["offset"]), text)
    return None


def _names_its_topic(copy: Checkpoint) -> bool:
    """A copy outlives its topic. With no topic id, it could pass for a later topic's."""
    return bool(copy.handover and copy.handover.topic_id)


def _output_offsets(agent: str, copy: Checkpoint) -> dict[TopicPartition, int]:
    found = copy.handover and OutputOffsets.read(agent, copy.handover.output_offsets)
    return found.offsets if found else {}
