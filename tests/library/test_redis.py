"""The shared bucket: several workers, and a Redis that fails over, forgets or is a cluster."""

import asyncio
import contextlib
import subprocess
import sys

import pytest

import services
from buckets import Clock, asking, goes
from redraft.budget.bucket import Cost, Limits, Tenant
from redraft.budget.shared import SharedBucket
from services import until

TENANT = Tenant(b"a", Limits(tokens_per_day=500))


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
async def worker(redis, clock):
    async with contextlib.AsyncExitStack() as stack:

        def worker(limits, url=redis.url, group="g"):
            bucket = SharedBucket(limits, url, group, clock)
            stack.push_async_callback(bucket.close)
            return bucket

        yield worker


async def spent(bucket):
    return (await bucket.settle([])).spent["tokens_per_day"]


async def test_of_five_calls_at_once_by_three_workers_one_goes(worker, clock):
    workers = [worker(Limits(600)) for _ in range(3)]
    assert not await goes(workers[0], "a missing bucket starts empty", 1)
    clock.now += 10
    assert sum(await asyncio.gather(*(goes(workers[n % 3], str(n), 60) for n in range(5)))) == 1


async def test_agents_on_different_workers_share_the_refill(worker, clock):
    greedy, patient = worker(Limits(600)), worker(Limits(600))
    taken = {"small": 0, "large": 0}
    for tick in range(400):
        clock.now += 0.5
        while await goes(greedy, f"s{taken['small']}", 2, agent="small"):
            taken["small"] += 2
        taken["large"] += 90 * await goes(patient, f"l{tick}", 90, agent="large")
    assert 900 <= taken["large"] <= taken["small"] <= 1100


async def test_a_process_with_only_a_daily_cap_leaves_the_fleets_rate_alone(worker, clock):
    fleet, other = worker(Limits(600, 60, 1000)), worker(Limits(tokens_per_day=1000))
    await fleet.settle([])
    clock.now += 5
    assert await goes(other, "a", 7)
    assert await goes(fleet, "b", 20)
    assert ((await fleet.settle([])).tokens, await spent(fleet)) == (30, 27)


@pytest.mark.parametrize("turns", range(1, 8))
async def test_a_call_to_redis_can_be_cancelled_at_any_moment(worker, turns):
    bucket = worker(Limits(600))
    await bucket.settle([])
    taking = asyncio.create_task(goes(bucket, "a", 1))
    for _ in range(turns):
        await asyncio.sleep(0)
    was_running = taking.cancel()
    await asyncio.wait([taking])
    assert taking.cancelled() == was_running


async def test_after_a_flush_the_workers_put_back_the_most_that_any_saw(
    worker, redis, clock, caplog
):
    behind, ahead, new = (worker(Limits(tokens_per_day=1000)) for _ in range(3))
    assert await goes(behind, "a", 300)
    assert await goes(ahead, "b", 400, tenant=TENANT)
    redis.do("FLUSHALL")
    clock.now += 1
    assert not await goes(behind, "until the others have looked", 1)
    assert [await spent(each) for each in (behind, ahead, behind, ahead)] == [300, 700, 700, 700]
    clock.now += 4
    assert (await new.take(asking("c", 200, tenant=TENANT), insist=False)).spent == 400
    assert await goes(behind, "d", 300)
    assert caplog.text.count("Redis has lost") == 2


async def test_a_tenants_evicted_account_is_put_back(worker, redis, clock):
    bucket = worker(Limits())
    assert await goes(bucket, "a", 400, tenant=TENANT)
    assert redis.do("DEL", *redis.do("KEYS", "*:tenant:*")) == 1
    clock.now += 1
    assert not await goes(other := worker(Limits()), "b", 200, tenant=TENANT)
    await bucket.settle([])
    clock.now += 4
    assert (await other.take(asking("b", 200, tenant=TENANT), insist=False)).spent == 400


async def test_a_failover_to_a_stale_replica_goes_on_and_forgets_nothing(
    worker, redis, clock, tmp_path
):
    """The old primary stays up as a replica, and the address then leads to the new one."""
    ports = [redis.port]

    async def copy(reader, writer):
        with contextlib.closing(writer):
            while data := await reader.read(65536):
                writer.write(data)

    async def forward(reader, writer):
        from_redis, to_redis = await asyncio.open_connection("127.0.0.1", ports[-1])
        await asyncio.gather(copy(reader, to_redis), copy(from_redis, writer))

    (tmp_path / "replica").mkdir()
    with services.Redis(tmp_path / "replica") as replica:
        address = await asyncio.start_server(forward, "127.0.0.1", 0)
        url = f"redis://127.0.0.1:{address.sockets[0].getsockname()[1]}"
        bucket = worker(Limits(tokens_per_day=1000), url)
        assert await goes(bucket, "a", 300)
        redis.do("CONFIG", "SET", "repl-diskless-sync-delay", 0)
        replica.do("REPLICAOF", "127.0.0.1", redis.port)
        until(lambda: replica.do("INFO", "replication")["master_link_status"] == "up")
        replica.do("REPLICAOF", "NO", "ONE")
        assert await goes(bucket, "b", 400)
        redis.do("REPLICAOF", "127.0.0.1", replica.port)
        ports.append(replica.port)
        clock.now += 1
        assert await spent(bucket) == 700
        clock.now += 4
        assert await goes(bucket, "c", 300)
        address.close()


async def test_a_cluster_works_from_any_of_its_nodes(worker, tmp_path):
    with contextlib.ExitStack() as stack:
        nodes, buses = [], [services.free_port() for _ in range(2)]
        for index, slots in enumerate([(0, 8191), (8192, 16383)]):
            (folder := tmp_path / str(index)).mkdir()
            options = ["--cluster-enabled", "yes", "--cluster-port", str(buses[index])]
            nodes.append(stack.enter_context(services.Redis(folder, *options)))
            nodes[-1].do("CLUSTER", "ADDSLOTSRANGE", *slots)
        nodes[0].do("CLUSTER", "MEET", "127.0.0.1", nodes[1].port, buses[1])
        until(lambda: all("cluster_state:ok" in node.do("CLUSTER", "INFO") for node in nodes))
        buckets = [worker(Limits(tokens_per_day=1000), node.url) for node in nodes]
        for index, bucket in enumerate(buckets):
            assert await goes(bucket, str(index), 200, tenant=TENANT)
        await buckets[1].settle([(asking("1", 200, tenant=TENANT), Cost(50))])
        assert [await spent(each) for each in buckets] == [250, 250]


async def test_the_released_bucket_and_this_one_count_together(redis, released):
    """Both are on Redis's own clock, since a deploy has both at once."""
    cost = "300" if released.format == 1 else "Cost(300)"
    script = f"""
import asyncio
from redraft.budget.bucket import *
from redraft.budget.shared import SharedBucket
bucket = SharedBucket(Limits(0, 0, 1000), {redis.url!r}, "g")
print(not asyncio.run(bucket.take(Reservation(input(), {cost}), insist=False)))
"""

    def old_goes(id):
        command = [sys.executable, "-c", script]
        return (
            subprocess.check_output(command, input=id, text=True, env=released.variables)
            == "True\n"
        )

    bucket = SharedBucket(Limits(0, 0, 1000), redis.url, "g")
    went = [old_goes("a"), await goes(bucket, "b", 300), old_goes("c")]
    went += [await goes(bucket, "d", 300), old_goes("e")]
    await bucket.close()
    assert went == [True, True, True, False, False]
