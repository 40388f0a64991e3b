"""The broker's side: topics, the network to them, and what operators can do to both."""

import asyncio
import bisect
import zlib
from dataclasses import dataclass, field

from redraft.broker.errors import BrokerError, MessageTooLarge, NotAuthorized
from redraft.broker.values import Batch, Message
from simulation.group import Group
from simulation.loop import PROCESS

_REQUEST_SECONDS = 10
_MAX_MESSAGE_BYTES = 1_048_588
_MAX_FETCHED = 500


@dataclass
class Log:
    messages: list = field(default_factory=list)
    first: int = 0
    end: int = 0

    def since(self, offset):
        return bisect.bisect_left(self.messages, offset, key=lambda each: each.offset)


@dataclass
class Topic:
    id: str
    logs: list
    configs: dict

    @property
    def is_compacted(self):
        return "compact" in self.configs.get("cleanup.policy", "")


@dataclass(frozen=True)
class Write:
    message: Message
    by: object
    is_acknowledged: bool


class Cluster:
    def __init__(self, loop, note=lambda text: None):
        self.loop = loop
        self.note = note
        self.topics = {}
        self.groups = {}
        # Every message that was ever stored, whatever has become of it since.
        self.history = []
        # How many were fetched, those of reviews aside.
        self.messages_read = 0
        self.is_up = True
        # Topics that no login may read, and how many of the next writes lose their answer.
        self.unreadable = set()
        self.acknowledgements_to_lose = 0
        self._waiting = {}

    # The network.

    async def request(self, work, *arguments):
        """Once it has left, a request arrives whatever becomes of its sender."""
        answer = self.loop.create_future()
        deadline = self.loop.time() + _REQUEST_SECONDS

        def reply(how, what):
            if not answer.done():
                how(what)

        def arrive():
            if self.is_up:
                try:
                    outcome = answer.set_result, work(*arguments)
                except BrokerError as error:
                    outcome = answer.set_exception, error
                self.loop.outside(self._latency(), reply, *outcome)
            elif self.loop.time() > deadline:
                reply(answer.set_exception, BrokerError("KafkaTimeoutError"))
            elif not answer.done():
                self.loop.outside(0.25, arrive)

        self.loop.outside(self._latency(), arrive)
        return await answer

    def _latency(self):
        return self.loop.random.uniform(0.0005, 0.003)

    def go_down(self):
        self.is_up = False

    def come_up(self):
        self.is_up = True
        for group in self.groups.values():
            group.restart_sessions()

    # What clients ask.

    def group(self, name):
        if name not in self.groups:
            self.groups[name] = Group(self)
        return self.groups[name]

    def counts(self):
        return {name: len(topic.logs) for name, topic in self.topics.items()}

    def log(self, key):
        if key.partition >= len(self.topics[key.topic].logs if key.topic in self.topics else ()):
            raise BrokerError("UnknownTopicOrPartitionError")
        return self.topics[key.topic].logs[key.partition]

    def append(self, message, by=None, partition=None):
        if not (topic := self.topics.get(message.topic)):
            raise BrokerError("UnknownTopicOrPartitionError")
        if size_of(message) > int(topic.configs.get("max.message.bytes", _MAX_MESSAGE_BYTES)):
            raise MessageTooLarge("MessageSizeTooLargeError")
        if topic.is_compacted and message.key is None:
            raise BrokerError("UnknownError")
        if partition is None:
            drawn = self.loop.random.getrandbits(32)
            partition = (drawn if message.key is None else zlib.crc32(message.key)) % len(
                topic.logs
            )
        log, now = topic.logs[partition], int(self.loop.now() * 1000) / 1000
        stored = Message(
            message.topic,
            message.key,
            message.value,
            tuple(message.headers),
            partition,
            log.end,
            now,
        )
        log.messages.append(stored)
        log.end += 1
        is_lost = by is not None and self.acknowledgements_to_lose > 0
        self.acknowledgements_to_lose -= is_lost
        self.history.append(Write(stored, by, not is_lost))
        place = f"{stored.topic}:{partition}:{stored.offset}"
        writer = f" by {by.name}" if by else ""
        self.note(f"{stored.id} is on {place}{writer}" + ", unacknowledged" * is_lost)
        for waiting in self._waiting.pop((message.topic, partition), ()):
            waiting.set()
        if is_lost:
            raise BrokerError("KafkaConnectionError")
        return stored

    async def fetch(self, positions, seconds, partition_bytes):
        """As with Kafka's client, a broker that is down gives nothing, and no error."""
        batches = self._batches(positions, partition_bytes)
        if not any(batch.end != batch.start for batch in batches.values()):
            arrived = asyncio.Event()
            timer = self.loop.call_later(seconds, arrived.set)
            for key in positions:
                self._waiting.setdefault(key, {})[arrived] = None
            try:
                await arrived.wait()
            finally:
                timer.cancel()
                for key in positions:
                    self._waiting.get(key, {}).pop(arrived, None)
            batches = self._batches(positions, partition_bytes)
        if any(batch.end != batch.start for batch in batches.values()):
            own = (batch for key, batch in batches.items() if ".review" not in key.topic)
            self.messages_read += sum(len(batch.messages) for batch in own)
            await asyncio.sleep(self._latency())
        return batches

    def _batches(self, positions, partition_bytes):
        batches, room = {}, _MAX_FETCHED
        for key, start in positions.items() if self.is_up else ():
            if key.topic in self.unreadable and PROCESS.get():
                raise NotAuthorized("TopicAuthorizationFailedError")
            topic = self.topics.get(key.topic)
            if topic and key.partition < len(topic.logs):
                log = topic.logs[key.partition]
                at, messages, size = start if log.first <= start <= log.end else log.first, [], 0
                if at < log.end:
                    index = log.since(at)
                    for message in log.messages[index : index + room]:
                        if size >= partition_bytes:
                            break
                        messages.append(message)
                        size += size_of(message)
                    room -= len(messages)
                    is_all = index + len(messages) == len(log.messages)
                    at = log.end if is_all else messages[-1].offset + 1 if messages else at
                batches[key] = Batch(start, messages, at, at == log.end)
        return batches

    # What operators and time do.

    def create(self, name, partitions, configs=()):
        if name not in self.topics:
            id = self.loop.random.randbytes(8).hex()
            self.topics[name] = Topic(id, [Log() for _ in range(partitions)], dict(configs))
            self._changed(name)

    def add_partitions(self, name, total):
        logs = self.topics[name].logs
        logs += [Log() for _ in range(total - len(logs))]
        self._changed(name)

    def delete(self, name):
        del self.topics[name]
        for group in self.groups.values():
            group.commits = {key: each for key, each in group.commits.items() if key.topic != name}
        self._changed(name)

    def expire(self, key, below):
        log = self.log(key)
        log.first = max(log.first, below)
        del log.messages[: log.since(below)]

    def compact(self):
        for topic in self.topics.values():
            for log in topic.logs if topic.is_compacted else ():
                last = {each.key: each for each in log.messages}
                log.messages = [each for each in log.messages if last[each.key] is each]

    def _changed(self, name):
        for group in self.groups.values():
            group.notice(name)


def size_of(message):
    headers = sum(len(name) + len(value or b"") for name, value in message.headers)
    return 70 + len(message.key or b"") + len(message.value or b"") + headers
