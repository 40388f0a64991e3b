"""One agent, tenant or kind of document holds up no other."""

import asyncio
from collections import Counter, defaultdict

import pytest

from cluster import document_of, good
from redraft import Agent, App, Source, Step, Unavailable
from redraft.readers import processes
from redraft.testing import Reply
from simulation.world import Item

ORDERED = Source("app.raw", ordered=True)


def limited(**limits):
    return {"redis": True, "tenant_header": "team", "tenant_limits": limits}


def ended_for(world, team):
    return [end for end in world.ends(0) if end.headers.get("team") == team.encode()]


def test_large_ordered_documents_that_wait_for_their_tenant_leave_room_for_others(world):
    async def first(context):
        # So that many have begun by the time that their tenant is refused.
        await asyncio.sleep(1)

    # The one call that the tenant may make does not end, and so frees no room.
    world.model.answers(lambda r: Reply(good(r), delay_seconds=50 * (document_of(r) != "small")))
    app = world.workflow(Step("first", first), Agent("item", Item), source=ORDERED)
    for number in range(200):
        world.send("x" * 500_000, kind="raw", key=str(number), headers={"team": "capped"})
    world.worker(app, **limited(capped={"requests_per_minute": 1}), max_document_bytes=10**6)
    world.sleep(5)
    for number in range(8):
        world.send("small", kind="raw", key=f"free {number}", headers={"team": "free"})
    world.until(lambda: len(ended_for(world, "free")) == 8, 10)


def test_an_ordered_file_is_loaded_once_however_long_its_tenant_waits(world):
    loads = Counter()
    app = world.agent(source=ORDERED, load=lambda data: loads.update([data]) or data.decode())
    for number in range(40):
        world.send(str(number), kind="raw", key=str(number), headers={"team": "slow"})
    world.worker(app, **limited(slow={"requests_per_minute": 120}), burst_seconds=0.5)
    world.ends(40)
    assert loads.total() == 40


def test_texts_do_not_wait_behind_scans(world, monkeypatch):
    async def read(order, data, _):
        async with readers[len(world.workers)]:
            await asyncio.sleep(4)
        return {"text": f"scan {data[-3:].decode()}", "layout": {}}

    readers = defaultdict(lambda: asyncio.Semaphore(4))
    monkeypatch.setattr(processes, "read", read)
    world.send(*(b"\x89PNG\r\n\x1a\n" + b"\xff" * 100_000 + b"%03d" % n for n in range(400)))
    world.send(*"abcdefgh", headers={"team": "texts"})
    worker = world.worker(max_in_flight=8)
    world.until(lambda: len(ended_for(world, "texts")) == 8, 3)
    world.sleep(30)
    worker.kill()
    world.worker()
    world.drained(600)
    assert len({end.json["text"] for end in world.ends(0)}) == len(world.ends(0)) == 408


@pytest.mark.parametrize("trouble", ["is down", "hangs"])
def test_one_agents_load_stops_no_other_agents_files(world, trouble):
    async def broken(data):
        await asyncio.sleep(3600 * (trouble == "hangs"))
        raise Unavailable("down")

    world.send(*map(str, range(20)), kind="down.input")
    worker = world.worker(
        lambda: App(Agent("app", Item, load=bytes.decode), Agent("down", Item, load=broken))
    )
    world.sleep(3)
    world.send(*"abc")
    assert len(world.ends(3, 5)) == 3
    if trouble == "is down":
        assert worker.metric("redraft_condition", agent="down", condition="check") == 1
        assert worker.unready is None


def test_an_outage_in_decode_is_not_shown_as_the_stores(world):
    def decode(data):
        raise Unavailable("down")

    world.send("a", kind="raw")
    worker = world.worker(world.agent(source=Source("app.raw", decode=decode)))
    world.sleep(3)
    assert worker.metric("redraft_condition", agent="app", condition="check") == 1


@pytest.mark.parametrize("trouble", ["is over its cap", "sends nonsense"])
def test_only_the_tenant_whose_documents_all_give_up_is_slowed(world, trouble):
    world.model.answers(lambda request: "no" if document_of(request) == "bad" else good(request))
    cap = 10 if trouble == "is over its cap" else 10**9
    world.send(*["bad"] * 1500, headers={"team": "bad"})
    world.worker(
        world.agent(max_retries=0), **limited(bad={"tokens_per_day": cap}), max_in_flight=8
    )
    world.sleep(10)
    before = len(ended_for(world, "bad"))
    world.send(*["fine"] * 45, headers={"team": "fine"})
    world.until(lambda: len(ended_for(world, "fine")) == 45, 5)
    assert len(ended_for(world, "bad")) - before < 20
    assert before < 1200


def test_one_agents_failures_slow_their_tenant_in_no_other_agent(world):
    def app():
        return App(Agent("app", Item), Agent("other", Item, max_retries=0))

    world.model.answers(lambda request: "no" if document_of(request) == "bad" else good(request))
    world.send(*["bad"] * 1500, kind="other.input")
    world.worker(app, **limited(somebody={"tokens_per_day": 10**9}), max_in_flight=8)
    world.sleep(10)
    world.send(*["fine"] * 200)
    world.ends(200, 10)
    assert not world.read("parked")
