"""Topics that already exist: where a group starts, and the order of a key."""

import random
from collections import defaultdict

import pytest

from cluster import calls, document_of, good, is_correction, texts, wrong_at_first
from redraft import Agent, Source, Step, When
from redraft.testing import Reply
from simulation.world import Item

ORDERED = Source("app.raw", ordered=True)
LATEST = Source("app.raw", start="latest")


def send_keyed(world, pairs, **fields):
    for key, value in pairs:
        world.send(value, kind="raw", key=key, **fields)


def versions(ends):
    """By key, the versions in the order in which they ended. Documents are `KEY VERSION`."""
    found = defaultdict(list)
    for end in ends:
        found[end.key].append(end.value and int(end.json["text"].split()[1]))
    return found


def test_the_latest_start_is_fixed_once_for_the_group(world):
    world.send("history", "history", kind="raw")
    world.worker(app := world.agent(source=LATEST)).kill()
    world.send("while down", kind="raw")
    world.add_partitions("raw", 3)
    world.send("in a new partition", kind="raw", partition=2)
    # As when the group's offsets expire.
    world.cluster.group(world.name).commits.clear()
    world.start(app), world.worker(app)
    world.drained()
    assert texts(world.ends(2)) == ["in a new partition", "while down"]


def test_a_group_that_has_read_the_topic_skips_nothing_when_it_gains_a_start(world):
    world.create("raw")
    worker = world.worker(world.agent(source=Source("app.raw")))
    world.sleep(1)
    worker.stop()
    world.send("waiting", kind="raw")
    world.worker(world.agent(source=LATEST))
    assert texts(world.ends(1)) == ["waiting"]


def test_each_key_ends_in_order_through_corrections_faults_a_join_and_kills(world):
    def answer(request):
        if chance.random() < 0.03:
            return Reply(status=429)
        is_wrong = chance.random() < 0.3 and not is_correction(request)
        record = good(request) | {"count": int(not is_wrong)}
        return Reply(record, delay_seconds=chance.random() / 5)

    chance, keys, sent = random.Random(1), [b"%d" % key for key in range(150)] * 6, {}
    chance.shuffle(keys)
    for key in keys:
        own = sent.setdefault(key, [])
        own.append(version := None if len(own) == 3 else len(own))
        world.send(None if version is None else f"key {version}", kind="raw", key=key)
    world.model.answers(answer)
    app = world.agent(source=ORDERED)
    first, second = (world.worker(app, max_in_flight=8) for _ in "ab")
    world.ends(300)
    first.kill()
    world.worker(app, max_in_flight=8)
    assert second.stop() is None
    world.drained()
    assert versions(world.read("validated")) == sent
    assert world.read("retry", "backoff", "dead-letter") == []


def test_a_stop_lets_an_ordered_document_finish_its_corrections(world):
    send_keyed(world, [("a", "a 1"), ("a", "a 2")])
    world.model.answers(lambda request: Reply(wrong_at_first(request), delay_seconds=2))
    first = world.worker(app := world.agent(source=ORDERED))
    world.until(lambda: world.model.asked)
    assert first.stop() is None
    world.worker(app)
    assert versions(world.ends(2)) == {b"a": [1, 2]}
    assert calls(world.model) == {"a 1": 2, "a 2": 2}


@pytest.mark.long
def test_a_hot_key_holds_up_no_other_and_nothing_around_it_repeats_after_a_kill(world):
    """The finished runs between its versions are more than a commit can list."""
    chance, pairs = random.Random(1), []
    for number in range(3000):
        pairs += [("hot", f"hot {len(pairs) + n}") for n in range(chance.randint(1, 12))]
        pairs += [(str(number), f"cold {number}")]
    send_keyed(world, pairs, partition=0)
    world.model.answers(lambda r: Reply(good(r), delay_seconds=0.3 * ("hot" in document_of(r))))
    worker = world.worker(app := world.agent(source=ORDERED))
    world.ends(3000)
    world.sleep(5)
    worker.kill()
    before = len(world.ends(0))
    world.worker(app)
    ends = versions(world.ends(before + 20))
    hot = ends.pop(b"hot")
    assert hot == [int(text.split()[1]) for key, text in pairs if key == "hot"][: len(hot)]
    assert (len(ends), {len(each) for each in ends.values()}) == (3000, {1})
    assert sum(count for text, count in calls(world.model).items() if "cold" in text) == 3000


@pytest.mark.parametrize("first", ["the agent", "a step", "a predicate"])
@pytest.mark.long
def test_a_tenants_wait_keeps_its_keys_in_order_and_holds_up_no_other(world, first):
    agent = Agent("item", Item)
    steps = {
        "the agent": [agent],
        "a step": [Step("first", lambda context: 1), agent],
        "a predicate": [When(bool, agent)],
    }[first]
    app = world.workflow(*steps, result=lambda context: context.results["item"], source=ORDERED)
    limits = {"slow": {"requests_per_minute": 6000}, "stuck": {"requests_per_minute": 1}}
    send_keyed(world, [(f"s{n}", "s 1") for n in range(1000)], headers={"team": "stuck"})
    send_keyed(world, [(f"k{n % 40}", f"k {n}") for n in range(200)], headers={"team": "slow"})
    worker = world.worker(app, tenant_header="team", tenant_limits=limits, burst_seconds=0.1)
    ends = versions(world.ends(201, 30))
    assert first == "a step" or worker.metric("redraft_parked") > 990
    assert all(ends[b"k%d" % key] == list(range(key, 200, 40)) for key in range(40))
    assert world.read("parked") == []
