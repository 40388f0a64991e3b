"""The rules of the bucket, in memory and in Redis, on a simulated clock."""

import heapq
import itertools
import random
from collections import Counter
from datetime import datetime

import pytest

from buckets import Clock, asking, goes
from redraft.budget.bucket import Cost, Limits, Tenant
from redraft.budget.memory import MemoryBucket
from redraft.budget.shared import SharedBucket


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture(params=["memory", "redis"])
async def make(request, clock):
    made = []

    async def make(limits):
        if request.param == "memory":
            made.append(MemoryBucket(limits, clock=clock))
        else:
            url = request.getfixturevalue("redis").url
            made.append(SharedBucket(limits, url, f"g{len(made)}", clock))
        await made[-1].settle([])
        return made[-1]

    yield make
    for bucket in made:
        await bucket.close()


@pytest.mark.parametrize("seed", range(8))
async def test_both_buckets_give_the_same_answers_and_pass_no_limit(redis, clock, seed):
    chance, start = random.Random(seed), clock.now
    limits = Limits(3600, 60, 6000, 10, 5_000_000, 5_500_000)
    tenants = [None, Tenant(b"a", Limits(1200)), Tenant(b"b", Limits(dollars_per_day=900_000))]
    twins = [MemoryBucket(limits, clock=clock), SharedBucket(limits, redis.url, "g", clock)]
    await twins[1].settle([])
    asked, taken, billed, refusals = [], {}, Counter(), Counter()
    for number in range(800):
        action, waiting = chance.random(), chance.sample("xyz", chance.choice([0, 1, 2, 3, 3]))
        if action < 0.3:
            clock.now += chance.choice([0.25, 0.5, 1, 4])
        elif action < 0.7 or not asked:
            size, is_correction = chance.choice([5, 50, 200, 590, 900]), chance.random() < 0.3
            whose = {"agent": chance.choice("xyz"), "tenant": chance.choice(tenants)}
            whose |= {"purse": object()} if seed % 2 and chance.random() < 0.3 else {}
            new = asking(str(number), size, is_correction, **whose)
            asked.append(chance.choice([new, new, *asked[-1:]]))
            insist = chance.random() < 0.1
            one, other = [await b.take(asked[-1], insist=insist, waiting=waiting) for b in twins]
            assert (one and vars_of(one)) == (other and pytest.approx(vars_of(other), abs=1e-3))
            refusals[one and (one.cap, one.is_tenants)] += 1
            if one is None:
                taken[asked[-1].id] = clock.now // 86_400
        else:
            reservation = chance.choice(asked[-4:])
            tokens = chance.randint(0, reservation.cost.tokens)
            bill = [(reservation, Cost(tokens, tokens * 1000))]
            one, other = [await b.settle(bill, waiting) for b in twins]
            assert (one.tokens, one.spent) == (pytest.approx(other.tokens, abs=1e-3), other.spent)
            if day := taken.pop(reservation.id, None):
                billed.update({day: tokens, reservation.tenant: tokens, "all": tokens})
                billed[day, reservation.tenant] += tokens
                assert billed[day] <= 5000
                assert billed[day, tenants[2]] <= 900
            assert billed["all"] <= 900 + 60 * (clock.now - start)
            assert billed[tenants[1]] <= 900 + 20 * (clock.now - start)
    await twins[1].close()
    assert min(refusals[None], refusals[None, False], refusals[None, True]) > 3
    assert clock.now // 86_400 > start // 86_400


def vars_of(refusal):
    return {name: getattr(refusal, name) for name in refusal.__slots__}


async def backlog(bucket, clock, sizes, call_seconds, rounds=45, purse=None):
    """Each agent's documents of that many bytes, without end. The (time, agent, tokens) billed."""
    ids, ends, bill, stop = itertools.count(), [], [], clock.now + rounds * max(call_seconds, 20)
    heads, waiting = {}, () if purse else sizes
    while clock.now < stop:
        waits = [1]
        for agent, size in sizes.items():
            heads.setdefault(
                agent, asking(str(next(ids)), size + 1800, False, agent=agent, purse=purse)
            )
            if refusal := await bucket.take(heads[agent], insist=True, waiting=waiting):
                waits.append(min(refusal.seconds, 0.4) if purse else refusal.seconds)
                continue
            bill.append((clock.now, agent, tokens := size // 4 + 200))
            heapq.heappush(ends, (clock.now + call_seconds, next(ids), heads.pop(agent), tokens))
            waits.append(0)
        clock.now = min([clock.now + min(waits) + 0.001, *(end[0] for end in ends[:1])])
        while ends and ends[0][0] <= clock.now:
            *_, reservation, tokens = heapq.heappop(ends)
            await bucket.settle([(reservation, Cost(tokens))], waiting)
    return bill


@pytest.mark.parametrize("call_seconds", [1, 10, 45])
@pytest.mark.parametrize("size", [2_000, 20_000, 100_000])
@pytest.mark.parametrize("per_minute", [30_000, 200_000])
@pytest.mark.parametrize("purse", [None, "spare"])
async def test_a_backlog_uses_the_whole_rate_and_no_more(
    clock, per_minute, size, call_seconds, purse
):
    rate, start = per_minute / 60, clock.now
    bucket = MemoryBucket(Limits(per_minute), clock=clock)
    bill = await backlog(bucket, clock, {"a": size}, call_seconds, purse=purse)
    steady = bill[len(bill) // 2 :]
    assert sum(tokens for *_, tokens in steady[1:]) > 0.97 * rate * (steady[-1][0] - steady[0][0])
    totals = itertools.accumulate(tokens for *_, tokens in bill)
    burst = max(10 * rate, bill[0][2])
    assert all(t <= burst + rate * (at - start) for (at, *_), t in zip(bill, totals, strict=True))


@pytest.mark.parametrize("call_seconds", [1, 10, 45])
@pytest.mark.parametrize("per_minute", [30_000, 200_000])
async def test_small_and_large_documents_get_equal_shares(clock, per_minute, call_seconds):
    bucket = MemoryBucket(Limits(per_minute), clock=clock)
    bill = await backlog(bucket, clock, {"small": 500, "large": 60_000}, call_seconds, 60)
    shares = Counter()
    for _, agent, tokens in bill[len(bill) // 2 :]:
        shares[agent] += tokens
    assert 0.45 < shares["small"] / shares.total() < 0.55
    assert shares.total() > 0.95 * per_minute / 60 * (clock.now - bill[len(bill) // 2][0])


async def test_what_a_waiting_agent_cannot_use_goes_to_the_other(make, clock):
    bucket, taken = await make(Limits(600)), 0
    for number in range(200):
        clock.now += 1
        asked = asking(str(number), 10, agent="busy")
        taken += await bucket.take(asked, insist=False, waiting=["busy", "stalled"]) is None
    assert taken >= 194


async def test_refunds_above_the_burst_last_only_while_calls_wait(make, clock):
    bucket = await make(Limits(600))
    for id in "ab":
        clock.now += 10
        assert await goes(bucket, id, 100)
    bills = [(asking(id, 100), Cost(10)) for id in "ab"]
    assert (await bucket.settle(bills, waiting=[""])).tokens == 180
    assert (await bucket.settle([])).tokens == 100


async def test_nothing_is_refunded_twice(make, clock):
    bucket = await make(Limits(600))
    clock.now += 10
    assert await goes(bucket, "a", 60)
    for _ in range(2):
        assert (await bucket.settle([(asking("a", 60), Cost(40))])).tokens == 60


async def test_the_last_tenth_is_for_corrections(make, clock):
    bucket = await make(Limits(600))
    clock.now += 1
    assert not await goes(bucket, "a", 5, correction=False)
    assert await goes(bucket, "b", 5)


async def test_a_call_larger_than_the_bucket_is_not_starved_and_leaves_a_debt(make, clock):
    bucket = await make(Limits(600))
    for tick in range(21):
        if await goes(bucket, "large", 250, correction=False, insist=True):
            break
        assert not await goes(bucket, str(tick), 1, correction=False)
        clock.now += 0.5
    assert (await bucket.settle([])).tokens == -150


async def test_a_clock_that_steps_back_stops_nothing_and_reopens_no_day(make, clock):
    clock.now += 200
    bucket = await make(Limits(600, tokens_per_day=150))
    clock.now += 10
    assert await goes(bucket, "a", 100)
    assert not await goes(bucket, "claims", 50, insist=True)
    clock.now -= 3600
    assert not await goes(bucket, "b", 50)
    clock.now += 5
    assert await goes(bucket, "b", 50)
    clock.now += 3600
    assert (await bucket.take(asking("c", 1), insist=False)).cap == "tokens_per_day"


@pytest.mark.parametrize("day", ["2027-01-31", "2027-02-28", "2028-02-29", "2030-12-31"])
async def test_a_month_ends_at_midnight_of_its_last_day(make, clock, day):
    end = datetime.fromisoformat(f"{day}T23:59:59Z").timestamp()
    clock.now = end - 27 * 86_400
    bucket = await make(Limits(dollars_per_month=100_000))
    assert await goes(bucket, "a", 100)
    clock.now = end
    refusal = await bucket.take(asking("b", 1), insist=False)
    assert (refusal.cap, refusal.spent) == ("dollars_per_month", 100_000)
    clock.now += 1
    assert await goes(bucket, "b", 100)


async def test_a_tenants_refusal_takes_nothing_and_a_refund_makes_room(make, clock):
    bucket, tenant = await make(Limits(tokens_per_day=1000)), Tenant(b"a", Limits(0, 0, 100))
    first, second = (asking(id, 80, tenant=tenant) for id in "12")
    assert await bucket.take(first, insist=False) is None
    assert (await bucket.take(second, insist=False)).is_tenants
    assert await goes(bucket, "3", 80, tenant=Tenant(b"b", tenant.limits))
    assert (await bucket.ask_tenants([second]))[0].spent == 80
    assert (await bucket.settle([(first, Cost(20))])).spent["tokens_per_day"] == 100
    assert await bucket.ask_tenants([second]) == [None]


async def test_shares_mint_nothing_across_rebalances(clock):
    bucket = MemoryBucket(Limits(600), share=0, clock=clock)
    clock.now += 100
    bucket.set_share(0.5)
    assert (await bucket.settle([])).tokens == 0
    clock.now += 100
    assert (await bucket.settle([])).tokens == 50
    bucket.set_share(0.25)
    bucket.set_share(1)
    assert (await bucket.settle([])).tokens == 25


async def test_a_call_larger_than_a_share_is_saved_up_for_without_debt(clock):
    bucket = MemoryBucket(Limits(600), share=0.25, clock=clock)
    start = clock.now
    while not await goes(bucket, "a", 80):
        clock.now += 0.5
    assert clock.now - start == 80 / 2.5


def spare(id, tokens, **more):
    return asking(id, tokens, purse=object(), **more)


async def test_a_spare_call_takes_only_what_would_overflow(make, clock):
    bucket = await make(Limits(6000))
    clock.now += 8
    assert (await bucket.take(spare("a", 100), insist=True)).seconds == pytest.approx(0.5)
    clock.now += 0.5
    assert await bucket.take(spare("a", 100), insist=False) is None
    assert await goes(bucket, "live", 750)


async def test_a_spare_call_waits_while_another_lacks_room(make, clock):
    bucket = await make(Limits(6000))
    clock.now += 9.9
    assert not await goes(bucket, "large", 1000, agent="live")
    assert await bucket.take(spare("a", 10, agent="other"), insist=False, waiting=["live"])


async def test_spare_calls_leave_the_rest_of_the_day_its_share_of_a_cap(make, clock):
    clock.now = 86_400 * 20_000
    bucket = await make(Limits(tokens_per_day=1000))
    for hours, most in ((0, 100), (12, 500), (11.99, 900)):
        clock.now += 3600 * hours
        for tries in range(100):
            await bucket.take(spare(f"{hours} {tries}", 10), insist=False)
        assert (await bucket.settle([])).spent["tokens_per_day"] == most
    assert await goes(bucket, "live", 100)
