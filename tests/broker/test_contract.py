"""What a worker relies on in a broker. Each test runs on the simulated one and on Apache Kafka."""

import asyncio
import contextlib
import functools
from types import SimpleNamespace

import pytest

from redraft import host
from redraft.broker import reading
from redraft.broker.assignor import Subscription
from redraft.broker.errors import BrokerError, Fenced, MessageTooLarge, MetadataTooLarge
from redraft.broker.kafka.broker import KafkaBroker
from redraft.broker.values import DELETED, Commit, Message, NewTopic, TopicPartition
from redraft.settings import Settings
from simulation.world import World


@pytest.fixture(params=["simulated", "kafka"])
def rig(request, name):
    """`operator` changes topics from outside, and `connect` gives one process's broker."""
    topic, settings = f"{name}.input", {"session_timeout_seconds": 6, "drain_seconds": 0}
    known = {"topic": topic, "key": TopicPartition(topic, 0), "group": name}
    if request.param == "kafka":
        kafka = request.getfixturevalue("kafka")
        connect = functools.partial(KafkaBroker, Settings(broker=kafka.address, **settings))
        yield SimpleNamespace(operator=kafka, connect=connect, run=asyncio.run, **known)
    else:
        with World(name=name) as world:
            world.settings |= settings
            yield SimpleNamespace(operator=world, connect=world.broker, run=world.run, **known)


def contract(scenario):
    @functools.wraps(scenario)
    def test(rig):
        rig.run(scenario(rig))

    return test


async def until(holds):
    async with asyncio.timeout(60):
        while not (found := await holds() if asyncio.iscoroutinefunction(holds) else holds()):
            await asyncio.sleep(0.05)
    return found


async def send(rig, *values, fence=None, **fields):
    async with rig.connect().producer() as producer:
        for value in values:
            await producer.send(Message(rig.topic, **{"key": b"k"} | fields, value=value), fence)


async def stored(rig, partitions=1):
    keys = [TopicPartition(rig.topic, at) for at in range(partitions)]
    return [each async for batch in reading.read(rig.connect(), keys) for each in batch]


async def first_batch(client, key, offset):
    async def moved():
        batch = (await client.fetch({key: offset}, 1)).get(key)
        return batch if batch and batch.messages else None

    return await until(moved)


class Listener:
    """It notes what it is told, and fetches from `positions`."""

    def __init__(self, rig):
        self.member = rig.connect().member(rig.group, self)
        self.keys, self.commits, self.ids = None, {}, {}
        self.positions, self.seen, self.events = {}, [], []
        self.on_revoked = None

    def subscription(self):
        return Subscription(owns={key.topic: [key.partition] for key in self.positions})

    async def revoked(self):
        self.events.append("revoked")
        if self.on_revoked:
            await self.on_revoked()
        self.keys = None

    async def completed(self, keys, commits):
        return commits

    def assigned(self, keys, commits, topic_ids):
        self.events.append("assigned")
        self.keys, self.commits, self.ids = list(keys), dict(commits), dict(topic_ids)

    def wanted(self):
        return {key: at for key, at in self.positions.items() if key in (self.keys or ())}

    def fetched(self, batches):
        for key, batch in batches.items():
            if batch.start == self.positions.get(key):
                self.positions[key] = batch.end
                self.seen += [each.value for each in batch.messages]


@contextlib.asynccontextmanager
async def joined(rig):
    listener = Listener(rig)
    listener.member.start([rig.topic])
    try:
        await until(lambda: listener.keys is not None)
        yield listener
    finally:
        listener.on_revoked = None
        await asyncio.wait([asyncio.create_task(listener.member.stop())], timeout=10)


@contract
async def test_a_message_comes_back_whole(rig):
    rig.operator.create("input", 1)
    headers, before = [("a", b"1"), ("empty", b""), ("null", None), ("a", b"2")], host.now()
    await send(rig, b"\x00\xff", None, b"", headers=headers)
    await send(rig, b"no key", key=None)
    found = await stored(rig)
    assert [(each.offset, each.key, each.value) for each in found] == [
        (0, b"k", b"\x00\xff"),
        (1, b"k", None),
        (2, b"k", b""),
        (3, None, b"no key"),
    ]
    assert list(found[0].headers) == headers
    assert all(before - 0.01 <= each.timestamp <= host.now() for each in found)


@contract
async def test_a_key_keeps_to_one_partition_in_order(rig):
    rig.operator.create("input", 3)
    for key in range(8):
        await send(rig, b"first", b"second", key=b"key %d" % key)
    found = await stored(rig, 3)
    assert len({each.partition for each in found}) > 1
    for key in {each.key for each in found}:
        first, second = (each for each in found if each.key == key)
        assert (first.value, first.partition) == (b"first", second.partition)


@contract
async def test_a_message_may_choose_its_partition(rig):
    rig.operator.create("input", 3)
    for partition in (2, 0, 1):
        await send(rig, b"%d" % partition, partition=partition)
    found = {each.partition: each.value for each in await stored(rig, 3)}
    assert found == {0: b"0", 1: b"1", 2: b"2"}


@contract
async def test_a_fetch_waits_only_while_there_is_nothing(rig):
    rig.operator.create("input", 1)
    await send(rig, b"a", b"b")
    async with rig.connect().client() as client:
        batch = await first_batch(client, rig.key, 1)
        assert (batch.start, batch.end, batch.is_at_end) == (1, 2, True)
        waiting = asyncio.create_task(client.fetch({rig.key: 2}, 50))
        await asyncio.sleep(0.5)
        assert not waiting.done()
        await send(rig, b"c")
        [message] = (await asyncio.wait_for(waiting, 30))[rig.key].messages
        assert message.value == b"c"


@contract
async def test_an_offset_that_is_not_there_stands_for_the_beginning(rig):
    rig.operator.create("input", 1)
    await send(rig, b"a", b"b", b"c")
    async with rig.connect().client() as client:
        await client.delete_before({rig.key: 2})
        assert await client.beginnings([rig.key]) == {rig.key: 2}
        assert await client.ends([rig.key]) == {rig.key: 3}
        expired, beyond = [await first_batch(client, rig.key, at) for at in (0, 9)]
        assert (expired.messages[0].offset, expired.went_back) == (2, False)
        assert (beyond.messages[0].offset, beyond.went_back) == (2, True)
        assert await reading.read_one(client, rig.key, 1) is None
        assert (await reading.read_one(client, rig.key, 2)).value == b"c"


@contract
async def test_offsets_are_found_by_time(rig):
    rig.operator.create("input", 1)
    await send(rig, b"old")
    await asyncio.sleep(0.05)
    between = host.now()
    await send(rig, b"new")
    async with rig.connect().client() as client:
        found = [await client.offsets_at([rig.key], at) for at in (0, between, between + 999)]
    assert [each[rig.key] for each in found] == [0, 1, 2]


@contract
async def test_a_topic_is_created_once_with_its_settings(rig):
    async with rig.connect().client() as client:

        async def count():
            return (await client.partition_counts()).get(rig.topic)

        compacted = NewTopic(rig.topic, 3, {"cleanup.policy": "compact"})
        assert await client.create_topics([compacted]) == {}
        assert await client.create_topics([NewTopic(rig.topic, 5)]) == {}
        assert await until(count) == 3
        assert await client.is_compacted(rig.topic)
    with pytest.raises(BrokerError) as refused:
        await send(rig, b"a compacted topic needs a key", key=None)
    assert refused.value.kind == "UnknownError"


@contract
async def test_a_message_that_is_too_large_or_fenced_is_not_stored(rig):
    rig.operator.create("input", 1, {"max.message.bytes": "2000"})
    with pytest.raises(MessageTooLarge):
        await send(rig, b"x" * 2001)
    with pytest.raises(Fenced):
        await send(rig, b"fenced", fence=SimpleNamespace(may_write=lambda: False))
    await send(rig, b"x" * 1800, fence=SimpleNamespace(may_write=lambda: True))
    assert [len(each.value) for each in await stored(rig)] == [1800]


@contract
async def test_a_member_fetches_what_it_wants_from_where_it_wants(rig):
    rig.operator.create("input", 1)
    await send(rig, b"a", b"b", b"c")
    async with joined(rig) as one:
        await asyncio.sleep(0.5)
        assert (one.keys, one.commits, one.seen) == ([rig.key], {}, [])
        one.positions[rig.key] = 1
        await until(lambda: len(one.seen) == 2)
        one.positions[rig.key] = 0
        await until(lambda: len(one.seen) == 5)
    assert one.seen == [b"b", b"c", b"a", b"b", b"c"]


@contract
async def test_a_commit_holds_4096_bytes_for_the_next_member_and_for_clients(rig):
    rig.operator.create("input", 1)
    commit = {rig.key: Commit(7, "m" * 4096)}
    async with joined(rig) as one:
        await one.member.commit(commit)
        with pytest.raises(MetadataTooLarge):
            await one.member.commit({rig.key: Commit(8, "m" * 4097)})
    async with joined(rig) as next_one, rig.connect().client() as client:
        assert next_one.commits == commit == await client.commits(rig.group)
        assert rig.group in await client.groups()


@contract
async def test_a_rebalance_waits_for_a_last_commit_and_leaves_a_member_what_it_owns(rig):
    rig.operator.create("input", 2)
    kept = TopicPartition(rig.topic, 1)

    async def commit_late():
        await asyncio.sleep(1)
        await one.member.commit({rig.key: Commit(3, "left")})

    async with joined(rig) as one:
        one.events.clear()
        one.on_revoked, one.positions = commit_late, {kept: 0}
        async with joined(rig) as other:
            await until(lambda: one.events[-1:] == ["assigned"])
            one.on_revoked = None
            assert (one.events[0], one.keys, one.member.peers.count) == ("revoked", [kept], 2)
            assert (other.keys, other.commits) == ([rig.key], {rig.key: Commit(3, "left")})
        await until(lambda: len(one.keys or ()) == 2)


@contract
async def test_a_member_that_was_dropped_cannot_commit(rig):
    rig.operator.create("input", 1)
    goes_on = asyncio.Event()
    async with joined(rig) as slow:
        slow.on_revoked = goes_on.wait
        async with joined(rig) as other, rig.connect().client() as client:
            assert other.keys == [rig.key]
            with pytest.raises(BrokerError):
                await slow.member.commit({rig.key: Commit(5)})
            assert await client.commits(rig.group) == {}
            goes_on.set()


@contract
async def test_added_partitions_are_assigned_at_the_next_rebalance(rig):
    rig.operator.create("input", 1)
    async with joined(rig) as one:
        rig.operator.add_partitions("input", 3)
        await one.member.rejoin()
        await until(lambda: len(one.keys or ()) == 3)
        assert one.member.partition_count == 3


@contract
async def test_a_topic_that_is_made_anew_has_a_new_id_and_no_commits(rig):
    rig.operator.create("input", 1)
    async with joined(rig) as one:
        first_id = one.ids[rig.topic]
        await one.member.commit({rig.key: Commit(4)})
        rig.operator.delete("input")
        await until(lambda: one.ids[rig.topic] == DELETED)
        rig.operator.create("input", 1)
        await until(lambda: one.ids[rig.topic] != DELETED and one.keys)
        assert one.ids[rig.topic] != first_id
        assert one.commits == {}
