"""Calls in flight against simulated servers, on a simulated clock."""

import heapq
import random
from types import SimpleNamespace

import pytest

from redraft.model import slots as module
from redraft.model.slots import Slots

TIMEOUT = 60


async def simulate(monkeypatch, seconds, *, lanes=10**6, until):
    """A backlog against a server that runs `lanes` calls at once. The limit, calls, time-outs."""
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(module, "host", SimpleNamespace(monotonic=lambda: clock.now))
    slots, chance, ends, busy = Slots(None, 5000), random.Random(1), [], []
    calls = timeouts = 0
    while clock.now < until:
        while slots.in_flight + 1 <= slots.limit:
            await slots.acquire(correction=False)
            begins = max(heapq.heappop(busy), clock.now) if len(busy) >= lanes else clock.now
            end = min(begins + seconds(chance, clock.now), clock.now + TIMEOUT)
            heapq.heappush(busy, max(end, begins))
            heapq.heappush(ends, (end, clock.now))
        clock.now, started = heapq.heappop(ends)
        if clock.now - started >= TIMEOUT - 1e-6:
            timeouts += 1
            slots.overloaded(started)
        else:
            calls += 1
            slots.succeeded(started, TIMEOUT)
        slots.release()
    return slots.limit, calls, timeouts


@pytest.mark.parametrize(("least", "most"), [(20, 20), (45, 45), (30, 55), (2, 55)])
async def test_slow_calls_that_never_queue_triple_within_eight_rounds(monkeypatch, least, most):
    limit, _, timeouts = await simulate(
        monkeypatch, lambda chance, _: chance.uniform(least, most), until=4 * (least + most)
    )
    assert (limit >= 24, timeouts) == (True, 0)


async def test_calls_that_turn_slow_are_not_taken_for_a_queue_for_long(monkeypatch):
    limit, *_ = await simulate(monkeypatch, lambda _, now: 45 if now > 30 else 10, until=600)
    assert limit > 64


@pytest.mark.parametrize(("lanes", "seconds"), [(1, 2), (1, 5), (4, 10), (32, 20), (16, 45)])
async def test_a_server_that_queues_is_kept_busy_and_seldom_times_out(monkeypatch, lanes, seconds):
    _, calls, timeouts = await simulate(
        monkeypatch, lambda chance, _: seconds * chance.uniform(0.8, 1.2), lanes=lanes, until=7200
    )
    assert calls > 0.7 * lanes * 7200 / seconds
    assert timeouts < 0.02 * calls
