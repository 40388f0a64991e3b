"""Where a group first started on a source. It is worked out once, and kept on `NAME.starts`."""

import contextlib
import logging
from collections.abc import Mapping
from datetime import datetime

import pydantic

from redraft import host
from redraft.broker import reading
from redraft.broker.interface import Broker
from redraft.broker.values import Commit, Message, TopicPartition, partitions_of
from redraft.correction.source import Source
from redraft.formats import messages, topic_names
from redraft.topics import creating
from redraft_validators import SetupError

log = logging.getLogger(__name__)


class Start(pydantic.BaseModel):
    group: str
    topic: str
    # A later topic of the same name is read from its beginning.
    topic_id: str = ""
    offsets: dict[int, int]

    def as_commit(self, partition: int, topic_id: str) -> Commit | None:
        """None for a partition that is to be read from its beginning."""
        is_same = not (topic_id and self.topic_id) or topic_id == self.topic_id
        if is_same and partition in self.offsets:
            return Commit(self.offsets[partition])
        return None


async def resolve(
    broker: Broker, group: str, agent: str, source: Source, counts: Mapping[str, int]
) -> Start:
    """Workers that start together may each write one. The first on the topic holds for all."""
    topic = f"{agent}.{topic_names.STARTS}"
    if not (start := await _stored(broker, topic, group, source.topic)):
        own = await _work_out(broker, group, source, partitions_of(counts, [source.topic]))
        message = Message(
            topic, b"start", own.model_dump_json().encode(), [messages.format_header()]
        )
        async with broker.producer() as producer:
            await producer.send(message)
        start = await _stored(broker, topic, group, source.topic) or own
        log.info("the start of %s is fixed", source.topic, extra={"offsets": str(start.offsets)})
    return start


async def _stored(broker: Broker, topic: str, group: str, source: str) -> Start | None:
    counts = await creating.ensure(broker, [topic])
    async with contextlib.aclosing(reading.read(broker, partitions_of(counts, [topic]))) as read:
        async for batch in read:
            for message in batch:
                with contextlib.suppress(pydantic.ValidationError):
                    start = Start.model_validate_json(message.value or b"")
                    if (start.group, start.topic) == (group, source):
                        return start
    return None


async def _work_out(
    broker: Broker, group: str, source: Source, keys: list[TopicPartition]
) -> Start:
    async with broker.client() as client:
        offsets = {key: each.offset for key, each in (await client.commits(group, keys)).items()}
        ids = await client.topic_ids([source.topic])
        # A group that has been here before is not starting, and skips nothing.
        if not offsets and source.start != "earliest":
            if not isinstance(source.start, datetime):
                offsets = await client.ends(keys)
            elif source.start.timestamp() > host.now():
                raise SetupError(f"the start of {source.topic}, {source.start}, is still to come")
            else:
                offsets = await client.offsets_at(keys, source.start.timestamp())
    by_index = {key.partition: offset for key, offset in offsets.items()}
    return Start(
        group=group, topic=source.topic, topic_id=ids.get(source.topic, ""), offsets=by_index
    )
